"""The Triton kernels of flash-linear-attention, against the references that it ships."""

from importlib import import_module
from inspect import Parameter, Signature

import torch
from torch.nn.functional import logsigmoid, normalize

from outside.records import Case, Package, for_triton, normal, trained

package = Package("fla", for_triton)
# A chunk has 64 steps, so the longer sequence has a whole one and a partial one.
STEPS, CHUNKED_STEPS, WIDTH = 12, 72, 16


def op(family, name):
    return getattr(import_module(f"fla.ops.{family}"), name)


def naive(family, name):
    return getattr(import_module(f"fla.ops.{family}.naive"), name)


def with_state(function, *names):
    """Its arguments by these names, and then the first state. It returns the last state too."""

    def call(*args):
        return function(**dict(zip(names, args[:-1], strict=True)), initial_state=args[-1], output_final_state=True)

    # So that a finding names its argument.
    parameters = [Parameter(name, Parameter.POSITIONAL_ONLY) for name in (*names, "state")]
    call.__signature__, call.__name__ = Signature(parameters), function.__name__
    return call


def heads_first(*tensors):
    return (x.transpose(1, 2) for x in tensors)


def sequences(steps, draw=torch.randn, heads=1, count=3):
    return [draw(1, steps, heads, WIDTH) for _ in range(count)]


def state(heads=1, draw=torch.randn):
    return draw(1, heads, WIDTH, WIDTH).requires_grad_()


def gla_case(kernel, dtype, steps, heads):
    q, k, v, gate = sequences(steps, torch.rand, heads, count=4)
    reference = with_state(naive("gla", "naive_recurrent_gla"), "q", "k", "v", "gk")
    return Case(kernel, reference, (*trained(dtype, q, k, v, logsigmoid(gate)), state(heads, torch.rand)))


def delta_example(dtype, steps, heads, draw, gate_shape=()):
    """Unit queries and keys, values, a float32 decay, a rate between 0 and 1, and a state."""
    q, k, v = sequences(steps, draw, heads)
    gate, beta = logsigmoid(draw(1, steps, heads, *gate_shape)), draw(1, steps, heads).sigmoid()
    q, k, v, beta = trained(dtype, normalize(q, dim=-1), normalize(k, dim=-1), v, beta)
    return q, k, v, gate.requires_grad_(), beta, state(heads)


def gated_delta_case(name, args):
    names = "q", "k", "v", "g", "beta"
    reference = naive("gated_delta_rule", "naive_recurrent_gated_delta_rule")
    return Case(with_state(op("gated_delta_rule", name), *names), with_state(reference, *names), args)


def hgrn_case(name, dtype, steps):
    x, gate = torch.randn(2, 1, steps, 40)
    args = trained(dtype, (1 - gate.sigmoid()) * x, logsigmoid(gate), torch.randn(1, 40))
    return Case(
        with_state(op("hgrn", name), "x", "g"), with_state(naive("hgrn", "naive_recurrent_hgrn"), "x", "g"), args
    )


def detached(args):
    """For the kernels that decode, which have no backward pass."""
    return tuple(x.detach() for x in args)


@package.kernel()
def recurrent_gla(dtype):
    return gla_case(with_state(op("gla", "fused_recurrent_gla"), "q", "k", "v", "gk"), dtype, STEPS, heads=2)


@package.kernel()
def chunk_gla(dtype):
    return gla_case(with_state(op("gla", "chunk_gla"), "q", "k", "v", "g"), dtype, CHUNKED_STEPS, heads=1)


@package.kernel()
def chunk_simple_gla(dtype):
    gate = logsigmoid(torch.randn(1, CHUNKED_STEPS, 1)).requires_grad_()
    return Case(
        with_state(op("simple_gla", "chunk_simple_gla"), "q", "k", "v", "g"),
        with_state(naive("simple_gla", "naive_recurrent_simple_gla"), "q", "k", "v", "g"),
        (*trained(dtype, *sequences(CHUNKED_STEPS)), gate, state(draw=torch.rand)),
    )


