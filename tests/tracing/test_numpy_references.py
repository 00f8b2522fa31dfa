"""References in NumPy. Each passes against itself, and a slightly spoiled copy fails."""

import copy
import math
from functools import cache, partial

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.special
from numpy import zeros
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from traced_references import arguments_for, cases, lines_of, refused_line, statuses

import conformance
from conformance.formats import FORMATS
from conformance.libraries.numpy.tracing.tracer import trace
from conformance.program.arrays.node import placeholder

SHAPES = {"x": (4, 6), "y": (4, 6), "w": (6, 5), "v": (6,), "m": (4, 4)}
ERFC = np.vectorize(math.erfc)


def arrays(dtype="float32"):
    random = np.random.default_rng(0)
    values = {name: random.standard_normal(shape) for name, shape in SHAPES.items()}
    if "complex" in dtype:
        values = {name: x + 1j * random.standard_normal(x.shape) for name, x in values.items()}
    values["m"] += 4 * np.eye(4)
    return {name: x.astype(dtype) for name, x in values.items()} | {"i": np.array([2, 0, 3, 2])}


def assert_told_apart(function, dtype="float32", error=1e-3, *, fallbacks=(), vary=()):
    def spoiled(*args):
        y = np.asarray(function(*args))
        return ~y if y.dtype.kind in "bi" else (y * (1 + error)).astype(y.dtype)

    args = arguments_for(function, arrays(dtype))
    (result,) = conformance.compare(function, function, args, vary=vary)
    assert (result.status, result.compared.fallbacks) == ("pass", list(fallbacks))
    assert statuses(spoiled, function, args) == {"fail"}


def loops(x, v):
    out = np.zeros(4, x.dtype)
    for row in range(4):
        total = 0.0
        for column, weight in enumerate(v):
            total += x[row, column] * weight
        out[row] = total
    return out


def views(x):
    out = x.copy()
    row = out[1]
    row *= 2
    out.T[0] += 1
    out[out < 0] = 0
    out[1:] += out[:-1]
    out.shape = (6, 4)
    return out


def view_by_a_traced_index(x, i):
    out = x.copy()
    out[i[0]][1:] = 5
    out[i[0], i[1]] += 3
    return out


def scalars_are_values(x):
    total = before = x[0, 0]
    total += 1
    return x * before + total * np.isscalar(total)


def with_out(x, y):
    out = np.empty_like(x)
    np.multiply(x, y, out=out)
    np.exp(out, out)
    np.add(out, 1, out=out, where=x > 0)
    np.sum(y, 0, out=out[0])
    return out


def masks(x, y):
    out, positive = np.zeros_like(x), x > 0
    out[positive] = np.sqrt(x[positive])
    out[~positive] += y[~positive]
    return out


def writers(x, i):
    out = zeros((6, 6), x.dtype)  # imported by name
    np.add.at(out, i, x)
    np.fill_diagonal(out, 2)
    np.put_along_axis(out[:4], i[:, None], 3, 1)
    np.copyto(out[:4], x, where=x > 1)
    out[5, 0] = np.nan
    np.nan_to_num(out, copy=False)
    return out


def complex_parts(x):
    out = np.zeros(x.shape, np.result_type(x, 1j))
    out.real = x
    out.imag[0] = x[1]
    return out


def seeded(v):
    return v + np.random.default_rng(0).normal(size=6) + np.empty(6).size


@cache
def table(length):
    return np.cos(np.arange(length, dtype=np.float32))


