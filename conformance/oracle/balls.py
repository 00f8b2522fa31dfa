"""The primitives in Arb's ball arithmetic, real and complex. NaN marks what is undefined or out of reach."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import cache, partial
from operator import methodcaller
from typing import Any

import numpy as np
from flint import acb, arb, ctx

from conformance.formats import Array
from conformance.oracle import shared
from conformance.oracle.float64 import OPERATORS, RELATIONS
from conformance.oracle.graph import FALSE, TRUE, UNDECIDED

NAN = arb.nan()
ZERO, HALF, ONE, TWO = arb(0), arb(0.5), arb(1), arb(2)
# From these on, Arb's own sums take far longer than ours.
STEEP_ZETA_ORDER = 500
LONG_GAMMA_SERIES = 1000
_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}


@contextmanager
def precision(bits: int) -> Iterator[None]:
    before, ctx.prec = ctx.prec, bits
    try:
        yield
    finally:
        ctx.prec = before


def objects(values: Any) -> Array:
    items = list(values)
    return np.fromiter(items, object, len(items))


def _pow(x: Any, y: Any) -> Any:
    if not x < 0 or abs(y) < 2**62:
        return x**y
    return (-x) ** y * (1 if (y / 2).is_integer() else -1) if y.is_integer() else NAN


def _rint(x: Any) -> Any:
    if x.is_integer():
        return x
    return 2 * (x / 2 + HALF).floor() if (x + HALF).is_integer() else (x + HALF).floor()


def _binade(x: Any) -> Any:
    if x.is_zero() or not x.is_exact():
        return x if x.is_zero() else NAN
    mantissa, exponent = x.man_exp()
    return TWO ** (int(exponent) + int(mantissa).bit_length() - 1)


def _erfcx(x: Any) -> Any:
    return (x * x).hypgeom_u(HALF, HALF) / arb.pi().sqrt() if x > 64 else (x * x).exp() * x.erfc()


def _bessel_i(order: int, scaled: bool, x: Any) -> Any:
    return abs(x).bessel_i(order, scaled=scaled) * (-1 if order and x < 0 else 1)


def _with_guard_bits(function: Callable[[Any], Any], per_unit: float, x: Any) -> Any:
    """Arb sums a cancelling series until the asymptotic one is good enough; this pays for that at once."""
    size = float(abs(x))
    with precision(ctx.prec + (int(per_unit * size) + 8 if size < 0.36 * ctx.prec else 0)):
        return function(x)


def _polygamma(n: Any, x: Any) -> Any:
    if not (n.is_integer() and 0 <= n <= shared.MAX_POLYGAMMA_ORDER):
        return NAN
    order = int(n.unique_fmpz())
    if x < 0:
        return shared.reflect_polygamma(order, _polygamma(n, 1 - x), x.cot_pi(), arb.pi())
    return (-1) ** (order + 1) * n.fac() * (n + 1).zeta(x) if order else x.digamma()


def _zeta(s: Any, q: Any) -> Any:
    if not (s > 1 and q > 0):
        return NAN
    if s < STEEP_ZETA_ORDER:
        return s.zeta(q)
    # The sum itself, scaled by its first term. Where these terms are too few, the value is below every float.
    count = int(min(float(q * (3 * ctx.prec / s).expm1()), 63)) + 1
    *terms, following = ((-s * (k / q).log1p()).exp() for k in range(count + 1))
    return q**-s * (sum(terms) + ZERO.union(following * (1 + (q + count) / (s - 1))))


def _incomplete_gamma(upper: bool, a: Any, x: Any) -> Any:
    if not (a > 0 and x >= 0):
        return NAN
    if x.is_zero():
        return arb(int(upper))
    right_tail = x > a
    if (decay := shared.gamma_tail_decay(a, x, arb.log)) > shared.NEGLIGIBLE_DECAY:
        tail = arb(0, (-decay.lower().min(2**20)).exp())
    elif not a < shared.MAX_GAMMA_SHAPE:
        return NAN
    elif x > ctx.prec + 2 * a:
        tail = x.gamma_upper(a, regularized=1)
    else:
        # The upper function is the series' complement, which cancels by about this many bits.
        lost = float((decay if x > a else ZERO) - a.min(ONE).log()) * 1.5 if upper else 0
        with precision(ctx.prec + 32 + int(min(lost, 10**4))):
            return 1 - _lower_gamma(a, x) if upper else _lower_gamma(a, x)
    return tail if upper == right_tail else 1 - tail


def _lower_gamma(a: Any, x: Any) -> Any:
    """By its series. Left to choose, Arb integrates numerically near x = a and for tiny a, which takes seconds."""
    shape, size, log_size = float(a), float(x), float(x.log())

    def log_term(n: float) -> float:
        return n * log_size - math.lgamma(shape + 1 + n)

    peak = max(size - shape, 0.0)
    terms, negligible = int(peak) + 8, log_term(peak) - math.log(2) * (ctx.prec + 16)
    while log_term(terms) > negligible:
        terms += terms // 8
    if size < LONG_GAMMA_SERIES:
        # However small the terms, Arb's bound on the rest is infinite short of about 2x of them.
        series = acb(x).hypgeom([1], [a + 1], n=max(terms, int(2 * size) + 8)).real
    else:
        # From the far end, where the rest is less than a geometric series.
        series = ONE.union(1 / (1 - x / (a + terms + 1)))
        for n in range(terms, 0, -1):
            series = series * x / (a + n) + 1
    return series * (a * x.log() - x - (a + 1).lgamma()).exp()


_SHARED: dict[str, Callable[..., Any]] = {
    **OPERATORS,
    "exp2": lambda x: TWO**x,
    "log2": lambda x: x.log() / arb.const_log2(),
    "log10": lambda x: x.log() / arb.const_log10(),
    "sinpi": methodcaller("sin_pi"),
    "cospi": methodcaller("cos_pi"),
}
_REAL: dict[str, Callable[..., Any]] = _SHARED | {
    "abs": abs,
    "real": lambda x: x,
    "conj": lambda x: x,
    "imag": lambda x: ZERO,
    "angle": lambda x: arb.atan2(ZERO, x),
    "sign": arb.sgn,
    "trunc": lambda x: x.floor() if x > 0 else x.ceil() if x < 0 or x.is_zero() else NAN,
    "rint": _rint,
    "binade": _binade,
    "copysign": lambda x, y: abs(x) if y > 0 else -abs(x) if y < 0 else NAN,
    "cbrt": lambda x: x if x.is_zero() else abs(x).root(3) * x.sgn(),
    "pow": _pow,
    "atan2": arb.atan2,
    "erfcx": _erfcx,
    "lgamma": lambda x: x.lgamma() if x > 0 else (arb.pi() / abs(x.sin_pi())).log() - (1 - x).lgamma(),
    "polygamma": _polygamma,
    "zeta": _zeta,
    "gammainc": partial(_incomplete_gamma, False),
    "gammaincc": partial(_incomplete_gamma, True),
    "airy_ai_prime": methodcaller("airy_ai", derivative=1),
}
for _order in (0, 1):
    _REAL[f"j{_order}"] = methodcaller("bessel_j", _order)
    _REAL[f"y{_order}"] = partial(_with_guard_bits, methodcaller("bessel_y", _order), 1.5)
    for _suffix in ("", "e"):
        _REAL[f"i{_order}{_suffix}"] = partial(_bessel_i, _order, bool(_suffix))
        _bessel_k = methodcaller("bessel_k", _order, scaled=bool(_suffix))
        _REAL[f"k{_order}{_suffix}"] = partial(_with_guard_bits, _bessel_k, 3.0)
_COMPLEX: dict[str, Callable[..., Any]] = _SHARED | {
    "abs": lambda z: acb(abs(z)),
    # Arb's 1 / 0 has an imaginary part of exactly zero, which is no part of any value.
    "real": lambda z: acb(z.real if z.is_finite() else NAN),
    "imag": lambda z: acb(z.imag if z.is_finite() else NAN),
    "conj": acb.conjugate,
    "angle": lambda z: acb(z.arg()),
    "pow": lambda z, w: z**w,
    "polygamma": lambda n, z: z.polygamma(n),
}


def _difference(function: Callable[..., Any], index: int, *operands: Any) -> Any:
    """A central difference whose step is so small that its error is below the working precision."""
    bits = ctx.prec
    with precision(2 * bits + 32):
        step = abs(operands[index].mid()) * TWO**-bits
        above, below = (
            function(*operands[:index], operands[index] + offset, *operands[index + 1 :]) for offset in (step, -step)
        )
        return (above - below) / (2 * step) * arb(1, TWO ** (16 - bits))


@cache
def _function(name: str, is_complex: bool) -> Callable[..., Any]:
    if "'" in name:
        inner, _, index = name.rpartition("'")
        return partial(_difference, _function(inner, is_complex), int(index))
    own = _COMPLEX if is_complex else _REAL
    return own.get(name) or getattr(acb if is_complex else arb, name)


class Balls:
    """Works at the precision that `precision` has set."""

    def __init__(self, *, is_complex: bool) -> None:
        self.is_complex = is_complex

    def constant(self, value: Fraction | str, count: int) -> Array:
        if isinstance(value, Fraction):
            ball = arb(value.numerator) if value.denominator == 1 else arb(value.numerator) / value.denominator
        else:
            ball = {"pi": arb.pi(), "e": arb.const_e(), "j": acb(0, 1)}.get(value, NAN)
        return objects([acb(ball) if self.is_complex else ball] * count)

    def apply(self, name: str, operands: list[Array]) -> Array:
        function = _function(name, self.is_complex)
        if len(operands[0]) > 1 and all(column[0] is column[-1] and _uniform(column) for column in operands):
            return objects([function(*(column[0] for column in operands))] * len(operands[0]))
        return objects(map(function, *(column.tolist() for column in operands)))

    def decide(self, relation: str, operands: list[Array]) -> Array:
        if relation in ("isnan", "isinf"):
            return np.array([FALSE if ball.is_finite() else UNDECIDED for ball in operands[0]], np.uint8)
        if relation == "signbit":
            relation, operands = "<", [operands[0], self.constant(Fraction(0), len(operands[0]))]
        sides = [column.tolist() for column in operands]
        if self.is_complex and relation not in ("==", "!="):
            sides = [[ball.real for ball in side] for side in sides]
        holds, fails = (np.fromiter(map(RELATIONS[r], *sides), bool) for r in (relation, _OPPOSITE[relation]))
        return np.where(holds, TRUE, np.where(fails, FALSE, UNDECIDED))


def _uniform(column: Array) -> bool:
    first = column[0]
    return all(ball is first for ball in column)
