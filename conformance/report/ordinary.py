"""Whether a finding matters in ordinary use, and the options that would leave it out. Nothing here is escaped."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from conformance.formats import FORMATS
from conformance.judge.ordinary import LABEL, LEAST, MOST, MOST_INTEGER
from conformance.judge.regions import is_of_the_grid, least_in
from conformance.report import words
from conformance.report.text import amount, number
from conformance.results import Finding, Result, Scope

RANGE = f"--range -{MOST:g} {MOST:g}"


@dataclass(frozen=True)
class Need:
    """Something outside ordinary use, without which a fault does not show."""

    words: str
    option: str = ""  # that leaves it out
    nearness: int = 1  # from 0 to 2: how likely a user is to meet it all the same


LARGE = Need(f"values beyond ±{MOST:g}", RANGE)
TINY = Need(f"values closer to zero than {amount(LEAST)}")
LARGE_INTEGERS = Need(f"integers beyond ±{MOST_INTEGER:,.0f}", RANGE)
NON_FINITE = Need("NaN or infinite inputs", "--finite-only", 0)
BROADCASTING = Need("broadcasting", "--no-broadcasting", 2)
NOT_CONTIGUOUS = Need("arrays that are not contiguous", "--contiguous-only", 2)
_BY_LABEL = {
    "huge": LARGE,
    "huge arguments": LARGE,
    "large mean": Need(words.VALUES["large mean"], RANGE, 2),
    "non-finite": NON_FINITE,
    "cancelling": Need(words.VALUES["cancelling"], RANGE, 2),
    "mixed magnitudes": Need(words.VALUES["mixed magnitudes"], RANGE, 2),
    **{name: Need(words.VALUES[name]) for name in ("tiny", "ill-conditioned", "singular")},
}
# Every array of these has a value beyond the ordinary ones.
_BEYOND = (LARGE, _BY_LABEL["large mean"])
# These hold ordinary values, among others.
_MAY_BE_ORDINARY = ("all values", "integers", "zeros", "empty rows")
# The remoteness of 1,024. A fault that begins below it is within reach of real data.
_WITHIN_REACH = math.log(1024) / math.log(MOST)


def needs(result: Result, finding: Finding) -> tuple[Need, ...]:
    """Every failing input needs one of these. Empty if some may be ordinary, or if the results cannot tell."""
    if result.compared or (finding.gravest_ordinary and finding.remoteness is None):
        return ()
    if finding.remoteness is None and not any(map(is_of_the_grid, finding.cells)) and not finding.span:
        return _each(map(_of_label, finding.region.split(" or ")))
    layouts = (of_layout(each.layout or "") for each in (finding, finding.mildest or finding))
    return _each(layouts) or _each([_of_values(result, finding)])


def nearness(result: Result, finding: Finding) -> int:
    """3 for a finding at ordinary inputs, and down to 0 for those that a user is ever less likely to meet."""
    if not (needed := needs(result, finding)):
        return 3
    return 2 if (finding.remoteness or math.inf) <= _WITHIN_REACH else max(need.nearness for need in needed)


def _each(found: Iterable[Need | None]) -> tuple[Need, ...]:
    distinct = dict.fromkeys(found)
    return () if None in distinct else tuple(filter(None, distinct))


def of_layout(layout: str) -> Need | None:
    if layout.startswith("broadcast") or layout == "scalar-operand":
        return BROADCASTING
    return NOT_CONTIGUOUS if layout.startswith(("strided", "transposed")) else None


def _of_label(label: str) -> Need | None:
    if label.endswith(" layout"):
        return of_layout(label.removesuffix(" layout"))
    values, _, shape = label.partition(", ")
    if values in _BY_LABEL:
        return _BY_LABEL[values]
    if not shape or values.startswith(LABEL) or values in _MAY_BE_ORDINARY or re.search("[<>=]|is nan", label):
        return None
    return Need(f"{values} values", nearness=2)


def _of_values(result: Result, finding: Finding) -> Need | None:
    fmt = FORMATS.get(result.dtype)
    if finding.remoteness is not None and finding.remoteness <= 1:
        return None
    if fmt and not fmt.inexact:
        return LARGE_INTEGERS if finding.remoteness else None
    if (least := least_magnitude(finding)) > MOST:
        return NON_FINITE if least == math.inf else LARGE
    if finding.remoteness is None:
        return None
    inputs = map(number, (finding.mildest or finding).inputs)
    return LARGE_INTEGERS if any(isinstance(x, int) and abs(x) > MOST_INTEGER for x in inputs) else TINY


def least_magnitude(finding: Finding) -> float:
    """Each failing input has an argument at least this large. Where it was not recorded, its cells and span tell."""
    if (recorded := number(finding.least_magnitude)) is not None:
        return abs(recorded)
    by_cells = min(map(_least_in, finding.cells), default=0.0)
    return max([by_cells, *(max(low, -high) for low, high in filter(None, spans(finding)))])


def spans(finding: Finding) -> list[tuple[float, float] | None]:
    """For each argument, the least and the greatest failing value. None unless both are floats other than NaN."""
    found: list[tuple[float, float] | None] = []
    for ends in finding.span or []:
        values = [value for value in map(number, ends) if isinstance(value, float) and not math.isnan(value)]
        found.append((values[0], values[1]) if len(values) == 2 else None)
    return found


@lru_cache(maxsize=2**12)
def _least_in(cell: str) -> float:
    if not is_of_the_grid(cell):
        need = _of_label(cell)
        return math.inf if need is NON_FINITE else math.nextafter(MOST, math.inf) * (need in _BEYOND)
    return least_in(cell)


def options_for(needed: Iterable[Need]) -> list[str]:
    options = dict.fromkeys(need.option for need in needed if need.option)
    # A range has no room for a NaN or an infinity.
    return sorted((each for each in options if each != NON_FINITE.option or RANGE not in options), reverse=True)


def restrictions(scope: Scope) -> list[str]:
    """A phrase for each thing that the user said of their inputs."""

    def between(ends: tuple[float, float]) -> str:
        low, high = (repr(float(end)).removesuffix(".0") for end in ends)
        return f"from {low} to {high}"

    phrases = [f"{name} {between(ends)}" for name, ends in scope.argument_ranges.items()]
    if scope.range:
        phrases.append(f"{'other inputs' if phrases else 'inputs'} {between(scope.range)}")
    switches = {
        "finite inputs": scope.finite_only,
        "no broadcasting": scope.no_broadcasting,
        "contiguous arrays": scope.contiguous_only,
    }
    phrases += [phrase for phrase, is_on in switches.items() if is_on]
    if scope.shapes:
        shapes = " and ".join(str(list(shape)) for shape in scope.shapes)
        phrases.append(f"the shapes {shapes}" if len(scope.shapes) > 1 else f"the shape {shapes}")
    return phrases
