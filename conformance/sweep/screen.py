"""Settles nearly all of a piece in a few passes over cache-sized tiles, and puts the rest in the exact queue.

A point is settled here only if no value within the piece's radius would change its verdict or its bin.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from conformance.formats import Array
from conformance.judge.scores import CORRECTLY_ROUNDED, wrong_rtol
from conformance.sweep.domain import BINADE, SIGN
from conformance.sweep.exact_queue import ExactQueue
from conformance.sweep.histogram import EDGES
from conformance.sweep.pieces import MAX_DOUBT, ROW, Smooth, unit_at

TILE = 2**16
# More candidates for the worst case than this are alike, and a few stand for them.
MAX_CANDIDATES = 64
# More runs of equal results than this in a flat piece are not worth telling apart.
MAX_RUNS = 64
EXPONENT = np.uint64(0x7FF << 52)


class Scratch:
    def __init__(self) -> None:
        self.right, self.gap, self.unit = np.empty((3, TILE))
        self.error = np.empty(TILE, np.float32)
        self.mask, self.beyond = np.empty((2, TILE), bool)


@dataclass
class _Tile:
    """Its errors come out in multiples of `scale`, and are within `doubt` ULP of the true ones."""

    start: int
    right: Array
    doubt: float
    scale: float
    units: Array | float | None = None  # what differences are divided by
    blind: Array | None = None  # points whose ULP is too small for the radius
    on_a_power: Array | None = None  # points whose ULP may be half what `units` says

    def band(self, ulps: float) -> tuple[float, float]:
        """The errors that may in truth be this many ULP. They and these bounds are rounded to float32."""
        reach = self.doubt + ulps * 2.0**-22
        return (ulps - reach) * self.scale, (ulps + reach) * self.scale


class Screen:
    """One case's view of a chunk."""

    def __init__(self, queue: ExactQueue) -> None:
        self.queue, self.subject, self.fmt = queue, queue.subject, queue.subject.fmt
        budgets = self.subject.budgets
        self.least_budget = min(budget.raw_ulp for budget in budgets) if self.fmt.inexact else 0.0
        # Where a budget is one plain number, the failing points can be counted too.
        self.is_plain = len(budgets) == 1 and bool(budgets[0].ulp or budgets[0].rounding) and not budgets[0].atol
        self._worst = self._worst_of_binade = -1.0
        self._binade = -1
        # Of the piece at hand.
        self._passing = self._ceiling = self._allowed_fall = 0.0
        self._edges: list[float] = []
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

    def echoed(self, piece: Smooth, start: int, got: Array, scratch: Scratch) -> bool:
        """Deals with results that are all their inputs where that is right, and says whether they are."""
        if not piece.is_identity or self._limits or self.subject.direction < 0:
            return False
        for at in range(0, len(got), TILE):
            part = got[at : at + TILE]
            self.queue.domain.fill(x := scratch.error[: len(part)], start + at, start + at + len(part))
            if not np.equal(bits_of(part), bits_of(x), out=scratch.mask[: len(part)]).all():
                return False
        self.queue.count_settled([len(got)])
        self.queue.add(start + np.array([0, len(got) - 1]), [got[[0, -1]]], counted=True)
        return True

    def watch_order(self, start: int, got: Array, allowed: float = 0.0) -> None:
        """Passes on each step against the op's direction that is larger than `allowed`."""
        if self.subject.direction and len(got) > 1:
            wide = got if got.dtype == np.float32 else self.fmt.widen(got)
            fall = wide[:-1] - wide[1:] if self.subject.direction > 0 else wide[1:] - wide[:-1]
            # A float32 difference may be rounded.
            if (index := np.flatnonzero(fall > np.float32(allowed * (1 - 2.0**-20)))).size:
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
        self._passing, self._ceiling = self._thresholds(piece)
        self._edges = sorted({CORRECTLY_ROUNDED, self._passing, *EDGES}, reverse=True)
        self._allowed_fall = self.least_budget * unit_at(piece.least, self.fmt)
        self._limits, reach = self.subject.limits, self._ceiling * unit_at(piece.greatest, self.fmt)
        low, high = (-piece.greatest, -piece.least) if piece.negative else (piece.least, piece.greatest)
        if self._limits and piece.least and self._limits[0] < low - reach and high + reach < self._limits[1]:
            # A result outside them is too far off to be settled here.
            self._limits = None

    def tile(self, piece: Smooth, tile: _Tile, got: Array, scratch: Scratch) -> None:
        count = len(got)
        error, mask = _errors(tile, got, scratch), scratch.mask[:count]
        passing, ceiling = self._passing, self._ceiling
        unsure: list[Array] = []

        def set_aside(index: Array) -> None:
            index = index[~(error[index] < 0)]
            error[index] = -1
            unsure.append(index)

        for index in self._exceptions(piece, tile, got, error):
            set_aside(index)
        if not error[top := error.argmax()] < (limit := tile.band(ceiling)[0]):
            set_aside(np.flatnonzero(~(error < limit)))
            top = error.argmax()
        worst = float(error[top]) / tile.scale
        if worst >= 0:
            self._nominate(tile, got, error, int(top), worst, mask)

        above: dict[float, int] = {}
        for edge in self._edges:
            if worst >= edge * (1 - 2.0**-21) - tile.doubt:
                low, high = tile.band(edge)
                reached = np.count_nonzero(np.greater_equal(error, low, out=mask))
                beyond = np.greater(error, high, out=scratch.beyond[:count])
                above[edge] = int(np.count_nonzero(beyond))
                if reached > above[edge]:
                    set_aside(np.flatnonzero(np.not_equal(mask, beyond, out=mask)))
                if edge == passing and above[edge]:
                    index = _ends(beyond, int(error.argmax()))
                    self.queue.add(tile.start + index, [got[index]], counted=True, failing=above[edge])

        settled = count - sum(map(len, unsure))
        beyond_each = [settled, *(above.get(edge, 0) for edge in (CORRECTLY_ROUNDED, *EDGES)), 0]
        self.queue.count_settled([these - higher for these, higher in pairwise(beyond_each)])
        if settled < count:
            index = np.concatenate(unsure)
            self.queue.add(tile.start + index, [got[index]])
        if settled < count or 2 * (worst + tile.doubt) > self.least_budget:
            self.watch_order(tile.start, got, self._allowed_fall)

    def _exceptions(self, piece: Smooth, tile: _Tile, got: Array, error: Array) -> list[Array]:
        """Points that their error alone does not settle."""
        found = [] if tile.blind is None else [tile.blind]
        if tile.on_a_power is not None:
            found.append(tile.on_a_power[~(error[tile.on_a_power] < 0.125)])
        if 0 < piece.least < self.fmt.least and self.fmt.has_negative_zero:
            found.append(np.flatnonzero(np.signbit(got) != piece.negative))
        limits = self._limits
        if limits and not (got.min() >= limits[0] and (limits[1] == np.inf or got.max() <= limits[1])):
            found.append(np.flatnonzero((got < limits[0]) | (got > limits[1])))
        return found

    def _nominate(self, tile: _Tile, got: Array, error: Array, top: int, worst: float, mask: Array) -> None:
        """Passes on the points that could be the worst of the chunk, or of their binade."""
        if tile.start // BINADE != self._binade:
            self._binade, self._worst_of_binade = tile.start // BINADE, -1.0
        index, (low, high) = None, tile.band(worst)
        low, high = low / tile.scale, high / tile.scale
        if high >= self._worst:
            np.greater_equal(error, max(2 * low - worst, 0.0) * tile.scale, out=mask)
            index = candidates(mask, top)
        elif worst > self._worst_of_binade:
            index = np.array([top])
        self._worst, self._worst_of_binade = (max(self._worst, low), max(self._worst_of_binade, worst))
        if index is not None:
            self.queue.add(tile.start + index, [got[index]], counted=True)