TRACED = {
    "ufuncs": lambda x, y: np.exp(x) * np.tanh(y) / (1 + x * x) - abs(y) ** 0.5,
    "reductions": lambda x: x.mean(0) + x.var(0) + np.std(x, 0, ddof=1) + x.prod(0) + np.min(x, axis=0),
    "running": lambda x: np.add.reduce(x) + np.maximum.accumulate(x) + np.cumsum(x, 0) + x.cumprod(1),
    "products": lambda x, w, v: x @ w + x.dot(w) + np.tensordot(x, w, 1) + np.inner(v, w.T) + np.vdot(x, x),
    "outer": lambda v: np.outer(v, v) + np.subtract.outer(v, v),
    "einsum": lambda x, y, w: np.einsum("ab,cb,bd->acd", x, y, w) + np.einsum("...b,...b", x, y)[:, None],
    "fancy": lambda x, i: x[i, 1:5] + x[None, ..., i][0] + x[[0, 1, 2, 3], -1] + x[np.ix_(i, i)],
    "boolean": lambda x, v: x[:, v > 0].sum(1)[:, None] + x[x > 0],
    "sort": lambda x: np.sort(x) * np.argsort(x) + x.argmax(0),
    "order F": lambda x: x.ravel("F") + x.reshape(24, order="F") + x.T.flatten("K"),
    "movers": lambda x, y: np.tile(x, (2, 1)) + np.repeat(x, 2, 0) + np.vstack([np.tril(x), np.roll(y, 2, 1)]),
    "pad": lambda x: np.pad(x, 1) + np.pad(x, 1, "reflect") + np.pad(x, 1, constant_values=2),
    "statistics": lambda x, v: np.average(x, 1, abs(v)) + np.nanmean(x, 1) + np.ptp(x, 1) + np.diff(x, 2)[:, 0],
    "quantiles": lambda x: (
        np.median(x, 1) + np.percentile(x, [10, 75], axis=1) + np.quantile(x, 0.3) + np.median(x[0, :5])
    ),
    "interp": lambda x, v: np.interp(x, np.sort(v), v * v) + np.interp(x, [-1, 0, 1], [3, 1, 2], right=7),
    "covariance": lambda x, y: np.cov(x) + np.corrcoef(y[:2], x[:2]) + np.cov(x.T, rowvar=False, ddof=0),
    "without NaN": lambda x: np.nanstd(x, 1, ddof=1) + np.nanmax(np.where(x > 1, np.nan, x), 1) + np.nanmin(x),
    "calculus": lambda x, v: np.trapezoid(x, v)[:, None] + np.gradient(x, 0.5, axis=1) + np.gradient(v),
    "kron and cross": lambda x, v: np.kron(x[:2, :3], v[:2]) + np.cross(x[0].reshape(2, 3), v[:3]).ravel(),
    "polyfit": lambda v, w: np.vander(v, 3) @ np.polyfit(v, w, 2),
    "bincount": lambda i, m: np.bincount(i, m[0], 5),
    "diagonals": lambda m: np.einsum("ii->i", m * m) + np.einsum("ii,ij->j", m, m),
    "norms": lambda x: sum(np.linalg.norm(x, p, 1) for p in (None, 0, 1, 3, -np.inf)) + np.linalg.vector_norm(x, ord=1),
    "matrix norms": lambda x, m: sum(np.linalg.norm(x, p) for p in ("nuc", 2, -2, 1, -np.inf)) + np.linalg.cond(m, 1),
    "matrix powers": lambda m: np.linalg.multi_dot([np.linalg.matrix_power(m, n) for n in (5, -2, 0)]),
    "distances": lambda x, y: cdist(x, y) + cdist(x, y, "cityblock"),
    "logistic": lambda x: scipy.special.logit(abs(x) / 3) + scipy.special.log_expit(x) + scipy.special.entr(abs(x)),
    "math": lambda x: np.vectorize(math.erf)(x) + ERFC(x / 2),
    "sinc": lambda x: np.sinc(x) + np.logaddexp.reduce(x),
    "SciPy's fft": lambda x: scipy.fft.irfft(scipy.fft.rfft(x, 8) ** 2),
    "polyval": lambda v, m: np.polyval(v, m / 4) + np.trace(m),
    "fft": lambda x, y: np.fft.irfft(np.fft.rfft(x, 8) * np.fft.rfft(y, 8)),
    "fft2": lambda x, y: np.fft.fftshift(np.fft.ifft2(x)) + np.fft.irfft2(np.fft.rfft2(y) ** 2),
    "convolve": lambda x, v: np.convolve(v, x[0, :3], "same") + np.correlate(v, x[0, :4], "same"),
    "windows": lambda x, v: sliding_window_view(x, 3, axis=1).sum(-1) + as_strided(v, (4, 4), (0, v.strides[0])),
    "special": lambda x, y: scipy.special.erf(x) + scipy.special.expit(x) + scipy.special.xlogy(x, abs(y)),
    "softmax": lambda x: scipy.special.softmax(x, axis=1) + scipy.special.log_softmax(x, 1) + logsumexp(x, axis=0),
    "conversions": lambda x, v: np.float32(x) * np.float64(x.sum()) + np.array([max(a, 0) for a in v]),
    "copies": lambda x: copy.deepcopy(x) * copy.copy(x),
    "apply_along_axis": lambda x, v: np.apply_along_axis(lambda row: row * v / row.max(), 1, x),
    "integers": lambda i: i * 3 // 2 % 5 << 1,
    "an integer out of range": lambda i: i.astype(np.uint8) > -1,
    "quantised": lambda x, w: np.rint(20 * x).astype(np.int8).astype(np.int32) @ (20 * w).astype(np.int8),
    "if": lambda x: np.sin(x) if x.sum() > 0 else np.cos(x),
    "a cached table": lambda x: x * table(6),
    **{each.__name__: each for each in (loops, views, view_by_a_traced_index, scalars_are_values, with_out, masks)},
    **{each.__name__: each for each in (writers, complex_parts, seeded)},
}


