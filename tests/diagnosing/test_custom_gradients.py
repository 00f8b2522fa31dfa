"""`diagnose` holds a custom gradient to the derivative of its forward pass, unless it is meant to be another."""

import jax
import jax.numpy as jnp
import pytest
import torch
from torch.nn import functional
from torch_comparisons import faults, normal, statuses

import conformance


def diagnosed(function, args, **options):
    return conformance.diagnose(function, args, quiet=True, **options)


def custom(value, gradient, name="Custom"):
    def forward(ctx, *args):
        ctx.save_for_backward(*args)
        return value(*args)

    def backward(ctx, cotangent):
        return gradient(cotangent, *ctx.saved_tensors)

    kind = type(
        name, (torch.autograd.Function,), {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    )
    return lambda x, *others: kind.apply(x, *others)


def of_softmax(g, x):
    return x.softmax(-1) * (g - (g * x.softmax(-1)).sum(-1, keepdim=True))


# A forward pass, its gradient, and a wrong one.
PASSES = {
    "a factor": (lambda x: x * x * x, lambda g, x: 3 * g * x * x, lambda g, x: 3.003 * g * x * x),
    "a missing term": (lambda x: (x * 1).softmax(-1), of_softmax, lambda g, x: g * x.softmax(-1)),
    "a missing mask": (lambda x: x * (x > 0), lambda g, x: g * (x >= 0), lambda g, x: g),
    "a sign": (lambda x: x.sign() * x.abs().log1p(), lambda g, x: g / (1 + x.abs()), lambda g, x: g / (1 + x)),
    "in place": (lambda x: x.clone().mul_(x).add_(1), lambda g, x: 2 * g * x, lambda g, x: g * x),
    "a transpose": (lambda x: x.T.clone(), lambda g, x: g.T, lambda g, x: g),
    "on large inputs alone": (lambda x: x * x, lambda g, x: 2 * g * x, lambda g, x: 2 * g * x.clamp(-20, 20)),
}


@pytest.mark.parametrize("name", PASSES)
def test_a_wrong_backward_fails_and_the_right_one_passes(name):
    value, right, wrong = PASSES[name]
    args = normal((6, 6))
    results = diagnosed(custom(value, wrong), args)
    assert statuses(results) == {"": "pass", "grad x": "fail"}
    assert faults(results)[0].diagnosis.cause == "gradient"
    assert set(statuses(diagnosed(custom(value, right), args)).values()) == {"pass"}


@pytest.mark.parametrize(("dtype", "factor"), [(torch.bfloat16, 2.1), (torch.float64, 2.000002)], ids=str)
def test_what_is_told_apart_goes_with_the_dtype(dtype, factor):
    square = custom(torch.square, lambda g, x: factor * g * x)
    assert faults(diagnosed(square, normal(16, dtype=dtype), vary=()))


def test_only_the_wrong_one_of_several_is_blamed():
    good, bad = (custom(torch.sin, lambda g, x, k=k: k * g * x.cos(), name) for k, name in ((1, "Good"), (-1, "Bad")))
    rounded = custom(torch.round, lambda g, x: g)
    (finding,) = faults(diagnosed(lambda x: good(bad(rounded(x))), normal(16), vary=()))
    assert [(each.op, each.file) for each in finding.blame] == [("BadBackward", __file__)]


def test_an_argument_needs_a_gradient_unless_it_is_detached():
    times = custom(lambda x, y: (x * y).sin(), lambda g, x, y: (g * y * (x * y).cos(), None))
    found = statuses(diagnosed(lambda x, y: times(x, y), normal(8, 8), vary=()))
    assert found == {"": "pass", "grad x": "pass", "grad y": "fail"}
    assert not faults(diagnosed(lambda x: times(x, x.abs().max().detach()), normal(8), vary=()))
    assert not faults(diagnosed(lambda x: times(x, x.detach()), normal(8), vary=()))


def to_seven_steps(x):
    step = x.abs().amax(-1, keepdim=True) / 7
    return (x / step).round() * step


MEANT = {
    "round": torch.round,
    "a threshold": lambda x: (x > 0).float(),
    "float8": lambda x: x.to(torch.float8_e4m3fn).float(),
    "signs with a scale": lambda x: x.sign() * x.abs().mean(),
    "steps with a scale": to_seven_steps,
    "one hot": lambda x: functional.one_hot(x.argmax(-1), 8).float(),
    "reversal": lambda x: x.view_as(x),
    "reversal of a copy": lambda x: x * 1.0,
}


@pytest.mark.parametrize("name", MEANT)
def test_the_gradient_of_a_quantiser_or_of_a_copy_is_a_definition(name):
    function = custom(MEANT[name], lambda g, x: -g / 2)
    results = diagnosed(lambda x: function(x.T).exp(), normal((8, 4)), vary=())
    assert statuses(results) == {"": "pass", "grad x": "pass"}


def test_a_backward_that_is_right_on_paper_and_cancels_fails():
    def gradient(g, x):
        return g[:, None] * ((x + 1e6) - (x + 1e6).mean(-1, keepdim=True)) / 8

    results = diagnosed(custom(lambda x: x.var(-1, correction=0), gradient), normal((4, 16)), vary=())
    assert statuses(results) == {"": "pass", "grad x": "fail"}
    assert faults(results)[0].diagnosis.cause == "formula"


def with_vjp(value, gradient):
    function = jax.custom_vjp(lambda x, y: value(x, y))
    function.defvjp(lambda x, y: (value(x, y), (x, y)), lambda saved, g: gradient(g, *saved))
    return lambda x, y: function(x, y)


def with_jvp(value, slope):
    function = jax.custom_jvp(lambda x: value(x))
    function.defjvp(lambda x, d: (value(*x), d[0] * slope(*x)))
    return lambda x, y: function(x) * y


IN_JAX = {
    "a wrong vjp": (with_vjp(jnp.multiply, lambda g, x, y: (g * x, g * x)), "fail"),
    "a wrong jvp": (with_jvp(jnp.sin, jnp.sin), "fail"),
    "a right jvp": (with_jvp(jnp.sin, jnp.cos), "pass"),
    "no gradient for a table": (with_vjp(jnp.multiply, lambda g, x, y: (g * y, None)), "pass"),
    "straight through": (with_jvp(jnp.round, jnp.ones_like), "pass"),
    "reversal": (with_vjp(lambda x, y: x, lambda g, x, y: (-g, None)), "pass"),
}


@pytest.mark.parametrize("name", IN_JAX)
def test_jaxs_rules_are_held_in_the_same_way(name):
    function, status = IN_JAX[name]
    results = diagnosed(function, (jnp.linspace(-2.1, 2, 8), jnp.linspace(1, 3, 8)), vary=())
    assert [each.status for each in results[:2]] == ["pass", status]
