"""The catalogue of ops, as text and as Markdown."""

from collections.abc import Iterable, Sequence

from conformance.catalog.op import Op
from conformance.formats import FORMATS, in_groups
from conformance.judge.profile import Profile
from conformance.report.text import markdown, printable
from conformance.results import Check


def _dtypes(names: Iterable[str]) -> str:
    return ", ".join(in_groups(names))


def _signature(op: Op) -> str:
    return f"{op.name}({', '.join(op.argument_names)})"


def ops_text(ops: Sequence[Op]) -> str:
    rows = [(op.name, op.family, _dtypes(op.dtype_names), " ".join(op.description.split())) for op in ops]
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    return "\n".join(printable("  ".join([*map(str.ljust, row, widths), row[3]])) for row in rows)


def _budgets(op: Op, profile: Profile) -> list[str]:
    dtypes_by_budget: dict[str, list[str]] = {}
    for name in op.dtype_names:
        budgets = profile.budgets(op, fmt := FORMATS[name], Check.FORWARD)
        reasons = (each.why_for_a_formula(fmt) if op.has_array_formula else each.why for each in budgets)
        dtypes_by_budget.setdefault("; ".join(reasons) if fmt.inexact else "exact", []).append(name)
    if len(dtypes_by_budget) == 1:
        return list(dtypes_by_budget)
    return [f"{_dtypes(names)} \N{EM DASH} {text}" for text, names in dtypes_by_budget.items()]


def ops_markdown(ops: Sequence[Op], profile: Profile) -> str:
    lines = ["| op | meaning | dtypes | budget for values, and its source | special values from |", "|---" * 5 + "|"]
    for op in ops:
        name = markdown(_signature(op) + "".join(f", {alias}" for alias in op.aliases))
        budgets = "<br>".join(map(markdown, _budgets(op, profile)))
        cells = [
            name,
            markdown(" ".join(op.description.split())),
            _dtypes(op.dtype_names),
            budgets,
            markdown(op.source),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
