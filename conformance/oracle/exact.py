"""Exact values, held closely enough to measure a fraction of a float64 ULP."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

import numpy as np

from conformance.formats import Array, Format, join

# A nonzero excess never underflows to zero: its sign breaks ties.
STICKY = 1e-200


class Origin:
    """Where a point's value comes from. The first three are not judged. NumPy is slow with an enum's members."""

    UNKNOWN = 0
    OPEN = 1  # the standards leave it open
    OUT_OF_REACH = 2  # it may have a value, but that takes more work than is allowed
    FILTER = 3  # float64 arithmetic, good to a small fraction of a narrower format's ULP
    FORMULA = 4
    SPECIAL = 5  # a table's special value, or outside the domain


@dataclass
class Exact:
    """Each value is `hi + lo * ulp64(hi)`, `hi` being its nearest float64. Complex values are so by part.

    Beyond float64, `hi` is infinite and `lo` counts from 2**1024. `signed` says that the sign of a zero or an
    infinity is known; for complex values it is `1` for the real part plus `2` for the imaginary part.
    """

    hi: Array
    lo: Array
    origin: Array
    signed: Array

    @classmethod
    def unknown(cls, count: int, *, is_complex: bool = False) -> Self:
        hi = np.full(count, complex(math.nan, math.nan) if is_complex else math.nan)
        return cls(hi, np.zeros_like(hi), np.zeros(count, np.uint8), np.zeros(count, np.uint8))

    @classmethod
    def of(cls, hi: Array, lo: Array | None = None, origin: int = Origin.FORMULA) -> Self:
        """From float64 or complex128 values, flattened. Signs of zeros are not judged."""
        hi = np.ravel(hi)
        lo = np.zeros_like(hi) if lo is None else np.ravel(lo)
        return cls(hi, lo, np.full(hi.size, origin, np.uint8), np.zeros(hi.size, np.uint8))

    @classmethod
    def of_fractions(cls, values: Iterable[Fraction | int]) -> Self:
        parts = np.array([split(Fraction(value)) for value in values], np.float64).reshape(-1, 2)
        return cls.of(parts[:, 0], parts[:, 1])

    def __len__(self) -> int:
        return len(self.hi)

    def __getitem__(self, index: Any) -> "Exact":
        return Exact(self.hi[index], self.lo[index], self.origin[index], self.signed[index])

    def __setitem__(self, index: Any, other: "Exact") -> None:
        self.hi[index], self.lo[index] = other.hi, other.lo
        self.origin[index], self.signed[index] = other.origin, other.signed

    @property
    def known(self) -> Array:
        return np.asarray(self.origin > Origin.OUT_OF_REACH)

    @property
    def real(self) -> "Exact":
        return Exact(self.hi.real, self.lo.real, self.origin, self.signed & 1)

    @property
    def imag(self) -> "Exact":
        return Exact(self.hi.imag, self.lo.imag, self.origin, self.signed >> 1)

    def rounded(self, fmt: Format) -> Array:
        """Correctly rounded to `fmt`, as float64 or complex128."""
        if np.iscomplexobj(self.hi):
            return join(self.real.rounded(fmt), self.imag.rounded(fmt))
        return fmt.round(self.hi, self.lo)


def split(value: Fraction) -> tuple[float, float]:
    """The `hi` and `lo` of a rational."""
    try:
        hi = float(value)
        excess = (value - Fraction(hi)) / Fraction(math.ulp(hi))
    except OverflowError:
        sign = 1 if value > 0 else -1
        return sign * math.inf, sign * float(min(abs(value) - 2**1024, Fraction(0)) / 2**971)
    lo = float(excess)
    return hi, lo if abs(lo) >= STICKY or not excess else STICKY * (1 if excess > 0 else -1)
