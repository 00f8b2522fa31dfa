"""The oracle of reductions, what it finds in real libraries, and what a finding promises."""

from functools import partial

import mpmath
import numpy as np
import pytest
from array_runs import assert_caught, assert_pass, faults, needs, rerun, run, truths

from conformance.catalog.tables import load_catalog
from conformance.errors import UsageError
from conformance.families.extremes import nearest_shares
from conformance.formats import FORMATS
from conformance.inputs.elementwise import QUICK_SHARE
from conformance.judge.baselines.baseline import record
from conformance.judge.baselines.regression import Slack, regression
from conformance.results import REVISION, Check, Run
from conformance.runner.plan import plan
from conformance.runner.request import Options, resolve

CATALOG = load_catalog([])
fsum, exp = mpmath.fsum, mpmath.exp


def variance(x):
    return fsum((v - fsum(x) / len(x)) ** 2 for v in x) / (len(x) - 1)


# As a textbook has them. Each gives a list of outputs.
DEFINITIONS = {
    "sum": lambda x: [fsum(x)],
    "mean": lambda x: [fsum(x) / len(x)],
    "prod": lambda x: [mpmath.fprod(x)],
    "l2_loss": lambda x: [fsum(v * v for v in x) / 2],
    "var": lambda x: [variance(x)],
    "std": lambda x: [mpmath.sqrt(variance(x))],
    "vector_norm": lambda x: [mpmath.norm(x)],
    "logsumexp": lambda x: [mpmath.log(fsum(map(exp, x)))],
    "softmax": lambda x: [exp(v) / fsum(map(exp, x)) for v in x],
    "log_softmax": lambda x: [v - mpmath.log(fsum(map(exp, x))) for v in x],
    "cumulative_sum": lambda x: [fsum(x[: i + 1]) for i in range(len(x))],
    "cumulative_prod": lambda x: [mpmath.fprod(x[: i + 1]) for i in range(len(x))],
    "sum_of_squared_tanh": lambda x: [fsum(mpmath.tanh(v) ** 2 for v in x)],
}
LANES = [[0.3, -1.7, 0.9, 2.5], [40.1, -3.0, 0.0, 1e-9], [10.001, 10.002, 9.999, 10.004]]
COTANGENT = np.array([0.7, -1.3, 0.6, 1.4])


def by_differences(name, lane, check):
    """The value, or the Jacobian's product with `COTANGENT`, from steps of 2**-200."""
    x, step = [mpmath.mpf(v) for v in lane], mpmath.ldexp(1, -200)
    value = DEFINITIONS[name](x)
    if check == "forward":
        return value
    moved = [DEFINITIONS[name]([v + step * (i == j) for j, v in enumerate(x)]) for i in range(len(x))]
    slopes = [[(new - old) / step for new, old in zip(row, value, strict=True)] for row in moved]
    rows = slopes if check == "grad" else zip(*slopes, strict=True)
    return [fsum(slope * weight for slope, weight in zip(row, COTANGENT.tolist(), strict=False)) for row in rows]


def exactly(name, x, dtype, check="forward", *seeds):
    """Of each row."""
    x = np.atleast_2d(x)
    params = {"correction": 1} if name in ("var", "std") else {}
    formula = CATALOG.find(name).as_formula("rows", x.shape, (1,), True, params, second_order=len(seeds) == 2)
    return truths(formula, dtype, check, x, *seeds)[0]


