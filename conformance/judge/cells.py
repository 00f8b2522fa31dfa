"""The failing points of each cell of the grid, and the findings that neighbouring cells make."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np

from conformance.formats import Array
from conformance.judge.regions import ANYWHERE, NAN, cell_name, describe
from conformance.judge.scores import round_up
from conformance.judge.shares import growth, shares_of, trimmed
from conformance.results import KINDS, SEVERITIES, ArrayWitness, Finding, Scalar

Place = tuple[int, ...] | str  # a cell of each axis, or a label
Worst = tuple[float, float]  # the greatest error, and the greatest error over its budget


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
class Cell:
    """The failing points of one kind in one cell of the grid."""

    rank: tuple[int, bool, float]  # of the worst point: severity, plainness, error over budget
    error: float | None
    budget: float | None
    witness: Callable[[], Witness]
    count: int = 1
    worst: Worst = (0.0, 0.0)
    worst_fixed: Worst | None = (0.0, 0.0)  # of the points that no seed moves, if any fails
    former: tuple[int, float, float] | None = None  # severity and `worst` by the rules of revision 1, if any fails
    counts_over: Array | None = None  # see `shares`
    plainly_wrong: bool = False
    span: Array | None = None
    spellings: Sequence[Callable[[float], str]] = ()  # of the span's ends, per axis
    extent: Sequence[frozenset[int]] = ()

    def exceeds(self, other: "Cell") -> bool:
        return self.rank[0] > other.rank[0] or self.worst[0] > 2 * other.worst[0]

    def absorb(self, other: "Cell") -> None:
        if other.rank > self.rank:
            self.rank, self.error, self.budget, self.witness = (other.rank, other.error, other.budget, other.witness)
        self.count += other.count
        self.worst = _greater(self.worst, other.worst)
        self.plainly_wrong |= other.plainly_wrong
        if other.worst_fixed:
            self.worst_fixed = _greater(self.worst_fixed or other.worst_fixed, other.worst_fixed)
        if other.former:
            ours = self.former or other.former
            self.former = max(ours[0], other.former[0]), *_greater(ours[1:], other.former[1:])
        if other.counts_over is not None:
            self.counts_over = other.counts_over + (0 if self.counts_over is None else self.counts_over)
        if self.span is not None and other.span is not None:
            least, greatest = (np.fmin(self.span[:, 0], other.span[:, 0]), np.fmax(self.span[:, 1], other.span[:, 1]))
            self.span = np.stack([least, greatest], axis=1)


@dataclass(frozen=True, order=True)
class Group:
    """Only cells of one group can make a finding together."""

    wrt: tuple[int, ...]
    kind: int
    variant: str
    axes: tuple[str, ...]
    cause: str = ""  # of failed calls, which make one finding wherever they are


def findings(
    groups: Mapping[Group, Mapping[Place, Cell]], points: Callable[[Group, Place], int], tolerated: Collection[str]
) -> Iterator[tuple[Finding, Witness]]:
    """`points` says how many of the points that `counts_over` is taken from lie in a cell."""

    def tail(group: Group, place: Place) -> list[int]:
        if (counts := groups[group][place].counts_over) is None or KINDS[group.kind - 1] in tolerated:
            return []
        return [points(group, place), *map(int, trimmed(counts.tolist()))]

    def adds_to(usual: Group, variant: Group, place: Place) -> bool:
        """Whether the variant is worse there, or fails far more often."""
        if place not in groups.get(usual, {}) or groups[variant][place].exceeds(groups[usual][place]):
            return True
        ours, theirs = tail(variant, place), tail(usual, place)
        return bool(ours and theirs and growth(ours, [shares_of([theirs])], lenient=False))

    for group, every_cell in sorted(groups.items()):
        usual = replace(group, variant="")
        cells = {at: cell for at, cell in every_cell.items() if not group.variant or adds_to(usual, group, at)}
        for places in _neighbourhoods(group, cells):
            finding, witness = _finding(group, {place: cells[place] for place in places})
            finding.tolerated = finding.kind in tolerated
            finding.tails = {_name(group, place): found for place in places if (found := tail(group, place))}
            finding.tails_in = group.variant if finding.tails else ""
            yield finding, witness


def _name(group: Group, place: Place) -> str:
    return place if isinstance(place, str) else cell_name(group.axes, place)


def _finding(group: Group, cells: dict[Place, Cell]) -> tuple[Finding, Witness]:
    first, *others = cells.values()
    total = Cell(**vars(first))
    for cell in others:
        total.absorb(cell)
    if group.axes:
        region = describe(group.axes, (fine for cell in cells.values() for fine in product(*cell.extent)))
    else:
        region = ANYWHERE if ANYWHERE in cells else " or ".join(map(str, cells))
    witness, wrt = total.witness(), [*group.wrt, None, None]
    named = {_name(group, at): cell for at, cell in cells.items()}
    worst = {name: _rounded(cell.worst) for name, cell in named.items()}
    worst_fixed = {name: _rounded(cell.worst_fixed) for name, cell in named.items() if cell.worst_fixed}
    former = {name: (SEVERITIES[c.former[0]], *_rounded(c.former[1:])) for name, c in named.items() if c.former}
    unchanged = all(cell.former == (cell.rank[0], *cell.worst) for cell in cells.values())
    finding = Finding(
        kind=KINDS[group.kind - 1],
        severity=SEVERITIES[total.rank[0]],
        count=total.count,
        region=region,
        span=None if total.span is None else [[*map(*pair)] for pair in zip(total.spellings, total.span, strict=True)],
        wrt=wrt[0],
        wrt2=wrt[1],
        error=total.error,
        budget=total.budget,
        cells=worst,
        seed_cells={name: worst_fixed.get(name) for name in worst if worst_fixed.get(name) != worst[name]},
        plainly_wrong=total.plainly_wrong,
        earlier={} if unchanged else {"1": former},
        **{key: value for key, value in vars(witness).items() if key in Finding.__struct_fields__},
    )
    return finding, witness


def _greater(a: Worst, b: Worst) -> Worst:
    return max(a[0], b[0]), max(a[1], b[1])


def _rounded(worst: Worst) -> Worst:
    return round_up(worst[0], 4), round_up(worst[1], 4)


def _neighbourhoods(group: Group, cells: Mapping[Place, Cell]) -> list[list[Place]]:
    """A finding per label, and per run of neighbouring cells on one axis. On several axes, one for all."""
    places = sorted(cells)
    if len(group.axes) > 1 or group.cause:
        return [places] if places else []
    runs: list[list[Place]] = []
    for place in places:
        if not isinstance(place, str) and runs and place[0] != NAN and runs[-1][-1] == (place[0] - 1,):
            runs[-1].append(place)
        else:
            runs.append([place])
    return runs
