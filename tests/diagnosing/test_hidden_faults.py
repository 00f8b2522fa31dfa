"""Faults that a plain comparison with the traced formula would miss, each beside sound code that looks like it."""

import math
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch_comparisons import faults, normal, statuses

import conformance


def diagnosed(function, args, **options):
    return conformance.diagnose(function, args, quiet=True, **options)


def passes(function, args, **options):
    return {result.status for result in diagnosed(function, args, **options)} == {"pass"}


def drawn(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def large_factors():
    return drawn(4, 16, dtype=np.float16) * 400, drawn(16, 16, dtype=np.float16, seed=1) * 40


def clamp_if_infinite(h):
    bound = torch.where(h.isinf().any(), 64504.0, 65504.0)
    return h.clamp(-bound, bound)


HIDERS = {
    "clamp": lambda h: h.clamp(-6e4, 6e4),
    "clamp if infinite": clamp_if_infinite,
    "clamp in float32": lambda h: (h.float() + 1).clamp(-65504, 65504),
    "where": lambda h: torch.where(h.abs() > 65000, h.sign() * 65000, h),
    "nan_to_num": torch.nan_to_num,
    "division": lambda h: h.flip(0).clamp(-9, 9) / h.abs().amax(-1, keepdim=True) + 2**-14,
    "softmax": lambda h: (h.clamp(-65504, 65504) / 1e4).softmax(-1),
}


class Hiding(nn.Module):
    def __init__(self, weight, hide):
        super().__init__()
        self.project, self.hide = nn.Linear(16, 16, bias=False).half().requires_grad_(False), hide
        self.project.weight.copy_(torch.from_numpy(weight))

    def forward(self, x):
        return functional.rms_norm(self.hide(self.project(x)).float(), [16], eps=1e-12).half()


@pytest.mark.parametrize("name", HIDERS)
def test_a_hidden_overflow_fails_with_its_line_and_module(name):
    x, weight = large_factors()
    model = Hiding(weight, HIDERS[name])
    assert model(torch.from_numpy(x)).isfinite().all()
    (finding,) = faults(diagnosed(model, (torch.from_numpy(x),), vary=()))
    (blame,) = finding.blame
    assert (blame.module, blame.op, "self.project(x)" in blame.code) == ("project", "mm", True)
    assert blame.note.startswith("overflows float16; the ")
    assert passes(model, (torch.from_numpy(x) / 64,), vary=())


@pytest.mark.parametrize("xp", [np, jnp], ids=["numpy", "jax"])
def test_a_clipped_overflow_fails_in_any_library_and_its_cure_drops_the_clip(xp):
    args = tuple(map(xp.asarray, large_factors()))
    (finding,) = faults(diagnosed(lambda x, w: xp.clip(x @ w, -65504, 65504) / 64, args, vary=(), check="forward"))
    assert "overflows float16" in finding.blame[0].note
    assert "in float32, without the clamp on line" in finding.diagnosis.advice[0]


@pytest.mark.parametrize("last", [np.positive, np.nan_to_num])
def test_a_result_that_overflows_on_the_example_fails(last):
    (finding,) = faults(diagnosed(lambda x, w: last(x @ w), large_factors(), vary=()))
    assert "is too large for float16" in finding.message


MASK = torch.full((4, 16), -65504.0, dtype=torch.float16).triu(1)
HARMLESS = {
    "sigmoid": lambda x, w: 1 / (1 + torch.exp(-x / 40)),
    "tanh": lambda x, w: (x @ w).tanh(),
    "a low clamp": lambda x, w: functional.relu6(x @ w),
    "a saturating cast": lambda x, w: (x.float() @ w.float()).clamp(-65504, 65504).half(),
    "a mask": lambda x, w: torch.maximum(x / 8 + MASK, MASK.min()).softmax(-1),
    "the logarithm of a mask": lambda x, w: (x / 400 + (MASK == 0).half().log()).softmax(-1),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_an_infinity_that_leaves_the_result_right_passes(name):
    assert passes(HARMLESS[name], tuple(map(torch.from_numpy, large_factors())), vary=())


FILLED, PADDED = torch.full((8,), 1e9), torch.tensor([[0.0], [-1e9], [0.0], [0.0]]).expand(4, 8).clone()
SWALLOWED = {
    "a number": lambda x, mask: (x - 1e9).softmax(-1),
    "a filled array": lambda x, mask: (x - FILLED).softmax(-1),
    "a mask": lambda x, mask: (x + mask).softmax(-1),
    "beyond float64": lambda x, mask: (x + 1e20) - 1e20,
    "the least float": lambda x, mask: (x + torch.finfo(x.dtype).min).softmax(-1),
}


@pytest.mark.parametrize("name", SWALLOWED)
def test_a_constant_that_swallows_the_input_is_the_formulas_fault(name):
    (finding,) = faults(diagnosed(SWALLOWED[name], (*normal((4, 8)), PADDED), vary=(), check="forward"))
    assert finding.diagnosis.cause == "formula"
    assert finding.blame[0].op in ("add", "sub")


def test_constants_are_exact_in_jax_and_numpy_too():
    assert faults(diagnosed(lambda x: jax.nn.softmax(x - 1e9), (jnp.asarray(drawn(8)),), vary=(), check="forward"))
    assert faults(diagnosed(lambda x: (x + 1e40) - 1e40, (drawn(8, dtype=float),), vary=()))


def test_float64_has_a_wider_truth_without_longdouble(monkeypatch):
    monkeypatch.setattr(np, "longdouble", np.float64)
    args = (drawn(16, dtype=float),)
    (finding,) = faults(diagnosed(lambda x: np.exp(x) - 1, args))
    assert finding.diagnosis.advice[0].startswith("numpy.expm1(x)")
    assert passes(np.expm1, args)


ON_ZEROS = {
    "norm": (lambda x: x / np.linalg.norm(x, axis=-1, keepdims=True), drawn(4, 8)),
    "norm of positive rows": (lambda x: x / np.linalg.norm(x, axis=-1, keepdims=True), np.abs(drawn(4, 8))),
    "norm of a vector": (lambda x: x / np.linalg.norm(x), drawn(8)),
    "sinc": (lambda x: np.sin(x) / x, drawn(8)),
    "torch": (lambda x: x * x.square().sum(-1, keepdim=True).rsqrt(), normal((4, 8))[0]),
}


@pytest.mark.parametrize("name", ON_ZEROS)
def test_zero_over_zero_on_rows_of_zeros_fails_and_replays(name):
    function, x = ON_ZEROS[name]
    finding = faults(diagnosed(function, (x,)))[0]
    assert (finding.kind, "zero" in finding.array.generator) == ("nonfinite", True)
    assert " 0 by " in finding.blame[0].note
    again = faults(eval(finding.rerun, {"conformance": conformance, "fn": function, "args": (x,)}))[0]
    assert again.blame == finding.blame


def test_a_guard_a_pole_or_a_range_keeps_zeros_from_failing():
    assert passes(lambda x: functional.normalize(x, dim=-1), normal((4, 8)))
    assert passes(lambda x, y: np.maximum(x, 0) / y, (drawn(4, 8), drawn(4, 8, seed=1)))
    assert passes(ON_ZEROS["norm"][0], (np.abs(drawn(4, 8)) + 1,), ranges={"x": (0.1, 1e6)})


def test_a_nan_on_the_example_fails_unless_it_is_given_or_written():
    (x,) = normal((4, 8))
    (finding,) = faults(diagnosed(lambda x: torch.where(x > 0, x.sqrt(), 0) + x.log(), (x,), vary=(), check="forward"))
    assert (finding.blame[0].op, "in exact arithmetic too" in finding.message) == ("log", True)
    assert passes(lambda x: torch.where(x > 0, x, math.nan) * 2, (x.detach(),), vary=())
    assert passes(np.sin, (np.array([1, math.nan, 2], np.float32),), vary=())


@pytest.mark.parametrize("library", [np, torch, jnp], ids=["numpy", "torch", "jax"])
def test_a_root_of_squares_fails_and_hypot_passes(library):
    args = library.asarray(drawn(8)), library.asarray(drawn(8, seed=1))
    finding = faults(diagnosed(lambda x, y: library.sqrt(x * x + y * y), args, check="forward"))[0]
    assert "overflows float32" in finding.blame[0].note
    assert ".hypot(x, y) for " in finding.diagnosis.advice[0]
    assert passes(lambda x, y: library.hypot(x, y), args, check="forward")


def test_a_root_with_an_epsilon_a_sum_or_a_range_keeps_its_scale():
    args = drawn(8), drawn(8, seed=1)
    assert passes(lambda x, y: np.sqrt(x * x + y * y + 1e-12), args)
    assert passes(lambda x, y: np.sqrt(np.square(x - y).mean()), args)
    assert passes(lambda x, y: np.sqrt(x * x + y * y), args, ranges={"x": (-1e6, 1e6)})


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.concatenate([x * 1e6, (1 + 1e-5 * x) - 1]),
        lambda x: np.where(np.arange(64) % 4, np.float32(-1e9), (x + 1e5) - 1e5),
    ],
    ids=["joined", "masked"],
)
def test_small_values_that_are_wrong_beside_large_ones_fail(function):
    (finding,) = faults(diagnosed(function, (drawn(64),), vary=()))
    assert "smallest of" in finding.message