@pytest.mark.parametrize("name", DEFINITIONS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_oracle_agrees_with_the_definition(name, dtype):
    fmt, op = FORMATS[dtype], CATALOG.find(name)
    x = fmt.round(LANES)
    for check in ("forward", "grad", "jvp"):
        width = 1 if check == "grad" and op.over != "lane" else len(COTANGENT)
        seeds = [] if check == "forward" else [np.tile(COTANGENT[:width], (len(x), 1))]
        got = exactly(name, x, dtype, check, *seeds)
        with mpmath.workprec(800):
            want = [float(v) for lane in x.tolist() for v in by_differences(name, lane, check)]
        np.testing.assert_allclose(got, want, rtol=fmt.eps / 1000, atol=fmt.eps * 1e-7)


@pytest.mark.parametrize("name", DEFINITIONS)
def test_second_derivatives_agree_with_the_definition(name):
    x, other = np.array(LANES[0]), np.array([1.1, 0.8, -0.5, 0.9])

    def moved(s, t, at):
        return DEFINITIONS[name]([v + s * a + t * b for v, a, b in zip(x, COTANGENT, other, strict=True)])[at]

    got = exactly(name, x, "float64", Check.JVP2, COTANGENT[None], other[None])
    with mpmath.workprec(200):
        want = [float(mpmath.diff(partial(moved, at=at), (0, 0), (1, 1))) for at in range(len(got))]
    np.testing.assert_allclose(got, want, rtol=1e-15, atol=1e-30)


def test_complex_products_pull_back_with_the_conjugate():
    pulled = exactly("prod", [1 + 2j, 3 - 1j], "complex128", "grad", np.array([[0.5 + 1j]]))
    assert pulled.tolist() == [(0.5 + 1j) * (3 + 1j), (0.5 + 1j) * (1 - 2j)]


def value(name, x, dtype):
    fmt = FORMATS[dtype]
    return fmt.round(exactly(name, fmt.round(np.array(x, float)), dtype))[-1]


def test_the_right_values_of_faults_that_users_reported():
    normals = np.random.RandomState(0).standard_normal(65536)
    assert value("vector_norm", [200, 200, 200], "float16") == 346.5
    tenths = np.broadcast_to(np.float32(0.1), (1, 17825792))
    assert np.float32(exactly("vector_norm", tenths, "float32")[0]) == 422.2060241699219
    assert value("cumulative_sum", normals[:10000], "bfloat16") == -184
    assert value("mean", normals, "float16") == -0.003780364990234375
    assert exactly("vector_norm", np.float32([1e20, 1, 1]), "float32", "grad", np.ones((1, 1)))[0] == 1


@pytest.mark.parametrize(
    ("x", "want"),
    [([-np.inf, -np.inf], -np.inf), ([1, np.inf], np.inf), ([-np.inf, 3], 3), ([np.nan, 1], np.nan)],
)
def test_logsumexp_of_non_finite_values(x, want):
    np.testing.assert_equal(value("logsumexp", x, "float64"), want)


@pytest.mark.parametrize(
    ("gradient", "right"),
    [([2, 0, 0], True), ([1, 1, 0], True), ([0.5, 1.5, 0], True), ([2, 2, 0], False), ([3, -1, 0], False),
     ([0, 0, 2], False), ([0, 0, 0], False)],
)  # fmt: skip
def test_tied_shares_must_add_up(gradient, right):
    got = np.array([gradient], float)
    assert np.array_equal(nearest_shares(got, np.array([[True, True, False]]), np.array([[2.0]])), got) == right


@needs("numpy", "2.4")
def test_numpys_float32_mean_of_a_tall_array_is_found_and_its_rerun_gives_the_same_value(tmp_path):
    (finding,) = faults(run("mean", "float32"))
    assert (finding.severity, finding.region, finding.array.params["axis"]) == ("wrong", "ordinary, tall", 0)
    _, again = rerun(finding, tmp_path)
    assert [(f["region"], f["got"]) for f in again] == [(finding.region, finding.got)]


@needs("numpy", "2.4")
def test_numpys_float16_norm_overflows():
    assert any(f.kind == "nonfinite" and f.got == "inf" for f in faults(run("vector_norm", "float16")))


@needs("tensorflow", "2.22")
@pytest.mark.slow
def test_tensorflows_16_bit_count_and_running_total_are_found():
    results = {(r.op, r.dtype): r for r in run("mean,cumulative_sum", "float16,bfloat16", backend="tensorflow")}
    for case in (("mean", "float16"), ("cumulative_sum", "bfloat16")):
        assert any(f.severity == "wrong" and f.region == "ordinary, long" for f in results[case].findings)


@needs("torch", "2.13")
@pytest.mark.slow
def test_pytorchs_norm_is_found_and_its_choice_at_a_tie_is_recorded():
    results = run("max,vector_norm", "float32", backend="torch", check="forward,grad,jvp")
    assert_pass(results[:3])
    assert results[1].conventions == {"gradient at a tie": "shared"}
    assert_caught(results[3:4], "past 2^24")
    assert_caught(results[4:5], "huge")


@needs("torch", "2.13")
def test_a_tie_may_be_shared_by_a_reciprocal():
    import torch

    class Greatest(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, axis, keepdims):
            ctx.hit, ctx.axis = x == x.amax(axis, keepdim=True), axis
            return x.amax(axis, keepdim=keepdims)

        @staticmethod
        def backward(ctx, cotangent):
            count = ctx.hit.sum(ctx.axis, keepdim=True)
            return ctx.hit / count * cotangent.reshape(count.shape), None, None

    def kernel(x, axis=None, keepdims=False):
        return Greatest.apply(x, () if axis is None else axis, keepdims)

    assert_pass(run("max", "float32", backend="torch", check="grad", kernel=kernel))


@needs("numpy", "2.4")
def test_a_findings_reproducer_prints_the_same_value(capsys):
    finding = faults(run("cumulative_sum", "float16"))[0]
    exec(finding.reproducer, {})
    assert repr(float.fromhex(finding.got)) in capsys.readouterr().out


def test_a_table_cannot_ask_for_a_dtype_without_a_reference(tmp_path):
    table = tmp_path / "ops.toml"
    table.write_text('[spread]\nfamily = "reduction"\ncomputes = "var"\ndtypes = "complex"\n')
    with pytest.raises(UsageError, match="var has no reference in complex64"):
        load_catalog([table])


def objections(results, baseline, leniency):
    pairs = [(result, finding) for result in results for finding in faults([result])]
    assert pairs
    return [(r.id, f.region) for r, f in pairs if regression(f, baseline.applying_to(r), leniency)]


@pytest.mark.slow
def test_a_baseline_holds_under_other_seeds_and_in_a_quick_run():
    selection = "cumulative_sum,prod,vector_norm", "float16,bfloat16"
    results = run(*selection)
    baseline = record([Run(results=results, revision=REVISION)])
    for seed in (1, 2):
        moved = run(*selection, seed=seed)
        assert moved[0].digest != results[0].digest
        assert objections(moved, baseline, Slack(moved=True)) == []
    assert objections(run(*selection, quick=True), baseline, Slack(thinning=QUICK_SHARE)) == []


def test_a_quick_run_has_every_op_but_few_of_the_cases():
    def cases(quick):
        request = resolve(Options(backend="numpy", quick=quick))
        return [case for case in plan(request.selection, request.catalog) if case.op.family != "elementwise"]

    assert {case.op.name for case in cases(True)} == {case.op.name for case in cases(False)}
    assert len(cases(True)) < len(cases(False)) / 5


def test_an_integer_total_may_stop_at_an_end_of_its_type_only_if_it_overflows():
    def saturating(past):
        def total(x, axis=None, keepdims=False):
            exact = x.astype(object).sum(axis, keepdims=keepdims)
            return np.asarray(np.frompyfunc(lambda n: n if -past <= n < past else 2**63 - 1, 1, 1)(exact)).astype(
                np.int64
            )

        return total

    assert_pass(results := run("sum", "int64", kernel=saturating(2**63)))
    assert results[0].conventions == {"overflow": "saturates"}
    assert_caught(run("sum", "int64", kernel=saturating(2**62)))
