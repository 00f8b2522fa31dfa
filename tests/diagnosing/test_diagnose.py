"""`diagnose` on small functions: its three causes, its blame, and its advice."""

import inspect
import re

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from scipy import special
from torch.nn import functional
from torch_comparisons import faults, normal, statuses

import conformance
from conformance.diagnosing.patterns import PATTERNS


def diagnosed(function, args, **options):
    return conformance.diagnose(function, args, quiet=True, **options)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(at for at, line in enumerate(lines) if text in line)


def preference_loss(chosen, rejected):
    margin = chosen - rejected
    probability = torch.sigmoid(margin)
    return -torch.log(probability).mean()


def test_an_underflow_is_blamed_with_its_mildest_input_and_a_checked_cure(capsys):
    args = normal(64, 64, dtype=torch.bfloat16)
    results = conformance.diagnose(preference_loss, args)
    assert statuses(results) == {"": "fail", "grad chosen": "fail", "grad rejected": "fail"}
    for finding in (result.findings[0] for result in results):
        first = finding.blame[0]
        assert (first.file, first.line, first.op) == (__file__, line_of(preference_loss, "sigmoid"), "sigmoid")
        assert (finding.kind, finding.diagnosis.cause, first.share) == ("nonfinite", "formula", 1)
    finding = results[0].findings[0]
    assert 32 < float(finding.array.generator.removeprefix("chosen times ")) < 64
    # There it passes half of the least subnormal of bfloat16, which is 2^-133.
    assert finding.diagnosis.condition == "its input is below about -92.9"
    # float32 underflows as well on the harder of the failing inputs, so it is no cure.
    assert [cure.partition(" for ")[0] for cure in finding.diagnosis.advice] == ["torch.nn.functional.logsigmoid(x)"]
    assert re.search(r"blame +test_diagnose.py:\d+ +probability = ", capsys.readouterr().out)
    assert not faults(diagnosed(lambda a, b: -functional.logsigmoid(a - b).mean(), args))


def test_its_line_replays_the_mildest_input():
    args = normal(64, 64, dtype=torch.bfloat16)
    first = faults(diagnosed(preference_loss, args))[0]
    again = faults(eval(first.rerun, {"conformance": conformance, "fn": preference_loss, "args": args}))[0]
    assert (again.region, again.want, again.blame) == (first.array.generator, first.want, first.blame)


def test_an_ill_conditioned_problem_is_no_failure():
    x = torch.linspace(1e5, 2e5, 50)
    (result,) = diagnosed(lambda x: torch.sin(x * 1.1), (x,), vary=())
    assert (result.status, [each.diagnosis.cause for each in result.findings]) == ("pass", ["problem"])
    assert result.compared.error > 1e-3


def rms_norm(x):
    squares = x * x
    scale = torch.rsqrt(squares.mean(-1, keepdim=True) + 1e-5)
    return x * scale


def test_float32_is_advised_where_it_cures():
    (finding, *_) = faults(diagnosed(rms_norm, normal((8, 32), dtype=torch.float16), check="forward"))
    assert "overflows float16" in finding.blame[0].note
    assert " in float32; checked" in finding.diagnosis.advice[0]
    assert not faults(diagnosed(lambda x: rms_norm(x.float()).half(), normal((8, 32), dtype=torch.float16)))


def root_of_positives(x):
    roots = jnp.sqrt(x)
    return jnp.where(x > 0, roots, x)


def test_a_nan_gradient_through_where_is_blamed_on_the_forward_line():
    values, gradient = diagnosed(root_of_positives, (jnp.linspace(-1, 1, 16),), vary=())
    assert (values.status, gradient.status) == ("pass", "fail")
    (blame,) = gradient.findings[0].blame
    assert (blame.line, blame.op) == (line_of(root_of_positives, "sqrt"), "sqrt")
    assert "where its result is not used" in blame.note


def variance(x):
    mean = x.mean(-1)
    of_squares = (x * x).mean(-1)
    return of_squares - mean**2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_cancellation_names_the_line_that_cancels(dtype):
    x = np.random.default_rng(0).normal(size=(8, 32)).astype(dtype)
    (result,) = diagnosed(variance, (x,))
    finding, line = result.findings[0], line_of(variance, "return")
    assert f"the subtraction on line {line} then cancels" in finding.blame[0].note
    assert [each.share for each in finding.blame] == sorted((each.share for each in finding.blame), reverse=True)
    assert 0.9 < sum(each.share for each in finding.blame) <= 1.001
    assert finding.diagnosis.advice[0].startswith("numpy.var(x, axis)")
    losing = {each.line for each in result.diagnosed.losses.lines if (each.bits_lost or 0) > 4}
    assert losing == {line, *(blame.line for blame in result.findings[0].blame)}
    assert not faults(diagnosed(lambda x: x.var(-1), (x,)))


def log_sum_exp(x):
    powers = x.exp()
    return powers.sum(-1).log()


