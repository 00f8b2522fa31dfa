"""Scans narrow windows of float64 inputs for large errors, far faster than the oracle could judge them.

The worst error of a sound function is a coincidence of several roundings, so finding it takes very many tries. Within a
window, a cubic through a few exact values gives all the others. A scan only proposes points: the judge decides on them.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from conformance.formats import FLOAT64, Array
from conformance.inputs.draws import Draws
from conformance.oracle.elementwise import Quantity
from conformance.oracle.settle import Effort
from conformance.search.space import Space

# Inputs tried in each window.
POINTS = 2**13
# A window reaches 2**this many floats to either side: the first of these at which the cubic fits.
REACHES = (28, 21, 14)
# Where the exact values are taken, as shares of that reach. The middle one checks the cubic through the others.
_NODES = np.array([-1, -0.5, 0, 0.5, 1])
_MIDDLE, _OTHERS = 2, [0, 1, 3, 4]
_TO_COEFFICIENTS = np.linalg.inv(np.vander(_NODES[_OTHERS], increasing=True))
# In ULP: the most that the cubic may miss the middle by.
MAX_MISS = 2.0**-10
_EFFORT = Effort(filtered=False, max_precision=320)
# A window's merit is the mean of the largest errors in this many parts of it, which depends little on luck.
PARTS = 8
# Windows that are kept to start from. So that they stay varied, few may share a binade, and fewer a 128th of one.
KEPT = 192
_MOST_ALIKE = {0: 24, 7: 6}  # by the leading bits of the fraction that they share
# Of the windows at the start: those that lie anywhere, and those beside the points that the rest of the search found.
SHARE_ANYWHERE, SHARE_BESIDE_PEAKS = 0.3, 0.2


def can_scan(quantity: Quantity) -> bool:
    """In narrower formats the judge is quick by itself."""
    return quantity.fmt == quantity.result_format == FLOAT64


@dataclass
class Windows:
    """Each varies one coordinate of its centre. Its right values are `middle + unit * cubic(share of the reach)`."""

    centres: Array
    coordinates: Array
    reaches: Array
    output: int
    middles: Array
    units: Array
    cubics: Array

    def __len__(self) -> int:
        return len(self.centres)


class Scanner:
    def __init__(self, space: Space, quantities: Sequence[Quantity], draws: Draws) -> None:
        self._space, self._quantities, self._draws = space, quantities, draws
        self._floats = np.array([fmt.inexact for fmt in space.formats])
        self._kept, self._merits = np.zeros((0, len(self._floats))), np.zeros(0)
        # One set of offsets serves all windows, since their centres differ.
        self._offsets = draws.integers(-(2 ** REACHES[0]), 2 ** REACHES[0], POINTS)
        shares = {reach: (self._offsets >> (REACHES[0] - reach)) / 2.0**reach for reach in REACHES}
        self._powers = {reach: np.vander(shares[reach], len(_OTHERS), increasing=True).T for reach in REACHES}

    def choose(self, peaks: Array, count: int, progress: float) -> Windows:
        """Up to `count` windows. `peaks` are points worth a look, the best first.

        As `progress` goes from 0 to 1, ever more of the windows lie near the very best so far.
        """
        draws, lots = self._draws, self._draws.unit(count) / max(1 - progress, 0.3) ** 2
        centres = peaks[(len(peaks) * draws.unit(count) ** 2).astype(int)]
        if len(self._kept):
            chosen = self._kept[(len(self._kept) * draws.unit(count) ** (2 + 10 * progress)).astype(int)]
            centres = np.where((lots > SHARE_ANYWHERE + SHARE_BESIDE_PEAKS)[:, None], chosen, centres)
        for at in np.flatnonzero(self._floats):
            # Long steps follow the error's envelope. Short ones keep the roundings that depend on leading bits alone.
            steps = np.exp2(draws.uniform(REACHES[0] - 4, FLOAT64.precision, count)) * draws.uniform(-1, 1, count)
            moved = (centres[:, at].view(np.int64) + steps.astype(np.int64)).view(np.float64)
            anywhere = np.where(draws.unit(count) < 0.8, draws.spread(-12, 10, count), draws.anywhere(FLOAT64, count))
            centres[:, at] = np.where(lots < SHARE_ANYWHERE, anywhere, moved)
        coordinates = draws.choice(np.flatnonzero(self._floats), count)
        sizes = np.abs(centres[np.arange(count), coordinates])
        usable = (sizes > 2 * FLOAT64.tiny) & (sizes < FLOAT64.largest / 2) & np.isfinite(centres).all(axis=1)
        return self._fit(centres[usable], coordinates[usable], int(draws.integers(0, len(self._quantities) - 1, 1)[0]))

    def _fit(self, centres: Array, coordinates: Array, output: int) -> Windows:
        # A window within one binade has evenly spaced floats.
        index, mask = (np.arange(len(centres)), coordinates), 2 ** (FLOAT64.precision - 1) - 1
        bits = centres[index].view(np.int64)
        centres[index] = (bits & ~mask | (bits & mask).clip(2 ** REACHES[0], mask - 2 ** REACHES[0])).view(np.float64)
        reaches, (middles, units) = np.zeros(len(centres), int), np.ones((2, len(centres)))
        cubics, waiting = np.zeros((len(centres), len(_OTHERS))), np.arange(len(centres))
        for reach in REACHES:
            if not waiting.size:
                break
            nodes = _moved(centres[waiting], coordinates[waiting], (_NODES * 2**reach).astype(np.int64))
            hi, lo = (part.reshape(-1, len(_NODES)) for part in self._exact(nodes, output))
            middle, unit = hi[:, _MIDDLE], FLOAT64.ulp(hi[:, _MIDDLE])
            steps = (hi - middle[:, None]) / unit[:, None] + lo
            cubic = steps[:, _OTHERS] @ _TO_COEFFICIENTS.T
            fits = (np.abs(cubic[:, 0] - steps[:, _MIDDLE]) < MAX_MISS) & (FLOAT64.ulp(hi) == unit[:, None]).all(axis=1)
            fits &= (np.abs(cubic[:, 1]) < 2.0**40) & (is_normal := np.abs(middle) >= FLOAT64.tiny)
            done = waiting[fits]
            reaches[done], middles[done], units[done], cubics[done] = reach, middle[fits], unit[fits], cubic[fits]
            waiting = waiting[~fits & is_normal & np.isfinite(middle)]
        found = reaches > 0
        return Windows(
            centres[found], coordinates[found], reaches[found], output, middles[found], units[found], cubics[found]
        )

    def _exact(self, rows: Array, output: int) -> tuple[Array, Array]:
        """NaN where there is no value, or the search may not go."""
        quantity, (hi, lo) = self._quantities[output], np.full((2, len(rows)), np.nan)
        if (index := np.flatnonzero(self._space.admits(rows))).size:
            cotangent = [np.ones(len(index))] if quantity.wrt else []
            exact = quantity.reference([*self._space.arguments(rows[index]), *cotangent], _EFFORT).exact
            hi[index], lo[index] = np.where(exact.known, exact.hi, np.nan), exact.lo
        return hi, lo

    def points(self, windows: Windows) -> Array:
        """`POINTS` rows for each window."""
        return _moved(windows.centres, windows.coordinates, self._offsets >> (REACHES[0] - windows.reaches)[:, None])

    def worst(self, windows: Windows, got: Array) -> tuple[Array, Array]:
        """The position among `points` of each window's worst, and about its error in ULP. Keeps the best windows."""
        errors = got.reshape(-1, POINTS) - windows.middles[:, None]
        errors /= windows.units[:, None]
        for reach in np.unique(windows.reaches).tolist():
            errors -= (windows.cubics * (windows.reaches == reach)[:, None]) @ self._powers[reach]
        np.abs(errors, out=errors)
        # A NaN is the largest.
        tops = errors.argmax(axis=1) + POINTS * np.arange(len(windows))
        largest = np.nan_to_num(errors.ravel()[tops], nan=np.inf)
        self._keep(windows.centres, errors.reshape(len(windows), PARTS, -1).max(axis=2).mean(axis=1))
        return tops, largest

    def _keep(self, centres: Array, merits: Array) -> None:
        centres, merits = np.vstack([self._kept, centres]), np.append(self._merits, merits)
        index = np.argsort(-merits, kind="stable")
        index = index[np.isfinite(merits[index])]
        for bits, most in reversed(_MOST_ALIKE.items()):
            leading, seen = centres[index].view(np.int64) >> (FLOAT64.precision - 1 - bits), Counter[tuple[int, ...]]()
            ranks = []
            for key in map(tuple, leading.tolist()):
                ranks.append(seen[key])
                seen[key] += 1
            index = index[np.array(ranks, int) < most]
        self._kept, self._merits = centres[index[:KEPT]], merits[index[:KEPT]]


def _moved(centres: Array, coordinates: Array, steps: Array) -> Array:
    """For each centre, a row for each of its steps. They count floats away from zero."""
    if centres.shape[1] == 1:
        return np.asarray((centres.view(np.int64) + steps).view(np.float64).reshape(-1, 1))
    rows = np.repeat(centres[:, None], steps.shape[-1], axis=1)
    rows.view(np.int64)[np.arange(len(centres)), :, coordinates] += steps
    return rows.reshape(-1, centres.shape[1])
