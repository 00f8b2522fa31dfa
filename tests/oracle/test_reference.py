"""`conformance.reference`, against values known by other means."""

import math

import mpmath
import numpy as np
import pytest

from conformance import UsageError, check, reference
from conformance.backends.foreign import dtype_name
from conformance.oracle.multiprecision import Multiprecision


@pytest.mark.parametrize(
    ("op", "args", "options", "want"),
    [
        ("log1p", [1.0], {"order": 1}, 0.5),
        ("div_no_nan", [1.0, 2.0], {"order": 1, "wrt": 1}, -0.25),
        ("div_no_nan", [1.0, 0.0], {"order": 1, "wrt": 0}, 0.0),
        ("div_no_nan", [1.0, 0.0], {"order": 1, "wrt": 1}, 0.0),
        ("expm1", [-40.0], {"order": 1}, 4.248354255291589e-18),
        ("asinh", [1e200], {"order": 1}, 1e-200),
        ("tanh", [1e-300], {"order": 2}, -2e-300),
        ("i0", [1e-300], {"order": 1}, 5e-301),
        ("sinc", [0.0], {}, 1.0),
        ("sinc", [0.0], {"order": 2}, -(math.pi**2) / 3),
        ("multiply", [3.0, 5.0], {"order": 2, "wrt": (0, 1)}, 1.0),
        ("ndtr", [-10.0], {}, 7.619853024160525e-24),
        ("log1p", [1e-18 + 1e-18j], {}, 1e-18 + 1e-18j),
        ("sqrt", [complex(-1, -0.0)], {}, -1j),
        ("sigmoid_over_softplus", [40.0], {}, 0.025),
        ("floor_divide", [np.int8(-7), 2], {}, -4),
    ],
)
def test_known_values(op, args, options, want):
    assert reference(op, *args, **options) == want


def test_the_result_has_the_arguments_dtype_and_shape():
    found = reference("atan2", np.ones((2, 1), np.float32), np.ones(3, np.float32))
    assert (found.dtype, found.shape) == (np.float32, (2, 3))
    assert (found == np.float32(math.pi / 4)).all()


def test_signed_zeros():
    assert np.signbit(reference("sin", -0.0))
    assert np.signbit(reference("remainder", 0.0, -3.0))
    # The real part, y*y/2, underflows; the sign of the argument's zero has no say in it.
    assert not np.signbit(reference("log1p", complex(-0.0, 1e-190)).real)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(
    ("op", "args"),
    [
        ("abs", [0.0]),
        ("sqrt", [0.0]),
        ("hypot", [0.0, 0.0]),
        ("atan2", [0.0, 0.0]),
        ("xlogy", [0.0, -2.0]),
        ("angle", [0j]),
    ],
)
def test_a_derivative_that_does_not_exist_is_nan(op, args, order):
    assert np.isnan(reference(op, *args, order=order))


@pytest.mark.parametrize(("s", "q"), [(500, 4.2), (600, 0.5), (1000, 1), (5000, 1.1), (1e5, 1.001)])
def test_zeta_of_a_high_order(s, q):
    with mpmath.workprec(200):
        terms = {q + mpmath.mpf(k): (q + mpmath.mpf(k)) ** -s for k in range(20)}
        assert reference("zeta", float(s), float(q)) == float(sum(terms.values()))
        slope = -sum(mpmath.log(base) * term for base, term in terms.items())
        assert reference("zeta", float(s), float(q), order=1, wrt=0) == float(slope)


@pytest.mark.parametrize("s", [1e30, 1e150, 1e300])
@pytest.mark.parametrize("ratio", [0.25, 1, 64])
def test_zeta_in_mpmath_where_both_arguments_are_huge(s, ratio):
    arithmetic = Multiprecision(200, is_complex=False)
    mp = arithmetic.mp
    order, start = mp.mpf(s), mp.mpf(s / ratio)
    (value,) = arithmetic.apply("zeta", [[order], [start]])
    # The terms are those of a geometric series.
    assert float(value / start**-order) == pytest.approx(-1 / math.expm1(-ratio), rel=1e-15)


