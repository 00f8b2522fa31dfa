"""The rules for elementwise ops: what must pass, what must not, and under which name."""

from functools import partial

import numpy as np
import pytest
from array_runs import assert_pass, faults, run

import conformance
from conformance.catalog.tables import load_catalog
from conformance.formats import FORMATS
from conformance.judge.elementwise import ElementwiseJudge
from conformance.judge.profile import load_profile
from conformance.oracle.elementwise import Quantity

CATALOG = load_catalog()
INEXACT = [op for op in CATALOG.ops.values() if op.family == "elementwise" and not op.composition]
INEXACT = [op for op in INEXACT if {"float32", "complex64"} & {*op.dtype_names}]


@pytest.mark.parametrize("op", INEXACT, ids=lambda op: op.name)
def test_correct_rounding_passes_even_the_strict_profile(op):
    dtypes = tuple({"float32", "complex64"} & {*op.dtype_names})
    assert_pass(run(op.name, dtypes, kernel=partial(conformance.reference, op.name), quick=True, profile="strict"))


def test_numpys_float64_basics_pass():
    assert_pass(run("add,multiply,divide,sqrt,exp,log,sin", "float64"))


def rounded(function):
    return lambda *args: function(*(arg.astype(np.result_type(arg, np.float64)) for arg in args)).astype(args[0].dtype)


def flushing(x):
    return np.where(np.abs(x) < np.finfo(x.dtype).tiny, np.copysign(0, x), x)


@pytest.mark.parametrize(
    ("op", "dtype", "kernel", "expected"),
    [
        ("negative", "float32", lambda x: 0 - x, {("signed_zero", "minor")}),
        ("sqrt", "float32", lambda x: np.sqrt(flushing(x)), {("flush", "minor")}),
        ("exp", "float32", lambda x: flushing(rounded(np.exp)(x)), {("flush", "minor")}),
        ("maximum", "float32", np.fmax, {("special", "wrong")}),
        ("sinh", "float32", lambda x: np.where(abs(x) > 88.7, x * np.inf, np.sinh(x)), {("nonfinite", "wrong")}),
        ("sin", "float32", lambda x: np.sin(x.astype(np.float64)), {("dtype", "wrong")}),
        ("add", "int32", lambda x, y: (x.astype(np.float32) + y).astype(np.int32), {("accuracy", "wrong")}),
    ],
)
def test_each_fault_gets_its_kind_and_severity(op, dtype, kernel, expected):
    (result,) = run(op, dtype, kernel=kernel, quick=True)
    assert {(finding.kind, finding.severity) for finding in result.findings} == expected


def test_a_fault_in_a_band_a_tenth_wide_is_found():
    exact = rounded(np.sin)
    (result,) = run("sin", "float32", kernel=lambda x: np.where((x > 611.3) & (x < 611.4), 0, exact(x)))
    assert all(611.3 < float.fromhex(end) < 611.4 for end in result.findings[0].span[0])


@pytest.mark.parametrize(("ulps", "kinds"), [(4, set()), (40, {"accuracy", "property"})])
def test_noise_within_budget_does_not_break_monotonicity(ulps, kinds):
    def noisy(x):
        y = rounded(np.tanh)(x)
        noise = np.where(x.view(np.int32) % 2, ulps, -ulps) * np.spacing(y)
        return np.where((x > 0.6) & (x < 1.5), y + noise, y).astype(x.dtype)

    assert {finding.kind for finding in faults(run("tanh", "float32", kernel=noisy))} == kinds


def test_only_real_ops_have_a_span():
    assert faults(run("add", "int64", kernel=np.subtract))[0].span is None
    assert faults(run("exp", "complex64", kernel=np.expm1, quick=True))[0].span is None
    assert len(faults(run("clip", "float32", kernel=lambda x, low, high: np.minimum(x, high)))[0].span) == 3
    off = faults(run("ldexp", "float32", kernel=lambda x, n: np.ldexp(x, n + (n == 24)), quick=True))
    assert off[0].span[1] == ["24", "24"]


def test_a_fault_of_the_scalar_tail_names_its_layout():
    exact = rounded(np.exp)
    found = faults(run("exp", "float32", kernel=lambda x: exact(x) * (1.01 if x.size == 3 else 1), quick=True))
    assert {(finding.layout, finding.length) for finding in found} == {("short", 3)}


