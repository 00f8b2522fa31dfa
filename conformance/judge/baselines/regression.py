"""Did it get worse? The gate asks that of a baseline's entries, and `diff` of entries made from earlier results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from conformance.judge import shares
from conformance.judge.baselines.entries import CAP_OVER_WORST, BaselineEntry, in_budgets
from conformance.judge.limits import EXPLAINED_FROM, SLACK, TOGETHER_SLACK
from conformance.judge.scores import CORRECTLY_ROUNDED
from conformance.results import ERROR_CAP, SEVERITIES, TOGETHER, Finding


@dataclass(frozen=True)
class Slack:
    """How a run differs from the recorded one."""

    moved: bool = False  # another seed or CPU, under the same budgets
    thinning: int = 1  # it tried one input in this many
    compared: bool = False  # the result is one of `compare`


SAME = Slack()
# The kinds that say only that errors are too large. Near its limits, `compare` finds one or another by chance.
BY_SIZE = ("accuracy", *TOGETHER)
# The values of such a call are judged all the same.
_HIDE_NO_VALUE = ("dtype", "mutation", "nondeterminism", "memory")


@dataclass(frozen=True)
class Regression:
    how: Literal["new", "spread", "severity", "error", "share"]
    entries: Sequence[BaselineEntry] = ()  # those that it is worse than
    size: float = 0.0  # for an error, in the unit of their caps
    words: str = ""  # for a share


def regression(
    finding: Finding,
    entries: Sequence[BaselineEntry],
    leniency: Slack = SAME,
    beside: Sequence[Finding] | None = None,
) -> Regression | None:
    """How the finding goes beyond what is known, or None if it does not.

    Given all the findings `beside` it, a milder fault in the place of a graver one that is gone is no regression.
    """
    similar = [entry for entry in entries if entry.concerns(finding)]
    cells = finding.cells or {finding.region: _of_the_witness(finding)}
    gone = [] if beside is None else [entry for entry in entries if _is_graver_and_gone(entry, finding, beside)]
    replaced = {cell for cell in cells if any(_took_the_place_of(entry, finding, cell) for entry in gone)}
    together = finding.kind in TOGETHER
    lenient = leniency != SAME if together else leniency.moved and finding.kind == "accuracy"
    near_the_limit = (TOGETHER_SLACK if together else SLACK) if finding.severity != "wrong" else -1.0
    if leniency.compared:
        # All of its inputs move with the seed, and in 16 bits an error that is just over its limit is `wrong`.
        lenient, near_the_limit = leniency.moved and finding.kind in BY_SIZE, SLACK
    matched, grown = [], None
    for cell, (error, excess) in cells.items():
        here = [entry for entry in similar if entry.reaches(cell)]
        matched += here
        if lenient and excess <= near_the_limit:
            continue
        if cell in replaced or (together and _failed_one_by_one(finding, cell, entries)):
            continue
        if leniency.compared and lenient and not here and _is_known_by_another_kind(finding, cell, entries):
            continue
        if not here:
            return Regression("spread" if similar else "new", similar)
        widest = max(here, key=lambda entry: ERROR_CAP if entry.cap is None else entry.cap)
        size = excess if in_budgets(finding) else error
        if widest.cap is not None and size > widest.cap * (SLACK / CAP_OVER_WORST if lenient else 1):
            return Regression("error", [widest], size)
        if cell in finding.tails and all(entry.shares for entry in here):
            recorded = [entry.shares for entry in here if entry.shares_in in ("", finding.tails_in)] or [(0.0,)]
            grown = grown or shares.growth(
                finding.tails[cell], recorded, lenient=leniency.moved, thinning=leniency.thinning
            )
    severer = all(_rank(entry) < _rank(finding) for entry in matched) and len(replaced) < len(cells)
    if severer and not together and (finding.plainly_wrong or not lenient):
        return Regression("severity", matched)
    return Regression("share", words=grown) if grown else None


def _rank(fault: BaselineEntry | Finding) -> int:
    return SEVERITIES.index(fault.severity)


def _of_the_witness(finding: Finding) -> tuple[float, float]:
    if finding.error is None:
        return 0.0, ERROR_CAP
    return finding.error, finding.error / max(finding.budget or 0.0, CORRECTLY_ROUNDED)


def _is_graver_and_gone(entry: BaselineEntry, finding: Finding, beside: Sequence[Finding]) -> bool:
    # A call that failed outright hid every derivative.
    hid_it = entry.wrt in ((), finding.derivative) and _rank(entry) > _rank(finding)
    return hid_it and entry.kind not in _HIDE_NO_VALUE and all(other.kind != entry.kind for other in beside)


def _took_the_place_of(entry: BaselineEntry, finding: Finding, cell: str) -> bool:
    """A graver fault at a few points says nothing of the rest of their cell."""
    if not entry.reaches(cell) or not (entry.shares and cell in finding.tails):
        return entry.reaches(cell)
    return not shares.growth(finding.tails[cell], [entry.shares[:1]], lenient=False)


def _is_known_by_another_kind(finding: Finding, cell: str, entries: Sequence[BaselineEntry]) -> bool:
    """`compare` reports the spread and the bias only if no single element fails, which may go either way."""
    return finding.kind in TOGETHER and any(
        entry.kind in BY_SIZE and entry.wrt == finding.derivative and entry.reaches(cell) and entry.kind != "bias"
        for entry in entries
    )


def _failed_one_by_one(finding: Finding, cell: str, entries: Sequence[BaselineEntry]) -> bool:
    """Points that failed alone, and now fail only together, have got better."""
    return any(
        entry.kind == "accuracy"
        and entry.wrt == finding.derivative
        and entry.reaches(cell)
        and (entry.shares[0] >= EXPLAINED_FROM[finding.kind] if entry.shares else entry.cap is None)
        for entry in entries
    )