@pytest.mark.parametrize(
    ("a", "x"), [(1e-300, 0.5), (1e-5, 40), (900.3, 800), (3.3, 700), (5000, 5100), (9900, 9850), (9e4, 89500)]
)
def test_incomplete_gamma_functions_in_both_tails(a, x):
    with mpmath.workprec(2400):
        lower = mpmath.gammainc(a, 0, x, regularized=True)
        assert reference("gammainc", a, x) == float(lower)
        assert reference("gammaincc", a, x) == float(1 - lower)


@pytest.mark.parametrize(
    ("op", "args", "options", "message"),
    [
        ("sine", [1.0], {}, "did you mean sin"),
        ("sin", [1.0, 2.0], {}, "takes x"),
        ("sin", [1.0], {"order": 3}, "order must be"),
        ("sum", [1.0], {}, "whole arrays"),
        ("ldexp", [1.0, 2.5], {}, "must hold values of int32"),
        ("erf", [1j], {}, "not defined for complex128"),
        ("sin", [np.int64(2**53 + 1)], {}, "holds 9007199254740993, which float64 cannot"),
        ("sin", [2**53 + 1], {}, "holds 9007199254740993"),
        ("sin", [[0.5, 2**53 + 1]], {}, "holds 9007199254740993"),
        ("add", [np.array([2**63 + 1], np.uint64), np.int64(1)], {}, "x holds 9223372036854775809"),
        ("sin", [np.ma.array([1.0, 2.0], mask=[0, 1])], {}, "x has masked elements"),
        ("sin", [[np.ma.array([1.0, 2.0], mask=[0, 1])]], {}, "x has masked elements"),
        ("sin", [[[1.0], [1.0, 2.0]]], {}, "cannot be read as an array"),
        ("atan2", [1.0, 2.0], {"wrt": 1}, "needs order=1"),
        ("atan2", [1.0, 2.0], {"wrt": 0}, "needs order=1"),
        ("atan2", [1.0, 2.0], {"order": 0, "wrt": (0, 1)}, "needs order=1"),
    ],
)
def test_mistakes(op, args, options, message):
    with pytest.raises(UsageError, match=message):
        reference(op, *args, **options)


def test_integers_that_fit_are_taken():
    assert reference("sin", np.int64(2**53), order=0, wrt=0) == reference("sin", 2.0**53)
    assert reference("add", np.int64(2**53), 1) == 2**53 + 1
    assert reference("add", np.float16(0), 2049) == 2048


def test_tensors_keep_their_dtype_and_need_not_be_detached():
    torch = pytest.importorskip("torch")
    for dtype in ("bfloat16", "float8_e4m3fn", "float32"):
        found = reference("sqrt", torch.tensor([4.0, 9.0]).to(getattr(torch, dtype)).requires_grad_())
        assert (found.dtype.name, found.tolist()) == (dtype, [2, 3])
    assert reference("imag", torch.tensor(1 + 2j).conj()) == -2
    (result,) = check(lambda x: np.sqrt(x), "sqrt", dtype=torch.float16)
    assert (result.dtype, result.status) == ("float16", "pass")


@pytest.mark.parametrize(
    ("library", "dtype"), [("mlx.core", "bfloat16"), ("array_api_strict", "float32"), ("numpy", "float16")]
)
def test_other_libraries_arrays_and_dtypes(library, dtype):
    xp = pytest.importorskip(library)
    assert dtype_name(getattr(xp, dtype)) == dtype
    found = reference("sqrt", xp.full((2,), 4, dtype=getattr(xp, dtype)))
    assert (found.dtype.name, found.tolist()) == (dtype, [2, 2])


def test_what_is_no_dtype_is_named():
    with pytest.raises(UsageError, match="3 is not a dtype"):
        check(np.sqrt, "sqrt", dtype=3)
