"""Makes findings of a tally: neighbouring cells that fail in the same way are one."""

import copy
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, product
from typing import cast

from msgspec import structs

from conformance.judge.cells import Cell, Failures, Place, Worst
from conformance.judge.regions import ANYWHERE, NAN, describe, extent
from conformance.judge.scores import INACCURATE, KIND, round_up
from conformance.judge.shares import growth, shares_of, trimmed
from conformance.judge.tally import Tally
from conformance.results import SEVERITIES, Finding, Scalar

Members = dict[Place, tuple[Cell, Failures]]


@dataclass(frozen=True, order=True)
class _Group:
    """Only failures of one group can make a finding together."""

    wrt: tuple[int, ...]
    kind: int
    variant: str
    axes: tuple[str, ...]
    cause: str


def findings(tally: Tally, tolerated: Collection[str]) -> Iterator[tuple[Finding, Failures]]:
    """Each with the sum of its cells' failures, whose worst and mildest points are still to be explained."""
    groups: dict[_Group, Members] = {}
    for cell, found in chain(tally.failures(), failed_together(tally)):
        group = _Group(cell.wrt, KIND[found.kind], found.variant, cell.names, found.cause)
        groups.setdefault(group, {})[cell.place] = cell, found

    def tail(cell: Cell, found: Failures) -> list[int]:
        if found.counts_over is None or found.kind in tolerated:
            return []
        return [_points_in(tally, cell, found), *map(int, trimmed(found.counts_over))]

    def adds_to(usual: Members, cell: Cell, found: Failures) -> bool:
        """Whether a variant is worse there than the usual layout, or fails far more often."""
        if cell.place not in usual:
            return True
        other = usual[cell.place][1]
        if found.rank[0] > other.rank[0] or found.worst[0] > 2 * other.worst[0]:
            return True
        ours, theirs = tail(cell, found), tail(cell, other)
        return bool(ours and theirs and growth(ours, [shares_of([theirs])], lenient=False))

    for group, members in sorted(groups.items()):
        if group.variant:
            usual = groups.get(replace(group, variant=""), {})
            members = {place: member for place, member in members.items() if adds_to(usual, *member)}
        for places in _neighbourhoods(group, sorted(members)):
            together = [members[place] for place in places]
            finding, total = _finding(together)
            finding.tolerated = finding.kind in tolerated
            finding.standing = "tolerated" if finding.tolerated else "new"
            finding.tails = {cell.name: counts for cell, found in together if (counts := tail(cell, found))}
            finding.tails_in = group.variant if finding.tails else ""
            yield finding, total


def failed_together(tally: Tally) -> Iterator[tuple[Cell, Failures]]:
    """A pool's failure is left out if a cell of it, or for a variant's pool any cell, says the same."""
    breaches = {key: list(cell.moments.breaches()) for key, cell in tally.cells.items() if cell.moments}
    for key, cell in tally.cells.items():
        if not cell.moments or not breaches[key]:
            continue
        every = (name for name in breaches if (tally.cells[name].wrt, tally.cells[name].pooled) == (cell.wrt, None))
        said = {
            breach.kind for part in (() if cell.pooled is None else cell.pooled or every) for breach in breaches[part]
        }
        for breach in breaches[key]:
            if breach.kind not in said:
                error, excess = worst = breach.error, breach.excess
                witness = structs.replace(
                    cell.moments.witness, error=error, budget=error / excess, message=breach.message
                )
                yield cell, Failures(
                    kind=breach.kind, rank=(INACCURATE, True, excess), witness=witness, count=breach.count, worst=worst,
                    worst_fixed=worst,
                )  # fmt: skip


def _points_in(tally: Tally, cell: Cell, found: Failures) -> int:
    """How many of the points that `counts_over` is taken from lie in the cell."""
    if not found.cause:
        return cell.fixed_points.get(found.variant, 0)
    # A call that fails loses every derivative, and each of them has the same points.
    same_place = (other for other in tally.cells.values() if (other.place, other.axes) == (cell.place, cell.axes))
    return cell.lost_points + max(other.fixed_points.get("", 0) for other in same_place)


def _neighbourhoods(group: _Group, places: list[Place]) -> list[list[Place]]:
    """A finding per label, and per run of neighbouring cells on one axis. On several axes, one for all."""
    if len(group.axes) > 1 or group.cause:
        return [places] if places else []
    runs: list[list[Place]] = []
    for place in places:
        if not isinstance(place, str) and runs and place[0] != NAN and runs[-1][-1] == (place[0] - 1,):
            runs[-1].append(place)
        else:
            runs.append([place])
    return runs


def _finding(members: Sequence[tuple[Cell, Failures]]) -> tuple[Finding, Failures]:
    first, total = members[0][0], copy.copy(members[0][1])
    for _, found in members[1:]:
        total.absorb(found)
    named = {cell.name: found for cell, found in members}
    worst = {name: _rounded(found.worst) for name, found in named.items()}
    worst_fixed = {name: _rounded(found.worst_fixed) for name, found in named.items() if found.worst_fixed}
    span: list[list[Scalar]] = [
        [f"{float.fromhex(end):.0f}" if of == "integer" else end for end in ends]
        for (_, _, of), ends in zip(first.axes, total.span, strict=False)
    ]
    wrt = [*first.wrt, None, None]
    finding = Finding(
        kind=total.kind,
        severity=SEVERITIES[total.rank[0]],
        count=total.count,
        region=_region([cell for cell, _ in members]),
        span=span or None,
        wrt=wrt[0],
        wrt2=wrt[1],
        error=total.witness.error,
        budget=total.witness.budget,
        message=total.witness.message,
        cells=worst,
        seed_cells={name: worst_fixed.get(name) for name in worst if worst_fixed.get(name) != worst[name]},
        plainly_wrong=total.plainly_wrong,
    )
    if total.mildest:
        finding.remoteness = round_up(total.mildest.rank[2], 4)
        finding.least_magnitude = total.mildest.least_magnitude
    return finding, total


def _region(cells: Sequence[Cell]) -> str:
    if not cells[0].axes:
        labels = [cell.name for cell in cells]
        return ANYWHERE if ANYWHERE in labels else " or ".join(labels)
    boxes = (
        [extent(at, coarse=axis[1]) for at, axis in zip(cast(tuple[int, ...], c.place), c.axes, strict=True)]
        for c in cells
    )
    return describe(cells[0].names, (fine for box in boxes for fine in product(*box)))


def _rounded(worst: Worst) -> Worst:
    return round_up(worst[0], 4), round_up(worst[1], 4)
