"""The oracle against MPFR and MPC, which share no code with it and have their own special values."""

import gmpy2
import numpy as np
import pytest
from gmpy2 import const_pi as pi
from gmpy2 import mpc, mpfr

from conformance.catalog.tables import load_catalog
from conformance.formats import FORMATS, join
from conformance.inputs.draws import Draws
from conformance.inputs.edges import both_signs, float_edges, neighbours
from conformance.oracle.elementwise import Quantity
from conformance.oracle.settle import Effort

CATALOG = load_catalog()

SAME_NAME = """sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh
asinh acosh atanh erf erfc gamma digamma j0 j1 y0 y1 atan2 hypot fmod"""
MPFR = {name: getattr(gmpy2, name) for name in SAME_NAME.split()} | {
    "lgamma": lambda x: gmpy2.lgamma(x)[0],
    "square": lambda x: x * x,
    "add": gmpy2.add,
    "subtract": gmpy2.sub,
    "multiply": gmpy2.mul,
    "divide": gmpy2.div,
    "pow": pow,
    "floor": gmpy2.rint_floor,
    "ceil": gmpy2.rint_ceil,
    "trunc": gmpy2.rint_trunc,
    "rint": gmpy2.rint,
}
MPC = "sqrt exp log log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh".split()  # noqa: SIM905


def context(fmt):
    """Rounds as the format does, subnormals included. MPFR's exponents are one above IEEE 754's."""
    return gmpy2.context(
        precision=fmt.precision, emin=fmt.emin - fmt.precision + 2, emax=fmt.emax + 1, subnormalize=True
    )


def real_points(fmt, arity):
    draws, edges = Draws(7), float_edges(fmt)
    fixed = np.meshgrid(*[edges] * arity) if arity > 1 else [np.append(edges, neighbours(edges[:-1], fmt))]
    fills = ([draws.anywhere(fmt, 150), draws.spread(-8, 7, 250), draws.uniform(-1, 1, 100)] for _ in fixed)
    return [fmt.round(np.concatenate([part.ravel(), *fill])) for part, fill in zip(fixed, fills, strict=True)]


def assert_same(exact, theirs, fmt, points):
    """To the bit, except for the sign of a zero or an infinity that the oracle does not claim to know."""
    ours = exact.rounded(fmt)
    unsigned = (exact.signed == 0) & ((ours == 0) | np.isinf(ours))
    same = (np.abs(ours) == np.abs(theirs)) & (unsigned | (np.signbit(ours) == np.signbit(theirs)))
    wrong = np.flatnonzero(exact.known & ~same & ~(np.isnan(ours) & np.isnan(theirs)))
    assert not [([column[at].item() for column in points], ours[at], theirs[at]) for at in wrong[:5]]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("name", MPFR)
def test_real_values_are_those_of_mpfr(name, dtype):
    fmt, op = FORMATS[dtype], CATALOG.find(name)
    points = real_points(fmt, len(op.argument_names))
    exact = Quantity(op, fmt).reference(points).exact
    with context(fmt):
        theirs = [float(MPFR[name](*map(mpfr, point))) for point in zip(*points, strict=True)]
    assert exact.known.mean() > 0.75
    assert_same(exact, np.array(theirs), fmt, points)


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "erfc"])
def test_every_float16_value_is_that_of_mpfr(name):
    fmt = FORMATS["float16"]
    x = fmt.widen(fmt.every_value())
    exact = Quantity(CATALOG.find(name), fmt).reference([x]).exact
    with context(fmt):
        theirs = np.array([float(MPFR[name](mpfr(value))) for value in x.tolist()])
    assert exact.known.all()
    assert_same(exact, theirs, fmt, [x])


def complex_points(fmt, name):
    """A grid with both sides of each axis, by a signed zero and by a tiny part, then ordinary values."""
    sizes = [0.0, fmt.tiny, 2.0**-100, 2.0**-20, 0.5, 1.0, 1 + fmt.eps, 2.0, 30.0, np.inf]
    # MPC takes minutes over the exponential of a huge argument.
    sizes += [2.0**100] * name.startswith(("a", "log", "sqrt"))
    parts, draws = np.append(both_signs(sizes), np.nan), Draws(8)
    fill = join(draws.spread(-6, 4, 100), draws.spread(-6, 4, 100))
    return fmt.widen(fmt.array(np.append(join(*np.meshgrid(parts, parts)), fill)))


