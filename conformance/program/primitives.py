"""One record for each operator and function that a formula may use.

docs/contributing/architecture.md says how to add one.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from enum import Flag, auto
from functools import cache, partial
from operator import methodcaller
from typing import Any

import numpy as np
from flint import acb, arb

from conformance.formats import Kind
from conformance.program import in_arb, in_float64, in_mpmath
from conformance.program.in_arb import NAN, TWO, ZERO

Function = Callable[..., Any]
# A slope with no closed form: the arithmetics take a difference at twice the precision.
NUMERIC = "numeric"
# What a slope calls the arguments, in order.
OPERAND_NAMES = "xyzw"
_WIDEST = 64


class Trait(Flag):
    """What error bounds, limits and the sweep must know of a primitive. Most have none."""

    NONE = 0
    COMPLEX = auto()  # it takes complex values too
    INTEGER_ONLY = auto()  # it takes no floats
    OPERATOR = auto()  # IEEE 754 rounds it correctly
    EXACT = auto()  # it never rounds, and moves no further than its argument
    STEP = auto()  # it is constant between jumps
    COPIES_SIGN = auto()  # it is exact, but for the sign of its second argument
    HAS_CUT = auto()  # in the complex plane
    OVERFLOWS = auto()  # an infinity at a finite argument stands for a huge value, not for a pole
    KEEPS_SIGN = auto()  # in float64, a result that underflows still has the right sign
    OSCILLATES = auto()  # it swings up and down without end, as the sine does
    CALM_ABOVE_ZERO = auto()  # it oscillates only below zero
    POLES_BELOW_ZERO = auto()  # at the integers
    BACKWARD_STABLE = auto()  # libraries are only as accurate as if its argument had been rounded, as beside a zero
    SCALES_ARGUMENT = auto()  # kernels round a multiple of its argument
    SQUARES_ARGUMENT = auto()  # SciPy rounds the square of its argument
    SLOW_WHEN_HUGE = auto()  # mpmath's work grows with the exponent of its last argument
    SLOW_AT_EITHER_END = auto()  # or with that of any argument, huge or tiny
    UNBOUNDED_ERROR = auto()  # its value in float64 may be far off, so the filter leaves it to Arb


@dataclass(frozen=True)
class Primitive:
    """An evaluation that is left out is the library's function of the same name."""

    # The partial derivatives of f(x), f(x, y) and so on, one for each argument, in forms that do not cancel.
    slopes: tuple[str, ...]
    traits: Trait = Trait.NONE
    float64: Function | None = None  # of arrays; by default NumPy's, or for a series SciPy's
    arb: Function | None = None  # of real balls, and of complex ones unless `acb` is given
    acb: Function | None = None
    mpmath: Function | None = None  # of a context, then the arguments
    integers: Function | None = None  # of Python's integers; without it, the primitive takes none
    # For a special function: Arb's microseconds at 128 bits, and the power of the precision that they grow with.
    series: tuple[float, float] | None = None
    along: str = ""  # where it is not holomorphic: its rate of change in the complex direction d
    complement: str = ""  # the primitive that is 1 less this one
    slope_bound: Function | None = None  # in float64, where the slope itself is slow

    def takes(self, kind: Kind) -> bool:
        if kind == "float":
            return Trait.INTEGER_ONLY not in self.traits
        return Trait.COMPLEX in self.traits if kind == "complex" else self.integers is not None


def _operator(function: Function, traits: Trait = Trait.NONE, *, on_integers: bool = True) -> Primitive:
    """`derivatives` has the rules of these."""
    traits |= Trait.OPERATOR | Trait.COMPLEX
    integers = function if on_integers else None
    return Primitive((), traits, function, function, mpmath=lambda mp, *x: function(*x), integers=integers)


def _of_integers(function: Function, arity: int = 2) -> Primitive:
    return Primitive(("0",) * arity, Trait.INTEGER_ONLY, integers=function)


