"""Ops that are given by an array formula: sound code passes, faulty code fails, and the formulas mean what they say."""

import subprocess
import sys
from itertools import product

import gfloat
import ml_dtypes
import numpy as np
import pytest
from array_runs import assert_pass, faults, needs, run
from gfloat import formats

from conformance.backends.protocol import Target, Traits
from conformance.catalog.forms import form_of
from conformance.catalog.tables import load_catalog
from conformance.engine.sampler import Sampler
from conformance.families import family_of
from conformance.families.case import Context, Settings
from conformance.formats import FLOAT64
from conformance.judge.findings import failed_together
from conformance.judge.profile import load_profile
from conformance.judge.tally import Tally
from conformance.program.arrays import spatial
from conformance.program.arrays.evaluation import Program
from conformance.program.arrays.node import placeholder
from conformance.runner.plan import Selection, plan

CATALOG = load_catalog()
OPS = [op.name for op in CATALOG.ops.values() if op.family == "array"]
CI_OPS = ("attention", "layer_norm", "resize", "solve")


def trials_of(op, dtypes=("float32",), check="forward", params=None):
    selection = Selection([Target("numpy", impl="kernel")], [op], dtypes, [check], params or {})
    context = Context(Settings(load_profile("default", CATALOG), cache=False), Traits(), None)
    for case in plan(selection, CATALOG):
        yield case, list(family_of(case.op).trials(case, context))


@pytest.mark.parametrize("op", [op if op in CI_OPS else pytest.param(op, marks=pytest.mark.slow) for op in OPS])
def test_the_formula_computed_in_float32_passes(op):
    dtype = "float32" if "float32" in CATALOG.ops[op].dtype_names else "complex64"
    for case, trials in trials_of(op, [dtype]):
        further = form_of(op, dtype, case.params)
        entry = further.op if further else case.op
        tally, forms = Tally(), {form.name: form for form in entry.call_forms({} if further else case.params)}
        # Computed as written, the squares of huge and tiny values leave float32, and exp(-300) is zero.
        for trial in (t for t in trials if t.label.startswith(("ordinary", "large mean", "ill-conditioned"))):
            traced = entry.trace(forms[trial.label.partition(", ")[2]], case.fmt)
            inputs = dict(zip(traced.inputs.values(), trial.call.args, strict=True))
            values = Program(traced.outputs).run(inputs, real=np.float32)
            arrays = [np.asarray(value, node.fmt.dtype) for value, node in zip(values, traced.outputs, strict=True)]
            for scored in trial.score(arrays, tally):
                tally.add(scored)
        failed = [(cell.name, found.kind) for cell, found in (*tally.failures(), *failed_together(tally))]
        assert tally.points and [each for each in failed if each[1] not in ("small_part", "flush")] == []


def rms_norm(x, weight, eps, *, total=np.float32, eps_outside=False, divisor=0, scaled=True):
    wide = x.astype(np.float32)
    with np.errstate(all="ignore"):
        top = np.maximum(np.abs(wide).max(-1, keepdims=True), 1) if scaled else np.float32(1)
        squares = ((wide / top) ** 2).astype(total)
        mean = np.cumsum(squares, -1, total)[:, -1:].astype(np.float32) / np.float32(x.shape[-1] - divisor)
        y = wide / top / (np.sqrt(mean) + eps if eps_outside else np.sqrt(mean + np.float32(eps) / top / top))
        return (y if weight is None else y * weight.astype(np.float32)).astype(x.dtype)


def test_a_sound_norm_passes_everywhere():
    assert_pass(run("rms_norm", "float32,bfloat16,float16", kernel=rms_norm))


@pytest.mark.parametrize(
    ("fault", "dtype", "region"),
    [
        ({"total": ml_dtypes.bfloat16}, "bfloat16", "ordinary, wide"),
        ({"eps_outside": True}, "bfloat16", "ordinary, short"),
        ({"divisor": 1}, "float16", "ordinary, no weights"),
        ({"scaled": False}, "float32", "huge, short"),
    ],
)
def test_a_faulty_norm_fails(fault, dtype, region):
    results = run("rms_norm", dtype, kernel=lambda x, weight, eps: rms_norm(x, weight, eps, **fault))
    assert region in {finding.region for finding in faults(results)}


