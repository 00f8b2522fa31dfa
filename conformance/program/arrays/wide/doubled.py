"""Double-double arithmetic: a value is `(hi + lo) * 2**scale`, where `hi` is the sum rounded to float64.

The scale is 0 unless the value is near or beyond the ends of float64's range, and most arrays never need one.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from flint import arb

from conformance.formats import FLOAT64, Array
from conformance.program.arrays.wide.base import MAX_EXPONENT, Real

Pair = tuple[Array, Array]
# Up to this power of two, either way, `lo` has all its digits and no product of halves overflows.
_UNSCALED = 900
_OF_ZERO = -4 * MAX_EXPONENT
# An element of a product whose terms are this small, beside the largest in its row and column, is summed on its own.
_FAINT = 2.0**-24


def _rounded(total: Array, rest: Array) -> Pair:
    hi = total - (0.0 - rest)  # keeps the sign of a zero
    return hi, rest - (hi - total)


def _halves(x: Array) -> Pair:
    """Of 26 bits each, so that their products are exact."""
    large = x * (2.0**27 + 1)
    upper = large - (large - x)
    return upper, x - upper


def _exact_product(x: Array, y: Array) -> Pair:
    (a, b), (c, d), product = _halves(x), _halves(y), x * y
    return product, a * c - product + a * d + b * c + b * d


def _sum(x: Array, x_lo: Array, y: Array, y_lo: Array) -> Pair:
    total = x + y
    from_y = total - x
    return _rounded(total, (x - (total - from_y)) + (y - from_y) + (x_lo + y_lo))


def _product(x: Array, x_lo: Array, y: Array, y_lo: Array) -> Pair:
    product, rest = _exact_product(x, y)
    return _rounded(product, rest + (x * y_lo + x_lo * y))


def _quotient(x: Array, x_lo: Array, y: Array, y_lo: Array) -> Pair:
    first = x / y
    back, rest = _exact_product(first, y)
    return _rounded(first, (x - back - rest + x_lo - first * y_lo) / y)


def _root(x: Array, x_lo: Array) -> Pair:
    first = np.sqrt(x)
    back, rest = _exact_product(first, first)
    return _rounded(first, (x - back - rest + x_lo) / (2 * first))


class Doubled(Real):
    bits = 96

    def __init__(self, hi: Any, lo: Any, scale: Any = None) -> None:
        self.hi, self.lo = np.asarray(hi), np.asarray(lo)
        self.scale = np.zeros(self.hi.shape, np.int32) if scale is None else np.asarray(scale)
        self.parts = self.hi, self.lo, self.scale

    def with_parts(self, parts: Sequence[Array]) -> Self:
        return type(self)(*parts)

    @classmethod
    def of(cls, values: Any) -> Self:
        return cls(values, np.zeros(np.shape(values)))

    @classmethod
    def scaled(cls, hi: Array, lo: Array, exponent: Array) -> Self:
        """`(hi + lo) * 2**exponent`"""
        fraction, own = np.frexp(hi)
        total = np.where(np.isfinite(hi) & (hi != 0), own + exponent, 0).astype(np.int32)
        is_within = np.abs(total) <= MAX_EXPONENT
        scale = np.where(is_within & (np.abs(total) > _UNSCALED), total, 0)
        lo = np.where(is_within & np.isfinite(hi), np.ldexp(lo, total - scale - own), 0)
        return cls(np.ldexp(fraction, total - scale), lo, scale)

    def apart(self) -> tuple[Array, Array, Array]:
        """The inverse of `scaled`, with `hi` between a half and 1."""
        fraction, own = np.frexp(self.hi)
        return fraction, np.ldexp(self.lo, -own), np.where(fraction == 0, _OF_ZERO, own + self.scale)

    @classmethod
    def of_balls(cls, balls: Sequence[Any]) -> Self:
        return cls.scaled(*np.array([_split(ball) for ball in balls]).reshape(-1, 3).T)

    def balls(self) -> list[Any]:
        parts = zip(*(part.tolist() for part in self.parts), strict=True)
        return [((arb(hi) + lo) * arb((1, scale)) if scale else arb(hi) + lo).mid() for hi, lo, scale in parts]

    def _is_scaled(self) -> bool:
        return bool(np.count_nonzero(self.scale))

    def nearest(self) -> Array:
        return np.asarray(np.ldexp(self.hi, self.scale)) if self._is_scaled() else self.hi

    def saturated(self) -> Array:
        if not self._is_scaled():
            return self.hi
        size = np.clip(np.abs(self.nearest()), FLOAT64.least, FLOAT64.largest)
        return np.where(self.scale == 0, self.hi, np.copysign(size, self.hi))

    def excess(self) -> Array:
        return np.where(np.isfinite(self.nearest()), np.ldexp(self.lo, self.scale) if self._is_scaled() else self.lo, 0)

    def shaken(self, noise: Array) -> Self:
        """What has no `lo` is exact."""
        return type(self)(self.hi, self.lo * (1 + noise * 2.0 ** (53 - self.bits)), self.scale)

    @classmethod
    def _quickly(cls, operation: Callable[..., Pair], *operands: "Doubled") -> Self | None:
        """None if it takes scales, or meets an infinity. The CPU's flags tell that at no cost."""
        if any(x._is_scaled() for x in operands):
            return None
        try:
            with np.errstate(all="raise"):
                return cls(*operation(*(part for x in operands for part in (x.hi, x.lo))))
        except FloatingPointError:
            return None

    @classmethod
    def _or_special(cls, pair: Pair, plain: Array, exponent: Array) -> Self:
        is_number = np.isfinite(pair[0])
        return cls.scaled(np.where(is_number, pair[0], plain), np.where(is_number, pair[1], 0), exponent)

    def add(self, other: Self) -> Self:
        if (found := self._quickly(_sum, self, other)) is not None:
            return found
        (x, x_lo, ours), (y, y_lo, theirs) = self.apart(), other.apart()
        top = np.maximum(ours, theirs)
        aligned = [np.ldexp(part, own - top) for part, own in ((x, ours), (x_lo, ours), (y, theirs), (y_lo, theirs))]
        return self._or_special(_sum(*aligned), x + y, top)

    def multiply(self, other: Self) -> Self:
        if (found := self._quickly(_product, self, other)) is not None:
            return found
        (x, x_lo, ours), (y, y_lo, theirs) = self.apart(), other.apart()
        return self._or_special(_product(x, x_lo, y, y_lo), x * y, ours + theirs)

    def divide(self, other: Self) -> Self:
        if (found := self._quickly(_quotient, self, other)) is not None:
            return found
        (x, x_lo, ours), (y, y_lo, theirs) = self.apart(), other.apart()
        return self._or_special(_quotient(x, x_lo, y, y_lo), x / y, ours - theirs)

    def sqrt(self) -> Self:
        if (found := self._quickly(_root, self)) is not None:
            return found
        x, x_lo, exponent = self.apart()
        half, odd = np.divmod(exponent, 2)
        return self._or_special(_root(x * (1 + odd), x_lo * (1 + odd)), np.sqrt(x), half)

    def negative(self) -> Self:
        return type(self)(-self.hi, -self.lo, self.scale)

    def matmul(self, other: Self) -> Self:
        """On BLAS. The leading bits of both are cut into slices so short that their products add up exactly."""
        width = (52 - self.shape[-1].bit_length()) // 2
        left, right = _Sliced(self, -1, width), _Sliced(other, -2, width)
        rest = left.first @ right.rest + left.second @ (right.second + right.rest) + left.rest @ right.whole
        middle = left.first @ right.second + left.second @ right.first
        zero = np.zeros(())
        hi, lo = _sum(*_sum(left.first @ right.first, zero, middle, zero), rest, zero)
        if not (left.is_finite and right.is_finite):
            special = left.signs() @ right.signs()
            hi = np.where(np.isfinite(special), hi, special)
        product = self.scaled(hi, lo, left.exponent + right.exponent)
        if (np.abs(hi) < _FAINT).any():
            terms = left.sizes() @ right.sizes()
            if (faint := (terms > 0) & (terms < _FAINT) & np.isfinite(hi)).any():
                product[faint] = self.dots(other, faint)
        return product


