"""`conformance audit` passes on the shipped oracle and judge, and fails on each part that is broken on purpose."""

import dataclasses
import re
import subprocess
import sys

import numpy as np
import pytest
from msgspec.structs import replace

from conformance.audit.driver import Audit
from conformance.audit.spoiled import spoil
from conformance.catalog.tables import load_catalog
from conformance.engine.allowance import Allowance
from conformance.formats import FORMATS
from conformance.judge import tally, together
from conformance.judge.scores import Scores
from conformance.oracle import float64
from conformance.program import derivatives
from conformance.program.primitives import PRIMITIVES
from conformance.report.audit import audit_text
from conformance.results import CHECKS, Check
from conformance.runner.plan import plan
from conformance.runner.request import Options, resolve

OPS = load_catalog().ops


def audit(op, *dtypes, checks=CHECKS, points=16):
    return next(Audit(op, tuple(FORMATS[name] for name in dtypes), tuple(checks), points)())


def failed(comparisons):
    return {comparison.kind for comparison in comparisons if comparison.disagreements}


def command(*arguments, cwd):
    words = [sys.executable, "-m", "conformance", "audit", "--jobs", "1", *arguments]
    return subprocess.run(words, capture_output=True, text=True, cwd=cwd, timeout=300)


def break_primitive(monkeypatch, name, **changes):
    monkeypatch.setitem(PRIMITIVES, name, dataclasses.replace(PRIMITIVES[name], **changes))


@pytest.fixture
def fresh_rules():
    """Derivatives and primitives are memoised, and a broken one must not outlive its test."""
    memoised = (derivatives.differentiate, derivatives.partial, float64.function)
    for function in memoised:
        function.cache_clear()
    yield
    for function in memoised:
        function.cache_clear()


@pytest.mark.parametrize("name", [name for name, op in OPS.items() if op.family == "elementwise"])
def test_every_op_passes(name):
    op = OPS[name]
    dtypes = [dtype for dtype in ("float32", "float64", "complex128") if dtype in op.dtype_names]
    # Their second derivatives are differences of differences, which take seconds.
    checks = CHECKS[:2] if name.startswith("gammainc") else CHECKS
    assert [comparison for comparison in audit(op, *dtypes, checks=checks, points=6) if comparison.disagreements] == []


def test_a_formula_of_another_function_contradicts_the_special_values():
    found = audit(replace(OPS["softplus"], formula="log1p(exp(-x))"), "float64")
    assert failed(found) == {"special"}
    assert "at x = inf the table gives inf, and the formula 0.0" in audit_text({"softplus": found})


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("tanh", ("+inf", "0.999")),
        ("sin", ("0", "-x")),
        ("gamma", ("+0", "-inf")),
        ("atanh", ("1", "-inf")),
        ("erf", ("-inf", "nan")),
        ("exp", ("7", "1096")),
        ("atan2", ("+inf", "-inf", "pi / 4")),
        ("pow", ("0", "y < 0", "0")),
    ],
)
def test_a_wrong_special_value(name, row):
    op = replace(OPS[name], special=(row, *OPS[name].special))
    assert failed(audit(op, "float64", checks=["forward"])) == {"special"}


@pytest.mark.parametrize("row", [("-inf", "finite", "+inf", "-pi"), ("+inf", "finite", "+inf", "-0")])
def test_a_wrong_complex_special_value(row):
    op = replace(OPS["log"], complex_special=(row, *OPS["log"].complex_special))
    assert failed(audit(op, "complex128", checks=["forward"])) == {"special"}


def test_a_domain_that_is_too_narrow():
    assert failed(audit(replace(OPS["log1p"], domain="x >= 0"), "float64", checks=["forward"])) == {"special"}


@pytest.mark.parametrize(
    "broken",
    [lambda x: np.tanh(x) * (1 + 2.0**-44), lambda x: np.tanh(x) + 1e-7 * ((x > 2) & (x < 4))],
    ids=["too slightly to change a rounding", "in one band"],
)
def test_a_filter_that_exceeds_its_bound(broken, monkeypatch, fresh_rules):
    break_primitive(monkeypatch, "tanh", float64=broken)
    assert failed(audit(OPS["tanh"], "float32", checks=["forward"], points=64)) == {"filter"}


def test_a_primitive_that_mpmath_gets_wrong(monkeypatch):
    break_primitive(monkeypatch, "cbrt", mpmath=lambda mp, x: mp.cbrt(abs(x)))
    assert failed(audit(OPS["cbrt"], "float64", checks=["forward"], points=4)) == {"mpmath"}


@pytest.mark.parametrize(
    ("name", "dtype", "rule"),
    [
        ("asinh", "float64", "1.000000000001 / sqrt(1 + x * x)"),
        # Right on the real line, and of the wrong sign in the left half-plane.
        ("acosh", "complex128", "1 / sqrt(x * x - 1)"),
    ],
)
def test_a_wrong_derivative_rule(name, dtype, rule, monkeypatch, fresh_rules):
    break_primitive(monkeypatch, name, slopes=(rule,))
    assert failed(audit(OPS[name], dtype, checks=["grad"])) == {"derivatives"}