def _errors(tile: _Tile, got: Array, scratch: Scratch) -> Array:
    """As float32, which halves the cost of every later pass."""
    gap, error = scratch.gap[: len(got)], scratch.error[: len(got)]
    np.copyto(gap, got, casting="unsafe")
    np.subtract(gap, tile.right, out=gap)
    if tile.units is not None:
        np.divide(gap, tile.units, out=gap)
    np.copyto(error, gap, casting="same_kind")
    return np.abs(error, out=error)


def candidates(mask: Array, top: int) -> Array:
    return np.flatnonzero(mask) if np.count_nonzero(mask) <= MAX_CANDIDATES else _ends(mask, top)


def _ends(mask: Array, also: int) -> Array:
    marks = mask.tobytes()
    return np.array([marks.find(1), also, marks.rfind(1)])


def bits_of(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")


def screen_smooth(piece: Smooth, start: int, members: Sequence[tuple[Screen, Array]], scratch: Scratch) -> None:
    """Each member has the results from the point `start` on. They share the right values."""
    stop = start + len(members[0][1])
    for screen, _ in members:
        screen.turn_to(piece)
    members = [
        (screen, got)
        for screen, got in members
        if not (screen.lost(piece, start, got) or screen.echoed(piece, start, got, scratch))
    ]
    if not members:
        return
    for first, last in members[0][0].queue.domain.cut(TILE, start, stop):
        tile = _tile(piece, first, last, members[0][0], scratch)
        for screen, got in members:
            screen.tile(piece, tile, got[first - start : last - start], scratch)
            if (
                first > start
                and screen.subject.direction * (float(got[first - start - 1]) - float(got[first - start])) > 0
            ):
                screen.watch_order(first - 1, got[first - start - 1 : first - start + 1])


def _tile(piece: Smooth, start: int, stop: int, screen: Screen, scratch: Scratch) -> _Tile:
    fmt, count = screen.fmt, stop - start
    rows = piece.rows[(start - piece.start) // ROW : -((piece.start - stop) // ROW)]
    np.matmul(rows, piece.columns, out=scratch.right[: len(rows) * ROW].reshape(-1, ROW))
    right = scratch.right[start % ROW :][:count]
    least, greatest = piece.least, piece.greatest
    if least and unit_at(least, fmt) != unit_at(greatest, fmt):
        least, greatest = sorted((abs(float(right.min())), abs(float(right.max()))))
        least, greatest = least - piece.radius, greatest + piece.radius
    unit = unit_at(least, fmt)
    if least > 0 and unit == unit_at(greatest, fmt):
        if 2.0**-90 < unit < 2.0**90:
            return _Tile(start, right, piece.radius / unit, unit)
        return _Tile(start, right, piece.radius / unit, 1.0, unit)

    units, spare = scratch.unit[:count], scratch.gap[:count]
    np.abs(right, out=units)
    np.subtract(units, piece.radius, out=spare)
    np.add(units, piece.radius, out=units)
    for sizes in (units, spare):
        np.bitwise_and(sizes.view(np.uint64), EXPONENT, out=sizes.view(np.uint64))
    tile = _Tile(start, right, min(piece.radius / unit, MAX_DOUBT), 1.0, units)
    tile.on_a_power = np.flatnonzero(units != spare)
    if 0 < least < fmt.tiny:
        np.maximum(units, fmt.tiny, out=units)
    np.multiply(units, fmt.eps, out=units)
    if not least > 0:
        tile.blind = np.flatnonzero(units < piece.radius / MAX_DOUBT)
    return tile