@pytest.mark.parametrize(
    ("op", "factor", "spared"), [("rms_norm", 2, True), ("rms_norm", 1 + 2e-14, False), ("svd", 2, False)]
)
def test_only_a_gross_error_in_a_smooth_formula_is_spared_the_further_noise_runs(op, factor, spared, monkeypatch):
    asked, extend = [], Sampler.extend
    monkeypatch.setattr(Sampler, "extend", lambda self, count, at: asked.append(count) or extend(self, count, at))
    _, (trial, *_) = next(trials_of(op, ["float64"]))
    scored = trial.score([value * factor for value in trial.answer()], Tally())
    assert scored[0].scores.failing.any()
    assert (max(asked) == 8) == spared


@pytest.mark.parametrize(("factor", "sound"), [(1, True), (1 + 2e-5, False)])
def test_smoothed_labels_may_be_summed_one_after_another(factor, sound):
    """Their equal terms all round one way, as in the backward pass that `torch.compile` makes."""
    _, trials = next(trials_of("cross_entropy", check="grad"))
    tally = Tally()
    for trial in (trial for trial in trials if trial.label == "ordinary, smoothed"):
        (logits, labels), seed = trial.call.args, trial.call.cotangent[:, None]
        classes = logits.shape[-1]
        weights = seed * (np.float32(0.125 / classes) + np.float32(0.875) * (labels[:, None] == np.arange(classes)))
        powers = np.exp(logits - logits.max(-1, keepdims=True))
        gradient = powers / powers.sum(-1, keepdims=True) * weights.cumsum(-1)[:, -1:] - weights
        for scored in trial.score([gradient * np.float32(factor)], tally):
            tally.add(scored)
    failed = [found.kind for _, found in (*tally.failures(), *failed_together(tally)) if found.kind != "small_part"]
    assert tally.points and (not failed) == sound


def test_a_factorisation_may_choose_its_signs_but_must_multiply_back():
    def flipped(a, both):
        q, r = np.linalg.qr(a)
        return -q, -r if both else r

    assert_pass(run("qr", "float32", kernel=lambda a: flipped(a, both=True)))
    found = faults(run("qr", "float32", kernel=lambda a: flipped(a, both=False)))
    assert {(finding.kind, finding.message) for finding in found} == {("property", "q @ r == a does not hold")}


def test_a_solution_through_the_inverse_is_not_backward_stable():
    def cramer(a, b):
        if a.shape[-1] != 3:
            return np.linalg.solve(a, b)
        with np.errstate(all="ignore"):
            cofactors = np.cross(np.roll(a, -1, -2), np.roll(a, -2, -2))
            return cofactors.mT @ b / (a[:, :1] * cofactors[:, :1]).sum(-1, keepdims=True)

    regions = {finding.region for finding in faults(run("solve", "float64", kernel=cramer))}
    assert "ill-conditioned, 3 by 3" in regions and "ordinary, 4 by 4" not in regions


def test_a_cholesky_factor_of_an_indefinite_matrix_must_not_be_silent():
    def silent(a):
        try:
            return np.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            return np.tril(a)

    assert_pass(run("cholesky", "float32"))
    assert {finding.region[:8] for finding in faults(run("cholesky", "float32", kernel=silent))} == {"singular"}


def test_equal_elements_may_come_in_any_order_but_indices_must_be_right():
    def top_k(x, k, shift=0):
        order = np.argsort(-x.astype(float), kind="stable")[:, :k]
        return np.take_along_axis(x, order, -1), order + shift

    assert_pass(run("top_k", "int32,bfloat16", kernel=top_k))
    found = faults(run("top_k", "float32", kernel=lambda x, k: top_k(x, k, shift=1)))
    assert found and all("indices" in finding.message for finding in found)

    def repeats_an_index(x, k):
        values, _ = top_k(x, k)
        return values, (x[:, None, :] == values[:, :, None]).argmax(-1)

    assert "property" in {finding.kind for finding in faults(run("top_k", "float32", kernel=repeats_an_index))}


def test_a_nan_may_be_sorted_anywhere_but_the_numbers_must_be_in_order():
    def nan_first(x, axis):
        return -np.flip(np.sort(-x, axis), axis)

    def leaves_such_lanes(x, axis):
        return np.where(np.isnan(x).any(axis, keepdims=True), x, np.sort(x, axis))

    def drops_nan(x, axis):
        return np.sort(np.where(np.isnan(x), np.inf, x), axis)

    assert_pass(run("sort", "float32", kernel=nan_first))
    assert_pass(run("sort", "float32", kernel=lambda x, axis: np.sort(x, axis)))
    for kernel, message in ((leaves_such_lanes, "out of order"), (drops_nan, "not those of x")):
        found = faults(run("sort", "float32", kernel=kernel))
        assert found and all(each.region.startswith("non-finite") and message in each.message for each in found)


