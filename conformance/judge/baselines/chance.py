"""What another seed can do to a known fault of `compare` or `diagnose`, all of whose inputs move with the seed.

Which harder inputs show the fault, and by how much, is partly a matter of chance. But it stays near where it was.
"""

import math
import re
from collections.abc import Sequence

from msgspec.structs import replace

from conformance.inputs.harder import EXAMPLE
from conformance.judge import shares
from conformance.judge.baselines.entries import CAP_OVER_WORST, BaselineEntry
from conformance.judge.baselines.regression import BY_SIZE, Slack, regression
from conformance.results import Finding

# Where a result cancels, its worst error on one kind of input varies some fiftyfold between seeds.
FAR = 64
# Whether so small a part of an array fails depends on its few largest inputs.
RARE = 1 / 16
# A threshold that is rarely crossed lies within reach of few kinds of input.
MOST_STRAYS = 2
_AN_EXAMPLE = re.compile(rf"{EXAMPLE}(, .*)?|example \d+")
_A_SIZE = re.compile(r" = \d+")
_STRENGTH = re.compile(r"(?<= )-?[\d.]+(e\+\d+)?(?= |$)")


def needs_these_harder_inputs(finding: Finding, entries: Sequence[BaselineEntry]) -> bool:
    """Whether chance explains all of the finding that goes beyond the entries."""
    kinds = (*BY_SIZE, "nonfinite")
    known = [entry for entry in entries if entry.kind in kinds and entry.wrt == finding.derivative]
    if finding.kind not in kinds or not known:
        return False
    strays = 0
    for cell, worst in finding.cells.items():
        if not regression(replace(finding, cells={cell: worst}), entries, Slack(moved=True, compared=True)):
            continue
        if _AN_EXAMPLE.fullmatch(cell) or _has_spread(finding, cell, known):
            return False
        if not _is_like(finding, cell, [entry for entry in known if _is_near(entry, cell)]):
            strays += 1
            if strays > MOST_STRAYS or not (_is_rare(finding, cell) and _is_as_large(finding, cell, known)):
                return False
    return True


def is_within_reach(size: float, entries: Sequence[BaselineEntry]) -> bool:
    """Whether an error, in the unit of their caps, may be one of theirs at other inputs."""
    return any(size <= (math.inf if entry.cap is None else entry.cap * FAR / CAP_OVER_WORST) for entry in entries)


def _is_near(entry: BaselineEntry, cell: str) -> bool:
    """The entry has the same change of the example, in any strength, or the example itself."""
    listed = entry.region.split(" or ")
    if entry.kind in BY_SIZE and EXAMPLE in listed:
        return True
    # Which sizes are tried, and together with which, depends on those that have failed.
    if _A_SIZE.search(cell) and _A_SIZE.search(entry.region):
        return True
    return _STRENGTH.sub("", cell) in (_STRENGTH.sub("", other) for other in listed)


def _is_like(finding: Finding, cell: str, near: Sequence[BaselineEntry]) -> bool:
    # Where digits cancel, a few elements may end below zero under a root.
    is_stray_nan = finding.kind == "nonfinite" and _is_rare(finding, cell) and any(e.reaches(cell) for e in near)
    return is_stray_nan or _is_as_large(finding, cell, near)


def _is_as_large(finding: Finding, cell: str, entries: Sequence[BaselineEntry]) -> bool:
    if finding.kind == "nonfinite":
        return any(entry.kind == "nonfinite" for entry in entries)
    return is_within_reach(finding.cells[cell][1], entries)


def _is_rare(finding: Finding, cell: str) -> bool:
    judged, failing = finding.tails.get(cell, [1, 1])[:2]
    return failing <= RARE * judged


def _has_spread(finding: Finding, cell: str, known: Sequence[BaselineEntry]) -> bool:
    recorded = [entry.shares for entry in known if entry.concerns(finding) and entry.reaches(cell)]
    if cell not in finding.tails or _is_rare(finding, cell) or not (recorded and all(recorded)):
        return False
    return shares.growth(finding.tails[cell], recorded, lenient=True) is not None
