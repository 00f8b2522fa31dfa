"""What an earlier release could have found, so that an upgrade of this package alone fails no gate."""

from msgspec.structs import replace

from conformance.judge.tally import BLIND
from conformance.results import REVISION, SEVERITIES, Finding, Result

# The revision that brought each kind of finding, op or check. Those of the first are not listed.
INTRODUCED = {"bias": 2, "spread": 2, "not_judged": 2}


def is_newer(result: Result, revision: int) -> bool:
    """Whether that revision lacked the whole case."""
    return any(INTRODUCED.get(name, 1) > revision for name in (result.op, result.check))


def as_of(revision: int, finding: Finding, result: Result) -> Finding | None:
    """The finding as the rules and inputs of that revision would have given it, or None if they would not."""
    if is_newer(result, revision) or INTRODUCED.get(finding.kind, 1) > revision:
        return None
    earlier = next((key for key in map(str, range(revision, REVISION)) if key in finding.earlier), None)
    if earlier is None:
        return finding
    if not (cells := finding.earlier[earlier]):
        return None
    severity = max((severity for severity, _, _ in cells.values()), key=SEVERITIES.index)
    return replace(
        finding,
        severity=severity,
        plainly_wrong=finding.plainly_wrong and severity == "wrong",
        cells={name: (error, excess) for name, (_, error, excess) in cells.items()},
        seed_cells={name: worst for name, worst in finding.seed_cells.items() if name in cells},
        tails={},
    )


def result_as_of(revision: int, result: Result) -> Result:
    """The result as that revision would have given it, as far as that can be told."""
    if result.status == "error":
        return result
    findings = [f for finding in result.findings if (f := as_of(revision, finding, result))]
    earlier = replace(result, findings=findings)
    if revision == 1:
        blind = result.not_judged_why.get(BLIND, 0)
        earlier = replace(earlier, points=result.points + blind, not_judged=result.not_judged - blind, refused=[])
    if not any(not finding.tolerated for finding in findings):
        earlier.status = "pass" if earlier.points or (result.status == "pass") else "unsupported"
    return earlier