def _integer_power(x: int, y: int) -> int:
    """A large one is wrapped at once, since each nested power would have four times the digits."""
    if y < 0:
        return 0
    return int(x**y) if y <= 4 and x.bit_length() * y <= 64 * _WIDEST else pow(x, y, 2**_WIDEST)


def _bessel(name: str, slope: str, traits: Trait) -> Primitive:
    kind, order, scaled = name[0], int(name[1]), name.endswith("e")
    in_balls: dict[str, Function] = {
        "i": partial(in_arb.bessel_i, order, scaled),
        "j": methodcaller("bessel_j", order),
        "k": partial(in_arb.with_guard_bits, methodcaller("bessel_k", order, scaled=scaled), 3.0),
        "y": partial(in_arb.with_guard_bits, methodcaller("bessel_y", order), 1.5),
    }
    series, slow = ((12, 1.4), Trait.SLOW_WHEN_HUGE) if kind in "ij" else ((60, 1.3), Trait.SLOW_AT_EITHER_END)
    mpmath = partial(in_mpmath.bessel, kind, order, scaled)
    return Primitive((slope,), traits | slow, arb=in_balls[kind], mpmath=mpmath, series=series)


def _incomplete_gamma(upper: bool, complement: str) -> Primitive:
    density = "exp((x - 1) * log(y) - y - lgamma(x))"
    return Primitive(
        (NUMERIC, f"-{density}" if upper else density), Trait.SLOW_AT_EITHER_END, in_float64.unavailable,
        partial(in_arb.incomplete_gamma, upper), mpmath=partial(in_mpmath.incomplete_gamma, upper), series=(60, 1.2),
        complement=complement,
    )  # fmt: skip


def _incomplete_beta(upper: bool, name: str, complement: str) -> Primitive:
    density = "exp((x - 1) * log(z) + (y - 1) * log1p(-z) + lgamma(x + y) - lgamma(x) - lgamma(y))"
    return Primitive(
        (NUMERIC, NUMERIC, f"-{density}" if upper else density), _MANY_ARGUMENTS, in_float64.within_reach(name),
        partial(in_arb.incomplete_beta, upper), mpmath=partial(in_mpmath.incomplete_beta, upper), series=(60, 1.2),
        complement=complement,
    )  # fmt: skip


_MANY_ARGUMENTS = Trait.SLOW_AT_EITHER_END | Trait.UNBOUNDED_ERROR
_PART = Trait.COMPLEX | Trait.EXACT
_CUT = Trait.COMPLEX | Trait.HAS_CUT
_UNCUT = Trait.COMPLEX | Trait.SLOW_WHEN_HUGE
_GROWING = _UNCUT | Trait.OVERFLOWS
_PERIODIC = _UNCUT | Trait.OSCILLATES
_WAVE = Trait.OSCILLATES | Trait.BACKWARD_STABLE
_AIRY = _WAVE | Trait.CALM_ABOVE_ZERO | Trait.SLOW_WHEN_HUGE
_SHORT = (8, 1.4)

