"""The screens' inner loops, in the Python that Numba compiles. `machine_code` builds and loads them.

Each has a twin in NumPy, in `tiles` or `bins`, that does the same operations in the same order, and so gives the same
bits. Arrays arrive as bare pointers. The loops use `&` and `|`, since a branch would keep them from being vectorised.
"""

import numpy as np
from numpy import float32, float64, int8, int32, int64, uint8, uint16, uint64
from numpy.typing import NDArray

from conformance.judge.scores import CORRECTLY_ROUNDED
from conformance.oracle.settle import FILTER_ULP
from conformance.sweep.histogram import EDGES
from conformance.sweep.pieces import MAX_DOUBT, ROW

EXPONENT = uint64(0x7FF << 52)
# Less the bits of a power of two, these are the bits of its reciprocal.
_RECIPROCAL = uint64(0x7FE << 52)
# Beside a power of two the ULP is in doubt. An error under this is correctly rounded in either.
CLEAR_OF_A_POWER = 0.125
# Errors closer than this, in ULP, may be in either order by float64's own rounding.
NOISE = 2.0**-24
UNSURE, IGNORED = -1, -2
_MISSED = -3
_STRIP = 2**10


def smooth_errors(
    rows: NDArray[float64],
    divisors: NDArray[float64],
    columns: NDArray[float64],
    terms: int,
    is_quotient: bool,
    skip: int,
    count: int,
    got: NDArray[float32],
    radius: float,
    tiny: float,
    eps: float,
    spare: NDArray[float64],
    error: NDArray[float32],
) -> None:
    """See `Tile.errors`. The first `skip` points of the first row are left out, and `spare` holds a row."""
    per_eps = 1 / eps
    for row in range((skip + count + ROW - 1) // ROW):
        # Three terms at a time, which is all that most pieces have. A missing one has the factor 0.
        for low in range((terms - 1) // 3 * 3, -1, -3):
            middle, high = min(low + 1, terms - 1), min(low + 2, terms - 1)
            a, b, c = rows[row * terms + low], rows[row * terms + middle], rows[row * terms + high]
            b, c = b if middle > low else 0.0, c if high > middle else 0.0
            for at in range(ROW):
                total = c * columns[high * ROW + at]
                total = total if low + 3 >= terms else spare[at] + total
                spare[at] = total + b * columns[middle * ROW + at] + a * columns[low * ROW + at]
        if is_quotient:
            a, b = divisors[2 * row], divisors[2 * row + 1]
            for at in range(ROW):
                spare[at] /= b * columns[ROW + at] + a * columns[at]
        origin = row * ROW - skip
        for at in range(max(-origin, 0), min(count - origin, ROW)):
            size = abs(spare[at])
            reach = radius * ((1 + size) * (1 + size)) if is_quotient else radius
            above = max(float64(size + reach).view(uint64) & EXPONENT, float64(tiny).view(uint64))
            below = max(float64(size - reach).view(uint64) & EXPONENT, float64(tiny).view(uint64))
            per_unit = uint64(_RECIPROCAL - above).view(float64) * per_eps
            off = abs(float32((float64(got[origin + at]) - spare[at]) * per_unit))
            known = (reach * per_unit <= MAX_DOUBT) & ((above == below) | (off < CLEAR_OF_A_POWER)) & (off == off)
            error[origin + at] = off if known else float32(np.inf)


def count_errors(
    error: NDArray[int32], count: int, bands: NDArray[int32], size: int, above: NDArray[int64], aside: NDArray[int64]
) -> int:
    """See `tiles.count_errors`; gives the length of `aside`. Floats that are not negative compare as their bits do."""
    found, minus_one = 0, float32(-1).view(int32)
    for start in range(0, count, _STRIP):
        length, top = min(count - start, _STRIP), int32(0)
        for at in range(length):
            top = max(top, error[start + at])
        for band in range(size):
            low, high = bands[2 * band], bands[2 * band + 1]
            if top < low:
                continue
            reached = beyond = int32(0)
            for at in range(length):
                reached = int32(reached + (error[start + at] >= low))
                beyond = int32(beyond + (error[start + at] > high))
            above[band] += beyond
            for at in range(start, start + length if reached > beyond else start):
                if (error[at] >= low) & (error[at] <= high):
                    error[at], aside[found] = minus_one, at
                    found += 1
    return found


def count_falls(got: NDArray[float32], count: int, direction: float, allowed: float) -> int:
    """The steps against the direction that are larger than `allowed`."""
    found, sign, limit = int32(0), float32(direction), float32(allowed)
    for at in range(count - 1):
        found = int32(found + ((got[at] - got[at + 1]) * sign > limit))
    return int(found)


def look_up(table: NDArray[float32], codes: NDArray[uint16], count: int, values: NDArray[float32]) -> None:
    for at in range(count):
        values[at] = table[codes[at]]


def rounded_bins(
    value: NDArray[float64],
    radius: NDArray[float64],
    signed: NDArray[uint8],
    got: NDArray[float32],
    count: int,
    tiny: float,
    eps: float,
    largest: float,
    passing: float,
    signs_matter: bool,
    finite_only: bool,
    bins: NDArray[int8],
    error: NDArray[float64],
) -> None:
    """See `bins.Rounded`."""
    least_binade, top_binade = float64(tiny).view(uint64), float64(largest).view(uint64) & EXPONENT
    past, per_eps, margin, missed = 2 * uint64(top_binade).view(float64), 1 / eps, 2 * FILTER_ULP, 0
    for at in range(count):
        right, reach, result = value[at], radius[at], float64(got[at])
        binade = min(max(float64(right).view(uint64) & EXPONENT, least_binade), top_binade)
        per_unit = uint64(_RECIPROCAL - binade).view(float64) * per_eps
        steps, doubt = right * per_unit, reach * per_unit
        nearest = np.rint(steps)
        rounding, want = abs(steps - nearest), nearest * (uint64(binade).view(float64) * eps)
        finite = abs(want) <= largest
        sure = (doubt == 0) | ((doubt < FILTER_ULP) & (rounding + doubt < 0.5 - NOISE))
        sure |= (abs(right) - reach > past) | (~finite & (reach == 0))
        sure &= (not signs_matter) | (not abs(right) <= reach) | (signed[at] != 0)
        sure &= finite | (not finite_only)
        want = want if finite else want * np.inf
        same = (result == want) & ((not signs_matter) | (float64(result).view(uint64) == float64(want).view(uint64)))
        same = (same | ((right != right) & (result != result))) & sure
        misses = sure & finite & (result != want) & (passing > CORRECTLY_ROUNDED)
        bins[at], error[at] = 0 if same else _MISSED if misses else UNSURE, rounding if same & finite else -1.0
        missed += misses
    for at in range(count if missed else 0):
        if bins[at] == _MISSED:
            binade = min(max(float64(value[at]).view(uint64) & EXPONENT, least_binade), top_binade)
            per_unit = uint64(_RECIPROCAL - binade).view(float64) * per_eps
            steps = value[at] * per_unit
            off, below, above = abs(got[at] * per_unit - steps), 1, 1
            for edge in EDGES:
                below, above = below + (edge < off - margin), above + (edge < off + margin)
            inside = abs(abs(abs(steps) * eps - 1.5) - 0.5) > margin * eps
            clear = (off < passing - margin) & (below == above) & inside
            bins[at], error[at] = below if clear else UNSURE, off if clear else -1.0


ALL = (smooth_errors, count_errors, count_falls, look_up, rounded_bins)
