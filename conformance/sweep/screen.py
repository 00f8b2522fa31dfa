"""Settles nearly all of a piece in a few passes over cache-sized tiles, and puts the rest in the exact queue.

A point is settled here only if no value within the piece's radius would change its verdict or its bin.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from conformance.formats import Array
from conformance.judge.limits import wrong_rtol
from conformance.judge.scores import CORRECTLY_ROUNDED
from conformance.sweep.domain import BINADE, SIGN
from conformance.sweep.exact_queue import ExactQueue
from conformance.sweep.histogram import EDGES
from conformance.sweep.pieces import MAX_DOUBT, Smooth, unit_at
from conformance.sweep.tiles import TILE, Tiles

# More candidates for the worst case than this are alike, and a few stand for them.
MAX_CANDIDATES = 64
# More runs of equal results than this in a flat piece are not worth telling apart.
MAX_RUNS = 64


class Screen:
    """One case's view of a chunk."""

    def __init__(self, queue: ExactQueue, tiles: Tiles) -> None:
        self.queue, self.subject, self.fmt, self.tiles = queue, queue.subject, queue.subject.fmt, tiles
        budgets = self.subject.budgets
        self.least_budget = min(budget.raw_ulp for budget in budgets) if self.fmt.inexact else 0.0
        # Where a budget is one plain number, the failing points can be counted too.
        self.is_plain = len(budgets) == 1 and bool(budgets[0].ulp or budgets[0].rounding) and not budgets[0].atol
        self._worst = self._worst_of_binade = -1.0
        self._binade = -1
        # Of the piece at hand.
        self._passing = self._doubt = self._allowed_fall = 0.0
        self._edges: list[float] = []
        self._bands = np.zeros((0, 2), np.float32)
        self._limits = self.subject.limits

    def flat(self, start: int, got: Array) -> bool:
        """Says whether it dealt with the points."""
        bits = bits_of(got)
        if bits.min() == bits.max() or (self.fmt.kind == "float" and np.isnan(got).all()):
            self.queue.add_run(start, start + len(got) - 1, got[:1])
            return True
        changes = np.flatnonzero(bits[1:] != bits[:-1]) + 1
        if len(changes) > MAX_RUNS:
            return False
        for first, stop in pairwise([0, *changes.tolist(), len(got)]):
            self.queue.add_run(start + first, start + stop - 1, got[first : first + 1])
        self.watch_order(start, got)
        return True

    def lost(self, piece: Smooth, start: int, got: Array) -> bool:
        """Deals with results that are all NaN, all one infinity or all flushed, and says whether they are."""
        value, fmt = float(got[0]), self.fmt
        if np.isnan(value):
            is_lost = piece.least > 0 and bool(np.isnan(got).all())
        else:
            possible = piece.greatest < (fmt.largest / 2 if np.isinf(value) else fmt.tiny if value == 0 else 0)
            is_lost = possible and piece.least > 2 * fmt.least and bits_of(got).min() == bits_of(got).max()
        if is_lost:
            self.queue.add_run(start, start + len(got) - 1, got[:1])
        return is_lost

    def echoed(self, piece: Smooth, start: int, got: Array) -> bool:
        """Deals with results that are all their inputs where that is right, and says whether they are."""
        if not piece.is_identity or self._limits or self.subject.direction < 0:
            return False
        x = np.empty(min(len(got), TILE), np.float32)
        for at in range(0, len(got), TILE):
            part = got[at : at + TILE]
            self.queue.domain.fill(x[: len(part)], start + at, start + at + len(part))
            if not np.equal(bits_of(part), bits_of(x[: len(part)]), out=self.tiles.mask[: len(part)]).all():
                return False
        self.queue.count_settled([len(got)])
        self.queue.add(start + np.array([0, len(got) - 1]), [got[[0, -1]]], counted=True)
        return True

    def watch_order(self, start: int, got: Array, allowed: float = 0.0) -> None:
        """Passes on each step against the op's direction that is larger than `allowed`."""
        if self.subject.direction and (index := self.tiles.falls(got, self.subject.direction, allowed)).size:
            self.queue.add_steps(start + index + 1, got[index], got[index + 1])

    def _thresholds(self, piece: Smooth) -> tuple[float, float]:
        """In ULP: up to where a point surely passes, and up to where it is surely no more than inaccurate."""
        fmt, budgets = self.fmt, self.subject.budgets
        normal = piece.least >= fmt.tiny or not piece.least
        passing = max(min(max(b.raw_ulp, normal * (b.rtol or 0.0) / fmt.eps) for b in budgets), CORRECTLY_ROUNDED)
        subnormal_input = SIGN - BINADE <= piece.start < SIGN + BINADE
        if self.is_plain and normal and not subnormal_input and fmt.bits == 32:
            return passing, max(passing, min(wrong_rtol(fmt) / fmt.eps / 2, 2.0 ** (fmt.precision - 2)))
        # Past this, a result may be an infinity or a zero.
        passing = min(passing, 2.0**fmt.precision)
        return passing, passing

    def turn_to(self, piece: Smooth) -> None:
        # Errors are held as float32.
        self._passing, ceiling = (min(ulps, 2.0**100) for ulps in self._thresholds(piece))
        self._doubt = min(piece.radius / unit_at(piece.least, self.fmt), MAX_DOUBT)
        self._edges = sorted({CORRECTLY_ROUNDED, self._passing, *EDGES}, reverse=True)
        self._bands = np.array([(self._band(ceiling)[0], np.inf), *map(self._band, self._edges)], np.float32)
        self._allowed_fall = self.least_budget * unit_at(piece.least, self.fmt)
        self._limits, reach = self.subject.limits, ceiling * unit_at(piece.greatest, self.fmt)
        low, high = (-piece.greatest, -piece.least) if piece.negative else (piece.least, piece.greatest)
        if self._limits and piece.least and self._limits[0] < low - reach and high + reach < self._limits[1]:
            # A result outside them is too far off to be settled here.
            self._limits = None

    def _band(self, ulps: float) -> tuple[float, float]:
        """The errors that may in truth be this many ULP. They and these bounds are rounded to float32."""
        reach = self._doubt + ulps * 2.0**-22
        return ulps - reach, ulps + reach

    def tile(self, piece: Smooth, start: int, got: Array, error: Array) -> None:
        self._mark_exceptions(piece, got, error)
        counts, aside = self.tiles.count_errors(error, self._bands)
        above, top = dict(zip(self._edges, counts[1:], strict=True)), int(error.argmax())
        if (worst := float(error[top])) >= 0:
            self._nominate(start, got, error, top)
        if failing := above[self._passing]:
            index = _ends(np.greater(error, self._passing, out=self.tiles.mask[: len(got)]), top)
            self.queue.add(start + index, [got[index]], counted=True, failing=failing)
        beyond_each = [len(got) - len(aside), *(above[edge] for edge in (CORRECTLY_ROUNDED, *EDGES)), 0]
        self.queue.count_settled([these - higher for these, higher in pairwise(beyond_each)])
        if aside.size:
            self.queue.add(start + aside, [got[aside]])
        if aside.size or 2 * (worst + self._doubt) > self.least_budget:
            self.watch_order(start, got, self._allowed_fall)

    def _mark_exceptions(self, piece: Smooth, got: Array, error: Array) -> None:
        """Points that their error alone does not settle get an infinite one."""
        if 0 < piece.least < self.fmt.least and self.fmt.has_negative_zero:
            error[np.signbit(got) != piece.negative] = np.inf
        limits = self._limits
        if limits and not (got.min() >= limits[0] and (limits[1] == np.inf or got.max() <= limits[1])):
            error[(got < limits[0]) | (got > limits[1])] = np.inf

    def _nominate(self, start: int, got: Array, error: Array, top: int) -> None:
        """Passes on the points that could be the worst of the chunk, or of their binade."""
        if start // BINADE != self._binade:
            self._binade, self._worst_of_binade = start // BINADE, -1.0
        index, worst = None, float(error[top])
        low, high = self._band(worst)
        if high >= self._worst:
            index = candidates(np.greater_equal(error, max(2 * low - worst, 0.0), out=self.tiles.mask[: len(got)]), top)
        elif worst > self._worst_of_binade:
            index = np.array([top])
        self._worst, self._worst_of_binade = (max(self._worst, low), max(self._worst_of_binade, worst))
        if index is not None:
            self.queue.add(start + index, [got[index]], counted=True)


def candidates(mask: Array, top: int) -> Array:
    return np.flatnonzero(mask) if np.count_nonzero(mask) <= MAX_CANDIDATES else _ends(mask, top)


def _ends(mask: Array, also: int) -> Array:
    marks = mask.tobytes()
    return np.array([marks.find(1), also, marks.rfind(1)])


def bits_of(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")


def screen_smooth(piece: Smooth, start: int, members: Sequence[tuple[Screen, Array]]) -> None:
    """Each member has the results from the point `start` on. They share the right values."""
    leader, stop = members[0][0], start + len(members[0][1])
    for screen, _ in members:
        screen.turn_to(piece)
    members = [(s, got) for s, got in members if not (s.lost(piece, start, got) or s.echoed(piece, start, got))]
    for first, last in leader.queue.domain.cut(TILE, start, stop) if members else ():
        parts = [got[first - start : last - start] for _, got in members]
        errors = leader.tiles.errors(piece, first, parts, leader.fmt)
        for (screen, got), part, error in zip(members, parts, errors, strict=True):
            screen.tile(piece, first, part, error)
            if first > start and screen.subject.direction * (float(got[first - start - 1]) - float(part[0])) > 0:
                screen.watch_order(first - 1, got[first - start - 1 : first - start + 1])
