"""No budget may be one that a plainly wrong kernel meets, and sound kernels must still pass."""

import ml_dtypes
import numpy as np
import pytest
from array_runs import assert_pass, faults, run
from scipy import special
from shell import conformance

from conformance.judge.tally import BLIND

NARROW = ["bfloat16", "float16"]


def wide(formula):
    """Computes in float64, and rounds once."""
    return lambda *args, **options: np.asarray(formula(*(x.astype(np.float64) for x in args), **options)).astype(
        args[0].dtype
    )


def finite_limit(formula):
    """For activations that tend to 0 on the left, where their formulas give NaN."""
    return lambda x: np.where(np.isneginf(x), x.dtype.type(0), formula(x))


silu = finite_limit(lambda x: x * special.expit(x))
gelu = finite_limit(lambda x: x * special.ndtr(x))


def softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


def total(x, axis=None, keepdims=False):
    return np.asarray(x.astype(np.float64).sum(axis, keepdims=keepdims)).astype(x.dtype)


def kinds(results):
    return {(finding.kind, finding.severity) for finding in faults(results)}


@pytest.fixture
def table(tmp_path):
    def write(text):
        (tmp_path / "table.toml").write_text(text)
        return str(tmp_path / "table.toml")

    return write


@pytest.mark.parametrize("factor", [0, 2])
def test_a_softmax_that_is_wrong_for_long_rows_only(factor):
    kernel = wide(lambda x, axis: softmax(x, axis) * (factor if x.shape[axis] > 4096 else 1))
    found = faults(run("softmax", "bfloat16", kernel=kernel))
    assert {"ordinary, long", "ordinary, tall"} <= {finding.region for finding in found if finding.kind == "accuracy"}
    assert {finding.severity for finding in found if finding.region == "ordinary, long"} == {"wrong"}


def test_a_softmax_gradient_that_is_doubled_for_long_rows_only():
    torch = pytest.importorskip("torch")

    def kernel(x, axis):
        y = torch.softmax(x.float(), axis)
        return (y + (y - y.detach()) * (x.shape[axis] > 4096)).to(x.dtype)

    found = faults(run("softmax", "bfloat16", backend="torch", check="grad", kernel=kernel))
    assert {(finding.region, finding.severity) for finding in found} == {("ordinary, long", "wrong")}


@pytest.mark.parametrize("dtype", NARROW)
def test_a_sum_that_is_halved_on_long_signed_rows(dtype):
    kernel = wide(lambda x, **options: x.sum(**options) / (2 if x.size > 4096 and x.min() < 0 else 1))
    found = faults(run("sum", dtype, kernel=kernel))
    # In float16, half of a sum that should overflow is finite.
    overflowing = [each for each in found if each.kind == "nonfinite" and "inf" in each.want and "inf" not in each.got]
    assert {finding.kind for finding in found if finding not in overflowing} == {"accuracy"}
    assert ("ordinary, long", "wrong") in {(finding.region, finding.severity) for finding in found}


@pytest.mark.parametrize(("op", "formula"), [("silu", silu), ("gelu", gelu)])
def test_an_activation_that_is_three_per_cent_too_large(op, formula):
    found = [f for f in faults(run(op, "bfloat16", kernel=wide(lambda x: 1.03 * formula(x)))) if f.kind == "bias"]
    assert any("too large by 3%" in finding.message for finding in found)


def test_a_softmax_at_the_wrong_temperature():
    found = faults(run("softmax", "bfloat16", kernel=wide(lambda x, axis: softmax(1.04 * x, axis))))
    assert any(finding.kind == "spread" and finding.region.startswith("ordinary") for finding in found)


def test_a_mean_with_the_wrong_divisor():
    kernel = wide(lambda x, **options: x.mean(**options) * (1 - 1 / 259 * (x.size == 2 * 259)))
    assert any("rows" in finding.region for finding in faults(run("mean", "float16", kernel=kernel)))


