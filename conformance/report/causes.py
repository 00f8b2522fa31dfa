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
    """In the order of their first findings. Two that are alike are one cause if they share a place."""
    leaders = list(range(len(pairs)))

    def leader(at: int) -> int:
        while leaders[at] != at:
            at = leaders[at]
        return at

    first_at: dict[object, int] = {}
    for at, (result, finding) in enumerate(pairs):
        likeness = _likeness(result, finding)
        for place in _places(result, finding):
            earlier, later = sorted((leader(first_at.setdefault((likeness, place), at)), leader(at)))
            leaders[later] = earlier
    causes: dict[int, Cause] = {}
    for at, pair in enumerate(pairs):
        causes.setdefault(leader(at), []).append(pair)
    return list(causes.values())


def _places(result: Result, finding: Finding) -> list[object]:
    """Its cells, and the kind of input that it needs: a fault at ordinary inputs is seldom an overflow's."""
    needed = result.check, finding.derivative, frozenset(ordinary.needs(result, finding))
    return [*(finding.cells or [finding.region]), needed]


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
