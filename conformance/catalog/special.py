"""Rows of special values: a pattern per argument, then the result. The first row that matches holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from conformance.errors import UsageError
from conformance.program.formula import parse
from conformance.program.graph import Expr, node

_PATTERNS = {
    "any": "0 == 0",
    "nan": "isnan({})",
    "±inf": "isinf({})",
    "+0": "{0} == 0 and not signbit({0})",
    "-0": "{0} == 0 and signbit({0})",
    "±0": "{} == 0",
    "finite": "isfinite({})",
    "nonfinite": "not isfinite({})",
}


@dataclass(frozen=True)
class RowResult:
    """A formula of None is a value that the standards leave open."""

    formula: Expr | None
    signed: bool


@dataclass(frozen=True)
class Row:
    condition: Expr
    answers: tuple[RowResult, ...]  # two for a complex result


@cache
def read_row(row: tuple[str, ...], arguments: tuple[str, ...], answers: int) -> Row:
    if len(row) != len(arguments) + answers:
        wanted = f"a pattern for {', '.join(arguments)}, then {'the result' if answers == 1 else 'both parts'}"
        raise UsageError(f"the row {list(row)} should have {wanted}")
    conditions = [_pattern(text.strip(), name, arguments) for text, name in zip(row, arguments, strict=False)]
    condition = conditions[0]
    for other in conditions[1:]:
        condition = node("and", condition, other)
    return Row(condition, tuple(_answer(text.strip(), arguments) for text in row[len(arguments) :]))


def _pattern(text: str, name: str, arguments: Sequence[str]) -> Expr:
    if text in _PATTERNS:
        return parse(_PATTERNS[text].format(name), arguments)
    formula = parse(text, arguments)
    return formula if formula.is_condition else node("==", parse(name, arguments), formula)


def _answer(text: str, arguments: Sequence[str]) -> RowResult:
    if text == "open":
        return RowResult(None, signed=False)
    formula = parse(text.removeprefix("±"), arguments)
    if formula.is_condition:
        raise UsageError(f"the result {text!r} is a condition, not a value")
    return RowResult(formula, signed=not text.startswith("±") and text != "0")