def test_the_tail_of_a_saturating_function_is_no_small_part():
    assert passes(lambda x: x * (1 + np.tanh(x)), (drawn(64) * 5,), vary=())


def test_a_result_far_below_its_error_is_not_taken_for_zero():
    x = np.float32(1e4) + drawn(16, 64) * np.float32(0.01)
    assert faults(diagnosed(lambda x: (x * x).mean(-1) - x.mean(-1) ** 2, (x,), vary=()))


def test_bits_lost_inside_one_call_fail_on_the_example():
    points = tuple(x.detach() + 1000 for x in normal((30, 4), (30, 4)))
    assert "euclidean_dist" in faults(diagnosed(torch.cdist, points, vary=()))[0].blame[0].op


@pytest.mark.parametrize(
    "choice", [lambda x: (x + 1e8) - 1e8 > 0, lambda x: (x + 1e8).argmax(-1)], ids=["comparison", "index"]
)
def test_an_integer_output_is_judged_too(choice):
    results = diagnosed(lambda x: (x * 2, choice(x)), (drawn(8, 16),), vary=())
    assert list(statuses(results).values()) == ["pass", "fail"]
    assert faults(results)[0].blame[0].op == "add"


def test_a_near_tie_may_go_either_way():
    x, weight = normal((64, 32), (32, 64), dtype=torch.bfloat16)
    assert (x @ weight).argmax(-1).ne((x.double() @ weight.double()).argmax(-1)).any()
    assert passes(lambda x, weight: (x @ weight).max(-1), (x, weight), check="forward")


