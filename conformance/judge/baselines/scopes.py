"""What a baseline can say of a run that has another scope than it was recorded with."""

import math

from msgspec.structs import replace

from conformance.inputs.scope import as_options
from conformance.results import TOGETHER, Finding, Result, Scope

NO_VALUE_IN_RANGE = "the op has no finite value in the range"
NO_INPUT_IN_SCOPE = "no input in the scope could be judged"
_FOR_WANT_OF_INPUTS = (NO_VALUE_IN_RANGE, NO_INPUT_IN_SCOPE, "zeros would meet every budget")


def in_words(scope: Scope) -> str:
    return " ".join(as_options(scope)) or "no restriction"


def covers(wide: Scope, narrow: Scope) -> bool:
    """Whether every input that `narrow` allows is one that `wide` allows."""

    def ends(scope: Scope, argument: str) -> tuple[float, float]:
        return scope.range_of(argument) or (-math.inf, math.inf)

    pairs = [(ends(wide, name), ends(narrow, name)) for name in ("", *wide.argument_ranges, *narrow.argument_ranges)]
    return (
        all(outer[0] <= inner[0] and inner[1] <= outer[1] for outer, inner in pairs)
        and wide.finite_only <= (narrow.finite_only or narrow.range is not None)
        and wide.no_broadcasting <= narrow.no_broadcasting
        and wide.contiguous_only <= narrow.contiguous_only
        # Our shapes neither hold the user's nor are held by them.
        and bool(wide.shapes) == bool(narrow.shapes)
        and set(narrow.shapes) <= set(wide.shapes)
    )


def same_points(one: Scope, other: Scope) -> bool:
    """Leaving out layouts changes none of the points that remain."""
    every_layout = {"no_broadcasting": False, "contiguous_only": False}
    return replace(one, **every_layout) == replace(other, **every_layout)


def lacks_inputs(result: Result) -> bool:
    """Whether a case is unjudged because the scope leaves it nothing to judge, and not because it was refused."""
    return result.reason in _FOR_WANT_OF_INPUTS


def at_shared_inputs(finding: Finding) -> Finding | None:
    """The finding as it is at the inputs that every scope tries. None if it is not known to show at any of them."""
    by_point = finding.error is not None and finding.array is None and finding.kind not in (*TOGETHER, "property")
    cells = {cell: worst for cell, worst in (finding.cells | finding.seed_cells).items() if worst}
    if not (by_point and cells):
        return None
    return replace(finding, cells=cells, severity="wrong" if finding.plainly_wrong else "minor")
