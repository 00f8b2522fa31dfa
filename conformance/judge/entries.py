"""A baseline's entries: how they are made from a finding, and whether they cover one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

from msgspec import Meta, structs

from conformance.files import FrozenRecord
from conformance.judge import shares
from conformance.judge.regions import Region, region_of
from conformance.judge.scores import SLACK, round_up
from conformance.judge.together import EXPLAINED_FROM, TOGETHER_SLACK
from conformance.results import ERROR_CAP, SEVERITIES, TOGETHER, Finding, Result, Severity

CAP_OVER_WORST = 2

_region = lru_cache(1024)(Region)


class Entry(FrozenRecord, kw_only=True, frozen=True, omit_defaults=True):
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
        return self.kind == finding.kind and self.wrt == _wrt(finding) and self.cause in ("", finding.cause)

    def reaches(self, cell: str) -> bool:
        return cell == self.region or cell in _region(self.region)

    def __str__(self) -> str:
        return f"{self.kind}{f' wrt {list(self.wrt)}' if self.wrt else ''} at {self.region}"


@dataclass(frozen=True)
class Leniency:
    """How a run differs from the recorded one."""

    moved: bool = False  # another seed or CPU, under the same budgets
    thinning: int = 1  # it tried one input in this many


SAME = Leniency()


def _wrt(finding: Finding) -> tuple[int, ...]:
    return tuple(index for index in (finding.wrt, finding.wrt2) if index is not None)


def _in_budgets(finding: Finding) -> bool:
    # In ULP, the error of a sum that cancels is a matter of chance.
    return finding.array is not None or finding.kind in TOGETHER


def objection(finding: Finding, entries: Sequence[Entry], leniency: Leniency = SAME) -> str | None:
    """Why the finding is not covered, or None if it is."""
    similar = [entry for entry in entries if entry.concerns(finding)]
    together = finding.kind in TOGETHER
    lenient = leniency != SAME if together else leniency.moved and finding.kind == "accuracy"
    matched, grown, unlisted = [], None, False
    for cell, (error, excess) in (finding.cells or {finding.region: (finding.error or 0.0, ERROR_CAP)}).items():
        here = [entry for entry in similar if entry.reaches(cell)]
        matched += here
        if lenient and excess <= (TOGETHER_SLACK if together else SLACK) and finding.severity != "wrong":
            continue
        if together and _failed_one_by_one(finding, cell, entries):
            continue
        if not here:
            unlisted = True
            break
        cap = max(ERROR_CAP if entry.cap is None else entry.cap for entry in here)
        size, unit = (excess, "budgets") if _in_budgets(finding) else (error, "ULP")
        if size > cap * (SLACK / CAP_OVER_WORST if lenient else 1):
            return f"its error of {size:.3g} {unit} is over the baseline's cap of {cap:.3g}"
        if cell in finding.tails and all(entry.shares for entry in here):
            recorded = [entry.shares for entry in here if entry.shares_in in ("", finding.tails_in)] or [(0.0,)]
            grown = grown or shares.growth(
                finding.tails[cell], recorded, lenient=leniency.moved, thinning=leniency.thinning
            )
    if unlisted:
        return "in a region that the baseline does not list" if similar else _absence(finding, entries)
    severer = all(SEVERITIES.index(entry.severity) < SEVERITIES.index(finding.severity) for entry in matched)
    if severer and not together and (finding.plainly_wrong or not lenient):
        return f"now {finding.severity}, which is worse than in the baseline"
    return grown


def _absence(finding: Finding, entries: Sequence[Entry]) -> str:
    causes = sorted({entry.cause for entry in entries if entry.kind == finding.kind and entry.cause})
    return "not in the baseline" + f", which has only {', '.join(causes)}" * bool(causes)


def _failed_one_by_one(finding: Finding, cell: str, entries: Sequence[Entry]) -> bool:
    """Points that failed alone, and now fail only together, have got better."""
    return any(
        entry.kind == "accuracy"
        and entry.wrt == _wrt(finding)
        and entry.reaches(cell)
        and (entry.shares[0] >= EXPLAINED_FROM[finding.kind] if entry.shares else entry.cap is None)
        for entry in entries
    )


def entries_for(finding: Finding, result: Result, *, tailed: bool) -> list[Entry]:
    """One for the cells where failing is rare, and others for those where it is common.

    `tailed` says that the result is of a run that counts its failing points by cell.
    """
    classes: dict[int, list[str]] = {}
    for cell in finding.cells:
        classes.setdefault(shares.commonness(finding.tails[cell]) if cell in finding.tails else 0, []).append(cell)
    if len(classes) < 2:
        return [_entry(finding, result, list(finding.cells), finding.region, tailed)]
    return [_entry(finding, result, cells, region_of(cells), tailed) for cells in classes.values()]


def _entry(finding: Finding, result: Result, cells: Sequence[str], region: str, tailed: bool) -> Entry:
    cap = None
    if finding.kind in ("accuracy", *TOGETHER):
        worst = max((finding.cells[cell][_in_budgets(finding)] for cell in cells), default=0.0)
        # Results from elsewhere may give no error but the witness's, or the case's own.
        worst = worst or (not finding.array and finding.error) or result.max_ulp or 0.0
        cap = round_up(CAP_OVER_WORST * worst) if worst else None
    measured = (finding.error is not None or bool(finding.tails)) and finding.kind not in (*TOGETHER, "property")
    found = shares.shares_of(finding.tails[c] for c in cells if c in finding.tails) if measured and tailed else ()
    return Entry(
        kind=finding.kind, severity=finding.severity, wrt=_wrt(finding), cause=finding.cause, region=region, cap=cap,
        shares=found, shares_in=finding.tails_in if any(found) else "",
    )  # fmt: skip


def in_order(entries: Iterable[Entry]) -> list[Entry]:
    return sorted(
        entries, key=lambda e: (e.kind, e.wrt, e.region, e.severity, e.cap or 0, e.shares, e.shares_in, e.cause)
    )


def notes(entries: Sequence[Entry]) -> dict[str, str]:
    """The `reason` and `url` of all of these entries."""
    reasons = dict.fromkeys(part for entry in entries for part in entry.reason.split("; ") if part)
    urls = dict.fromkeys(part for entry in entries for part in entry.url.split())
    return {"reason": "; ".join(reasons), "url": " ".join(urls)}


def with_notes_of(entry: Entry, earlier: Sequence[Entry]) -> Entry:
    """With what people wrote on the earlier entries of the same fault."""
    region = Region(entry.region)
    alike = (other for other in earlier if (other.kind, other.wrt) == (entry.kind, entry.wrt))
    same = [other for other in alike if other.cause in ("", entry.cause) and region.overlaps(Region(other.region))]
    return structs.replace(entry, **notes(same))
