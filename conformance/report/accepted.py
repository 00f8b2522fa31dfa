"""What `conformance baseline` has just accepted or dropped, so that nobody accepts a fault unseen."""

from collections.abc import Iterator, Sequence

from conformance.judge.baselines.baseline import Baseline
from conformance.judge.baselines.regression import regression
from conformance.report.findings import gravity
from conformance.report.terminal import finding_line
from conformance.report.text import counted, printable, shorten
from conformance.results import Finding, Result, Run

_LISTED = 20
_WIDTH = 240


def newly_accepted(runs: Sequence[Run], earlier: Baseline) -> list[str]:
    """The findings that `earlier` does not cover, the gravest first."""
    found = [(pair, run.environment) for run in runs for pair in _uncovered(run, earlier)]
    found.sort(key=lambda each: gravity(*each[0])[1:], reverse=True)
    lines = [finding_line(*pair, environment) for pair, environment in found[:_LISTED]]
    return [f"Newly accepted: {counted(len(found), 'finding')}", *listing(lines, len(found))]


def _uncovered(run: Run, baseline: Baseline) -> Iterator[tuple[Result, Finding]]:
    for result in run.results:
        for finding in result.findings:
            is_a_fault = not finding.tolerated and finding.kind != "not_judged"
            if is_a_fault and regression(finding, baseline.applying_to(result)):
                yield result, finding


def listing(lines: Sequence[str], total: int) -> list[str]:
    shown = [f"  {printable(shorten(line, _WIDTH))}" for line in lines[:_LISTED]]
    return [*shown, f"  and {total - len(shown):,} more"] if total > len(shown) else shown
