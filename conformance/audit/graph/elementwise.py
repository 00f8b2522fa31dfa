"""The audit's entries for the elementwise operations. Each definition takes single numbers."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from conformance.audit.graph import definitions as plain
from conformance.audit.graph.definitions import mp
from conformance.audit.graph.entry import BOTH, EVERY, INTEGER, ORDERED, REAL, Drawn, Entry
from conformance.formats import FORMATS, Array, Kind
from conformance.program.arrays import formulas
from conformance.program.arrays.node import Node, apply, cast, make, optional_gradient, stop_gradient, where
from conformance.results import Check

Definition = Callable[..., Any]

ANY, POSITIVE, WITHIN_ONE = Drawn(), Drawn(low=0.25, high=4), Drawn(low=-0.9, high=0.9)
WHOLE, SHIFT = Drawn(low=-99, high=99), Drawn(low=0, high=9)
# The graph has no slope for this argument, and says so with a NaN.
ORDER = Drawn(low=1.5, high=4, differentiated=False)
_TIED = np.array([1.5, -2.0, 0.0, 1.0, -1.0]), np.array([1.5, -2.0, 0.0, 2.0, -3.0])
_NOT_FINITE = np.array([np.nan, np.inf, -np.inf, 1.0])
_HALVES = np.array([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 3.0])
_DIVISIONS = np.array([7, -7, 7, -7, 6, -6, 0]), np.array([2, 2, -2, -2, -3, 3, 5])


def pointwise(
    name: str, build: Callable[..., Node], define: Definition, kinds: tuple[Kind, ...], *arguments: Drawn | Array
) -> Entry:
    return Entry(name, build, define, arguments or (ANY,), kinds, is_pointwise=True)


def op(name: str, define: Definition, kinds: tuple[Kind, ...] = REAL, *arguments: Drawn | Array) -> Entry:
    return pointwise(name, partial(apply, name), define, kinds, *arguments)


def at(entry: Entry, place: str, *arguments: Drawn | Array, **changes: Any) -> Entry:
    """The same operation at other arguments."""
    return replace(entry, name=f"{entry.name} {place}", arguments=arguments, **{"kinds": REAL, **changes})


def _flat(*arguments: Any) -> int:
    return 0


def _same(x: Any) -> Any:
    return x


_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}

ARITHMETIC = [
    op("+", operator.add, EVERY, ANY, ANY),
    op("-", operator.sub, EVERY, ANY, ANY),
    op("*", operator.mul, EVERY, ANY, ANY),
    op("/", operator.truediv, BOTH, ANY, POSITIVE),
    op("neg", operator.neg, EVERY),
    op("square", lambda x: x * x, EVERY),
    op("abs", abs, EVERY),
    op("real", mp.re, BOTH),
    op("imag", mp.im, BOTH),
    op("conj", mp.conj, BOTH),
    op("angle", mp.arg, BOTH),
    op("complex", mp.mpc, REAL, ANY, ANY),
    op("copysign", lambda x, y: abs(x) * mp.sign(y), REAL, ANY, ANY),
    op("maximum", max, ORDERED, ANY, ANY),
    op("minimum", min, ORDERED, ANY, ANY),
    op("sign", mp.sign, ORDERED),
    op("floor", mp.floor),
    op("ceil", mp.ceil),
    op("trunc", plain.truncated),
    op("rint", mp.nint),
    op("binade", lambda x: 2 ** mp.floor(mp.log(abs(x), 2))),
    *(op(name, define, ORDERED, ANY, ANY) for name, define in _COMPARISONS.items()),
    op("==", operator.eq, REAL, *_TIED),
    op("!=", operator.ne, REAL, *_TIED),
    op("isnan", mp.isnan, REAL, _NOT_FINITE),
    op("isinf", mp.isinf, REAL, _NOT_FINITE),
    op("signbit", lambda x: x < 0),
    op("//", operator.floordiv, INTEGER, *_DIVISIONS),
    op("%", operator.mod, INTEGER, *_DIVISIONS),
    op("<<", operator.lshift, INTEGER, WHOLE, SHIFT),
    op(">>", operator.rshift, INTEGER, WHOLE, SHIFT),
    op("&", operator.and_, INTEGER, WHOLE, WHOLE),
    op("|", operator.or_, INTEGER, WHOLE, WHOLE),
    op("^", operator.xor, INTEGER, WHOLE, WHOLE),
    op("~", operator.invert, INTEGER, WHOLE),
    op("popcount", lambda x: (x % 2**64).bit_count(), INTEGER, WHOLE),
    pointwise("where", lambda c, x, y: where(c > 0, x, y), lambda c, x, y: x if c > 0 else y, EVERY,
              Drawn(kind="float"), ANY, ANY),
    replace(pointwise("stop_gradient", stop_gradient, _same, BOTH), differentiates_as=_flat),
    replace(pointwise("optional_gradient", optional_gradient, _same, BOTH), differentiates_as=lambda x: x / 2),
]  # fmt: skip

ELEMENTARY = [
    *(op(name, getattr(mp, name), BOTH) for name in ("exp", "expm1", "sin", "cos", "sinpi", "cospi", "atan")),
    *(op(name, getattr(mp, name), BOTH) for name in ("sinh", "cosh", "tanh", "sech", "asinh")),
    *(op(name, getattr(mp, name), BOTH, POSITIVE) for name in ("sqrt", "log", "log10", "log1p")),
    *(op(name, getattr(mp, name), BOTH, WITHIN_ONE) for name in ("tan", "asin", "acos", "atanh")),
    op("acosh", mp.acosh, BOTH, Drawn(low=1.1, high=4)),
    op("log2", lambda x: mp.log(x, 2), BOTH, POSITIVE),
    op("exp2", lambda x: 2**x, BOTH),
    op("cbrt", lambda x: mp.sign(x) * mp.cbrt(abs(x))),
    op("pow", operator.pow, BOTH, POSITIVE, ANY),
    op("atan2", mp.atan2, REAL, ANY, ANY),
    op("sigmoid", lambda x: mp.exp(x) / (1 + mp.exp(x)), BOTH),
]

_SHARE = Drawn(low=0.1, high=0.7)
# The graph differentiates no function of more than two arguments.
_WITHOUT_SLOPES = [
    op("betainc", lambda a, b, x: mp.betainc(a, b, 0, x, regularized=True), REAL, POSITIVE, POSITIVE, _SHARE),
    op("betaincc", lambda a, b, x: mp.betainc(a, b, x, 1, regularized=True), REAL, POSITIVE, POSITIVE, _SHARE),
    op("hyp2f1", mp.hyp2f1, REAL, POSITIVE, POSITIVE, POSITIVE, _SHARE),
]
_SPECIAL = [
    op("erf", mp.erf, BOTH),
    op("erfc", mp.erfc, BOTH),
    op("erfcx", lambda x: mp.exp(x * x) * mp.erfc(x), REAL, Drawn(low=-2, high=2)),
    op("erfinv", mp.erfinv, REAL, WITHIN_ONE),
    op("erfcinv", lambda x: mp.erfinv(1 - x), REAL, Drawn(low=0.1, high=1.9)),
    op("gamma", mp.gamma, BOTH, POSITIVE),
    op("lgamma", lambda x: mp.log(abs(mp.gamma(x))), REAL, POSITIVE),
    op("digamma", mp.digamma, BOTH, POSITIVE),
    op("polygamma", mp.psi, REAL, Drawn(low=1, high=3, kind="int"), POSITIVE),
    op("zeta", mp.zeta, REAL, ORDER, POSITIVE),
    op("gammainc", lambda a, x: mp.gammainc(a, 0, x, regularized=True), REAL, ORDER, POSITIVE),
    op("gammaincc", lambda a, x: 1 - mp.gammainc(a, 0, x, regularized=True), REAL, ORDER, POSITIVE),
    op("expi", mp.ei, REAL, Drawn(low=0.5, high=4)),
    op("spence", lambda x: mp.re(mp.polylog(2, 1 - x)), REAL, Drawn(low=0.3, high=1.7)),
    *(replace(entry, checks=(Check.FORWARD,)) for entry in _WITHOUT_SLOPES),
    *(op(f"i{n}", partial(mp.besseli, n)) for n in (0, 1)),
    *(op(f"j{n}", partial(mp.besselj, n)) for n in (0, 1)),
    *(op(f"y{n}", partial(mp.bessely, n), REAL, POSITIVE) for n in (0, 1)),
    *(op(f"k{n}", partial(plain.bessel_k, n), REAL, POSITIVE) for n in (0, 1)),
    *(op(f"i{n}e", lambda x, n=n: mp.besseli(n, x) * mp.exp(-abs(x))) for n in (0, 1)),
    *(op(f"k{n}e", lambda x, n=n: plain.bessel_k(n, x) * mp.exp(x), REAL, POSITIVE) for n in (0, 1)),
    op("airy_ai", mp.airyai),
    op("airy_ai_prime", partial(mp.airyai, derivative=1)),
]
SPECIAL = [replace(entry, thinning=4) for entry in _SPECIAL]

_OF = {entry.name: entry for entry in (*ARITHMETIC, *ELEMENTARY, *SPECIAL)}
# A careless formula would cancel near zero, or be 0/0 at it.
_THROUGH_ZERO = ("expm1", "log1p", "sin", "tan", "sinh", "tanh", "asin", "asinh", "atanh", "erf", "i1", "i1e", "j1")

# At a kink, a central difference gives the mean of the two slopes, which is what the graph should take.
EDGES = [
    *(at(_OF[name], "near zero", np.array([0.0, 1e-9, -3e-10])) for name in _THROUGH_ZERO),
    *(at(_OF[name], "at a tie", *_TIED) for name in ("maximum", "minimum", *_COMPARISONS)),
    *(at(_OF[name], "at halves", _HALVES, differentiates_as=_flat) for name in ("floor", "ceil", "trunc", "rint")),
    # Beside a pole, SciPy's digamma is only as accurate as if its argument had been rounded.
    *(at(_OF[name], "between poles", Drawn((4,), -2.9, -2.1)) for name in ("gamma", "lgamma", "digamma")),
    at(_OF["abs"], "at zero", np.zeros(1)),
    at(_OF["abs"], "at a complex zero", np.zeros(1, complex), kinds=("complex",)),
    at(_OF["pow"], "of zero", np.zeros(2), np.array([2, 3.0]), differentiates_as=lambda x, y: abs(x) ** y),
    at(_OF["pow"], "with whole exponents", np.array([0, 0, 0, -1.5, -1.5]), np.array([0, 1, 2, 3, -2])),
    at(_OF["pow"], "of integers", np.array([2, -3, 1, -1, -1, 5, 0]), np.array([5, 3, -2, -3, -4, -1, 0]),
       kinds=INTEGER, define=lambda x, y: plain.truncated(mp.mpf(x) ** y)),
    at(_OF["*"], "that wraps", np.array([100, -128, 7], np.int8), np.array([3, -1, 9], np.int8),
       kinds=INTEGER, define=lambda x, y: plain.wrapped(x * y, 8)),
    at(_OF["*"], "by a real", ANY, Drawn(kind="float"), kinds=("complex",)),
    pointwise("where around an infinite slope", lambda x: where(x > 0.5, apply("log", x), x),
              lambda x: mp.log(x) if x > 0.5 else x, REAL, np.array([0.0, -1.0, 2.0])),
]  # fmt: skip


def _cast(name: str, define: Definition, kinds: tuple[Kind, ...], *arguments: Drawn | Array) -> Entry:
    return pointwise(f"cast to {name}", lambda x: cast(x, FORMATS[name]), define, kinds, *arguments)


def _to_few_bits(name: str, precision: int, emin: int, largest: float) -> Entry:
    """This rounding is a part of the maths. Derivatives pass straight through it."""

    def define(x: Any) -> Any:
        """Without an infinity, what is a little too large becomes the largest value."""
        return max(min(plain.rounded(x, precision, emin), largest), -largest)

    ties = (1 + np.array([1, 3]) / 2**precision) * [1, -2]
    values = np.array([*ties, 0.3, -2.7, 0.7 * 2.0**emin, -0.1 * 2.0**emin, largest, -1.05 * largest])
    entry = _cast(name, define, REAL, values)
    return replace(entry, differentiates_as=_same, tangent_format=FORMATS[name])


def _bitcast(x: Node, name: str) -> Node:
    return make("bitcast", [x], x.shape, FORMATS[name], source=x.fmt)


_BITS = np.array([0x3FC00000, -0x3F6DCBA9, 0x00800001], np.int32)

CASTS = [
    # The exact answer does not round between floats of 16 bits or more.
    *(_cast(name, _same, ORDERED) for name in ("float16", "float32", "float64")),
    _cast("complex128", _same, BOTH),
    at(_cast("float32", mp.re, BOTH), "from complex", ANY, kinds=("complex",)),
    _cast("int32", plain.truncated, REAL, WHOLE),
    _cast("int8", partial(plain.wrapped, bits=8), INTEGER, Drawn(low=-999, high=999)),
    _cast("uint8", lambda x: min(max(plain.truncated(x), 0), 255), REAL, np.array([-3.5, 0.9, 254.5, 300])),
    _cast("bool", bool, REAL, _TIED[0]),
    _to_few_bits("float8_e4m3fn", 4, -6, 448),
    _to_few_bits("float8_e5m2", 3, -14, 57344),
    _to_few_bits("float4_e2m1fn", 2, 0, 6),
    pointwise("bitcast to float32", partial(_bitcast, name="float32"), plain.float32_of_bits, INTEGER, _BITS),
    pointwise("bitcast there and back", lambda x: _bitcast(_bitcast(x, "float32"), "int32"), _same, INTEGER, _BITS),
]


def _power(exponent: float) -> Entry:
    build = partial(formulas.power, y=exponent)
    return pointwise(f"power of {exponent}", build, lambda x: x**exponent, BOTH, POSITIVE)


def _formula(text: str, define: Definition) -> Entry:
    return pointwise(f"formula {text}", lambda x: formulas.formula(text, {"x": x}), define, REAL)


_QUOTIENTS: dict[str, Definition] = {
    "floor_divide": lambda x, y: mp.floor(mp.mpf(x) / y),
    "truncated_divide": lambda x, y: plain.truncated(mp.mpf(x) / y),
    "remainder": lambda x, y: x - y * mp.floor(mp.mpf(x) / y),
    "truncated_remainder": lambda x, y: x - y * plain.truncated(mp.mpf(x) / y),
}
_SIGNED = np.array([7.3, -7.3, 7.3, -7.3, 0.4]), np.array([2.1, 2.1, -2.1, -2.1, 1.7])
_LOGADDEXP = pointwise("logaddexp", formulas.logaddexp, lambda *x: plain.log_sum_exp(x), REAL, ANY, ANY)

FORMULAS = [
    *(_power(exponent) for exponent in (0, 1, 2, 3, 4, 5, -1, -2, 0.5)),
    *(pointwise(name, getattr(formulas, name), define, REAL, *_SIGNED) for name, define in _QUOTIENTS.items()),
    *(pointwise(f"{name} of integers", getattr(formulas, name), define, INTEGER, *_DIVISIONS)
      for name, define in _QUOTIENTS.items()),
    pointwise("clip", formulas.clip, lambda x, low, high: min(max(x, low), high), ORDERED, ANY, ANY, ANY),
    pointwise("clip from above", lambda x: formulas.clip(x, None, 1), lambda x: min(x, 1), ORDERED),
    _LOGADDEXP,
    at(_LOGADDEXP, "far from zero", np.array([-np.inf, 12e3, -12e3, 5]), np.array([0.5, 12001, -12e3, 5])),
    _formula("pi * x", lambda x: mp.pi * x),
    _formula("e * x", lambda x: mp.e * x),
    _formula("0.1 * x", lambda x: x / 10),
    _formula("x if x > 1 or not x > -1 else x * x", lambda x: x if abs(x) > 1 else x * x),
]  # fmt: skip
