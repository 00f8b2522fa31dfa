"""The primitives in mpmath. It knows nothing of its own error, so Arb certifies each result."""

from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

import mpmath
import numpy as np
from flint import acb, arb

from conformance.formats import Array
from conformance.oracle import shared
from conformance.oracle.balls import NAN, objects
from conformance.oracle.float64 import OPERATORS, RELATIONS, function
from conformance.oracle.graph import FALSE, TRUE, UNDECIDED
from conformance.oracle.work import SERIES

_FAILURES = (ArithmeticError, ValueError, TypeError, mpmath.libmp.NoConvergence)
# These reduce their last argument, or sum a series in it, at a precision that grows with its exponent.
_SLOW_WHEN_HUGE = frozenset(
    """exp exp2 expm1 pow sin cos tan sinpi cospi sinh cosh tanh sech erf erfc erfcx gamma digamma i0 i0e i1 i1e j0 j1
    airy_ai airy_ai_prime""".split()  # noqa: SIM905
)
_SLOW_AT_EITHER_END = frozenset(("k0", "k0e", "k1", "k1e", "y0", "y1", "zeta", "gammainc", "gammaincc"))
# Beyond the square of any float64, and below any step that a limit takes.
MAX_EXPONENT, MIN_EXPONENT = 2200, -5000
# A series takes minutes at more bits than this. The elementary functions have no such limit.
MAX_SERIES_BITS = 10240


def _erfcx(mp: Any, x: Any) -> Any:
    if x < 2**20:
        return mp.exp(x * x) * mp.erfc(x)
    # Without gmpy2, mpmath's erfc overflows for large arguments.
    total, term, count = mp.zero, mp.one, 0
    while abs(term) > mp.eps:
        total, count = total + term, count + 1
        term *= (1 - 2 * count) / (2 * x * x)
    return total / (x * mp.sqrt(mp.pi))


def _erfc(mp: Any, x: Any) -> Any:
    if isinstance(x, mp.mpc) or abs(x) < 2**20:
        return mp.erfc(x)
    return mp.exp(-x * x) * _erfcx(mp, x) if x > 0 else mp.mpf(2)


def _erfcinv(mp: Any, x: Any) -> Any:
    if x > 0.25:
        return mp.erfinv(1 - x)
    root = mp.mpf(float(function("erfcinv")(max(float(x), 1e-320))))
    for _ in range(mp.prec.bit_length() + 6):
        scaled = _erfcx(mp, root)
        root += (mp.log(scaled / x) - root * root) * scaled * mp.sqrt(mp.pi) / 2
    return root


def _pow(mp: Any, x: Any, y: Any) -> Any:
    if isinstance(x, mp.mpc) and x and abs(y) > 64:
        return mp.exp(y * mp.log(x))
    return mp.power(x, y) if x or not y else mp.zero if mp.re(y) > 0 else mp.nan


def _polygamma(mp: Any, n: Any, x: Any) -> Any:
    order = int(mp.re(n))
    if mp.re(x) < 0:
        return shared.reflect_polygamma(order, mp.psi(order, 1 - x), mp.cospi(x) / mp.sinpi(x), +mp.pi)
    return mp.psi(order, x)


def _zeta(mp: Any, s: Any, q: Any) -> Any:
    """By Euler-Maclaurin, scaled by the first term: mpmath's own tolerance is absolute, so it loses small values."""
    total, scaled, head = mp.zero, mp.one, 0
    # The expansion needs a start beyond `s`. The further off that is, the sooner the sum itself ends.
    while head < mp.prec / 2 + (s - q):
        total, head = total + scaled, head + 1
        scaled = mp.exp(-s * mp.log1p(head / q))
        if scaled * (1 + (q + head) / (s - 1)) < total * mp.eps:
            return total * q**-s
    start = q + head
    total += scaled * (start / (s - 1) + 0.5)
    factor = s * scaled / start / 2
    for k in range(1, mp.prec):
        term = mp.bernoulli(2 * k) * factor
        total += term
        if abs(term) < total * mp.eps:
            break
        factor *= (s + 2 * k - 1) * (s + 2 * k) / ((2 * k + 1) * (2 * k + 2) * start * start)
    return total * q**-s


def _incomplete_gamma(upper: bool, mp: Any, a: Any, x: Any) -> Any:
    if not x or shared.gamma_tail_decay(a, x, mp.log) > shared.NEGLIGIBLE_DECAY:
        return mp.mpf(upper != (x > a))
    if upper and x > 2 * a + mp.prec / 2:
        # Legendre's continued fraction, from its far end: 1 - lower would lose a bit or more per unit of x.
        tail = mp.zero
        for k in range(mp.prec, 0, -1):
            tail = k * (k - a) / (x + 2 * k + 1 - a - tail)
        return mp.exp(a * mp.log(x) - x - mp.loggamma(a)) / (x + 1 - a - tail)
    lower = mp.exp(a * mp.log(x) - x - mp.loggamma(a + 1)) * mp.hyp1f1(1, a + 1, x, maxterms=10**5)
    return 1 - lower if upper else lower


def _bessel(kind: str, order: int, scaled: bool, mp: Any, x: Any) -> Any:
    value = getattr(mp, f"bessel{kind}")(order, abs(x)) * (-1 if order and x < 0 else 1)
    return value * mp.exp(x if kind == "k" else -abs(x)) if scaled else value