# fmt: off
PRIMITIVES: dict[str, Primitive] = {
    "+": _operator(operator.add),
    "-": _operator(operator.sub),
    "*": _operator(operator.mul, Trait.KEEPS_SIGN),
    "/": _operator(operator.truediv, Trait.KEEPS_SIGN, on_integers=False),
    "neg": _operator(operator.neg, Trait.EXACT),

    # Division by zero and shifts out of range give 0 here; tables leave those points open.
    "//": _of_integers(lambda x, y: x // y if y else 0),
    "%": _of_integers(lambda x, y: x % y if y else 0),
    "<<": _of_integers(lambda x, y: x << y if 0 <= y <= _WIDEST else 0),
    ">>": _of_integers(lambda x, y: x >> min(y, 4 * _WIDEST) if y >= 0 else 0),
    "&": _of_integers(operator.and_),
    "|": _of_integers(operator.or_),
    "^": _of_integers(operator.xor),
    "~": _of_integers(operator.invert, 1),
    "popcount": _of_integers(int.bit_count, 1),

    "abs": Primitive(("sign(x)",), _PART, arb=abs, acb=lambda z: acb(abs(z)), mpmath=lambda mp, x: abs(x),
                     integers=abs, along="real(conj(x) * d) / f"),
    "real": Primitive(("1",), _PART, arb=lambda x: x, acb=partial(in_arb.complex_part, "real"),
                      mpmath=lambda mp, x: mp.re(x), along="real(d)"),
    "imag": Primitive(("0",), _PART, arb=lambda x: ZERO, acb=partial(in_arb.complex_part, "imag"),
                      mpmath=lambda mp, x: mp.im(x), along="imag(d)"),
    "conj": Primitive(("1",), _PART, arb=lambda x: x, acb=acb.conjugate, along="conj(d)"),
    "angle": Primitive(("0",), _CUT, arb=lambda x: arb.atan2(ZERO, x), acb=lambda z: acb(z.arg()),
                       mpmath=lambda mp, x: mp.arg(x), along="imag(d / x)"),
    "copysign": Primitive(("sign(x) * copysign(1, y)", "0"), Trait.COPIES_SIGN,
                          arb=lambda x, y: abs(x) if y > 0 else -abs(x) if y < 0 else NAN,
                          mpmath=lambda mp, x, y: abs(x) * mp.sign(y)),

    "sign": Primitive(("0",), Trait.STEP, arb=arb.sgn, integers=lambda x: (x > 0) - (x < 0)),
    "floor": Primitive(("0",), Trait.STEP, integers=operator.pos),
    "ceil": Primitive(("0",), Trait.STEP, integers=operator.pos),
    "trunc": Primitive(("0",), Trait.STEP, integers=operator.pos,
                       arb=lambda x: x.floor() if x > 0 else x.ceil() if x < 0 or x.is_zero() else NAN,
                       mpmath=lambda mp, x: mp.floor(x) if x > 0 else mp.ceil(x)),
    "rint": Primitive(("0",), Trait.STEP, arb=in_arb.rint, mpmath=lambda mp, x: mp.nint(x), integers=operator.pos),
    "binade": Primitive(("0",), Trait.STEP, lambda x: np.where(x == 0, 0.0, np.ldexp(0.5, np.frexp(x)[1])),
                        in_arb.binade, mpmath=lambda mp, x: mp.ldexp(0.5, mp.frexp(x)[1]) if x else x),

    "sqrt": Primitive(("1 / (2 * f)",), _CUT),
    "cbrt": Primitive(("1 / (3 * f * f)",), arb=lambda x: x if x.is_zero() else abs(x).root(3) * x.sgn(),
                      mpmath=lambda mp, x: mp.cbrt(abs(x)) * mp.sign(x)),
    "pow": Primitive(("y * pow(x, y - 1)", "0 if x == 0 and real(y) > 0 else f * log(x)"),
                     _GROWING | Trait.HAS_CUT | Trait.KEEPS_SIGN, arb=in_arb.power, acb=operator.pow,
                     mpmath=in_mpmath.power, integers=_integer_power),
    "exp": Primitive(("f",), _GROWING | Trait.KEEPS_SIGN),
    "exp2": Primitive(("f * log(2)",), _GROWING | Trait.KEEPS_SIGN, arb=lambda x: TWO**x,
                      mpmath=lambda mp, x: in_mpmath.power(mp, mp.mpf(2), x)),
    "expm1": Primitive(("exp(x)",), _GROWING),
    "log": Primitive(("1 / x",), _CUT),
    "log2": Primitive(("1 / (x * log(2))",), _CUT, arb=lambda x: x.log() / arb.const_log2(),
                      mpmath=lambda mp, x: mp.log(x) / mp.ln2),
    "log10": Primitive(("1 / (x * log(10))",), _CUT, arb=lambda x: x.log() / arb.const_log10()),
    "log1p": Primitive(("1 / (1 + x)",), _CUT),

    "sin": Primitive(("cos(x)",), _PERIODIC),
    "cos": Primitive(("-sin(x)",), _PERIODIC),
    "tan": Primitive(("1 + f * f",), _PERIODIC),
    "sinpi": Primitive(("pi * cospi(x)",), _PERIODIC | Trait.SCALES_ARGUMENT, in_float64.sinpi, methodcaller("sin_pi")),
    "cospi": Primitive(("-pi * sinpi(x)",), _PERIODIC | Trait.SCALES_ARGUMENT, in_float64.cospi,
                       methodcaller("cos_pi")),
    "asin": Primitive(("1 / sqrt(1 - x * x)",), _CUT),
    "acos": Primitive(("-1 / sqrt(1 - x * x)",), _CUT),
    "atan": Primitive(("1 / (1 + x * x)",), _CUT),
    "atan2": Primitive(("y / (x * x + y * y)", "-x / (x * x + y * y)")),
    "sinh": Primitive(("cosh(x)",), _GROWING),
    "cosh": Primitive(("sinh(x)",), _GROWING),
    "tanh": Primitive(("sech(x) * sech(x)",), _UNCUT),
    "sech": Primitive(("-f * tanh(x)",), _UNCUT, lambda x: 1 / np.cosh(x)),
    "asinh": Primitive(("1 / sqrt(1 + x * x)",), _CUT),
    "acosh": Primitive(("1 / (sqrt(x - 1) * sqrt(x + 1))",), _CUT),
    "atanh": Primitive(("1 / (1 - x * x)",), _CUT),

    "erf": Primitive(("2 / sqrt(pi) * exp(-x * x)",), _UNCUT, series=_SHORT,
                     mpmath=lambda mp, x: mp.erf(x) if abs(x) < 2**20 else 1 - in_mpmath.erfc(mp, x)),
    "erfc": Primitive(("-2 / sqrt(pi) * exp(-x * x)",), _UNCUT | Trait.KEEPS_SIGN | Trait.SQUARES_ARGUMENT,
                      mpmath=in_mpmath.erfc, series=_SHORT),
    "erfcx": Primitive(("2 * x * f - 2 / sqrt(pi)",), Trait.OVERFLOWS | Trait.SQUARES_ARGUMENT | Trait.SLOW_WHEN_HUGE,
                       arb=in_arb.erfcx, mpmath=in_mpmath.erfcx, series=_SHORT),
    "erfinv": Primitive(("sqrt(pi) / 2 * exp(f * f)",), series=_SHORT),
    "erfcinv": Primitive(("-sqrt(pi) / 2 * exp(f * f)",), mpmath=in_mpmath.erfcinv, series=_SHORT),

    "gamma": Primitive(("f * digamma(x)",), _GROWING | Trait.POLES_BELOW_ZERO, series=_SHORT),
    "lgamma": Primitive(("digamma(x)",), Trait.POLES_BELOW_ZERO | Trait.BACKWARD_STABLE, in_float64.special("gammaln"),
                        in_arb.lgamma, mpmath=lambda mp, x: mp.re(mp.loggamma(x)), series=_SHORT),
    "digamma": Primitive(("polygamma(1, x)",), _UNCUT | Trait.POLES_BELOW_ZERO | Trait.BACKWARD_STABLE,
                         mpmath=lambda mp, x: in_mpmath.polygamma(mp, 0, x), series=_SHORT,
                         slope_bound=in_float64.trigamma_bound),
    "polygamma": Primitive(("0", "polygamma(x + 1, y)"), Trait.POLES_BELOW_ZERO, in_float64.unavailable,
                           in_arb.polygamma, lambda n, z: z.polygamma(n), in_mpmath.polygamma, series=(50, 1.4)),
    "zeta": Primitive((NUMERIC, "-x * zeta(x + 1, y)"), Trait.POLES_BELOW_ZERO | Trait.SLOW_AT_EITHER_END,
                      in_float64.unavailable, in_arb.zeta, mpmath=in_mpmath.zeta, series=(40, 2.0)),
    "gammainc": _incomplete_gamma(False, "gammaincc"),
    "gammaincc": _incomplete_gamma(True, "gammainc"),
    "betainc": _incomplete_beta(False, "betainc", "betaincc"),
    "betaincc": _incomplete_beta(True, "betaincc", "betainc"),
    "hyp2f1": Primitive((NUMERIC, NUMERIC, NUMERIC, "x * y / z * hyp2f1(x + 1, y + 1, z + 1, w)"), _MANY_ARGUMENTS,
                        in_float64.within_reach("hyp2f1"), in_arb.hyp2f1, mpmath=in_mpmath.hyp2f1, series=(150, 1.2)),
    "expi": Primitive(("exp(x) / x",), Trait.OVERFLOWS | Trait.BACKWARD_STABLE | Trait.SLOW_WHEN_HUGE,
                      arb=methodcaller("ei"), mpmath=lambda mp, x: mp.ei(x), series=(30, 1.4)),
    "spence": Primitive(("log(x) / (1 - x)",), arb=in_arb.spence, mpmath=in_mpmath.spence, series=(20, 1.4)),

    "i0": _bessel("i0", "i1(x)", Trait.OVERFLOWS),
    "i1": _bessel("i1", "i0(x) - f / x", Trait.OVERFLOWS),
    "i0e": _bessel("i0e", "i1e(x) - sign(x) * f", Trait.NONE),
    "i1e": _bessel("i1e", "i0e(x) - f / x - sign(x) * f", Trait.NONE),
    "k0": _bessel("k0", "-k1(x)", Trait.NONE),
    "k1": _bessel("k1", "-k0(x) - f / x", Trait.NONE),
    "k0e": _bessel("k0e", "f - k1e(x)", Trait.NONE),
    "k1e": _bessel("k1e", "f - k0e(x) - f / x", Trait.NONE),
    "j0": _bessel("j0", "-j1(x)", _WAVE),
    "j1": _bessel("j1", "j0(x) - f / x", _WAVE),
    "y0": _bessel("y0", "-y1(x)", _WAVE),
    "y1": _bessel("y1", "y0(x) - f / x", _WAVE),
    "airy_ai": Primitive(("airy_ai_prime(x)",), _AIRY, lambda x: in_float64.special("airy")(x)[0],
                         mpmath=lambda mp, x: mp.airyai(x), series=(12, 1.4)),
    "airy_ai_prime": Primitive(("x * airy_ai(x)",), _AIRY, lambda x: in_float64.special("airy")(x)[1],
                               methodcaller("airy_ai", derivative=1), mpmath=lambda mp, x: mp.airyai(x, derivative=1),
                               series=(12, 1.4)),
}
# fmt: on
# Those that a formula calls by name, each with its number of arguments.
ARITIES = {name: len(each.slopes) for name, each in PRIMITIVES.items() if name.isidentifier() and each.slopes}
# Those of them that a graph of arrays can differentiate too.
FUNCTIONS = {name: arity for name, arity in ARITIES.items() if arity <= 2}


@cache
def has(op: str, traits: Trait) -> bool:
    """Whether a node's op is a primitive with any of these traits."""
    return op in PRIMITIVES and bool(PRIMITIVES[op].traits & traits)


def is_series(op: str) -> bool:
    return op in PRIMITIVES and PRIMITIVES[op].series is not None


def in_numpy(op: str) -> Function:
    own = PRIMITIVES[op]
    return own.float64 or (in_float64.special(op) if own.series else getattr(np, op))
