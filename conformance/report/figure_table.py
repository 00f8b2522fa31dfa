"""The table of a comparison's figures, which stays short for a model with hundreds of gradients."""

from collections.abc import Sequence
from typing import NamedTuple

from conformance.report import compared
from conformance.report.text import counted
from conformance.results import Check, Result

IN_FULL = 12
# In a longer table, results of one status and check share a row beyond this many.
_ALIKE = 3


class FigureRow(NamedTuple):
    result: Result  # the first of those that it stands for
    name: str
    status: str
    cells: list[str]


def rows_of(results: Sequence[Result]) -> list[FigureRow]:
    if len(results) <= IN_FULL:
        return [_row(result, results) for result in results]
    groups: dict[tuple[bool, bool, str], list[Result]] = {}
    for result in results:
        groups.setdefault((result.check != Check.FORWARD, result.status == "pass", result.status), []).append(result)
    rows = []
    for (_, passes, _), group in sorted(groups.items()):
        named = len(group) if len(group) <= _ALIKE + 1 else 0 if passes else _ALIKE
        rows += [_row(result, results) for result in group[:named]]
        if rest := group[named:]:
            rows.append(_shared_row(rest, "more " if named else ""))
    return rows


def _row(result: Result, among: Sequence[Result]) -> FigureRow:
    return FigureRow(result, compared.label(result, among), _status([result]), compared.figure_cells(result))


def _status(results: Sequence[Result]) -> str:
    """The figures are those of the first call, and look healthy if only a later one fails."""
    status, first = results[0].status, compared.kinds_judged(results)[:1]
    failing = (finding for result in results for finding in result.findings if not finding.tolerated)
    kinds = {kind for finding in failing for kind in compared.kinds_of_input(finding)}
    return f"{status} (elsewhere)" if first and kinds and kinds.isdisjoint(first) else status


def _shared_row(results: Sequence[Result], more: str) -> FigureRow:
    first = results[0]
    noun = "output" if first.check == Check.FORWARD else "gradient"
    columns = zip(*map(compared.figure_cells, results), strict=True)
    cells = [max((cell for cell in column if cell != "-"), key=float, default="-") for column in columns]
    return FigureRow(first, f"{counted(len(results), more + noun)}, at worst", _status(results), cells)
