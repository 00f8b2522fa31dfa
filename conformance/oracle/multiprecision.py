"""mpmath's arithmetic. It knows nothing of its own error, so Arb certifies each result."""

from fractions import Fraction
from functools import partial
from typing import Any

import mpmath
import numpy as np
from flint import acb, arb

from conformance.formats import Array
from conformance.oracle.balls import objects
from conformance.program.evaluation import FALSE, TRUE, UNDECIDED
from conformance.program.graph import COMPARISONS
from conformance.program.in_arb import NAN
from conformance.program.primitives import PRIMITIVES, Trait, has, is_series

_FAILURES = (ArithmeticError, ValueError, TypeError, mpmath.libmp.NoConvergence)
# Beyond the square of any float64, and below any step that a limit takes.
MAX_EXPONENT, MIN_EXPONENT = 2200, -5000
# A series takes minutes at more bits than this. The elementary functions have no such limit.
MAX_SERIES_BITS = 10240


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
            own = PRIMITIVES[name].mpmath
            value = own(mp, *operands) if own else getattr(mp, name)(*operands)
        except _FAILURES:
            return mp.nan
        return mp.nan if isinstance(value, mp.mpc) and not self.is_complex else value

    def _is_in_reach(self, name: str, operands: tuple[Any, ...]) -> bool:
        if is_series(name) and self.mp.prec > MAX_SERIES_BITS:
            return False
        if has(name, Trait.SLOW_AT_EITHER_END):
            return all(MIN_EXPONENT <= self.mp.mag(value) <= MAX_EXPONENT for value in operands if value)
        return not has(name, Trait.SLOW_WHEN_HUGE) or self.mp.mag(operands[-1]) <= MAX_EXPONENT

    def _difference(self, name: str, operands: tuple[Any, ...]) -> Any:
        inner, _, position = name.rpartition("'")
        index = int(position)
        step = self.mp.ldexp(abs(operands[index]) or 1, -self.mp.prec)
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
        return TRUE if COMPARISONS.get(relation, COMPARISONS["<"])(left, right) else FALSE
