"""What a tally keeps of one cell of the grid."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
from msgspec import structs

from conformance.files import Record
from conformance.formats import Array, hexadecimal
from conformance.judge.limits import SLACK
from conformance.judge.ordinary import least_magnitude, remoteness
from conformance.judge.regions import Axis, cell_name
from conformance.judge.scored import Point, Scored
from conformance.judge.scores import WRONG
from conformance.judge.shares import counts_over
from conformance.judge.together import Moments
from conformance.results import KINDS

Place = tuple[int, ...] | str  # a cell of each axis, or a label
Worst = tuple[float, float]  # the greatest error, and the greatest error over its budget


class MildestPoint(Record):
    """Of some failing points, the one nearest to ordinary inputs."""

    # The least wins: whether it is not ordinary, whether it is not plain, its arguments' greatest and total remoteness.
    rank: tuple[bool, bool, float, float]
    point: Point
    severity: int
    least_magnitude: str  # over all the points, in hexadecimal
    plainly_wrong: bool = False

    @property
    def gravity(self) -> int:
        return self.severity + self.plainly_wrong

    def merged(self, other: "MildestPoint") -> "MildestPoint":
        least = min(self.least_magnitude, other.least_magnitude, key=float.fromhex)
        return structs.replace(other if other.rank < self.rank else self, least_magnitude=least)


class Failures(Record, kw_only=True):
    """The failing points of one kind in one cell."""

    kind: str
    variant: str = ""
    cause: str = ""  # of failed calls, which make one finding wherever they are
    rank: tuple[int, bool, float]  # of the witness: severity, plainness, error over budget
    witness: Point
    count: int = 1
    worst: Worst = (0.0, 0.0)
    worst_fixed: Worst | None = (0.0, 0.0)  # of the points that no seed moves, if any fails
    counts_over: list[int] | None = None  # see `shares`
    plainly_wrong: bool = False
    span: list[tuple[str, str]] = []  # for each axis, in hexadecimal
    # None for a label or a failed call, and if some of the points were saved by a release that did not keep it.
    mildest: MildestPoint | None = None
    gravest_ordinary: MildestPoint | None = None  # the mildest of the gravest ordinary points, if any fails

    def absorb(self, other: "Failures") -> None:
        self.mildest = self.mildest and other.mildest and self.mildest.merged(other.mildest)
        ordinary = filter(None, (self.gravest_ordinary, other.gravest_ordinary))
        self.gravest_ordinary = min(ordinary, key=lambda each: (-each.gravity, each.rank), default=None)
        if other.rank > self.rank:
            self.rank, self.witness = other.rank, other.witness
        self.count += other.count
        self.worst = _greater(self.worst, other.worst)
        self.plainly_wrong |= other.plainly_wrong
        if other.worst_fixed:
            self.worst_fixed = _greater(self.worst_fixed or other.worst_fixed, other.worst_fixed)
        if other.counts_over:
            self.counts_over = [a + b for a, b in zip_longest(self.counts_over or (), other.counts_over, fillvalue=0)]
        pairs = zip(self.span, other.span, strict=True)
        self.span = [span_of(np.array([*map(float.fromhex, (*ours, *theirs))])) for ours, theirs in pairs]


def failures_of(scored: Scored, trial: int, index: Array) -> Failures:
    """Of failing points that share a kind and a cell, the worst first."""
    scores = scored.scores[index]
    error, excess = scores.error, scores.excess
    fixed = np.ones(len(index), bool) if scored.moved is None else ~scored.moved[index]
    with np.errstate(over="ignore"):
        far_off = (scores.severity == WRONG) & (scores.distance > SLACK * scores.wrong_from)
    found = Failures(
        kind=KINDS[scores.kind[0] - 1],
        variant=scored.variant,
        rank=(int(scores.severity[0]), scored.plain is None or bool(scored.plain[index[0]]), float(excess[0])),
        witness=scored.point(trial, int(index[0])),
        count=len(index) if scored.weights is None else int(scored.weights[index].sum()),
        worst=(float(error.max()), float(excess.max())),
        worst_fixed=(float(error[fixed].max()), float(excess[fixed].max())) if fixed.any() else None,
        plainly_wrong=bool(far_off[fixed].any()),
    )
    if not isinstance(scored.where, str) and any(axis.of == "float" for axis in scored.where):
        found.span = [span_of(axis.values[index]) for axis in scored.where]
    if scored.where and not isinstance(scored.where, str):
        found.mildest, found.gravest_ordinary = _mildest(scored, scored.where, trial, index, far_off)
    elif scored.has_ordinary_inputs:
        rank, severity = (False, False, 0.0, 0.0), found.rank[0]
        found.gravest_ordinary = MildestPoint(rank, found.witness, severity, hexadecimal(0.0), bool(far_off.any()))
    if sampling := scored.sampling:
        found.counts_over = counts_over(excess[np.broadcast_to(sampling.fixed, len(scored.scores))[index]]).tolist()
    return found


def _mildest(
    scored: Scored, axes: Sequence[Axis], trial: int, index: Array, far_off: Array
) -> tuple[MildestPoint, MildestPoint | None]:
    """Of all the points, and of the gravest ordinary ones."""
    each = remoteness(axes, index)
    greatest, total, severity = each.max(axis=0), each.sum(axis=0), scored.scores.severity[index]
    odd = np.zeros(len(index), bool) if scored.plain is None else ~scored.plain[index]
    least, order = hexadecimal(least_magnitude(axes, index)), np.lexsort((total, greatest, odd, greatest > 1))

    def point(at: int) -> MildestPoint:
        rank = bool(greatest[at] > 1), bool(odd[at]), float(greatest[at]), float(total[at])
        return MildestPoint(rank, scored.point(trial, int(index[at])), int(severity[at]), least, bool(far_off[at]))

    ordinary = order[greatest[order] <= 1]
    return point(order[0]), point(ordinary[(severity + far_off)[ordinary].argmax()]) if ordinary.size else None


class Cell(Record, kw_only=True):
    """The points of one derivative, or of the value, in one cell."""

    wrt: tuple[int, ...]
    place: Place
    axes: tuple[tuple[str, bool, str], ...] = ()  # the `name`, `coarse` and `of` of each
    failures: dict[str, Failures] = {}
    fixed_points: dict[str, int] = {}  # judged points that no seed moves, by variant
    lost_points: int = 0  # in parts of a call that failed
    moments: Moments | None = None
    pooled: set[str] | None = None  # for a pool, the keys of the cells that it is made of

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name, _, _ in self.axes)

    @property
    def name(self) -> str:
        return cell_name(self.names, self.place)

    def add_failures(self, found: Failures) -> None:
        if (kept := self.failures.setdefault(f"{found.kind} {found.variant} {found.cause}", found)) is not found:
            kept.absorb(found)

    def add_fixed_points(self, variant: str, count: int) -> None:
        self.fixed_points[variant] = self.fixed_points.get(variant, 0) + count

    def add_moments(self, moments: Moments) -> None:
        self.moments = self.moments + moments if self.moments else moments

    def absorb(self, other: "Cell") -> None:
        for found in other.failures.values():
            self.add_failures(found)
        for variant, count in other.fixed_points.items():
            self.add_fixed_points(variant, count)
        self.lost_points += other.lost_points
        if other.moments:
            self.add_moments(other.moments)
        if other.pooled is not None:
            self.pooled = other.pooled | (self.pooled or set())


def span_of(values: Array) -> tuple[str, str]:
    return hexadecimal(np.fmin.reduce(values)), hexadecimal(np.fmax.reduce(values))


def _greater(a: Worst, b: Worst) -> Worst:
    return max(a[0], b[0]), max(a[1], b[1])