@pytest.mark.parametrize("function", cases(TRACED))
def test_float32(function):
    assert_told_apart(function)


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda m: scipy.linalg.sinm(m / 8), "scipy.linalg.sinm"),
        (lambda x: np.nanmedian(x, 1), "numpy.nanmedian"),
        (lambda x: np.pad(x, 1, "reflect", reflect_type="odd"), "numpy.pad"),
        (lambda x: np.vectorize(lambda a: math.erf(a / 2))(x).astype(x.dtype), "numpy.vectorize"),
    ],
)
def test_the_result_names_what_the_library_computed(function, name):
    assert_told_apart(function, fallbacks=[name])


@pytest.mark.parametrize("function", [lambda x: np.nanmedian(x, 1), lambda x: scipy.fft.dct(x)])
def test_huge_values_in_a_fallback_hide_no_error_in_the_other_rows(function):
    masked = arrays()["x"]
    masked[0] = -1e9

    def spoiled(x):
        y = function(x)
        y[1:] *= 1.01
        return y

    assert statuses(lambda x: function(x[::-1])[::-1], function, (masked,)) == {"pass"}
    assert statuses(spoiled, function, (masked,)) == {"fail"}


@pytest.mark.parametrize(
    ("dtype", "error"), [("bfloat16", 0.25), ("float16", 0.05), ("float64", 1e-13), ("complex64", 1e-3)]
)
@pytest.mark.parametrize("name", ["ufuncs", "outer", "with_out"])
def test_other_dtypes(name, dtype, error):
    assert_told_apart(TRACED[name], dtype, error)


@pytest.mark.parametrize("name", ["if", "masks"])
def test_harder_inputs_take_their_own_branches(name):
    assert_told_apart(TRACED[name], vary=None)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", sorted(set(TRACED) - {"order F", "quantised"}))  # those depend on layout, or overflow
def test_harder_inputs(name, dtype):
    assert_told_apart(TRACED[name], dtype, vary=None)


def test_a_fault_on_the_branch_that_the_example_misses_is_found():
    def reference(v):
        return v if abs(v).max() < 10 else v / 2

    args = (arrays()["v"],)
    assert statuses(np.copy, reference, args) == {"pass"}
    assert statuses(np.copy, reference, args, vary=None) == {"fail"}


