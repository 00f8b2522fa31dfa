"""Gathers the scores of one case."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from conformance.formats import Array, hexadecimal
from conformance.judge import cells
from conformance.judge.cells import Cell, Group, Place, Witness
from conformance.judge.regions import Axis, Grid
from conformance.judge.scores import CORRECTLY_ROUNDED, INACCURATE, KIND, SLACK, WRONG, Scores, round_up
from conformance.judge.shares import counts_over
from conformance.judge.together import Breach, Moments, moments_by_group
from conformance.results import ERROR_CAP, Curve, Finding, Plane

__all__ = ["Sampling", "Tally", "Witness"]

BLIND = "zeros or a doubled result would meet the budget there"
NO_REFERENCE = "there is no one right value, or the oracle cannot reach it"


@dataclass(frozen=True)
class Sampling:
    """Says that points are a run's own, and not picked for their errors, so that their statistics mean something."""

    fixed: Array | bool  # those that every seed has
    # A label under which they are also judged together with other cells' points, since each cell may have too few.
    pool: str = ""


@dataclass(frozen=True)
class _Region:
    wrt: tuple[int, ...]
    axes: tuple[str, ...]
    place: Place


class Tally:
    def __init__(self, tolerated: Collection[str] = ()) -> None:
        self.tolerated = tolerated
        self.points = 0
        self.telling = 0  # of them, those that a zero would have failed
        self.left_out: Counter[str] = Counter()  # points by reason
        self.refused: set[str] = set()
        self.max_ulp: float | None = None
        self.conventions: dict[str, str] = {}
        self.plot: Curve | Plane | None = None
        self.arguments: list[str] = []
        # Why some derivative could not be had. With no point judged, the case is unsupported for this reason.
        self.missing = ""
        # Whether revision 1 would have given the case up by now.
        self.past_former_end = False
        self._rtol = self._atol = 0.0
        self._groups: dict[Group, dict[Place, Cell]] = {}
        self._fixed_points: Counter[tuple[str, _Region]] = Counter()  # by variant
        self._lost_points: Counter[_Region] = Counter()  # in parts of a call that failed
        self._moments: dict[_Region, Moments[Witness]] = {}
        self._extents: dict[_Region, Sequence[frozenset[int]]] = {}
        self._pools: dict[_Region, set[_Region]] = {}  # each with the cells that it is made of
        self._resolutions: dict[tuple[int, ...], float] = {}

    @property
    def not_judged(self) -> int:
        return self.left_out.total()

    def leave_out(self, count: int, reason: str) -> None:
        if count:
            self.left_out[reason] += count

    def lacks_derivative(self, wrt: tuple[int, ...], count: int, reason: str) -> None:
        self.missing = reason
        self.refused.add(f"wrt {list(wrt)}")
        self.leave_out(count, reason)

    def add(
        self,
        scores: Scores,
        where: Sequence[Axis] | str,
        witness: Callable[[int], Witness],
        *,
        wrt: tuple[int, ...] = (),
        variant: str = "",
        plain: Array | None = None,
        moved: Array | None = None,
        counted: bool = True,
        sampling: Sampling | None = None,
    ) -> None:
        """Counts points, which lie on the axes `where` or all in the cell of that label.

        A label has no ` or `, `<`, `>` or ` = `. `witness` describes the point at an index; it is called at the
        end, and only for a finding's worst point. Points of a `variant`, such as a layout, make findings of
        their own, in the cells where they are worse than the others. Among equally severe points, one that is
        `plain` is the witness. `moved` marks those that depend on the seed. Points that were added before are not
        `counted`.
        """
        grid, fixed = Grid(where), None
        if counted:
            self._measure(scores, wrt)
        if sampling:
            usable = np.ones(len(scores), bool) if isinstance(sampling.fixed, bool) else sampling.fixed
            fixed, codes = usable & sampling.fixed, grid.codes(slice(None), len(scores))
            for code, count in enumerate(np.bincount(codes[fixed & scores.judged]).tolist()):
                if count:
                    self._fixed_points[variant, _Region(wrt, grid.names, grid.place(code))] += count
            self._add_together(scores, grid, codes, witness, wrt, usable, sampling.pool, is_variant=bool(variant))
        failing = np.flatnonzero(scores.failing)
        if not failing.size:
            return
        scores, codes = scores[failing], grid.codes(failing)
        plain = np.ones(len(failing), bool) if plain is None else plain[failing]
        excess = _over(scores.error, scores.budget)
        order = np.lexsort((-excess, ~plain, -scores.severity, codes, scores.kind))
        changes = (np.diff(codes[order]) != 0) | (np.diff(scores.kind[order]) != 0)
        for members in np.split(order, np.flatnonzero(changes) + 1):
            first, index = members[0], failing[members]
            cell = self._cell(scores[members], bool(plain[first]), partial(witness, int(index[0])), _at(moved, index))
            cell.span, cell.extent = _span(grid.axes, index), grid.extent(codes[first])
            cell.spellings = ["{:.0f}".format if axis.of == "integer" else hexadecimal for axis in grid.axes]
            if fixed is not None:
                cell.counts_over = counts_over(excess[members[fixed[index]]])
            self._keep(Group(wrt, int(scores.kind[first]), variant, grid.names), grid.place(codes[first]), cell)

    def _cell(self, scores: Scores, plain: bool, witness: Callable[[], Witness], moved: Array) -> Cell:
        """Of failing points, the worst first."""
        error, excess, fixed = scores.error, _over(scores.error, scores.budget), ~moved
        with np.errstate(over="ignore"):
            far_off = (scores.severity == WRONG) & (scores.distance > SLACK * scores.wrong_from)
        cell = Cell(
            rank=(int(scores.severity[0]), plain, float(excess[0])),
            error=float(error[0]),
            budget=min(float(scores.budget[0]), ERROR_CAP),
            witness=witness,
            count=len(scores),
            worst=(float(error.max()), float(excess.max())),
            worst_fixed=(float(error[fixed].max()), float(excess[fixed].max())) if fixed.any() else None,
            plainly_wrong=bool(far_off[fixed].any()),
        )
        failed = (scores.former_budget == 0) | (error > scores.former_budget) | (error == ERROR_CAP)
        if failed.any() and not self.past_former_end:
            excess = _over(error, np.fmax(scores.budget, scores.former_budget))
            cell.former = int(scores.severity[failed].max()), float(error[failed].max()), float(excess[failed].max())
        return cell

    def _add_together(
        self,
        scores: Scores,
        grid: Grid,
        codes: Array,
        witness: Callable[[int], Witness],
        wrt: tuple[int, ...],
        usable: Array,
        pool: str,
        *,
        is_variant: bool,
    ) -> None:
        """A variant's points go into the pool alone."""
        if is_variant:
            # Where the usual layout fails too, the variant's points would only repeat that.
            faulty = self._groups.get(Group(wrt, KIND["accuracy"], "", grid.names), {})
            usable = usable & ~np.isin(codes, [grid.code(place) for place in faulty])
            codes = np.zeros_like(codes)
        for code, moments in moments_by_group(scores, usable, codes, lambda index: partial(witness, index)):
            regions = [] if is_variant else [_Region(wrt, grid.names, grid.place(code))]
            self._extents |= dict.fromkeys(regions, grid.extent(code))
            if pool:
                self._pools.setdefault(pooled := _Region(wrt, (), pool), set()).update(regions)
                regions.append(pooled)
            for region in regions:
                self._moments[region] = self._moments[region] + moments if region in self._moments else moments

    def fail_call(
        self,
        kind: str,
        where: Sequence[Axis] | str,
        witness: Callable[[], Witness],
        *,
        wrt: tuple[int, ...] = (),
        cause: str = "",
    ) -> None:
        """A failure that is not one of values: a crash, a wrong shape, a changed input."""
        grid = Grid(where)
        codes, counts = np.unique(grid.codes(slice(None), 1), return_counts=True)
        for position, (code, points) in enumerate(zip(codes, counts, strict=True)):
            cell = Cell((WRONG, True, 0.0), None, None, witness, count=int(not position), extent=grid.extent(code))
            cell.former = None if self.past_former_end else (WRONG, 0.0, 0.0)
            if grid.axes and cause:
                cell.counts_over = np.array([points])
                self._lost_points[_Region((), grid.names, grid.place(code))] += int(points)
            self._keep(Group(wrt, KIND[kind], "", grid.names, cause), grid.place(code), cell)

    def _keep(self, group: Group, place: Place, cell: Cell) -> None:
        kept = self._groups.setdefault(group, {})
        if place in kept:
            kept[place].absorb(cell)
        else:
            kept[place] = cell

    def _measure(self, scores: Scores, wrt: tuple[int, ...]) -> None:
        judged, blind = int(np.count_nonzero(scores.judged)), scores.blind
        self.points += judged - int(blind.sum())
        self.leave_out(len(scores) - judged, NO_REFERENCE)
        self.leave_out(int(blind.sum()), BLIND)
        if (telling := scores.judged & (scores.size > 0) & ~blind).any():
            self.telling += int(telling.sum())
            finest = float(((scores.budget[telling] + CORRECTLY_ROUNDED) / scores.size[telling]).min())
            self._resolutions[wrt] = min(self._resolutions.get(wrt, math.inf), finest)
        finite = scores.judged & np.isfinite(scores.distance)
        unflushed = finite & (scores.kind != KIND["flush"])
        if unflushed.any():
            self.max_ulp = max(self.max_ulp or 0.0, float(scores.error[unflushed].max()))
        # An atol covers exact values too small for an rtol to; above them, the rtol alone must do.
        small = scores.magnitude < 1e-3
        with np.errstate(all="ignore"):
            relative = np.where(finite & ~small, scores.distance / scores.magnitude, 0.0)
            self._rtol = max(self._rtol, float(np.fmin(relative, ERROR_CAP).max(initial=0.0)))
            rest = np.where(finite & small, scores.distance - self._rtol * scores.magnitude, 0.0)
        self._atol = max(self._atol, float(np.fmin(rest, ERROR_CAP).max(initial=0.0)))

    @property
    def allclose(self) -> tuple[float, float] | None:
        """Tolerances that every finite result meets against the exact value, rounded up."""
        return None if self.max_ulp is None else (round_up(self._rtol), round_up(self._atol))

    @property
    def resolution(self) -> float | None:
        """The least relative error that would fail if every result had it. Of several derivatives, the worst's."""
        least = dict(self._resolutions)
        for region, moments in {}.items() if "bias" in self.tolerated else self._moments.items():
            least[region.wrt] = min(least[region.wrt], moments.resolution)
        return round_up(min(max(least.values()), ERROR_CAP)) if least else None

    def breaches(self) -> Iterator[tuple[_Region, Breach[Witness]]]:
        """A pool's breach is left out if a cell of it, or for a variant's pool any cell, says the same."""
        found = {region: list(moments.breaches()) for region, moments in self._moments.items()}
        for region, breaches in found.items():
            parts: Collection[_Region] = ()
            if region in self._pools:
                parts = self._pools[region] or [cell for cell in self._extents if cell.wrt == region.wrt]
            said = {breach.kind for part in parts for breach in found[part]}
            yield from ((region, breach) for breach in breaches if breach.kind not in said)

    def findings(self) -> Iterator[tuple[Finding, Witness]]:
        groups = dict(self._groups)
        for region, breach in self.breaches():
            error, excess = worst = breach.error, breach.excess
            cell = Cell((INACCURATE, True, excess), error, error / excess, partial(_of_many, breach), breach.count)
            cell.worst, cell.worst_fixed, cell.extent = worst, worst, self._extents.get(region, ())
            groups.setdefault(Group(region.wrt, KIND[breach.kind], "", region.axes), {})[region.place] = cell
        return cells.findings(groups, self._points_in, self.tolerated)

    def _points_in(self, group: Group, place: Place) -> int:
        region = _Region(group.wrt, group.axes, place)
        if not group.cause:
            return self._fixed_points[group.variant, region]
        # A call that fails loses every derivative, and each of them has the same points.
        judged = [n for (variant, r), n in self._fixed_points.items() if not variant and replace(r, wrt=()) == region]
        return self._lost_points[region] + max(judged, default=0)


def _of_many(breach: Breach[Witness]) -> Witness:
    """The point passes alone, so only the whole case shows the fault again."""
    why = "on average, for a sound kernel"
    return replace(breach.witness(), message=breach.message, why=why, eval_arguments=None)


def _over(error: Array, budget: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(np.fmin(error / np.fmax(budget, CORRECTLY_ROUNDED), ERROR_CAP))


def _at(mask: Array | None, index: Array) -> Array:
    return np.zeros(len(index), bool) if mask is None else mask[index]


def _span(axes: Sequence[Axis], members: Array) -> Array | None:
    if not any(axis.of == "float" for axis in axes):
        return None
    return np.array([[np.fmin.reduce(a.values[members]), np.fmax.reduce(a.values[members])] for a in axes])
