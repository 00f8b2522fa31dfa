"""A sweep's shortcuts must give what judging every point gives."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import mpmath
import msgspec
import numpy as np
import pytest

from conformance.families.case import Context
from conformance.formats import FORMATS
from conformance.judge.tally import BLIND, Tally
from conformance.runner.executor import Executor
from conformance.runner.plan import plan
from conformance.runner.request import Options, resolve
from conformance.sweep import open_backends, pieces
from conformance.sweep.chunk import Chunk
from conformance.sweep.conclusion import Conclusion
from conformance.sweep.domain import Domain, domain_of
from conformance.sweep.subject import subject_of
from conformance.sweep.tiles import Tiles

KERNELS = str(Path(__file__).parents[1] / "shared_kernels/sweep_kernels.py")
FLOAT32 = FORMATS["float32"]


@pytest.fixture(scope="module", autouse=True)
def _close_backends():
    yield
    open_backends.close_backends()


def case_of(op, *, dtype="float32", check="forward", backend="numpy", **options):
    request = resolve(Options(backend=backend, op=op, dtype=dtype, check=check, no_cache=True, **options))
    return plan(request.selection, request.catalog)[0], request.settings


def around(x, count=2000):
    middle = domain_of(FLOAT32, 1, (str(x), str(x))).start
    return Domain(FLOAT32, 1, middle - count // 2, middle + count // 2)


def swept(case, settings, domain, cuts=()):
    executor, edges = Executor(settings), [domain.start, *cuts, domain.stop]
    whole, *rest = [next(Chunk((case,), domain, *edges[i : i + 2])(executor))[0][0] for i in range(len(edges) - 1)]
    for tally in rest:
        # As a checkpoint would hold it.
        whole.absorb(msgspec.json.decode(msgspec.json.encode(tally), type=Tally))
    return next(Conclusion(case, domain, whole)(executor))[0]


def judged_as_a_run(case, settings, domain):
    (place,) = open_backends.backends_for([case.target], settings)
    trial = place.subject(case).trial(domain.at(np.arange(domain.start, domain.stop)), final=True)
    return place.executor.run(case, [trial])


def figures(result):
    findings = [(f.kind, f.wrt, f.severity, f.count, f.region, f.span) for f in result.findings]
    # A sweep counts these as judged.
    blind = result.not_judged_why.get(BLIND, 0)
    return result.status, result.reason, result.points + blind, result.not_judged - blind, findings


def assert_as_a_run(case, settings, domain):
    ours, theirs = swept(case, settings, domain), judged_as_a_run(case, settings, domain)
    assert figures(ours) == figures(theirs)
    if theirs.max_ulp is not None:
        # A run leaves the last digits to the filter, which is good to 2**-13 ULP.
        assert ours.max_ulp == pytest.approx(theirs.max_ulp, rel=1e-9, abs=2**-12)
    if not ours.points:
        return ours
    flushed = sum(finding.count for finding in ours.findings if finding.kind == "flush")
    assert sum(count for _, count in ours.exhaustive.histogram) == ours.points - flushed
    return ours


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "places", "kinds"),
    [
        (
            "exp",
            ["-inf", -103.97, -87.3365, 0, 3e-8, 0.693147, 88.72284, 1e20],
            "accuracy signed_zero property",
        ),
        ("log", [-1, 0, 1.1754944e-38, 1, 2.7182817, "inf"], "accuracy nonfinite property"),
        ("sin", [1e-20, 1.5707964, 3.1415927, -1e5, 1e30], "accuracy property"),
        ("tanh", [0.5493, 9.01, -1e10], "accuracy property"),
        ("tan", [1.5707964, 3.1415927, -4.712389, 1e9, 1e30], "accuracy"),
        ("floor", [-1, 0, 0.5, 1000, 8388608, "inf"], "accuracy signed_zero"),
        ("softplus", [-17, 88.72284, 1e20], "accuracy nonfinite"),
        ("sinh", [1e-20, 1e-3, 89], "accuracy nonfinite"),
        ("square", [2.6e-23, 1e-20, 1.0842022e-19], "flush"),
    ],
)
def test_faults_are_counted_as_a_run_counts_them(op, places, kinds):
    case, settings = case_of(op, impl=KERNELS)
    found = {f.kind for x in places for f in assert_as_a_run(case, settings, around(x)).findings}
    assert found >= set(kinds.split())


@pytest.mark.parametrize("options", [{"max_ulp": 0.5}, {"max_ulp": 1}, {"profile": "ml"}])
def test_other_budgets(options):
    case, settings = case_of("exp", impl=KERNELS, **options)
    for x in (1e-20, 1.5, -100):
        assert assert_as_a_run(case, settings, around(x, 2000)).findings


@pytest.mark.parametrize(("op", "x"), [("exp", 1.5), ("exp", 1e-20), ("log", 1), ("tanh", 12), ("sin", 1e30)])
def test_mpmath_gives_the_same_worst_error_and_counts(op, x):
    case, settings = case_of(op, impl=KERNELS)
    fast, slow = (swept(case, replace(settings, mpmath_only=only), around(x, 600)) for only in (False, True))
    assert (figures(fast), fast.max_ulp, fast.exhaustive) == (figures(slow), slow.max_ulp, slow.exhaustive)


@pytest.mark.parametrize(("op", "x"), [("tanh", -1e-20), ("sin", 2**-40), ("exp", 1e-20), ("exp", 100)])
def test_whole_regions_of_a_sound_function(op, x):
    case, settings = case_of(op)
    fast, slow = (swept(case, replace(settings, mpmath_only=only), around(x, 200)) for only in (False, True))
    assert (figures(fast), fast.max_ulp, fast.exhaustive) == (figures(slow), slow.max_ulp, slow.exhaustive)


def test_the_histogram_and_the_worst_error_are_those_of_plain_mpmath():
    case, settings = case_of("log")
    domain = around(0.7828563, 3000)
    (x,) = domain.at(np.arange(domain.start, domain.stop))
    with mpmath.workprec(100):
        errors = [float(abs(mpmath.log(float(a)) - float(b)) * 2**26) for a, b in zip(x, np.log(x), strict=True)]
    result = swept(case, settings, domain)
    assert result.max_ulp == pytest.approx(max(errors), abs=1e-12)
    assert float.fromhex(result.exhaustive.worst_inputs[0]) == x[np.argmax(errors)]
    bounds = [bound for bound, _ in result.exhaustive.histogram]
    bins = Counter(0.5 if e <= 0.5 else next(b for b in bounds[1:] if round(e, 3) <= b) for e in errors)
    assert {bound: count for bound, count in result.exhaustive.histogram if count} == bins


def test_where_chunks_end_changes_nothing():
    case, settings = case_of("exp", impl=KERNELS)
    domain = around(1e-3, 3000)
    whole = swept(case, settings, domain)
    (fall,) = [finding for finding in whole.findings if finding.kind == "property"]
    at_a_fall = domain_of(FLOAT32, 1, (fall.inputs[0],) * 2).start
    assert swept(case, settings, domain, sorted({domain.start + 1, at_a_fall})) == whole


@pytest.mark.parametrize("op", ["add", "pow", "maximum", "less"])
def test_all_pairs(op):
    case, settings = case_of(op, dtype="float8_e5m2")
    assert assert_as_a_run(case, settings, domain_of(case.fmt, 2)).points == 2**16


def test_pairs_of_integers_keep_clear_of_what_the_standards_leave_open():
    case, settings = case_of("floor_divide", dtype="int8")
    result = swept(case, settings, domain_of(case.fmt, 2))
    assert (result.status, result.points, result.not_judged) == ("pass", 2**16 - 257, 257)


def test_a_product_that_rounds_towards_zero():
    case, settings = case_of("multiply", dtype="float16", impl=KERNELS)
    result = assert_as_a_run(case, settings, domain_of(case.fmt, 2, ("0.95", "1.05")))
    assert result.status == "fail"
    assert 0.99 < result.max_ulp < 1


@pytest.mark.parametrize("target", ["float16", "bfloat16", "float8_e4m3fn", "float64", "int8", "bool", "complex64"])
def test_casts(target):
    case, settings = case_of("astype", impl=KERNELS, param=f"dtype={target}")
    places = (0, 1.00048828125, 1.00390625, 1.0625, 128, 464, 65520, "inf")
    assert sum(len(assert_as_a_run(case, settings, around(x, 1000)).findings) for x in places)


@pytest.mark.parametrize(
    ("op", "places"),
    [
        ("tanh", [0, 4, 12, 60]),
        ("log", [-1, 0, 2.9e-39]),
        ("cos", [1e9]),
        ("hardswish", [-3, 0]),
        ("floor", [3, 1e9]),
    ],
)
def test_gradients(op, places):
    pytest.importorskip("torch")
    case, settings = case_of(op, check="grad", backend="torch")
    for x in places:
        assert_as_a_run(case, settings, around(x, 2000))


@pytest.mark.parametrize("op", ["multiply", "maximum", "atan2"])
def test_gradients_of_pairs(op):
    pytest.importorskip("torch")
    case, settings = case_of(op, dtype="bfloat16", check="grad", backend="torch")
    assert assert_as_a_run(case, settings, domain_of(case.fmt, 2, ("0.9", "1.5"))).points == 2 * 91**2


BROKEN = """
import os, time
import numpy as np

