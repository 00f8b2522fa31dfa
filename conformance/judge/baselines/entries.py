"""A baseline's entries: how they are made from a finding."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Annotated

from msgspec import Meta, structs

from conformance.files import FrozenRecord
from conformance.judge import shares
from conformance.judge.regions import Region, region_of
from conformance.judge.scores import round_up
from conformance.results import TOGETHER, Finding, Result, Severity

CAP_OVER_WORST = 2
# The kinds of input of `compare` share an entry only if their errors are within this factor of each other.
SIZES_APART = 4

_region = lru_cache(1024)(Region)


class BaselineEntry(FrozenRecord, kw_only=True, frozen=True, omit_defaults=True):
    kind: str
    severity: Severity
    wrt: tuple[int, ...] = ()
    cause: str = ""  # as a finding's; without one, any
    region: str
    # In ULP, but in budgets for whole arrays and for points that were judged together.
    cap: Annotated[float, Meta(ge=0)] | None = None
    shares: tuple[Annotated[float, Meta(ge=0, le=1)], ...] = ()  # see `judge.shares`; without them, any
    shares_in: str = ""  # the layout that they hold for, if it is not the usual one
    reason: str = ""
    url: str = ""

    def concerns(self, finding: Finding) -> bool:
        return self.kind == finding.kind and self.wrt == finding.derivative and self.cause in ("", finding.cause)

    def reaches(self, cell: str) -> bool:
        """`cell` may also be a whole region, as it is for a finding that lists no cells."""
        return cell == self.region or cell in _region(self.region)

    def __str__(self) -> str:
        return f"{self.kind}{f' wrt {list(self.wrt)}' if self.wrt else ''} at {self.region}"


def in_budgets(finding: Finding) -> bool:
    # In ULP, the error of a sum that cancels is a matter of chance.
    return finding.array is not None or finding.kind in TOGETHER


def entries_for(finding: Finding, result: Result, *, tailed: bool) -> list[BaselineEntry]:
    """One for the cells where failing is rare, and others for those where it is common.

    `tailed` says that the result is of a run that counts its failing points by cell.
    """
    classes: dict[tuple[int, int], list[str]] = {}
    for cell, (_, excess) in finding.cells.items():
        commonness = shares.commonness(finding.tails[cell]) if cell in finding.tails else 0
        size = int(math.log(max(excess, 1), SIZES_APART)) if result.compared else 0
        classes.setdefault((commonness, size), []).append(cell)
    if len(classes) < 2:
        return [entry_for(finding, result, list(finding.cells), finding.region, tailed=tailed)]
    return [entry_for(finding, result, cells, region_of(cells), tailed=tailed) for cells in classes.values()]


def entry_for(finding: Finding, result: Result, cells: Sequence[str], region: str, *, tailed: bool) -> BaselineEntry:
    cap = None
    if finding.kind in ("accuracy", *TOGETHER):
        worst = max((finding.cells[cell][in_budgets(finding)] for cell in cells), default=0.0)
        # Results from elsewhere may give no error but the witness's, or the case's own.
        worst = worst or (not finding.array and finding.error) or result.max_ulp or 0.0
        cap = round_up(CAP_OVER_WORST * worst) if worst else None
    measured = (finding.error is not None or bool(finding.tails)) and finding.kind not in (*TOGETHER, "property")
    found = shares.shares_of(finding.tails[c] for c in cells if c in finding.tails) if measured and tailed else ()
    return BaselineEntry(
        kind=finding.kind, severity=finding.severity, wrt=finding.derivative, cause=finding.cause, region=region,
        cap=cap, shares=found, shares_in=finding.tails_in if any(found) else "",
    )  # fmt: skip


def in_order(entries: Iterable[BaselineEntry]) -> list[BaselineEntry]:
    return sorted(
        entries, key=lambda e: (e.kind, e.wrt, e.region, e.severity, e.cap or 0, e.shares, e.shares_in, e.cause)
    )


def notes(entries: Sequence[BaselineEntry]) -> dict[str, str]:
    """The `reason` and `url` of all of these entries."""
    reasons = dict.fromkeys(part for entry in entries for part in entry.reason.split("; ") if part)
    urls = dict.fromkeys(part for entry in entries for part in entry.url.split())
    return {"reason": "; ".join(reasons), "url": " ".join(urls)}


def with_notes_of(entry: BaselineEntry, earlier: Sequence[BaselineEntry]) -> BaselineEntry:
    """With what people wrote on the earlier entries of the same fault."""
    region = Region(entry.region)
    alike = (other for other in earlier if (other.kind, other.wrt) == (entry.kind, entry.wrt))
    same = [other for other in alike if other.cause in ("", entry.cause) and region.overlaps(Region(other.region))]
    return structs.replace(entry, **notes(same))
