"""JAX's Pallas kernels in interpret mode, against the references that it ships, or else against `jax.nn` and `lax`."""

from importlib import import_module

import numpy as np

from outside.records import Case, Package, for_jax

package = Package("pallas", for_jax)
WIDENS = "it casts its output to the dtype of the queries, but a float32 epsilon then promotes it to float32"


def ops(name):
    return import_module(f"jax.experimental.pallas.ops.{name}")


def jitted(kernel):
    """Otherwise its backward pass would be compiled anew for each call."""
    return import_module("jax").jit(kernel)


def norm_case(name, normal):
    fused, reference = getattr(ops(f"gpu.{name}"), name), getattr(ops(f"gpu.{name}"), f"{name}_reference")
    args = normal(2, 6, 96), normal(96), normal(96)
    return Case(jitted(lambda x, weight, bias: fused(x, weight, bias, interpret=True)), reference, args)


@package.kernel()
def attention(normal):
    module = ops("gpu.attention")
    options = {"sm_scale": 0.25, "causal": True, "block_sizes": module.BlockSizes(*[16] * 6), "interpret": True}
    return Case(
        jitted(lambda q, k, v: module.mha(q, k, v, None, **options)),
        lambda q, k, v: module.mha_reference(q, k, v, None, sm_scale=0.25, causal=True),
        tuple(normal(1, 32, 2, 16) for _ in range(3)),
    )


@package.kernel()
def layer_norm(normal):
    return norm_case("layer_norm", normal)


@package.kernel()
def rms_norm(normal):
    return norm_case("rms_norm", normal)


@package.kernel(forward_only=True)
def softmax(normal):
    import jax

    fused = ops("gpu.softmax").softmax
    return Case(lambda x: fused(x, interpret=True), lambda x: jax.nn.softmax(x), (normal(6, 129),))


@package.kernel(fault=WIDENS, forward_only=True)
def decode_mqa(normal):
    module = ops("gpu.decode_attention")
    return Case(
        lambda q, k, v: module.mqa(q, k, v, block_k=16, k_splits=2, interpret=True),
        lambda q, k, v: module.mqa_reference(q, k, v),
        (normal(2, 4, 16), normal(2, 64, 16), normal(2, 64, 16)),
    )


@package.kernel(forward_only=True)
def paged_attention(normal):
    import jax.numpy as jnp

    def kernel(q, k_pages, v_pages, table, lengths):
        options = {"pages_per_compute_block": 2, "k_splits": 2, "interpret": True}
        return module.paged_attention(q, k_pages, v_pages, table, lengths, **options)

    def reference(q, k_pages, v_pages, table, lengths):
        k, v = (pages[:, table].reshape(2, 2, 64, 16).transpose(1, 2, 0, 3) for pages in (k_pages, v_pages))
        return module.paged_attention_reference(q, k, v, lengths)

    module = ops("gpu.paged_attention")
    table = jnp.asarray(np.random.default_rng(0).permutation(16).reshape(2, 8), "int32")
    q, k_pages, v_pages = normal(2, 4, 16), normal(2, 16, 8, 16), normal(2, 16, 8, 16)
    q, k_pages, v_pages = (x / jnp.linalg.norm(x, axis=-1, keepdims=True) for x in (q, k_pages, v_pages))
    return Case(kernel, reference, (q, k_pages, v_pages, table, jnp.asarray([64, 37], "int32")))


@package.kernel()
def grouped_matmul(normal):
    import jax.numpy as jnp

    def reference(x, weights):
        groups = zip(jnp.split(x, np.cumsum(sizes)[:-1]), weights, strict=True)
        return jnp.concatenate([jnp.dot(rows, weight, preferred_element_type="float32") for rows, weight in groups])

    gmm, sizes = ops("tpu.megablox").gmm, np.array([5, 16, 11], np.int32)
    return Case(
        lambda x, weights: gmm(x, weights, sizes, jnp.float32, (16, 16, 16), interpret=True),
        reference,
        (normal(32, 32), normal(3, 32, 16)),
    )


@package.kernel(fault=WIDENS, forward_only=True)
def decode_gqa(normal):
    module = ops("gpu.decode_attention")
    return Case(
        lambda q, k, v: module.gqa(q, k, v, kv_seq_len=50, block_k=16, k_splits=2, interpret=True),
        lambda q, k, v: module.gqa_reference(q, k, v, kv_seq_len=50),
        (normal(2, 4, 16), normal(2, 64, 2, 16), normal(2, 64, 2, 16)),
    )


@package.kernel()
def splash_attention(normal):
    splash = ops("tpu.splash_attention")
    mask = splash.MultiHeadMask([splash.CausalMask((128, 128))])
    fused = splash.make_splash_mha_single_device(mask, interpret=True)
    plain = splash.make_masked_mha_reference(mask)
    args = normal(1, 128, 16) / 4, normal(1, 128, 16), normal(1, 128, 16)  # it leaves the scale to its caller
    return Case(jitted(lambda q, k, v: fused(q, k, v)), lambda q, k, v: plain(q, k, v), args)