def test_a_result_that_is_cut_short_and_not_rounded():
    def truncating(x):
        bits = np.exp(x.astype(np.float64)).astype(np.float32).view(np.uint32)
        return (bits >> 16).astype(np.uint16).view(ml_dtypes.bfloat16)

    assert kinds(run("exp", "bfloat16", kernel=truncating)) == {("bias", "inaccurate")}


def test_a_bias_in_the_scalar_tail_only():
    kernel = wide(lambda x: silu(x) * (1.02 if x.size == 3 else 1))
    assert [(f.kind, f.region) for f in faults(run("silu", "bfloat16", kernel=kernel))] == [("bias", "short layout")]


def test_a_sign_that_flips_at_large_angles(table):
    cases = table('[rotate]\nformula = "x*cos(z) - y*sin(z)"\nwithin = "abs(x) < 1e9 and abs(y) < 1e9"')
    flipped = wide(lambda x, y, z: x * np.cos(z) - y * np.sin(z) * np.where(z > 64, -1, 1))
    assert ("accuracy", "wrong") in kinds(run("rotate", "bfloat16", kernel=flipped, cases=cases))
    assert_pass(run("rotate", "bfloat16", kernel=lambda x, y, z: x * np.cos(z) - y * np.sin(z), cases=cases))


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_a_finite_value_where_the_truth_overflows(dtype):
    start = -30 if dtype == "float64" else -11
    kernel = wide(lambda x: np.where((x < start) & (x > -1000), -1, special.erfcx(x)))
    assert ("nonfinite", "wrong") in kinds(run("erfcx", dtype, kernel=kernel))


def test_eval_fails_a_small_value_where_the_truth_overflows(tmp_path):
    (tmp_path / "k.py").write_text("import numpy as np\ndef i0(x): return np.full_like(x, 7)")
    assert "FAIL: nonfinite, wrong" in conformance(tmp_path, "eval i0 200 --dtype float32 --impl k.py", 1)


@pytest.mark.parametrize(("key", "status"), [("", 0), ('exact_arguments = ["y"]', 1)])
def test_a_table_can_call_a_label_exact(tmp_path, key, status):
    # Rounding a label of 1 would change this loss by far more than its own size.
    (tmp_path / "t.toml").write_text(f'[loss]\nformula = "(1 - y) * x + log1p(exp(-x))"\n{key}')
    (tmp_path / "k.py").write_text("import numpy as np\ndef loss(x, y): return np.log1p(np.exp(-x)) * 1.001")
    line = "eval loss 9 1 --check forward --impl k.py --cases t.toml"
    conformance(tmp_path, f"{line} --dtype float32", status)
    (tmp_path / "k.py").write_text("def loss(x, y): return 0 * x")
    assert "FAIL" in conformance(tmp_path, f"{line} --dtype bfloat16", 1)


def test_eval_does_not_pass_a_point_that_zeros_would_pass(tmp_path):
    (tmp_path / "t.toml").write_text('[wave]\nformula = "sin(1.1 * x)"')
    (tmp_path / "k.py").write_text("def wave(x): return 0 * x")
    line = "eval wave 900 --dtype bfloat16 --check forward --impl k.py --cases t.toml"
    assert "not judged: zeros or a doubled result would meet" in conformance(tmp_path, line, 2)


def test_points_that_zeros_would_pass_are_not_judged():
    (result,) = run("exp", "float32", kernel=wide(np.exp), profile="ml")
    assert result.not_judged_why[BLIND] == result.not_judged > 1000
    (result,) = run("exp", "float32", kernel=np.zeros_like, max_ulp=1e30)
    assert result.status != "pass"
    (result,) = run("exp", "float32", kernel=wide(np.exp), max_ulp=1e30)
    assert (result.status, result.reason) == ("unsupported", "zeros would meet every budget")


def stepwise_softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return (powers.astype(np.float32) / powers.astype(np.float64).sum(axis, keepdims=True)).astype(x.dtype)


