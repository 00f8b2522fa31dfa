"""Gathers the scores of one case, and groups its failing points into findings."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np

from conformance.formats import Array, hexadecimal
from conformance.judge.regions import NAN, Axis, cell_name, describe
from conformance.judge.scores import CORRECTLY_ROUNDED, KIND, SLACK, WRONG, Scores
from conformance.results import ERROR_CAP, KINDS, SEVERITIES, ArrayWitness, Curve, Finding, Plane, Scalar


@dataclass
class Witness:
    """The fields of a finding that describe its worst point."""

    inputs: list[Scalar] = field(default_factory=list)
    got: Scalar | None = None
    want: Scalar | None = None
    cotangent: Scalar | None = None
    why: str = ""
    message: str = ""
    layout: str | None = None
    length: int | None = None
    array: ArrayWitness | None = None
    # What the runner needs to write a rerun command and a reproducer. The judge only passes them on.
    eval_arguments: list[str] | None = None
    replay: object = None


@dataclass
class _Cell:
    """The failing points of one kind in one cell of the grid."""

    rank: tuple[int, bool, float]  # of the worst point: severity, plainness, error over budget
    error: float | None
    budget: float | None
    witness: Callable[[], Witness]
    count: int = 1
    worst: tuple[float, float] = (0.0, 0.0)
    worst_fixed: tuple[float, float] | None = (0.0, 0.0)  # of the points that no seed moves, if any fails
    plainly_wrong: bool = False
    span: Array | None = None
    spellings: Sequence[Callable[[float], str]] = ()  # of the span's ends, per axis
    extent: Sequence[frozenset[int]] = ()

    def exceeds(self, other: "_Cell") -> bool:
        return self.rank[0] > other.rank[0] or self.worst[0] > 2 * other.worst[0]

    def absorb(self, other: "_Cell") -> None:
        if other.rank > self.rank:
            self.rank, self.error, self.budget, self.witness = (other.rank, other.error, other.budget, other.witness)
        self.count += other.count
        self.worst = _greater(self.worst, other.worst)
        self.plainly_wrong |= other.plainly_wrong
        if other.worst_fixed:
            self.worst_fixed = _greater(self.worst_fixed or other.worst_fixed, other.worst_fixed)
        if self.span is not None and other.span is not None:
            least, greatest = (np.fmin(self.span[:, 0], other.span[:, 0]), np.fmax(self.span[:, 1], other.span[:, 1]))
            self.span = np.stack([least, greatest], axis=1)


@dataclass(frozen=True, order=True)
class _Group:
    wrt: tuple[int, ...]
    kind: int
    variant: str
    axes: tuple[str, ...]


class Tally:
    def __init__(self, tolerated: Collection[str] = ()) -> None:
        self.tolerated = tolerated
        self.points = 0
        self.not_judged = 0
        self.max_ulp: float | None = None
        self.conventions: dict[str, str] = {}
        self.plot: Curve | Plane | None = None
        self.arguments: list[str] = []
        # Why some derivative could not be had. With no point judged, the case is unsupported for this reason.
        self.missing = ""
        self._rtol = self._atol = 0.0
        self._groups: dict[_Group, dict[tuple[int, ...] | str, _Cell]] = {}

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
    ) -> None:
        """Counts points, which lie on the axes `where` or all in the cell of that label.

        A label has no ` or `, `<`, `>` or ` = `. `witness` describes the point at an index; it is called at the
        end, and only for a finding's worst point. Points of a `variant`, such as a layout, make findings of
        their own, in the cells where they are worse than the others. Among equally severe points, one that is
        `plain` is the witness. `moved` marks those that depend on the seed. Points that were added before are not
        `counted`.
        """
        if counted:
            self._measure(scores)
        failing = np.flatnonzero(scores.failing)
        if not failing.size:
            return
        axes = () if isinstance(where, str) else tuple(where)
        places = np.array([scores.kind[failing], *(axis.cells(failing) for axis in axes)], np.int64)
        codes = np.ravel_multi_index(tuple(places), (len(KINDS) + 1, *[NAN + 1] * len(axes)))
        with np.errstate(all="ignore"):
            excess = np.fmin(scores.error / np.fmax(scores.budget, CORRECTLY_ROUNDED), ERROR_CAP)
            far_off = (scores.severity == WRONG) & (scores.distance > SLACK * scores.wrong_from)
        plain = np.ones(len(scores), bool) if plain is None else plain
        order = np.lexsort((-excess[failing], ~plain[failing], -scores.severity[failing], codes))
        starts = np.flatnonzero(np.diff(codes[order], prepend=-1))
        for first, members in zip(order[starts], np.split(failing[order], starts[1:]), strict=True):
            kind, *place = places[:, first].tolist()
            index, fixed = int(members[0]), members if moved is None else members[~moved[members]]
            cell = _Cell(
                rank=(int(scores.severity[index]), bool(plain[index]), float(excess[index])),
                error=float(scores.error[index]),
                budget=min(float(scores.budget[index]), ERROR_CAP),
                witness=_deferred(witness, index),
                count=len(members),
                worst=(float(scores.error[members].max()), float(excess[members].max())),
                worst_fixed=(float(scores.error[fixed].max()), float(excess[fixed].max())) if fixed.size else None,
                plainly_wrong=bool(far_off[fixed].any()),
                span=_span(axes, members),
                spellings=["{:.0f}".format if axis.of == "integer" else hexadecimal for axis in axes],
                extent=[axis.extent(at) for axis, at in zip(axes, place, strict=True)],
            )
            group = _Group(wrt, kind, variant, tuple(axis.name for axis in axes))
            self._keep(group, where if isinstance(where, str) else tuple(place), cell)

    def fail_call(self, kind: str, label: str, witness: Witness, *, wrt: tuple[int, ...] = ()) -> None:
        """A failure that is not one of values: a crash, a wrong shape, a changed input."""
        self._keep(_Group(wrt, KIND[kind], "", ()), label, _Cell((WRONG, True, 0.0), None, None, lambda: witness))

    def _keep(self, group: _Group, place: tuple[int, ...] | str, cell: _Cell) -> None:
        cells = self._groups.setdefault(group, {})
        if place in cells:
            cells[place].absorb(cell)
        else:
            cells[place] = cell

    def _measure(self, scores: Scores) -> None:
        judged = int(np.count_nonzero(scores.judged))
        self.points += judged
        self.not_judged += len(scores) - judged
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

    def findings(self) -> Iterator[tuple[Finding, Witness]]:
        for group, every_cell in sorted(self._groups.items()):
            usual = self._groups.get(replace(group, variant=""), {}) if group.variant else {}
            cells = {at: cell for at, cell in every_cell.items() if at not in usual or cell.exceeds(usual[at])}
            for places in _neighbourhoods(group, cells):
                yield self._finding(group, {place: cells[place] for place in places})

    def _finding(self, group: _Group, cells: dict[tuple[int, ...] | str, _Cell]) -> tuple[Finding, Witness]:
        first, *others = cells.values()
        total = _Cell(**vars(first))
        for cell in others:
            total.absorb(cell)
        if group.axes:
            region = describe(group.axes, (fine for cell in cells.values() for fine in product(*cell.extent)))
        else:
            region = " or ".join(map(str, cells))
        witness, kind = total.witness(), KINDS[group.kind - 1]
        wrt = [*group.wrt, None, None]
        named = {at if isinstance(at, str) else cell_name(group.axes, at): cell for at, cell in cells.items()}
        worst = {name: _rounded(cell.worst) for name, cell in named.items()}
        worst_fixed = {name: _rounded(cell.worst_fixed) for name, cell in named.items() if cell.worst_fixed}
        finding = Finding(
            kind=kind,
            severity=SEVERITIES[total.rank[0]],
            tolerated=kind in self.tolerated,
            count=total.count,
            region=region,
            span=None
            if total.span is None
            else [[*map(*pair)] for pair in zip(total.spellings, total.span, strict=True)],
            wrt=wrt[0],
            wrt2=wrt[1],
            error=total.error,
            budget=total.budget,
            cells=worst,
            seed_cells={name: worst_fixed.get(name) for name in worst if worst_fixed.get(name) != worst[name]},
            plainly_wrong=total.plainly_wrong,
            **{key: value for key, value in vars(witness).items() if key in Finding.__struct_fields__},
        )
        return finding, witness


def _greater(a: tuple[float, float], b: tuple[float, float]) -> tuple[float, float]:
    return max(a[0], b[0]), max(a[1], b[1])


def _rounded(worst: tuple[float, float]) -> tuple[float, float]:
    return round_up(worst[0], 4), round_up(worst[1], 4)


def _deferred(witness: Callable[[int], Witness], index: int) -> Callable[[], Witness]:
    return lambda: witness(index)


def _span(axes: Sequence[Axis], members: Array) -> Array | None:
    if not any(axis.of == "float" for axis in axes):
        return None
    return np.array([[np.fmin.reduce(a.values[members]), np.fmax.reduce(a.values[members])] for a in axes])


def _neighbourhoods(group: _Group, cells: dict[tuple[int, ...] | str, _Cell]) -> list[list[tuple[int, ...] | str]]:
    """A finding per label, and per run of neighbouring cells on one axis. On several axes, one for all."""
    places = sorted(cells)
    if len(group.axes) > 1:
        return [places] if places else []
    runs: list[list[tuple[int, ...] | str]] = []
    for place in places:
        if not isinstance(place, str) and runs and place[0] != NAN and runs[-1][-1] == (place[0] - 1,):
            runs[-1].append(place)
        else:
            runs.append([place])
    return runs


def round_up(value: float, digits: int = 2) -> float:
    """The least number of that many significant digits that is not below `value`."""
    mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
    nearest = float(f"{mantissa}e{exponent}")
    return nearest if nearest >= value else float(f"{float(mantissa) + 10 ** (1 - digits):.{digits - 1}f}e{exponent}")
