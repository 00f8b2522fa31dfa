"""What the audit's moderate values do not show of the wide arithmetics: special values, range and cancellation."""

import itertools
from fractions import Fraction

import mpmath
import numpy as np
import pytest

from conformance.audit.graph.differences import exactly
from conformance.formats import FORMATS, join
from conformance.program.arrays import elementwise, moving, reducing
from conformance.program.arrays.evaluation import Program, Rounding
from conformance.program.arrays.node import apply, cast, make, placeholder
from conformance.program.arrays.record import OPERATIONS
from conformance.program.arrays.wide import elementary
from conformance.program.arrays.wide.balls import balls_of
from conformance.program.arrays.wide.doubled import Doubled
from conformance.program.primitives import ARITIES, PRIMITIVES, Trait, has

FLOAT64, INT64 = FORMATS["float64"], FORMATS["int64"]
SPECIAL = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 0.5, -2.5, 3, 1e-310, -1e-200, 1e200, -1.7e308])
UNARY = [name for name, arity in ARITIES.items() if arity == 1 and not PRIMITIVES[name].series and name != "popcount"]
BINARY = ["+", "-", "*", "/", "pow", "atan2", "copysign", "maximum", "minimum", "<", "==", ">="]
in_each = pytest.mark.parametrize("real", [Doubled, balls_of(128)], ids=["double-double", "Arb"])
mp = mpmath.mp.clone()
mp.prec = 300


def wide(build, *arrays, real=Doubled):
    arrays = list(map(np.asarray, arrays))
    nodes = [placeholder(x.shape, FORMATS[x.dtype.name]) for x in arrays]
    return Program([build(*nodes)]).values(dict(zip(nodes, arrays, strict=True)), None, real)[0]


def rounded(build, *arrays, real=Doubled):
    with np.errstate(all="ignore"):
        value = wide(build, *arrays, real=real)
        return value if isinstance(value, np.ndarray) else value.nearest()


def bits_right(got, want):
    """In the worst element."""
    with np.errstate(all="ignore"):
        pairs = zip(exactly(got).flat, np.ravel(want), strict=True)
    return -float(mp.log(max(abs(mp.convert(ours) - theirs) / abs(theirs) for ours, theirs in pairs) + 2.0**-200, 2))


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


@in_each
@pytest.mark.parametrize("name", [*UNARY, "sigmoid", "square", *BINARY])
def test_infinities_nan_and_the_signs_of_zeros_are_those_of_float64(name, real):
    operands = np.meshgrid(SPECIAL, SPECIAL) if name in BINARY else [SPECIAL]
    got = rounded(lambda *x: apply(name, *x), *operands, real=real)
    with np.errstate(all="ignore"):
        want = OPERATIONS[name].value(None, *operands)
    np.testing.assert_allclose(got, want, rtol=1e-15, atol=1e-323)
    if name not in ("maximum", "minimum"):  # of two zeros, NumPy gives either
        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("name", [name for name in UNARY if has(name, Trait.HAS_CUT)])
def test_the_sign_of_a_zero_tells_the_side_of_a_cut(name):
    along, zero = np.meshgrid([-3, -0.5, 0.5, 3], [0.0, -0.0])
    z = np.concatenate([join(along, zero), join(zero, along)])
    np.testing.assert_allclose(rounded(lambda z: apply(name, z), z), elementwise.function(name)(z), rtol=1e-14)


@pytest.mark.parametrize("name", [name for name in elementary.FUNCTIONS if ARITIES[name] == 1])
def test_elementary_functions_keep_80_bits_at_every_magnitude(name):
    x = np.concatenate(
        [random(60) * 2.0 ** np.linspace(-70, 7, 60), np.pi * np.array([0.5, 1, 100]), [1 + 2.0**-40, 1 - 2.0**-40]]
    )
    with np.errstate(all="ignore"):
        x = x[np.isfinite(elementwise.function(name)(x))]
    own = {"exp2": lambda x: 2**x, "log2": lambda x: mp.log(x, 2), "cbrt": lambda x: mp.cbrt(abs(x)) * mp.sign(x)}
    exact = own.get(name) or getattr(mp, name)
    assert bits_right(wide(lambda x: apply(name, x), x), [exact(mp.mpf(each)) for each in x]) > 80


def test_powers_and_logarithms_that_are_whole_numbers_are_exact():
    n = np.arange(1.0, 20)
    assert rounded(lambda n: apply("floor", apply("pow", -3.0, n)), n).tolist() == ((-3) ** n).tolist()
    for name, base in (("log2", 2), ("log10", 10)):
        for step in ("floor", "ceil"):
            assert rounded(lambda x: apply(step, apply(name, x)), base**n).tolist() == n.tolist()  # noqa: B023


