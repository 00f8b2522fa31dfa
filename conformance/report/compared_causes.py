"""Gathers the findings of a comparison that look like one fault, seen in several results or on several inputs."""

from collections.abc import Sequence

from conformance.report import compared, diagnosed
from conformance.report.causes import Cause, Pair
from conformance.report.findings import STANDINGS, Row, fault_name, standing
from conformance.report.text import counted, listed
from conformance.results import Finding, Result


def causes_of(results: Sequence[Result]) -> dict[str, list[Cause]]:
    """By standing, each in the order of reading. A fault that is slight on some inputs stands with the grave one."""
    causes: dict[str, dict[object, Cause]] = {name: {} for name in reversed(STANDINGS)}
    pairs = _in_reading_order(results)
    for result, finding in sorted(pairs, key=lambda pair: pair[1].tolerated):
        name, key = standing(result, finding), _likeness(result, finding)
        if finding.tolerated:
            name = next((graver for graver, found in causes.items() if key in found), name)
        if name == "tolerated" and not result.diagnosed:
            key = result.subject, result.dtype, finding.kind, finding.blames, finding.assumption
        causes[name].setdefault(key, []).append((result, finding))
    return {name: [sorted(cause, key=_says_less) for cause in found.values()] for name, found in causes.items()}


def _in_reading_order(results: Sequence[Result]) -> list[Pair]:
    """Each result's first finding leads, and outputs lead gradients, whose faults often follow from theirs."""
    ranked = [(rank, (result, finding)) for result in results for rank, finding in enumerate(result.findings)]
    return [pair for _, pair in sorted(ranked, key=lambda each: each[0])]


def _says_less(pair: Pair) -> tuple[bool, bool]:
    return pair[1].tolerated, not pair[1].layer


def _likeness(result: Result, finding: Finding) -> object:
    comparison = result.subject, result.dtype
    if result.diagnosed:
        return comparison, diagnosed.likeness(finding)
    if finding.kind in compared.OF_THE_CALL:
        return comparison, finding.kind, finding.region, finding.message
    if finding.layer:
        return comparison, finding.layer
    if not _is_of_size(finding):
        return id(finding)
    layers = (other.layer for other in result.findings if other.layer and _is_of_size(other))
    return comparison, next(layers, id(result))


def _is_of_size(finding: Finding) -> bool:
    """Which test an error fails, and whether it is tolerated, changes with the input."""
    return finding.kind in compared.OF_SIZE and not finding.assumption


def also(cause: Cause) -> list[Row]:
    """Rows on the findings that the first one stands for."""
    (first, shown), *others = cause
    if shown.kind in compared.OF_THE_CALL:
        return []
    inputs: dict[str, list[str]] = {}
    for finding in (finding for result, finding in others if result is first):
        name = "slight enough to be tolerated" if finding.tolerated else fault_name(finding)
        inputs.setdefault(name, []).extend(compared.kinds_of_input(finding))
    rows = [
        ("also", f"{name} on {listed(list(dict.fromkeys(kinds)), compared.KINDS_LISTED) or 'any input'}")
        for name, kinds in inputs.items()
    ]
    if names := _other_results(cause):
        rows.append(("also", f"in {counted(len(names), 'more result')}: {listed(names, compared.KINDS_LISTED)}"))
    return rows


def _other_results(cause: Cause) -> list[str]:
    """The names of those that have the fault beside the first."""
    return list(dict.fromkeys(compared.label(result, []) for result, _ in cause if result is not cause[0][0]))


def name_of(cause: Cause, among: Sequence[Result]) -> str:
    """`gradient of x and 3 more`"""
    others = len(_other_results(cause))
    return compared.label(cause[0][0], among) + (f" and {others:,} more" if others else "")