_OWN: dict[str, Callable[..., Any]] = {
    "abs": lambda mp, x: abs(x),
    "real": lambda mp, x: mp.re(x),
    "imag": lambda mp, x: mp.im(x),
    "angle": lambda mp, x: mp.arg(x),
    "trunc": lambda mp, x: mp.floor(x) if x > 0 else mp.ceil(x),
    "rint": lambda mp, x: mp.nint(x),
    "binade": lambda mp, x: mp.ldexp(0.5, mp.frexp(x)[1]) if x else x,
    "copysign": lambda mp, x, y: abs(x) * mp.sign(y),
    "cbrt": lambda mp, x: mp.cbrt(abs(x)) * mp.sign(x),
    "exp2": lambda mp, x: _pow(mp, mp.mpf(2), x),
    "log2": lambda mp, x: mp.log(x) / mp.ln2,
    "lgamma": lambda mp, x: mp.re(mp.loggamma(x)),
    "digamma": lambda mp, x: _polygamma(mp, 0, x),
    "erf": lambda mp, x: mp.erf(x) if abs(x) < 2**20 else 1 - _erfc(mp, x),
    "airy_ai": lambda mp, x: mp.airyai(x),
    "airy_ai_prime": lambda mp, x: mp.airyai(x, derivative=1),
    "pow": _pow,
    "erfc": _erfc,
    "erfcx": _erfcx,
    "erfcinv": _erfcinv,
    "polygamma": _polygamma,
    "zeta": _zeta,
    "gammainc": partial(_incomplete_gamma, False),
    "gammaincc": partial(_incomplete_gamma, True),
    **{
        f"{kind}{order}{suffix}": partial(_bessel, kind, order, bool(suffix))
        for kind in "ijky"
        for order in (0, 1)
        for suffix in ("", "e")
    },
}


class Multiprecision:
    """Has a context of its own, so that mpmath's global precision is left alone."""

    _context = mpmath.MPContext()

    def __init__(self, bits: int, *, is_complex: bool) -> None:
        self.mp, self.is_complex = self._context, is_complex
        self.mp.prec = bits
        self.refused = False  # whether any call gave NaN because it would have run on

    def from_ball(self, ball: Any) -> Any:
        """An exact ball, exactly."""
        parts = (ball.real, ball.imag) if self.is_complex else (ball,)
        raw = [mpmath.libmp.from_man_exp(*map(int, part.man_exp())) for part in parts]
        return self.mp.make_mpc(tuple(raw)) if self.is_complex else self.mp.make_mpf(raw[0])

    def to_ball(self, value: Any) -> Any:
        if not self.mp.isfinite(value):
            return acb(NAN, NAN) if self.is_complex else NAN
        raw = (self.mp.re(value)._mpf_, self.mp.im(value)._mpf_)
        parts = [arb((-int(mantissa) if sign else int(mantissa), int(exponent))) for sign, mantissa, exponent, _ in raw]
        return acb(*parts) if self.is_complex else parts[0]

    def constant(self, value: Fraction | str, count: int) -> Array:
        if isinstance(value, Fraction):
            return objects([self.mp.mpf(value.numerator) / value.denominator] * count)
        return objects([+getattr(self.mp, value)] * count)

    def apply(self, name: str, operands: list[Array]) -> Array:
        return objects(map(partial(self._call, name), *operands))

    def _call(self, name: str, *operands: Any) -> Any:
        mp = self.mp
        if not all(map(mp.isfinite, operands)):
            return mp.nan
        if not self._is_in_reach(name, operands):
            self.refused = True
            return mp.nan
        try:
            if "'" in name:
                return self._difference(name, operands)
            own = OPERATORS.get(name) or (partial(_OWN[name], mp) if name in _OWN else getattr(mp, name))
            value = own(*operands)
        except _FAILURES:
            return mp.nan
        return mp.nan if isinstance(value, mp.mpc) and not self.is_complex else value

    def _is_in_reach(self, name: str, operands: tuple[Any, ...]) -> bool:
        if name in SERIES and self.mp.prec > MAX_SERIES_BITS:
            return False
        if name in _SLOW_AT_EITHER_END:
            return all(MIN_EXPONENT <= self.mp.mag(value) <= MAX_EXPONENT for value in operands if value)
        return name not in _SLOW_WHEN_HUGE or self.mp.mag(operands[-1]) <= MAX_EXPONENT

    def _difference(self, name: str, operands: tuple[Any, ...]) -> Any:
        inner, _, position = name.rpartition("'")
        index = int(position)
        step = self.mp.ldexp(abs(operands[index]), -self.mp.prec)
        with self.mp.workprec(2 * self.mp.prec + 32):
            above, below = (
                self._call(inner, *operands[:index], operands[index] + offset, *operands[index + 1 :])
                for offset in (step, -step)
            )
            return (above - below) / (2 * step)

    def decide(self, relation: str, operands: list[Array]) -> Array:
        return np.array([self._decide(relation, *point) for point in zip(*operands, strict=True)], np.uint8)

    def _decide(self, relation: str, left: Any, right: Any = 0) -> int:
        if not (self.mp.isfinite(left) and self.mp.isfinite(right)):
            return UNDECIDED
        if relation in ("isnan", "isinf"):
            return FALSE
        if relation not in ("==", "!="):
            left, right = self.mp.re(left), self.mp.re(right)
        return TRUE if RELATIONS.get(relation, RELATIONS["<"])(left, right) else FALSE