def test_a_nan_in_a_matrix_must_show_in_its_eigenvalues():
    def eigh(a, spoiled):
        bad = np.isnan(a).any((-2, -1))
        results = [each.astype(a.dtype) for each in np.linalg.eigh(np.nan_to_num(a.astype(float)))]
        results[spoiled][bad] = np.nan
        return tuple(results)

    assert_pass(run("eigh", "float32", kernel=lambda a: eigh(a, 0)))
    found = faults(run("eigh", "float32", kernel=lambda a: eigh(a, 1)))
    assert found and all(each.region.startswith("non-finite") for each in found)


def test_overhanging_windows_are_those_of_pytorch():
    torch = pytest.importorskip("torch")
    for size, window, stride, padding in product(range(3, 9), (2, 3), (1, 2, 3), (0, 1)):
        x, node = np.arange(size, dtype=float).reshape(1, 1, size) % 5, placeholder((1, 1, size), FLOAT64)
        (ours,) = Program([spatial.windows(node, window, stride, padding, 1, -np.inf, -np.inf)]).run({node: x})
        theirs = torch.nn.functional.max_pool1d(torch.from_numpy(x), window, stride, padding, ceil_mode=True)
        assert ours.max(-1).tolist() == theirs.tolist()


ELEMENTS = {
    "e4m3": formats.format_info_ocp_e4m3, "e5m2": formats.format_info_ocp_e5m2, "e2m3": formats.format_info_ocp_e2m3,
    "e3m2": formats.format_info_ocp_e3m2, "e2m1": formats.format_info_ocp_e2m1,
}  # fmt: skip


def by_gfloat(block, element, scale):
    info = ELEMENTS[element]
    if scale == "floor":
        block_format = gfloat.BlockFormatInfo("mx", info, 32, formats.format_info_ocp_e8m0)
        return gfloat.quantize_block(block_format, block, gfloat.compute_scale_amax)
    shared = gfloat.round_float(formats.format_info_ocp_e4m3, np.abs(block).max() / info.max, sat=True)
    return shared * gfloat.round_ndarray(info, block / shared, sat=True) if shared else 0 * block


@pytest.mark.parametrize(("element", "scale"), [*((name, "floor") for name in ELEMENTS), ("e2m1", "e4m3")])
def test_blocks_are_quantised_as_gfloat_does(element, scale):
    ((_, trials),) = trials_of("quantize_blocks", params={"element": element, "scale": scale})
    for trial in (trial for trial in trials if not trial.label.startswith("non-finite")):
        blocks = trial.call.args[0].astype(float).reshape(-1, 16 if scale == "e4m3" else 32)
        theirs = [by_gfloat(block, element, scale) for block in blocks]
        np.testing.assert_array_equal(trial.answer()[0].ravel(), np.ravel(theirs), trial.label)


def test_a_scope_holds_for_arrays():
    def in_range(x, weight, eps):
        assert np.abs(x.astype(float)).max() <= 8 and x.shape == (3, 40)
        return rms_norm(x, weight, eps, scaled=False)

    def summed(x, axis, keepdims):
        assert np.abs(x).max() <= 8 and x.shape == (3, 40)
        return x.sum(axis, keepdims=keepdims)

    scope = {"range": (-8.0, 8.0), "shape": ("3,40",)}
    assert_pass(run("rms_norm", "float32", kernel=in_range, **scope) + run("sum", "float32", kernel=summed, **scope))