@package.kernel(fault="a first state that is not contiguous gets no gradient")
def recurrent_delta_rule(dtype):
    def reference(q, k, v, beta, state):
        out, last = recurrence(*heads_first(q, k, v, beta), state)
        return out.transpose(1, 2), last

    recurrence = naive("delta_rule", "delta_rule_recurrence")
    q, k, v, _, beta, first = delta_example(dtype, STEPS, 2, torch.randn)
    kernel = with_state(op("delta_rule", "fused_recurrent_delta_rule"), "q", "k", "v", "beta")
    return Case(kernel, reference, (q, k, v, beta, first))


@package.kernel()
def chunk_gated_delta_rule(dtype):
    return gated_delta_case("chunk_gated_delta_rule", delta_example(dtype, CHUNKED_STEPS, 1, torch.rand))


@package.kernel()
def recurrent_kda(dtype):
    names = "q", "k", "v", "g", "beta"
    return Case(
        with_state(op("kda", "fused_recurrent_kda"), *names),
        with_state(naive("kda", "naive_recurrent_kda"), *names),
        detached(delta_example(dtype, STEPS, 2, torch.rand, gate_shape=(WIDTH,))),
    )


@package.kernel()
def recurrent_hgrn(dtype):
    return hgrn_case("fused_recurrent_hgrn", dtype, STEPS)


@package.kernel()
def chunk_retention(dtype):
    fused, plain = op("retention", "chunk_retention"), naive("retention", "naive_retention")
    return Case(
        lambda q, k, v: fused(q, k, v)[0],
        lambda q, k, v: plain(*heads_first(q, k, v)).transpose(1, 2),
        trained(dtype, *sequences(CHUNKED_STEPS, heads=2)),
    )


@package.kernel()
def parallel_based(dtype):
    fused, plain = op("based", "parallel_based"), naive("based", "naive_parallel_based")
    return Case(
        lambda q, k, v: fused(q, k, v),
        lambda q, k, v: plain(*heads_first(q, k, v)).transpose(1, 2),
        trained(dtype, *sequences(CHUNKED_STEPS)),
    )


@package.kernel()
def chunk_linear_attn(dtype):
    fused = op("linear_attn", "chunk_linear_attn")
    return Case(
        lambda q, k, v, state: fused(q, k, v, initial_state=state, output_final_state=True, normalize=False),
        with_state(naive("linear_attn", "naive_recurrent_linear_attn"), "q", "k", "v"),
        (*trained(dtype, *sequences(CHUNKED_STEPS)), state()),
    )


@package.kernel()
def recurrent_gated_delta_rule(dtype):
    return gated_delta_case("fused_recurrent_gated_delta_rule", detached(delta_example(dtype, STEPS, 2, torch.randn)))


@package.kernel()
def recurrent_simple_gla(dtype):
    gate = logsigmoid(torch.randn(1, STEPS, 2)).requires_grad_()
    return Case(
        with_state(op("simple_gla", "fused_recurrent_simple_gla"), "q", "k", "v", "g"),
        with_state(naive("simple_gla", "naive_recurrent_simple_gla"), "q", "k", "v", "g"),
        (*trained(dtype, *sequences(STEPS, heads=2)), gate, state(2)),
    )


@package.kernel()
def forgetting_attn(dtype):
    gate = torch.empty(1, 40, 2).uniform_(-0.1, -0.01)
    args = trained(dtype, *sequences(40, heads=2), gate)
    return Case(
        op("forgetting_attn", "parallel_forgetting_attn"), naive("forgetting_attn", "naive_forgetting_attn"), args
    )


@package.kernel()
def rotary(dtype):
    from fla.modules.rotary.ops import rotary_embedding, rotary_embedding_ref

    angles = torch.outer(torch.arange(float(STEPS)), 10000 ** -(torch.arange(16) / 16))
    args = *normal(dtype, (2, STEPS, 2, 32)), angles.cos().to(dtype), angles.sin().to(dtype)
    return Case(rotary_embedding, rotary_embedding_ref, args)


@package.kernel()
def gated_rms_norm(dtype):
    from fla.modules.norm.layernorm_gated import rms_norm_ref, rmsnorm_fn

    return Case(rmsnorm_fn, rms_norm_ref, normal(dtype, (6, 120), 120, 120, (6, 120)))