def exp(x):
    if (x == 1 + 2**-13).any():
        os.abort()
    if (x == 1 + 2**-15).any():
        raise ValueError("not this one")
    return np.where(x == 1 + 2**-14, np.float32(0), np.exp(x))

def exp2(x):
    time.sleep(1000 * (x == 1 + 2**-22).any())
    return np.exp2(x)

def log(x):
    raise ValueError("never")

def sin(x):
    return np.sin(x).astype(np.float64)

def cos(x):
    raise NotImplementedError

def tan(x):
    y = np.tan(x)
    x[0] = 0
    return y
"""


@pytest.mark.slow
def test_failed_calls_are_findings_and_the_other_inputs_are_still_judged(tmp_path):
    (path := tmp_path / "broken.py").write_text(BROKEN)

    def outcome(op, high="0x1.001p0"):
        case, settings = case_of(op, impl=str(path), timeout=3)
        result = swept(case, settings, domain_of(FLOAT32, 1, ("1", high)))
        return result, {finding.kind: finding.inputs for finding in result.findings}

    result, found = outcome("exp")
    witnesses = [found[kind] for kind in ("crash", "exception", "accuracy")]
    assert witnesses == [["0x1.0008p+0"], ["0x1.0002p+0"], ["0x1.0004p+0"]]
    assert (result.exhaustive.inputs, result.not_judged) == (2**11 + 1, 2)
    result, found = outcome("exp2", "0x1.000006p0")
    assert (found, result.points) == ({"hang": ["0x1.000004p+0"]}, 3)
    result, found = outcome("log")
    assert (list(found), result.exhaustive) == (["exception"], None)
    assert [list(outcome(op)[1]) for op in ("sin", "tan")] == [["dtype"], ["mutation"]]
    assert outcome("cos")[0].status == "unsupported"


def test_backends_share_a_reference_and_one_that_flushes_does_not_spoil_it():
    pytest.importorskip("jax")
    request = resolve(Options(backend="numpy,jax", op="log", dtype="float32", check="forward"))
    cases, executor = tuple(plan(request.selection, request.catalog)), Executor(request.settings)
    domain = domain_of(FLOAT32, 1, ("0x1.fp-127", "0x1.01p-126"))
    answers = next(Chunk(cases, domain, domain.start, domain.stop)(executor))
    numpy, jax = (next(Conclusion(c, domain, a[0])(executor))[0] for c, a in zip(cases, answers, strict=True))
    assert (numpy.findings, numpy.points) == ([], len(domain))
    assert [(finding.kind, finding.count) for finding in jax.findings] == [("flush", 2**18)]
    assert jax.max_ulp < 2


def described(op, x, tmp_path=None, table=""):
    if table:
        (tmp_path / "ops.toml").write_text(table)
    case, settings = case_of(op, cases=[str(tmp_path / "ops.toml")] if table else ())
    subject, domain = subject_of(case, Context(settings, None, None)), domain_of(FLOAT32, 1)
    number = domain_of(FLOAT32, 1, (str(x), str(x))).start
    start = number - number % 2**23
    with np.errstate(all="ignore"):
        return subject, domain, number, pieces.describe(subject, domain, start, start + 2**23)


@pytest.mark.parametrize(
    ("op", "x"),
    [("exp", -40), ("log", 1), ("erfc", 5), ("gelu", -3), ("gamma", -2.5), ("sin", 1e22), ("cos", -7)],
)
def test_a_piece_is_within_its_radius_of_the_exact_values(op, x):
    subject, domain, _, found = described(op, x)
    smooth = [piece for piece in found if isinstance(piece, pieces.Smooth)]
    assert sum(piece.stop - piece.start for piece in smooth) > 0.95 * 2**23
    draws = np.random.default_rng(0)
    for piece in smooth[:: len(smooth) // 12 + 1]:
        offsets = draws.integers(piece.stop - piece.start, size=60)
        exact = subject.samples(domain.at(piece.start + offsets)[0])[0]
        fitted = (piece.rows[offsets // pieces.ROW] * piece.columns.T[offsets % pieces.ROW]).sum(axis=1)
        assert np.abs(fitted - exact).max() <= piece.radius
        assert piece.least <= np.abs(exact).min() <= np.abs(exact).max() <= piece.greatest


def test_a_tangent_is_within_its_radius_of_the_exact_values():
    subject, domain, _, (piece,) = described("tan", 1e22)
    start, stop = piece.start + 100, piece.start + 2100
    fitted, exact = Tiles(None).right_values(piece, start, stop), subject.samples(domain.between(start, stop)[0])[0]
    assert (np.abs(fitted - exact) <= piece.radius * (1 + np.abs(fitted)) ** 2).all()


@pytest.mark.parametrize(
    "entry",
    [
        'formula = "0 if x == 1.296875 else x"',
        'formula = "x + exp(-((1e6 * (x - 1.296875)) ** 2))"',
        'formula = "x + 1e-13 / (x - 1.296875)"',
        'formula = "x"\nspecial = [["1.296875", "7"]]',
    ],
)
def test_no_piece_hides_what_happens_between_its_samples(entry, tmp_path):
    *_, number, found = described("own", 1.296875, tmp_path, f"[own]\n{entry}\n")
    assert [type(piece) for piece in found if piece.start <= number < piece.stop] == [pieces.Piece]
    assert any(isinstance(piece, pieces.Smooth) for piece in found)


def test_a_range_holds_both_ends_and_both_zeros():
    assert len(domain_of(FLOAT32, 1)) == len(domain_of(FORMATS["bfloat16"], 2)) == 2**32
    assert len(domain_of(FLOAT32, 1, ("-2", "-1"))) == 2**23 + 1
    domain = domain_of(FLOAT32, 1, ("0", "0x1p-149"))
    assert domain.at(np.arange(domain.start, domain.stop))[0].view(np.uint32).tolist() == [2**31, 0, 1]
    assert len(domain_of(FLOAT32, 1, ("-inf", "inf"))) == 2**32 - 2 * (2**23 - 1)