@pytest.mark.parametrize(("shape", "step"), [((7,), 4), ((2,), -4)])
def test_a_view_outside_its_array_is_refused(shape, step):
    def reference(v):
        return as_strided(v, shape, (step,)) * 2

    assert "as_strided" in refused_line(reference, (arrays()["v"],), "outside its array")


def test_a_partition_may_have_any_order_on_either_side():
    args = (np.random.default_rng(0).standard_normal((3, 200)).astype(np.float32),)

    def largest(x, count=5):
        return np.take_along_axis(x, np.argpartition(x, -count)[:, -count:], 1).sum(1)

    for kernel in (lambda x: np.partition(x, 50), np.sort):
        assert statuses(kernel, lambda x: np.partition(x, 50), args) == {"pass"}
    assert statuses(lambda x: np.roll(np.sort(x), 1, 1), lambda x: np.partition(x, 50), args) == {"fail"}
    assert statuses(lambda x: np.sort(x)[:, -5:].sum(1), largest, args) == {"pass"}
    assert statuses(lambda x: np.sort(x)[:, -6:-1].sum(1), largest, args) == {"fail"}


def test_what_the_reference_writes_is_its_output():
    def scale(x, out):
        np.multiply(x, 3, out=out)

    args = arrays()["x"], np.zeros((4, 6), np.float32)
    assert statuses(scale, scale, args) == {"pass"}
    assert statuses(lambda x, out: scale(x[:3], out[:3]), scale, args) == {"fail"}


@pytest.mark.parametrize(
    ("reference", "spoiled"),
    [
        (lambda v: float(np.mean(v * v)), lambda v: float(np.mean(v * v)) * (1 + 5e-6)),
        (lambda v: (2 * v, int(v.argmax())), lambda v: (2 * v, int(v.argmin()))),
    ],
)
def test_python_numbers_that_are_returned_are_judged(reference, spoiled):
    assert statuses(reference, reference, (arrays()["v"],)) == {"pass"}
    assert "fail" in statuses(spoiled, reference, (arrays()["v"],))


def test_a_function_of_scipy_can_be_the_reference_itself():
    reference, args = partial(scipy.special.softmax, axis=1), (arrays()["x"],)
    assert statuses(reference, reference, args) == {"pass"}
    assert statuses(scipy.special.softmax, reference, args) == {"fail"}


@pytest.mark.parametrize(("axis", "status"), [(1, "pass"), (0, "fail")])
def test_an_onnx_session_as_the_kernel(axis, status):
    onnxruntime, parser = pytest.importorskip("onnxruntime"), pytest.importorskip("onnx.parser")
    model = parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 17]> g (float[4, 6] x) => (float[4, 6] y) {{y = Softmax<axis={axis}>(x)}}'
    )
    session = onnxruntime.InferenceSession(model.SerializeToString())

    def reference(x):
        powers = np.exp(x - x.max(1, keepdims=True))
        return powers / powers.sum(1, keepdims=True)

    assert statuses(lambda x: session.run(None, {"x": x}), reference, (arrays()["x"],)) == {status}


@pytest.mark.slow
def test_a_numba_kernel():
    kernel, args = pytest.importorskip("numba").njit(loops), arguments_for(loops, arrays())
    assert statuses(kernel, lambda x, v: x @ v, args, vary=None, shapes=False) == {"pass"}  # it has 4 rows
    assert statuses(kernel, lambda x, v: x[:, 1:] @ v[1:], args) == {"fail"}


def test_each_node_has_the_users_line():
    def reference(v):
        a = np.sin(v)
        return scipy.special.softmax(a)

    inputs = [placeholder((6,), FORMATS["float32"])]
    traced = trace(reference, lambda function, args: function(*args), [arrays()["v"]], inputs)
    assert lines_of(traced, "sin") == ["a = np.sin(v)"]
    assert lines_of(traced, "exp") == ["return scipy.special.softmax(a)"]