def test_an_overflow_is_blamed_on_its_first_call_alone_and_cured_with_its_gradient():
    finding = faults(diagnosed(log_sum_exp, normal((4, 16))))[0]
    assert [(each.op, each.share) for each in finding.blame] == [("exp", 1)]
    assert finding.diagnosis.condition == "its input is above about 88.7"
    assert finding.diagnosis.advice[0].startswith("torch.logsumexp(x, dim)")


def test_a_librarys_false_infinity_is_its_own_and_has_a_reproducer():
    x = torch.linspace(88.8, 89.3, 64)
    assert torch.sinh(x).isinf().any(), "PyTorch has mended this"
    (finding,) = faults(diagnosed(lambda x: torch.sinh(x) / 4, (x,), vary=()))
    assert (finding.diagnosis.cause, finding.blame[0].op) == ("library", "sinh")
    with pytest.raises(AssertionError):
        exec(finding.reproducer, {})


def test_numpys_16_bit_sum_down_a_column_is_its_own_fault():
    x = np.random.default_rng(0).uniform(0, 1, (5000, 4)).astype(np.float16)
    (finding,) = faults(diagnosed(lambda x: x.sum(0) / 4, (x,), vary=()))
    assert (finding.diagnosis.cause, finding.blame[0].op) == ("library", "sum")
    with pytest.raises(AssertionError, match="bits are right"):
        exec(finding.reproducer, {})


STABLE = {
    "zero for all inputs": (lambda x, y: functional.layer_norm(x + y, [16]).sum(), torch.bfloat16),
    "no slope at the origin": (torch.hypot, torch.float32),
    "attention": (lambda x, y: (x @ y.T / 4).softmax(-1) @ y, torch.bfloat16),
    "softplus": (lambda x, y: torch.logaddexp(torch.zeros_like(x), x) * y, torch.float64),
    "one call": (
        lambda x, y: functional.binary_cross_entropy_with_logits(x, torch.zeros_like(x), y.detach().abs()),
        torch.float32,
    ),
}


@pytest.mark.parametrize("name", STABLE)
def test_what_sound_code_does_too_is_no_failure(name):
    function, dtype = STABLE[name]
    assert not faults(diagnosed(function, normal((4, 16), (4, 16), dtype=dtype)))


IN_NUMPY = {
    **{name: getattr(np, name) for name in ("log", "exp", "log1p", "sqrt", "square", "cos")},
    **{name: lambda x, name=name: getattr(x, name)(-1, keepdims=True) for name in ("sum", "mean")},
    "sigmoid": lambda x: special.expit(x).astype(x.dtype),
    "erf": lambda x: special.erf(x).astype(x.dtype),
}
# Inputs on which each pattern fails, in float16, and float64 still has its value.
HARD = {"log(1 + x)": 1e-4, "log(1 - x)": 1e-4, "exp(x) - 1": 1e-4, "1 - exp(x)": 1e-4, "1 - cos(x)": 0.02}
HARD |= {
    "1 - erf(x)": 2.4,
    "log(1 - sigmoid(x))": 12,
    "1 - sigmoid(x)": 7,
    "sqrt(square(x) + square(y))": 300,
    "sqrt(square(x) + square(y) + square(z))": 300,
    "log(exp(x) / sum(exp(x)))": 12,
}
HARD |= dict.fromkeys(("log(1 / (1 + exp(-x)))", "log(sigmoid(x))"), -20) | {"1 / (1 + exp(-x))": -11.2}


@pytest.mark.parametrize(("unstable", "stable"), PATTERNS, ids=[unstable for unstable, _ in PATTERNS])
def test_every_pattern_is_advised_and_its_advice_runs_and_passes(unstable, stable):
    x = (HARD.get(unstable, 20) * np.random.default_rng(0).uniform(1, 1.1, (4, 16))).astype(np.float16)
    function = eval(f"lambda x, y, z: {unstable}", dict(IN_NUMPY))
    (finding,) = faults(diagnosed(function, (x, x[::-1].copy(), x[:, ::-1].copy()), vary=()))
    call, _, rest = finding.diagnosis.advice[0].partition(" for ")
    assert rest.startswith(unstable)
    cured = eval(f"lambda x, y, z: {call}", {"numpy": np, "scipy": __import__("scipy"), "axis": -1})
    wide = x.astype(float), x[::-1].astype(float), x[:, ::-1].astype(float)
    np.testing.assert_allclose(cured(*wide).ravel(), function(*wide).ravel(), rtol=1e-5)


@pytest.mark.parametrize(
    ("function", "args", "message"),
    [
        ("loss", (np.ones(3),), "must be a function"),
        (np.argmax, (np.ones(3),), "nothing to diagnose"),
        (lambda x: x + np.random.rand(3), (np.ones(3),), "the function cannot be traced"),
        (lambda x: x @ np.ones(2), (np.ones(3),), "the function raised"),
    ],
)
def test_bad_input_names_its_cause(function, args, message):
    with pytest.raises(conformance.UsageError, match=message):
        diagnosed(function, args)