def test_a_fault_of_long_arrays_alone_names_a_length_that_shows_it():
    exact = rounded(np.exp)
    found = faults(run("exp", "float32", kernel=lambda x: exact(x) * (1.01 if x.size > 4096 else 1)))
    assert found and all(finding.length > 4096 for finding in found if finding.kind == "accuracy")


def passes(op, dtype, point, got, check="forward", wrt=(), profile="default"):
    entry, fmt = CATALOG.ops[op], FORMATS[dtype]
    judge = ElementwiseJudge(
        Quantity(entry, fmt, check, wrt), load_profile(profile, CATALOG).budgets(entry, fmt, check)
    )
    with np.errstate(all="ignore"):
        return not judge.judge([fmt.array([value]) for value in point], fmt.array([got])).scores.failing[0]


@pytest.mark.parametrize(
    ("op", "point", "got", "expected"),
    [
        ("abs", [0, 1], 0.3, True),
        ("abs", [0, 1], 1.5, False),
        ("abs", [0, 1], np.nan, False),
        ("hardswish", [2.9999998, 1], 1, True),
        ("hardswish", [2.9999995, 1], 1, False),
        ("hypot", [0, 0, 1], np.nan, True),
        ("exp", [88.8, 0.5], np.inf, True),
        ("exp", [87.0, 0.5], np.inf, False),
        ("exp2", [128, 1], np.inf, False),
        ("exp2", [129, 1], np.inf, True),
        ("square", [1e30, 1], 0, False),
    ],
)
def test_gradients_at_kinks_and_at_the_end_of_the_range(op, point, got, expected):
    assert passes(op, "float32", point, got, "grad", (0,)) == expected


def test_the_condition_number_is_taken_on_the_points_side_of_a_cut():
    point = [complex(-1.8632702e20, -0.0), 1.506223 + 1.690923j]
    want = conformance.reference("pow", *np.array(point, np.complex64))
    assert passes("pow", "complex64", point, want * (1 + 5e-6))
    assert not passes("pow", "complex64", point, want * (1 + 1e-3))


@pytest.mark.parametrize(
    ("op", "ulps", "accepting"),
    [
        ("sqrt", 0, {"strict", "default", "opencl", "ml"}),
        ("exp", 2, {"default", "opencl", "ml"}),
        ("sqrt", 2, {"opencl", "ml"}),
        ("exp", 12, {"ml"}),
        ("exp", 1000, set()),
    ],
)
def test_profiles(op, ulps, accepting):
    want = conformance.reference(op, np.float32(2))
    got = want + ulps * np.spacing(want)
    names = ("strict", "default", "opencl", "ml")
    assert {name for name in names if passes(op, "float32", [2], got, profile=name)} == accepting


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("ops = ['exp']\nsummation = 9", "is elementwise"),
        ("ops = ['exp']\nwhen = 'x'\nulp = 9", "not a condition"),
        ("ops = []\nulp = 9", "length >= 1"),
    ],
)
def test_a_budget_that_cannot_mean_what_it_says_is_refused(tmp_path, rule, message):
    (tmp_path / "own.toml").write_text(f"[[budget]]\n{rule}\n")
    with pytest.raises(conformance.UsageError, match=message):
        load_profile(str(tmp_path / "own.toml"), CATALOG)


def test_a_users_profile_extends_another(tmp_path):
    (tmp_path / "own.toml").write_text('extends = "strict"\n[[budget]]\nops = ["arcsin"]\nulp = 100\n')
    own = partial(passes, dtype="float32", point=[0.5], profile=str(tmp_path / "own.toml"))
    assert own("asin", got=np.arcsin(0.5) + 1e-6)
    assert not own("acos", got=np.arccos(0.5) + 1.2e-7)


def test_assert_conforms_takes_a_closure_and_shows_the_failure():
    scale = np.float32(1.001)
    with pytest.raises(AssertionError, match=r"FAIL exp forward float32.*\n  x "):
        conformance.assert_conforms(lambda x: np.exp(x) * scale, "exp")
    conformance.assert_conforms(rounded(np.exp), "exp", max_ulp=0.51)
