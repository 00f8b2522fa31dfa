"""Random values that are the same on every machine: raw PCG64 bits and exact arithmetic only."""

import numpy as np
from numpy.typing import ArrayLike

from conformance.formats import Array, Format


class Draws:
    def __init__(self, *seed: int) -> None:
        self._bits = np.random.PCG64([abs(part) * 2 + (part < 0) for part in seed])

    def unit(self, count: int) -> Array:
        """In [0, 1), with every bit of a float64 in use."""
        return np.asarray((self._bits.random_raw(count) >> np.uint64(11)) * 2.0**-53)

    def uniform(self, low: float, high: float, count: int) -> Array:
        return low + (high - low) * self.unit(count)

    def integers(self, low: int, high: int, count: int) -> Array:
        """Both ends included."""
        return np.asarray(low + np.floor(self.unit(count) * (high - low + 1)).astype(np.int64))

    def patterns(self, fmt: Format, count: int) -> Array:
        return np.asarray(self._bits.random_raw(count).astype(fmt.dtype))

    def signs(self, count: int) -> Array:
        return np.asarray(1.0 - 2 * self.integers(0, 1, count))

    def choice(self, values: ArrayLike, count: int) -> Array:
        values = np.asarray(values)
        return np.asarray(values[self.integers(0, len(values) - 1, count)])

    def within(self, exponents: Array) -> Array:
        """One positive value in each of these binades."""
        return np.asarray(np.ldexp(1 + self.unit(len(exponents)), exponents))

    def spread(self, low: int, high: int, count: int) -> Array:
        """Of either sign, and even in exponent from 2**low to 2**(high + 1)."""
        return np.asarray(self.within(self.integers(low, high, count)) * self.signs(count))

    def anywhere(self, fmt: Format, count: int) -> Array:
        return self.spread(fmt.emin - fmt.precision + 1, fmt.emax, count)