@pytest.mark.parametrize(("dtype", "mpmath"), [("complex64", False), ("complex128", False), ("complex128", True)])
@pytest.mark.parametrize("name", MPC)
def test_both_parts_of_complex_values_are_those_of_mpc(name, dtype, mpmath):
    fmt = FORMATS[dtype]
    z = complex_points(fmt, name)[:: 3 if mpmath else 1]
    exact = Quantity(CATALOG.find(name), fmt).reference([z], Effort(signs=True, mpmath=mpmath)).exact
    with gmpy2.context(precision=160):
        wide = [getattr(gmpy2, name)(mpc(value)) for value in z.tolist()]
    parts = [(float(part), part) for value in wide for part in (value.real, value.imag)]
    theirs = np.array([fmt.round(hi, (part > hi) - (part < hi)) for hi, part in parts]).reshape(-1, 2)
    assert exact.known[np.isfinite(z)].all()
    assert_same(exact.real, theirs[:, 0], fmt.part, [z])
    assert_same(exact.imag, theirs[:, 1], fmt.part, [z])


def sigmoid(x):
    return 1 / (1 + gmpy2.exp(-x))


def ndtr(x):
    return (1 + gmpy2.erf(x / gmpy2.sqrt(2))) / 2


# Textbook definitions, mostly in another form than the tables have. The audit cannot see a formula of the
# wrong function; these do.
DEFINITIONS = {
    "sigmoid": lambda x: (1 + gmpy2.tanh(x / 2)) / 2,
    "log_sigmoid": lambda x: gmpy2.log(sigmoid(x)),
    "softplus": lambda x: x - gmpy2.log(sigmoid(x)),
    "silu": lambda x: x / (1 + gmpy2.exp(-x)),
    "mish": lambda x: x * (1 - 2 / (1 + (1 + gmpy2.exp(x)) ** 2)),
    "gelu": lambda x: x * ndtr(x),
    "gelu_tanh": lambda x: x / 2 * (1 + gmpy2.tanh(gmpy2.sqrt(2 / pi()) * (x + mpfr("0.044715") * x**3))),
    "hardswish": lambda x: 0 if x <= -3 else x if x >= 3 else x * (x + 3) / 6,
    "ndtr": ndtr,
    "log_ndtr": lambda x: gmpy2.log(ndtr(x)),
    "erfcx": lambda x: gmpy2.exp(x * x) * gmpy2.erfc(x),
    "sinc": lambda x: gmpy2.sin(pi() * x) / (pi() * x),
    "rsqrt": gmpy2.rec_sqrt,
    "airy_ai": gmpy2.ai,
    "logaddexp": lambda x, y: gmpy2.log(gmpy2.exp(x) + gmpy2.exp(y)),
    "gammaincc": lambda a, x: gmpy2.gamma_inc(a, x) / gmpy2.gamma(a),
    "gammainc": lambda a, x: 1 - gmpy2.gamma_inc(a, x) / gmpy2.gamma(a),
    "betaln": lambda a, b: gmpy2.log(gmpy2.gamma(a) * gmpy2.gamma(b) / gmpy2.gamma(a + b)),
}
POSITIVE = ("rsqrt", "gammainc", "gammaincc", "betaln")


@pytest.mark.parametrize("name", DEFINITIONS)
def test_compound_values_and_slopes_are_those_of_their_definitions_in_mpfr(name):
    fmt, op, draws = FORMATS["float64"], CATALOG.find(name), Draws(9)
    points = [draws.spread(-8, 2, 24) for _ in op.argument_names]
    points = [np.abs(column) for column in points] if name in POSITIVE else points
    values, slopes = [], []
    with gmpy2.context(precision=400):
        step = mpfr(2) ** -100
        for first, *rest in (map(mpfr, point) for point in zip(*points, strict=True)):
            below, at, above = (DEFINITIONS[name](first + move, *rest) for move in (-step, 0, step))
            values.append(float(at))
            slopes.append(float((above - below) / (2 * step)))
    value = Quantity(op, fmt).reference(points).exact
    slope = Quantity(op, fmt, "grad", (0,)).reference([*points, np.ones(24)]).exact
    assert value.hi.tolist() == values
    assert slope.hi.tolist() == slopes


@pytest.mark.parametrize("x", [90.0, 300.0, 700.0])
def test_the_far_tail_of_the_incomplete_gamma_function_from_mpmath(x):
    point = [np.array([2.5]), np.array([x])]
    exact = Quantity(CATALOG.find("gammaincc"), FORMATS["float64"]).reference(point, Effort(mpmath=True)).exact
    with gmpy2.context(precision=200):
        assert exact.hi[0] == float(DEFINITIONS["gammaincc"](mpfr(2.5), mpfr(x)))


def test_the_sign_of_an_overflowing_power_of_a_negative_base():
    # The slope has the exponent y - 1, which is odd, but float64 rounds it to an even one.
    points = [np.array([-3.0]), np.array([2.0**63]), np.array([1.0])]
    assert Quantity(CATALOG.find("pow"), FORMATS["float32"], "grad", (0,)).reference(points).exact.hi[0] == -np.inf


def test_the_angle_has_no_slope_at_zero():
    slope = Quantity(CATALOG.find("angle"), FORMATS["complex64"], "jvp", (0,))
    assert slope.reference([np.array([0j, 2]), np.array([1, 1j])]).exact.known.tolist() == [False, True]
