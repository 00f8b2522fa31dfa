"""The fixed points that a format has, whatever the op."""

import math

import numpy as np
from numpy.typing import ArrayLike

from conformance.formats import Array, Format


def both_signs(values: ArrayLike) -> Array:
    return np.concatenate([np.ravel(values), -np.ravel(values)])


def core_edges(fmt: Format) -> Array:
    """Few enough for a cross product of three or four."""
    return np.append(both_signs([0.0, 1.0, fmt.least, fmt.largest, np.inf]), [np.nan, 2.0])


def float_edges(fmt: Format) -> Array:
    last_with_a_half = 2.0 ** (fmt.precision - 3) + 0.5
    small = [0.0, fmt.least, fmt.tiny - fmt.least, fmt.tiny, math.sqrt(fmt.tiny), fmt.eps]
    large = [last_with_a_half, 2.0**fmt.precision - 1, math.sqrt(fmt.largest), fmt.largest, np.inf]
    return np.append(fmt.round(both_signs([*small, 0.5, 1.0, 2.0, 3.0, *large])), np.nan)


def integer_edges(fmt: Format) -> Array:
    """The extremes, small values, and both sides of the sizes at which a float or a narrower integer fails."""
    lowest, largest = fmt.integer_range
    powers = [2**bits + offset for bits in (7, 24, 31, 53) for offset in (-1, 1)]
    magnitudes = [0, 1, 2, 3, 7, fmt.bits - 1, fmt.bits, *powers, largest // 2 + 1, largest - 1, largest, -lowest]
    return fmt.array(sorted({v for m in magnitudes for v in (m, -m) if lowest <= v <= largest}))


def neighbours(values: ArrayLike, fmt: Format, steps: ArrayLike = (0, 1)) -> Array:
    """The floats that many steps to each side of each value."""
    return fmt.from_ordinal(np.add.outer(fmt.ordinal(np.ravel(values)), both_signs(steps))).ravel()


def approaches(values: ArrayLike, fmt: Format, stride: int = 1) -> Array:
    """Points that close in on each value from both sides, halving their distance."""
    doublings = np.arange(2, fmt.precision, stride)
    # An odd offset keeps the low bits busy, which round numbers would not.
    return neighbours(values, fmt, [0, 1, 2, 3, *(np.floor(2.0**doublings * 1.3247179572447).astype(np.int64) | 1)])


def rounding_ties(fmt: Format) -> Array:
    """Small integers and halves, and those at which a float stops having a fraction."""
    last = 2.0 ** np.arange(max(fmt.precision - 3, 0), fmt.precision + 1)
    limits = [2.0**bits for bits in (7, 8, 15, 16, 23, 24, 31, 32, 63, 64)]
    return neighbours(both_signs([*np.arange(0, 42, 0.5), *last, *(last + 0.5), *(last + 1.5), *limits]), fmt)


def quarter_turns(fmt: Format) -> Array:
    """Multiples of pi/2, where range reduction cancels."""
    counts = np.concatenate(
        [np.arange(1.0, 49), [float(3**power) for power in range(4, 34)], 2.0 ** np.arange(6, 60, 2)]
    )
    return neighbours(both_signs(counts * (np.pi / 2)), fmt)