def survivors(op, dtype, check=Check.FORWARD, **params):
    request = resolve(Options(op=op, dtype=dtype, check="forward", backend="numpy"))
    case = dataclasses.replace(plan(request.selection, request.catalog)[0], check=check, params=params)
    with np.errstate(all="ignore"):
        return "\n".join(found.example for found in spoil(case, request.settings) if found.disagreements)


def test_a_uniform_error_survives_a_judge_without_the_tests_of_many_points(monkeypatch):
    assert survivors("silu", "bfloat16") == ""
    monkeypatch.setattr(together.Moments, "breaches", lambda self: iter(()))
    assert "passes with every value times 1.015625 or 0.984375" in survivors("silu", "bfloat16")


@pytest.mark.parametrize(("op", "check"), [("var", Check.GRAD2), ("logsumexp", Check.JVP2), ("l2_loss", Check.GRAD2)])
def test_a_slight_factor_in_the_second_derivative_of_a_reduction_fails(op, check):
    assert survivors(op, "float16", check) == ""


def test_a_case_that_would_miss_any_error_is_reported_and_states_no_resolution():
    assert survivors("vector_norm", "bfloat16", Check.GRAD, ord=64).endswith("resolution inf")


def test_an_identity_that_a_uniform_error_leaves_true_gives_no_resolution():
    assert survivors("cholesky", "complex64") == ""


def test_a_resolution_that_is_stated_too_finely(monkeypatch):
    assert survivors("eigh", "float32") == ""
    monkeypatch.setattr(together, "NOISE_GROWTH", 0.25)
    monkeypatch.setattr(tally, "BUDGET_GROWTH", 0.25)
    assert "passes with an error of its stated resolution" in survivors("eigh", "float32")


@pytest.mark.slow
def test_spoiled_copies_survive_a_budget_that_is_too_wide_at_one_size(monkeypatch):
    assert survivors("softmax", "bfloat16") == ""
    margins = Allowance.margins

    def wide_when_long(self, part, size, raised=0.0):
        limit, deviation = margins(self, part, size, raised)
        return limit + 8 * size * (self.value.size > 4096), deviation

    monkeypatch.setattr(Allowance, "margins", wide_when_long)
    # Those points are not judged, so nothing has passed.
    assert survivors("softmax", "bfloat16") == ""
    blind = Scores.blind.fget
    monkeypatch.setattr(Scores, "blind", property(lambda self: blind(self) & (len(self) < 4096)))
    found = survivors("softmax", "bfloat16")
    assert all(f"passes with the values {how} at " in found for how in ("zeros", "doubled", "negated"))
    assert all(re.search("long|tall", line) for line in found.splitlines())


def test_a_users_op_that_falls_short_is_listed_with_a_resolution_that_holds(tmp_path):
    (tmp_path / "ops.toml").write_text('[steep]\nformula = "x ** 31"\n')
    done = command("--only", "judge", "--cases", "ops.toml", "--dtype", "bfloat16", "--check", "forward", cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    (row,) = [line.split() for line in done.stdout.splitlines() if "steep bfloat16 forward" in line]
    assert 2 * FORMATS["bfloat16"].eps < float(row[-1]) < 0.1


def test_zeros_are_no_flush_in_a_format_of_four_bits():
    assert survivors("tanh", "float4_e2m1fn") == ""


def test_the_command_fails_on_a_profile_that_tolerates_wrong_values(tmp_path):
    (tmp_path / "lax.toml").write_text('tolerate = ["accuracy", "bias", "spread"]\n')
    (tmp_path / "pyproject.toml").write_text('[tool.conformance]\nprofile = "lax.toml"\n')
    done = command("--only", "judge", "--op", "asinh", "--dtype", "float32", "--check", "forward", cwd=tmp_path)
    assert done.returncode == 1, done.stderr
    assert "FAIL asinh float32 forward" in done.stdout


def test_the_command_passes_and_says_what_it_compared(tmp_path):
    done = command("--op", "erf,bitwise_and", "--dtype", "float32,int8", "--points", "8", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    header, row = (line.split() for line in done.stdout.splitlines()[:2])
    assert header == ["op", "mpmath", "filter", "derivatives", "special", "spoiled", "not", "judged"]
    assert row[:2] == ["erf", "ok"] and "-" not in row[:7]
    assert "No float to audit: bitwise_and" in done.stdout
    assert list(tmp_path.iterdir()) == []


def test_the_command_fails_on_a_users_table(tmp_path):
    (tmp_path / "ops.toml").write_text('[bump]\nformula = "exp(-x * x)"\nspecial = [["+inf", "1"]]\n')
    done = command("--cases", "ops.toml", "--points", "4", "--only", "oracle", cwd=tmp_path)
    assert done.returncode == 1, done.stderr
    assert "FAIL bump float64 forward: special values against the formula's limits" in done.stdout