def checked(x, on_trouble):
    y = x.exp().sum(-1).log()
    return y if y.isfinite().all() else on_trouble(x)


def complain(x):
    raise ValueError("not finite")


@pytest.mark.parametrize(
    "on_trouble", [complain, lambda x: sys.exit(0), lambda x: x.mean(-1)], ids=["raise", "exit", "else"]
)
def test_a_check_in_python_does_not_hide_an_overflow(on_trouble):
    finding = faults(diagnosed(lambda x: checked(x, on_trouble), normal((4, 8)), check="forward"))[0]
    assert (finding.blame[0].op, "flows" in finding.blame[0].note) == ("exp", True)


def test_a_check_that_refuses_the_inputs_or_that_cures_passes():
    def bounded(x):
        return complain(x) if x.abs().max() > 12 else x.exp().sum(-1).log()

    assert passes(bounded, normal((4, 8)), check="forward")
    assert passes(lambda x: checked(x, lambda x: x.logsumexp(-1)), (normal((4, 8))[0] + 9,), ranges={"x": (1, 1e9)})


def test_a_branch_that_an_overflow_takes_on_the_example_is_no_pass():
    (result,) = diagnosed(lambda x: checked(x, lambda x: x.mean(-1)), (torch.full((2, 4), 100.0),), vary=())
    assert (result.status, "other branch" in result.reason) == ("unsupported", True)