def stepwise_mean(x, axis=None, keepdims=False):
    if x.dtype == np.float16:  # whose total, or count, overflows
        return wide(np.mean)(x, axis=axis, keepdims=keepdims)
    sums = total(x, axis, keepdims)
    return sums / x.dtype.type(x.size // max(sums.size, 1))


def constant(x, value):
    return x.dtype.type(value)


STEPWISE = {
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": finite_limit(lambda x: x * (1 / (1 + np.exp(-x)))),
    "gelu": finite_limit(lambda x: constant(x, 0.5) * x * wide(special.erfc)(x * constant(x, -(0.5**0.5)))),
    "selu": lambda x: (
        constant(x, 1.0507009873554805) * np.where(x > 0, x, constant(x, 1.6732632423543772) * np.expm1(x))
    ),
    "leaky_relu": lambda x: np.where(x > 0, x, constant(x, 0.01) * x),
    "hardswish": finite_limit(lambda x: x * (np.clip(x + 3, 0, 6).astype(x.dtype) * constant(x, 1 / 6))),
    "softmax": stepwise_softmax,
    "mean": stepwise_mean,
    "vecdot": lambda a, b, axis: total(a * b, axis),
}
IN_FLOAT32 = {
    "silu": finite_limit(lambda x: x / (1 + np.exp(-x))),
    "gelu": finite_limit(lambda x: 0.5 * x * (1 + special.erf(x * np.float32(0.5**0.5)))),
    "softmax": softmax,
    "var": lambda x, correction=0, **options: np.var(x, ddof=correction, dtype=np.float64, **options),
    "logsumexp": lambda x, **options: special.logsumexp(x, **options),
}


@pytest.mark.parametrize("op", STEPWISE)
def test_a_kernel_that_rounds_after_each_step_passes(op):
    assert_pass(run(op, "bfloat16", kernel=STEPWISE[op]))
    # In float16 some of these overflow at one step or another. That is for each point's budget to find.
    assert not {kind for kind, _ in kinds(run(op, "float16", kernel=STEPWISE[op]))} & {"bias", "spread"}


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("op", IN_FLOAT32)
def test_a_kernel_that_computes_in_float32_passes(op, dtype):
    def kernel(x, **options):
        return np.asarray(IN_FLOAT32[op](x.astype(np.float32), **options)).astype(x.dtype)

    assert_pass(run(op, dtype, kernel=kernel))


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize(("op", "formula"), [("silu", silu), ("exp", np.exp), ("softmax", softmax)])
def test_the_resolution_is_an_error_that_fails_and_not_far_above_the_least(op, formula, dtype):
    def off_by(error):
        return run(op, dtype, kernel=wide(lambda x, **options: formula(x, **options) * (1 + error)))

    (sound,) = off_by(0)
    assert sound.status == "pass"
    assert faults(off_by(sound.resolution)) and faults(off_by(-sound.resolution))
    assert not faults(off_by(sound.resolution / 8))


def test_a_limit_of_the_users_own_is_taken_at_its_word():
    kernel = wide(lambda x: 1.02 * silu(x))
    assert_pass(run("silu", "bfloat16", kernel=kernel, max_ulp=8))


def test_tensorfloat_32_is_allowed_only_when_asked_for():
    def kernel(a, b, **options):
        a, b = (
            (x.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32) if x.all() else x for x in (a.copy(), b.copy())
        )
        return wide(np.matmul)(a, b)

    plain = ("transpose_a=false", "transpose_b=false")
    assert faults(run("matmul", "float32", kernel=kernel, param=plain))
    assert not faults(run("matmul", "float32", kernel=kernel, param=plain, tf32=True))
    assert faults(run("matmul", "float32", kernel=lambda a, b, **_: kernel(a, b) * 1.01, param=plain, tf32=True))


def test_a_sweep_judges_points_together_too(tmp_path):
    (tmp_path / "k.py").write_text(
        "import numpy as np\ndef silu(x): return (1.03 * np.float32(x) / (1 + np.exp(-np.float32(x)))).astype(x.dtype)"
    )
    assert "lean one way" in conformance(tmp_path, "sweep --impl k.py --dtype bfloat16 --check forward --range 1 8", 1)