def test_a_shape_of_the_users_still_gets_every_form_of_call():
    def ignores_causal(q, k, v, mask, bias, causal, scale):
        k, v = (np.repeat(each, q.shape[1] // k.shape[1], 1).astype(float) for each in (k, v))
        scores = np.where(True if mask is None else mask, q @ k.mT * scale + (0 if bias is None else bias), -np.inf)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return (weights / weights.sum(-1, keepdims=True) @ v).astype(q.dtype)

    found = faults(run("attention", "float32", kernel=ignores_causal, shape=("1,2,9,4",)))
    calls = {finding.region.partition(", ")[2] for finding in found}
    assert calls == {"causal in 1x2x9x4", "causal, negative scale in 1x2x9x4"}


# Library and release, op, check, dtype, parameters, and a region in which something is `wrong`.
REPORTED = [
    ("torch", "2.13", "vector_norm", "forward", "float32", ("ord=64",), "mixed magnitudes, short"),
    ("torch", "2.13", "cumulative_prod", "jvp2", "float64", (), "ordinary, short"),
    ("torch", "2.13", "binary_cross_entropy_with_logits", "forward", "float32", (), "non-finite, short"),
    ("torch", "2.13", "attention", "forward", "float32", (), "non-finite, short"),
    ("torch", "2.13", "det", "grad", "float64", (), "singular, 2 by 2"),
    ("torch", "2.13", "det", "jvp2", "float64", (), "ordinary, 2 by 2"),
    ("torch:compile", "2.13", "min", "forward", "int8", (), "integers, vector"),
    ("mlx", "0.32", "var", "forward", "float32", (), "large mean, long rows"),
    ("onnxruntime", "1.32", "normalize", "forward", "float32", (), "huge, short"),
    ("torch", "2.13", "attention", "forward", "float32", (), "ordinary, causal, negative scale"),
    ("torch", "2.13", "cdist", "forward", "float32", (), "non-finite, p of infinity"),
    ("torch:compile", "2.13", "argmin", "forward", "float32", (), "ordinary, fused transpose"),
    ("torch:compile", "2.13", "avg_pool", "grad", "float32", (), "ordinary, overhanging, 1-d"),
    ("jax", "0.10", "det", "forward", "float32", (), "large mean, 3 by 3"),
    ("jax", "0.10", "matrix_exp", "forward", "float32", (), "ordinary, many 2 by 2"),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "op", "check", "dtype", "param", "region"),
    [pytest.param(name, *row, marks=needs(name.partition(":")[0], release)) for name, release, *row in REPORTED],
)
def test_the_reported_fault_is_found_and_its_reproducer_shows_it(backend, op, check, dtype, param, region):
    found = faults(run(op, dtype, backend=backend, check=check, param=param))
    finding = next(finding for finding in found if (finding.region, finding.severity) == (region, "wrong"))
    shown = subprocess.run([sys.executable, "-c", finding.reproducer], capture_output=True, text=True, check=True)
    got, want = (float(line.split()[1].strip("'")) for line in shown.stdout.splitlines())
    assert not np.isclose(got, want, rtol=1e-3, atol=0, equal_nan=True)


@pytest.mark.slow
@needs("tensorflow", "2.22")
def test_a_sparse_gradient_is_differentiated_again():
    (result,) = run("embedding", "float32", backend="tensorflow", check="grad2")
    assert faults([result]) == []


@pytest.mark.slow
@needs("torch", "2.13")
@pytest.mark.parametrize(("dtype", "status"), [("float32", "pass"), ("complex64", "unsupported")])
def test_a_factorisation_is_compiled_on_a_matrix_that_has_one(dtype, status):
    (result,) = run("cholesky", dtype, backend="torch:compile")
    assert result.status == status


def test_the_signs_of_singular_vectors_do_not_widen_a_second_derivatives_allowance():
    ((_, (trial, *_)),) = trials_of("svd", check="grad2")
    for factor, is_failing in ((1, False), (1.001, True)):
        tally = Tally()
        for scored in trial.score([value * np.float32(factor) for value in trial.answer()], tally):
            tally.add(scored)
        assert bool(list(tally.failures())) == is_failing


MASKED_SCORES = """
format = 1
[masked_scores]
family = "array"
formula = "where(arange(n) < 8, 3 * x, -1e30)"
arguments.x = { shape = "rows, n" }
calls.short = "rows=4, n=32"
"""


@pytest.mark.parametrize(("factor", "status"), [(3, "pass"), (300, "fail")])
def test_a_fill_value_in_most_of_the_output_hides_no_error(tmp_path, factor, status):
    def kernel(x):
        return np.where(np.arange(x.shape[1]) < 8, factor * x, np.float32(-1e30))

    (table := tmp_path / "ops.toml").write_text(MASKED_SCORES)
    (result,) = run("masked_scores", "float32", kernel=kernel, cases=(str(table),))
    assert result.status == status