class _Sliced:
    """The finite elements of matrices, scaled to at most 1 along an axis, as `first + second + rest`."""

    def __init__(self, matrices: Doubled, axis: int, width: int) -> None:
        self._given, finite = matrices.hi, np.isfinite(matrices.hi)
        self.is_finite = bool(finite.all())
        hi, lo = (part if self.is_finite else np.where(finite, part, 0) for part in (matrices.hi, matrices.lo))
        own = np.where(hi == 0, _OF_ZERO, np.frexp(hi)[1] + matrices.scale)
        self.exponent = own.max(axis, keepdims=True, initial=_OF_ZERO)
        shift = matrices.scale - self.exponent
        self.whole = np.ldexp(hi, shift)
        coarse, fine = 1.5 * 2.0 ** (52 - width), 1.5 * 2.0 ** (52 - 2 * width)
        self.first = self.whole + coarse - coarse
        lower = self.whole - self.first
        self.second = lower + fine - fine
        self.rest = lower - self.second + np.ldexp(lo, shift)

    def signs(self) -> Array:
        return np.where(np.isfinite(self._given), np.sign(self._given), self._given)

    def sizes(self) -> Array:
        """No product of two of them underflows."""
        return np.where(self._given == 0, 0, np.maximum(np.abs(self.whole), 2.0**-400))


def _split(ball: Any) -> tuple[float, float, int]:
    hi, exponent = float(ball), 0
    if not 2.0**-_UNSCALED < abs(hi) < math.inf:
        digits, last = map(int, ball.mid().man_exp())
        ball, exponent = arb((digits, -digits.bit_length())), last + digits.bit_length()
        hi = float(ball)
    return hi, float(ball - hi), min(max(exponent, _OF_ZERO), -_OF_ZERO)
