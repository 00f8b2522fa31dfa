"""What an earlier release could have found, so that an upgrade of this package alone fails no gate."""

from msgspec.structs import replace

from conformance.catalog.forms import form_of
from conformance.catalog.tables import load_catalog
from conformance.inputs.harder import ALL_SMALL
from conformance.judge.tally import BLIND
from conformance.results import REVISION, SECOND_ORDER, SEVERITIES, Finding, Result

# The revision that brought each kind of finding. Those of the first are not listed.
INTRODUCED = {"bias": 2, "spread": 2, "not_judged": 2}
# Revision 3 gave the reductions these sizes, and zeta other inputs altogether.
_SIZES_OF_3 = (", vector", ", long rows", ", fused transpose")
_REDONE_IN_3 = ("zeta",)
_FORMER_FLOOR_DIVIDE_ULP = 2  # in 16 bits


def first_revision(result: Result) -> int:
    """The one that brought the case."""
    op = load_catalog().ops.get(result.op)
    if result.compared:
        return 1
    if result.check == "jvp2" or op is None:
        return 3 if result.check == "jvp2" else 1
    if form := form_of(result.op, result.dtype, result.params):
        return max(form.op.since, 3)
    if result.params.get("call") == "bounds":
        return 4
    if op.family == "elementwise":
        return 3 if result.params else op.since
    return 3 if result.check in SECOND_ORDER or "ord" in result.params else op.since


def is_newer(result: Result, revision: int) -> bool:
    """Whether that revision lacked the whole case."""
    return first_revision(result) > revision


def _before_revision_3(finding: Finding, result: Result) -> Finding | None:
    """Without the cells that only its inputs and budgets reach."""
    if result.compared:
        cells = {name: worst for name, worst in finding.cells.items() if not name.startswith(ALL_SMALL)}
        if cells == finding.cells:
            return finding
        # The severity may be the new input's alone.
        return replace(finding, cells=cells, severity="minor") if cells else None
    if result.op in _REDONE_IN_3 or all(part.endswith(_SIZES_OF_3) for part in finding.region.split(" or ")):
        return None
    is_narrow = result.dtype in ("float16", "bfloat16")
    if not is_narrow or (result.op, result.check, finding.kind) != ("floor_divide", "forward", "accuracy"):
        return finding
    cells = {name: worst for name, worst in finding.cells.items() if worst[0] > _FORMER_FLOOR_DIVIDE_ULP}
    return replace(finding, cells=cells, tails={}) if cells else None


def as_of(revision: int, finding: Finding, result: Result) -> Finding | None:
    """The finding as the rules and inputs of that revision would have given it, or None if they would not."""
    if is_newer(result, revision) or INTRODUCED.get(finding.kind, 1) > revision:
        return None
    if revision < 3:
        if not (reached := _before_revision_3(finding, result)):
            return None
        finding = reached
    # Revisions 1 and 2 both let a derivative be lost where the value overflows.
    is_lost_slope = finding.kind == "nonfinite" and result.check != "forward" and revision == 2
    earlier = next((key for key in map(str, range(revision - is_lost_slope, REVISION)) if key in finding.earlier), None)
    if earlier is None:
        # More of a cell's points may fail now, with its worst error as it was.
        return replace(finding, tails={}) if is_lost_slope and not result.compared else finding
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