@in_each
def test_values_go_far_beyond_the_range_of_float64(real):
    def normalised(x):
        return x / apply("sqrt", reducing.matmul(x, moving.transpose(x, (1, 0))))

    def softmax(x):
        return apply("exp", x) / reducing.reduce("sum", apply("exp", x), [0])

    for scale in (2.0**1000, 2.0**-1060):
        assert rounded(normalised, np.array([[3.0, -4]]) * scale, real=real).tolist() == [[0.6, -0.8]]
    for offset in (5000.0, -5000.0):
        assert rounded(softmax, np.full(4, offset), real=real).tolist() == [0.25] * 4
        assert rounded(lambda x: apply("log", apply("exp", x)), [offset], real=real) == offset


@in_each
def test_decisions_see_the_digits_beyond_float64(real):
    def decided(build):
        return rounded(lambda x, tiny: build(x + tiny), [2.5, 2.5, 2.5], [1e-25, -1e-25, 2e-25], real=real).tolist()

    assert decided(lambda x: x > 2.5) == [True, False, True]
    assert decided(lambda x: apply("rint", x)) == decided(lambda x: cast(x + 0.5, INT64)) == [3, 2, 3]
    assert decided(lambda x: reducing.sort(x, 0)[1]) == [1, 0, 2]
    assert decided(lambda x: reducing.argmax(x, 0)) == [2]
    assert decided(lambda x: reducing.reduce("min", x, [0]) - 2.5) == pytest.approx([-1e-25], rel=1e-9, abs=0)


def test_complex_values_are_ordered_as_numpy_orders_them():
    z = np.array([1 + 2j, 1 - 1j, -3 + 5j, 1 + 2j])
    assert rounded(lambda z: reducing.sort(z, 0)[0], z).tolist() == np.sort(z).tolist()
    assert rounded(lambda z: reducing.argmax(z, 0), z).tolist() == [z.argmax()]


def test_integers_of_64_bits_come_through_whole():
    whole = np.array([2**62 + 1, -(2**60) - 3, 7])
    assert rounded(lambda n: cast(cast(n, FLOAT64), INT64), whole).tolist() == whole.tolist()


@pytest.mark.parametrize("grading", [0, 300], ids=["plain", "the largest of one meet the least of the other"])
def test_every_element_of_a_product_is_wide(grading):
    scales = 2.0 ** np.linspace(-grading, grading, 200)
    a, b = np.abs(random(2, 3, 200)) * scales, np.abs(random(200, 2, seed=1)) / scales[:, None]
    exact = np.vectorize(Fraction)(a) @ np.vectorize(Fraction)(b) / 9
    want = [mp.fdiv(each.numerator, each.denominator) for each in exact.flat]
    assert bits_right(wide(lambda a, b: reducing.matmul(a / 3, b / 3), a, b), want) > 90


def test_a_product_with_infinities_and_nan():
    a = np.array([*itertools.product([0, -2, np.inf, -np.inf, np.nan], repeat=2)])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(rounded(reducing.matmul, a, a.T), (a[:, None] * a).sum(-1))


@pytest.mark.parametrize("length", [67, 96, 134], ids=["a large prime", "small factors", "both"])
def test_long_fourier_transforms(length):
    x, some = join(random(length), random(length, seed=1)), [1, 29, length - 2]
    want = [mp.fsum(mp.mpc(z) * mp.expjpi(mp.fdiv(-2 * k * n, length)) for n, z in enumerate(x)) for k in some]
    assert bits_right(wide(lambda x: reducing.fourier(x, 0, inverse=False), x)[some], want) > 88


def test_a_matrix_with_a_condition_number_of_1e13():
    hilbert, ones = 1 / (1 + np.add.outer(range(10), range(10))), np.ones((10, 1))
    exact = mp.matrix(hilbert.tolist())

    def eigenvalues(a):
        vectors = make("eigenvectors", [a], a.shape, a.fmt)
        return make("spectrum", [a, vectors, vectors], (1, 10), a.fmt)

    solution = wide(lambda a, b: make("solve", [a, b], b.shape, b.fmt), hilbert, ones)
    assert bits_right(solution, list(mp.lu_solve(exact, mp.matrix(ones.tolist())))) > 58
    assert bits_right(wide(eigenvalues, hilbert), list(mp.eigsy(exact, eigvals_only=True))) > 53


class _Copying(Rounding):
    def result(self, node, operands, value, place):
        assert value.dtype == np.float64
        return value.copy()


@pytest.mark.parametrize(("replaces", "want"), [(False, 2.0**-80), (True, 0.0)])
def test_a_rounding_keeps_the_further_digits_unless_it_replaces_the_value(replaces, want):
    x, rounding = placeholder((), FLOAT64), _Copying()
    rounding.replaces = replaces
    assert Program([x + 1 - 1]).run({x: np.array(2.0**-80)}, rounding, Doubled)[0] == want
