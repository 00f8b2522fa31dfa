"""Gathers the findings that look like one fault, seen in several regions, dtypes, checks or modes."""

from collections.abc import Sequence

from conformance.formats import FORMATS
from conformance.report import ordinary
from conformance.report.findings import Row, standing, variant_name
from conformance.report.text import counted, listed
from conformance.results import TOGETHER, Finding, Result

Pair = tuple[Result, Finding]
# Its first finding stands for it.
Cause = list[Pair]

CASES_LISTED = 6


def by_cause(pairs: Sequence[Pair]) -> list[Cause]:
    """In the order of their first findings. Those of two checks are one cause only if they share a cell."""
    by_check: dict[tuple[object, str], list[int]] = {}
    for at, (result, finding) in enumerate(pairs):
        by_check.setdefault((_likeness(result, finding), result.check), []).append(at)
    causes: list[list[int]] = []
    cause_at: dict[tuple[object, str], list[int]] = {}
    for (likeness, _), members in by_check.items():
        places = [(likeness, cell) for at in members for cell in pairs[at][1].cells or [pairs[at][1].region]]
        cause = next((cause_at[place] for place in places if place in cause_at), [])
        if not cause:
            causes.append(cause)
        cause += members
        cause_at |= {place: cause for place in places if place not in cause_at}
    return [[pairs[at] for at in sorted(cause)] for cause in causes]


def _likeness(result: Result, finding: Finding) -> object:
    if result.compared:  # Its findings are gathered by kind of input already.
        return id(finding)
    fmt = FORMATS.get(result.dtype)
    kind = "accuracy" if finding.kind in TOGETHER else finding.kind
    # Real, complex and integer ops seldom share their code.
    code = result.backend, result.op, fmt and fmt.inexact and fmt.kind
    layouts = frozenset(ordinary.needs(result, finding)) & {ordinary.BROADCASTING, ordinary.NOT_CONTIGUOUS}
    return code, kind, finding.cause, standing(result, finding), layouts


def also(cause: Cause) -> list[Row]:
    """A row on the findings that the first one stands for, if there are any."""
    (first, _), *others = cause
    if not others:
        return []
    cases = (
        "other regions of this case"
        if result is first
        else variant_name(result) + (f" in {result.mode} mode" if result.mode != first.mode else "")
        for result, _ in others
    )
    places = listed(list(dict.fromkeys(cases)), CASES_LISTED, ", ")
    said = ordinary.needs(*cause[0])
    needed = dict.fromkeys(need.words for pair in others for need in ordinary.needs(*pair) if need not in said)
    inputs = f"; some only with {', or '.join(needed)}" if needed else ""
    return [("also", f"{counted(len(others), 'more finding')} of this kind, in {places}{inputs}")]
