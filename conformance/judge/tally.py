"""Gathers the scores of one case, for a run, a sweep or a search. A tally is plain data: it can be saved and merged."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
from msgspec import structs

from conformance.files import Record
from conformance.formats import Array
from conformance.judge.cells import Cell, Failures, failures_of
from conformance.judge.limits import BUDGET_GROWTH
from conformance.judge.ordinary import is_ordinary
from conformance.judge.plots import Mark
from conformance.judge.regions import Axis, Grid
from conformance.judge.scored import Point, Sampling, Scored
from conformance.judge.scores import CORRECTLY_ROUNDED, WRONG, round_up
from conformance.judge.together import moments_by_group
from conformance.judge.tolerances import Tolerances, errors_for_tolerances, looser, seen_in, with_headroom
from conformance.results import ERROR_CAP, Curve, Plane, Status

BLIND = "zeros or a doubled result would meet the budget there"
NO_REFERENCE = "there is no one right value, or the oracle cannot reach it"


class Tally(Record, kw_only=True, omit_defaults=True):
    points: int = 0
    telling: int = 0  # of them, those that a zero would have failed
    left_out: dict[str, int] = {}  # points by reason
    refused: set[str] = set()
    # Why some derivative could not be had. With no point judged, the case is unsupported for this reason.
    missing: str = ""
    ended: tuple[Status, str] | None = None  # the case is unsupported or an error, and why
    cells: dict[str, Cell] = {}
    worst: Point | None = None  # of the finite, unflushed results
    rtol: float = 0.0
    atol: float = 0.0
    ordinary_tolerances: Tolerances | None = None  # the same two, at ordinary inputs
    resolutions: dict[str, float] = {}  # of single points, by derivative
    is_estimated: bool = False  # they come from noise runs
    conventions: dict[str, str] = {}
    plot: Curve | Plane | None = None
    marks: dict[int, Mark] = {}  # for a curve that is drawn at the end: the highest point of each stretch of inputs
    histogram: dict[int, int] = {}  # points by a sweep's bins of error
    trial: int = 0  # the number of the call whose points are being added

    @property
    def not_judged(self) -> int:
        return sum(self.left_out.values())

    def leave_out(self, count: int, reason: str) -> None:
        if count:
            self.left_out[reason] = self.left_out.get(reason, 0) + count

    def lacks_derivative(self, wrt: tuple[int, ...], count: int, reason: str) -> None:
        self.missing = reason
        self.refused.add(f"wrt {list(wrt)}")
        self.leave_out(count, reason)

    def add(self, scored: Scored) -> None:
        scores, grid = scored.scores, Grid(scored.where)
        blind = scores.blind
        if scored.counted:
            self._count(scored, blind)
            self._note_tolerances(scored)
            self.note_worst(scored)
        if scored.sampling:
            self._add_sample(scored, scored.sampling, grid, blind)
        if not (failing := np.flatnonzero(scores.failing)).size:
            return
        scores, codes = scores[failing], grid.codes(failing)
        plain = np.ones(len(failing), bool) if scored.plain is None else scored.plain[failing]
        order = np.lexsort((-scores.excess, ~plain, -scores.severity, codes, scores.kind))
        changes = (np.diff(codes[order]) != 0) | (np.diff(scores.kind[order]) != 0)
        for members in np.split(order, np.flatnonzero(changes) + 1):
            found = failures_of(scored, self.trial, failing[members])
            self._cell(scored.wrt, grid, codes[members[0]]).add_failures(found)

    def fail_call(
        self, kind: str, where: Sequence[Axis] | str, witness: Point, *, wrt: tuple[int, ...] = (), cause: str = ""
    ) -> None:
        """A failure that is not one of values: a crash, a wrong shape, a changed input."""
        grid, witness = Grid(where), structs.replace(witness, trial=self.trial)
        codes, counts = np.unique(grid.codes(slice(None), 1), return_counts=True)
        # A call that fails on any input should not seem to need huge values.
        is_plain = not isinstance(where, str) or bool(is_ordinary(where))
        for code, points in zip(codes.tolist(), counts.tolist(), strict=True):
            found = Failures(kind=kind, cause=cause, rank=(WRONG, is_plain, 0.0), witness=witness)
            cell, found.count = self._cell(wrt, grid, code), int(code == codes[0])
            if grid.axes and cause:
                found.counts_over = [points]
                cell.lost_points += points
            cell.add_failures(found)

    def add_to_histogram(self, counts: Iterable[tuple[int, int]]) -> None:
        for position, count in counts:
            self.histogram[position] = self.histogram.get(position, 0) + count

    def add_mark(self, stretch: int, mark: Mark) -> None:
        if stretch not in self.marks or mark.height > self.marks[stretch].height:
            self.marks[stretch] = mark

    def note_worst(self, scored: Scored) -> None:
        errors = scored.scores.error if scored.finer_errors is None else scored.finer_errors
        if (errors := np.where(scored.scores.measured, errors, -1.0)).max(initial=-1.0) >= 0:
            at = int(errors.argmax())
            self._keep_worst(structs.replace(scored.point(self.trial, at), error=float(errors[at])))

    def absorb(self, later: "Tally") -> None:
        """As if the points of `later`, which is used up, had been added here."""
        self.points, self.telling = self.points + later.points, self.telling + later.telling
        for reason, count in later.left_out.items():
            self.leave_out(count, reason)
        self.refused |= later.refused
        self.missing, self.ended = self.missing or later.missing, self.ended or later.ended
        for key, cell in later.cells.items():
            if self.cells.setdefault(key, cell) is not cell:
                self.cells[key].absorb(cell)
        if later.worst:
            self._keep_worst(later.worst)
        self.rtol, self.atol = max(self.rtol, later.rtol), max(self.atol, later.atol)
        if later.ordinary_tolerances:
            self.ordinary_tolerances = looser(self.ordinary_tolerances or (0.0, 0.0), later.ordinary_tolerances)
        self.resolutions |= {by: min(r, self.resolutions.get(by, r)) for by, r in later.resolutions.items()}
        self.is_estimated |= later.is_estimated
        self.conventions, self.plot = later.conventions | self.conventions, self.plot or later.plot
        for stretch, mark in later.marks.items():
            self.add_mark(stretch, mark)
        self.add_to_histogram(later.histogram.items())

    def failures(self) -> Iterator[tuple[Cell, Failures]]:
        return ((cell, found) for cell in self.cells.values() for found in cell.failures.values())

    def witnesses(self) -> Iterator[Point]:
        """Every point that may yet have to be explained."""
        yield from (found.witness for _, found in self.failures())
        for _, found in self.failures():
            yield from (each.point for each in (found.mildest, found.gravest_ordinary) if each)
        yield from (cell.moments.witness for cell in self.cells.values() if cell.moments)

    @property
    def allclose(self) -> tuple[float, float] | None:
        """Tolerances that every finite result meets against the exact value, with headroom."""
        return None if self.worst is None else with_headroom((self.rtol, self.atol))

    @property
    def allclose_ordinary(self) -> tuple[float, float] | None:
        return self.ordinary_tolerances and with_headroom(self.ordinary_tolerances)

    def resolution(self, tolerated: Collection[str]) -> float | None:
        """The least relative error that would fail if every result had it. Of several derivatives, the worst's."""
        least = dict(self.resolutions)
        for cell in self.cells.values():
            if cell.moments and "bias" not in tolerated and str(cell.wrt) in least:
                least[str(cell.wrt)] = min(least[str(cell.wrt)], cell.moments.resolution)
        # Noise as large as the values grows without bound in further runs, so it promises nothing.
        if not least or (self.is_estimated and min(least.values()) >= 1):
            return None
        return round_up(min(max(least.values()), ERROR_CAP))

    def could_fail(self, tolerated: Collection[str]) -> bool:
        """Whether a wrong answer would have been seen."""
        return self.resolution(tolerated) is not None if self.resolutions else bool(self.telling)

    def _key(self, wrt: tuple[int, ...], grid: Grid, code: int) -> str:
        return f"{wrt} {grid.names} {grid.place(code)}"

    def _cell(self, wrt: tuple[int, ...], grid: Grid, code: int) -> Cell:
        if (key := self._key(wrt, grid, code)) not in self.cells:
            axes = tuple((axis.name, axis.coarse, axis.of) for axis in grid.axes)
            self.cells[key] = Cell(wrt=wrt, place=grid.place(code), axes=axes)
        return self.cells[key]

    def _keep_worst(self, point: Point) -> None:
        if self.worst is None or (point.error, -point.output) > (self.worst.error, -self.worst.output):
            self.worst = point

    def _count(self, scored: Scored, blind: Array) -> None:
        scores, wrt = scored.scores, scored.wrt
        judged, unseen = int(np.count_nonzero(scores.judged)), int(np.count_nonzero(blind))
        self.points += judged - unseen
        self.leave_out(len(scores) - judged, NO_REFERENCE)
        self.leave_out(unseen, BLIND)
        if (telling := scores.judged & (scores.size > 0) & ~blind).any():
            self.telling += int(np.count_nonzero(telling))
            if scored.gives_resolution:
                finest = float(((scores.budget[telling] + CORRECTLY_ROUNDED) / scores.size[telling]).min())
                finest *= BUDGET_GROWTH if scored.is_estimated else 1
                self.resolutions[str(wrt)] = min(self.resolutions.get(str(wrt), finest), finest)
                self.is_estimated |= scored.is_estimated

    def _note_tolerances(self, scored: Scored) -> None:
        errors = errors_for_tolerances(scored.scores)
        self.rtol, self.atol = looser((self.rtol, self.atol), seen_in(errors))
        if (ordinary := is_ordinary(scored.where) & scored.scores.measured).any():
            self.ordinary_tolerances = looser(self.ordinary_tolerances or (0.0, 0.0), seen_in(errors, ordinary))

    def _add_sample(self, scored: Scored, sampling: Sampling, grid: Grid, blind: Array) -> None:
        """For the shares of failing points, and the tests of many points together."""
        scores, wrt, variant = scored.scores, scored.wrt, scored.variant
        usable = np.ones(len(scores), bool) if isinstance(sampling.fixed, bool) else sampling.fixed
        codes = grid.codes(slice(None), len(scores))
        for code, count in enumerate(np.bincount(codes[usable & sampling.fixed & scores.judged]).tolist()):
            if count:
                self._cell(wrt, grid, code).add_fixed_points(variant, count)
        if variant:
            # Its points go into the pool alone. Where the usual layout fails too, they would only repeat that.
            usual = (cell for cell, found in self.failures() if (found.kind, found.variant) == ("accuracy", ""))
            faulty = [grid.code(cell.place) for cell in usual if (cell.wrt, cell.names) == (wrt, grid.names)]
            usable, codes = usable & ~np.isin(codes, faulty), np.zeros_like(codes)
        for code, moments in moments_by_group(scored, self.trial, usable & ~blind, codes):
            if not variant:
                self._cell(wrt, grid, code).add_moments(moments)
            if sampling.pool:
                pool = self._cell(wrt, Grid(sampling.pool), 0)
                pool.add_moments(moments)
                pool.pooled = (pool.pooled or set()) | (set() if variant else {self._key(wrt, grid, code)})
