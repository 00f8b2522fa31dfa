"""JAX's spellings."""

from conformance.backends.array_spellings import (
    dimensions,
    each,
    has,
    has_aligned_corners,
    padding_pairs,
    require,
)
from conformance.backends.spelling import Site, Spelling
from conformance.libraries.numpy.array_spellings import standard


def _layer_norm(site: Site) -> str:
    source = site.fill("jax.nn.standardize({0}, epsilon={eps})")
    return f"({source} * {site.args[1]} + {site.args[2]})" if has(site, 1) else source


def _attention(site: Site) -> str:
    require(site.arrays[0].itemsize < 8, "JAX's attention computes its softmax in float32, as it says")
    masks = ", mask={3}[None, None]" if has(site, 3) else ""
    if has(site, 4):
        masks += ", bias={4}[None, None]"
    operands = ", ".join(f"{{{at}}}.swapaxes(1, 2)" for at in range(3))
    options = "scale={scale}, is_causal={causal}"
    return site.fill(f"jax.nn.dot_product_attention({operands}{masks}, {options}).swapaxes(1, 2)")


def _with_bias(site: Site, source: str) -> str:
    return f"({source} + {site.args[2]}.reshape(-1{', 1' * dimensions(site)}))" if has(site, 2) else source


def _conv(site: Site) -> str:
    options = f"{each(site, 'stride')}, {padding_pairs(site)}, rhs_dilation={each(site, 'dilation')}"
    source = f"jax.lax.conv_general_dilated({{0}}, {{1}}, {options}, feature_group_count={{groups}})"
    return _with_bias(site, site.fill(source))


def _conv_transpose(site: Site) -> str:
    require(site["groups"] == 1, "JAX's conv_transpose has no groups")
    axes = zip(site.arrays[1].shape[2:], each(site, "dilation"), each(site, "padding"), strict=True)
    padding = [(gap * (width - 1) - cut,) * 2 for width, gap, cut in axes]
    space = "XYZ"[: dimensions(site)]
    layout = (f"NC{space}", f"OI{space}", f"NC{space}")
    options = f"{each(site, 'stride')}, {padding}, {each(site, 'dilation')}, {layout}, transpose_kernel=True"
    return _with_bias(site, site.fill(f"jax.lax.conv_transpose({{0}}, {{1}}, {options})"))


def _max_pool(site: Site) -> str:
    require(not site["ceil_mode"], "JAX's reduce_window has no ceil_mode")
    window, stride, dilation = ((1, 1, *each(site, name)) for name in ("window", "stride", "dilation"))
    padding = tuple((width, width) for width in (0, 0, *each(site, "padding")))
    options = f"{window}, {stride}, {padding}, window_dilation={dilation}"
    return site.fill(f"jax.lax.reduce_window({{0}}, -np.inf, jax.lax.max, {options})")


def _resize(site: Site) -> str:
    require(site["method"] != "cubic", "JAX's cubic is the one of Keys")
    require(not has_aligned_corners(site), "JAX's resize cannot align the corners")
    method = "cubic" if site["method"] == "keys" else site["method"]
    return site.fill(f"jax.image.resize({{0}}, {(*site.shape[:2], *site['size'])}, {method!r}, antialias=False)")


def _scaled_matmul(site: Site) -> str:
    require(site["scaling"] == "block", "JAX's scaled_matmul has scales by block")
    return site.fill("jax.nn.scaled_matmul({0}[None], {1}.T[None], {2}[None], {3}.T[None], {dtype})[0]")


SPELLINGS: dict[str, Spelling] = {
    **standard("jnp"),
    "layer_norm": _layer_norm,
    "attention": _attention,
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "max_pool": _max_pool,
    "resize": _resize,
    "embedding": "jnp.take({0}, {1}, axis=0)",
    "scatter_add": "{0}.at[{1}, jnp.arange({0}.shape[1])].add({2})",
    "top_k": "(lambda values, indices: (values, indices.astype(jnp.int64)))(*jax.lax.top_k({0}, {k}))",
    # Like `jnp.cumsum`, it is compiled whole. Its gradient has hundreds of steps.
    "logcumsumexp": "jax.jit(jax.lax.cumlogsumexp, static_argnames='axis')({0}, axis={axis} % {0}.ndim)",
    "scaled_matmul": _scaled_matmul,
    "grouped_matmul": "jax.lax.ragged_dot({0}, {1}, {2})",
    "matrix_exp": "jax.scipy.linalg.expm({0})",
}
