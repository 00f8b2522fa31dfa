"""Where what is traced differs from what is meant: masks, integers, literals and straight-through estimators."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.nn import functional
from torch_comparisons import faults, normal, statuses

import conformance


def diagnosed(function, args, **options):
    return conformance.diagnose(function, args, quiet=True, **options)


def passes(function, args, **options):
    return {result.status for result in diagnosed(function, args, **options)} == {"pass"}


def drawn(*shape, dtype=np.float32):
    return np.random.default_rng(0).normal(size=shape).astype(dtype)


LEFT_PADDED = torch.tensor([0, 0, 1, 1, 1, 1], dtype=torch.bool)


def padded_attention(q, k, is_token):
    is_seen = torch.ones(6, 6, dtype=torch.bool).tril() & is_token
    mask = torch.zeros(6, 6, dtype=q.dtype).masked_fill(~is_seen, torch.finfo(q.dtype).min)
    return (q @ k.T + mask).softmax(-1) @ k


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_the_rows_of_padding_tokens_may_be_wholly_masked(dtype):
    assert passes(padded_attention, (*normal((6, 4), (6, 4), dtype=dtype), LEFT_PADDED), vary=())


def test_a_mask_that_hides_everything_is_no_padding():
    assert faults(diagnosed(padded_attention, (*normal((6, 4), (6, 4)), LEFT_PADDED & False), vary=()))


def test_a_mask_may_be_an_argument_or_be_subtracted():
    mask = np.zeros((4, 8), np.float32)
    mask[1] = mask[:, 0] = np.finfo(np.float32).min
    args = jnp.asarray(drawn(4, 8)), jnp.asarray(mask)
    assert passes(lambda x, mask: jax.nn.softmax(mask + x), args, check="forward")
    assert passes(lambda x: jax.nn.softmax(x - np.abs(mask)), args[:1], vary=())
    assert faults(diagnosed(lambda x, mask: jax.nn.softmax(mask + (x - 1e9)), args, vary=(), check="forward"))


@pytest.mark.parametrize("xp", [np, torch, jnp], ids=["numpy", "torch", "jax"])
def test_integers_that_wrap_on_their_way_to_a_float_fail(xp):
    counts, x = xp.asarray(np.arange(50_000, 50_008, dtype=np.int32)), xp.asarray(drawn(8))
    (finding,) = faults(diagnosed(lambda i, x: x * (i * i + 1), (counts, x), vary=(), check="forward"))
    assert finding.blame[0].op.startswith("mul")
    assert finding.blame[0].note == "overflows int32, and wraps around"
    assert passes(lambda i, x: x * (i * i + 1), (counts - 50_000, x), vary=())


def test_a_difference_of_bytes_fails_but_a_wrap_that_is_undone_or_meant_passes():
    a, x = np.arange(8, dtype=np.uint8), drawn(8)
    assert faults(diagnosed(lambda a, x: x * (a - a[::-1]), (a, x), vary=()))
    assert passes(lambda a, x: x * (a - 4 + 9), (a, x), vary=())
    assert passes(lambda a, x: x * (a - 4).astype(np.int8), (a, x), vary=())
    assert passes(lambda a, x: x * (a.astype(np.uint32) * 2654435761), (a, x), vary=())
    assert passes(lambda a, x: x * (a.astype(np.int32) * 1103515245 & 255), (a, x), vary=())


def naive_softmax(x):
    return x.exp() / x.exp().sum(-1, keepdim=True)


CHOICES = {
    "index": lambda p: p.argmax(-1),
    "second index": lambda p: p.topk(3).indices,
    "comparison": lambda p: p > 0,
    "float8": lambda p: p.to(torch.float8_e4m3fn),
}


@pytest.mark.parametrize("name", CHOICES)
def test_integers_and_8_bit_floats_are_judged_on_hard_inputs(name):
    args = (torch.from_numpy(drawn(8, 16)),)
    if name != "comparison":
        results = diagnosed(lambda x: (x * 2, CHOICES[name](naive_softmax(x))), args)
        assert list(statuses(results).values()) == ["pass", "fail"]
        assert faults(results)[0].blame[0].op == "exp"
    assert passes(lambda x: (x * 2, CHOICES[name](x.softmax(-1))), args)


def test_a_root_of_squares_fails_in_float64():
    args = tuple(drawn(2, 8, dtype=float))
    assert "flows" in faults(diagnosed(lambda x, y: np.sqrt(x * x + y * y), args))[0].blame[0].note
    assert passes(lambda x, y: np.sqrt(np.hypot(x, y)), args)


def test_an_epsilon_that_underflows_fails_on_a_vector_of_zeros():
    x = torch.from_numpy(drawn(16, dtype=np.float16))
    (finding,) = faults(diagnosed(lambda x: x / (x.norm() + 1e-12), (x,)))
    assert (finding.kind, "zero" in finding.array.generator) == ("nonfinite", True)
    assert passes(lambda x: functional.normalize(x.float(), dim=0).half(), (x,))


def quantised(x):
    return (x * 50).round().clamp(-128, 127) / 50


STRAIGHT_THROUGH = {
    "added": lambda x: x + (quantised(x) - x).detach(),
    "subtracted": lambda x: x - (x - quantised(x)).detach(),
    "clamp": lambda x: (x.clamp(-1, 1) - x).detach() + x,
    "library": lambda x: torch.fake_quantize_per_tensor_affine(x, 0.02, 0, -128, 127),
}


@pytest.mark.parametrize("name", STRAIGHT_THROUGH)
def test_a_straight_through_estimator_passes(name):
    assert passes(STRAIGHT_THROUGH[name], normal((4, 16)))


def test_other_terms_that_are_added_and_taken_away_still_fail():
    assert faults(diagnosed(lambda x, y: x + (y.round() - x), (drawn(16) * 1e7, drawn(16) * 3), vary=()))


LITERALS = {
    "tensor": lambda x: x * (1 - torch.tensor(0.999, dtype=x.dtype)),
    "list": lambda x: x * (1 - torch.as_tensor([0.999], dtype=x.dtype)),
    "new_tensor": lambda x: x / (1 - x.new_tensor(0.99) ** 3),
    "cast": lambda x: x * (1 - torch.tensor(0.999).to(x.dtype)),
    "full": lambda x: x * (1 - torch.full((), 0.999, dtype=x.dtype)),
    "full_like": lambda x: x * (1 - torch.full_like(x, 0.999)),
}


@pytest.mark.parametrize("name", LITERALS)
def test_the_rounding_of_a_number_that_is_made_a_tensor_counts(name):
    (finding,) = faults(diagnosed(LITERALS[name], normal(16, dtype=torch.bfloat16), vary=(), check="forward"))
    assert finding.diagnosis.cause == "formula"
    assert finding.blame[0].note.startswith("rounds to bfloat16; the subtraction")


def test_such_a_number_may_be_a_factor_or_be_looked_for():
    x = torch.tensor([0.3, 0.1, -2.0, 0.1], dtype=torch.bfloat16)
    assert passes(lambda x: x * x.new_tensor(0.999) + x.new_tensor(1e-5), (x,))
    assert passes(lambda x: torch.where(x == x.new_tensor(0.1), 5, x), (x,), vary=())
