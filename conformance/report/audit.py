"""What `conformance audit` prints."""

from collections.abc import Mapping, Sequence

from conformance.audit.comparison import GRAPH_KINDS, KINDS, AuditComparison
from conformance.report.text import amount, columns, counted, printable


def audit_text(found: Mapping[str, Sequence[AuditComparison]]) -> str:
    """A row of points compared for each op, each disagreement, then the verdict."""
    audited = {name: made for name, made in found.items() if any(comparison.points for comparison in made)}
    failed = [name for name, made in audited.items() if any(comparison.disagreements for comparison in made)]
    rows = [
        [name, "FAIL" if name in failed else "ok", *(_points(made, kind) for kind in KINDS), _blind(made)]
        for name, made in audited.items()
    ]
    lines = [*columns([["op", "", *KINDS, "not judged"], *rows], left=2), ""] if rows else []
    for name in failed:
        for comparison in [comparison for comparison in audited[name] if comparison.disagreements]:
            unit = ("copy", "copies") if comparison.kind == "spoiled" else ("point", "points")
            share = f"{comparison.disagreements:,} of {counted(comparison.points, *unit)}"
            lines += [
                f"FAIL {name} {comparison.subject}: {KINDS[comparison.kind]}",
                f"  {share}; {printable(comparison.example)}",
            ]
    if failed:
        lines.append("")
    lines += _shortfalls(audited)
    if exact := [name for name in found if name not in audited]:
        lines.append(f"No float to audit: {', '.join(exact)}.")
    every = [comparison for made in audited.values() for comparison in made]
    copies = sum(comparison.points for comparison in every if comparison.kind == "spoiled")
    total = sum(comparison.points for comparison in every) - copies
    if blind := sum(comparison.not_judged for comparison in every):
        lines.append(
            f"Not judged: {blind:,} more copies lie wholly at points that are not judged, or in tolerated findings."
        )
    if failed:
        lines.append(f"FAIL: the oracle or the judge is at fault on {len(failed)} of {counted(len(audited), 'op')}.")
    elif audited:
        claims = []
        if total:
            claims.append(f"the oracle agrees with itself at {total:,} points")
        if copies:
            claims.append(f"the judge catches all of {copies:,} spoiled copies")
        lines.append(f"PASS: on {counted(len(audited), 'op')}, {', and '.join(claims)}.")
    return "\n".join(lines)


def graph_text(found: Mapping[str, Sequence[AuditComparison]]) -> str:
    """A row for each group of the graph's operations, each disagreement, then the verdict."""
    every = [comparison for made in found.values() for comparison in made]
    failed = [comparison for comparison in every if comparison.disagreements]
    rows = [
        [
            name,
            "FAIL" if any(comparison.disagreements for comparison in made) else "ok",
            f"{sum(comparison.points for comparison in made):,}",
            *(amount(max(each.worst for each in made if each.kind == kind)) for kind in GRAPH_KINDS),
        ]
        for name, made in found.items()
        if made
    ]
    header = ["the graph of `compare`", "", "values", *(f"worst eps, {kind}" for kind in GRAPH_KINDS)]
    lines = [*columns([header, *rows], left=2), ""]
    for comparison in failed:
        lines += [
            f"FAIL {comparison.subject}: {GRAPH_KINDS[comparison.kind]}",
            f"  {comparison.disagreements:,} of {counted(comparison.points, 'value')}; {printable(comparison.example)}",
        ]
    if failed:
        lines += ["", f"FAIL: the graph is at fault in {len(failed):,} of {counted(len(every), 'comparison')}."]
    else:
        lines.append(f"PASS: the graph agrees with mpmath on {sum(each.points for each in every):,} values.")
    return "\n".join(lines)


def _shortfalls(audited: Mapping[str, Sequence[AuditComparison]]) -> list[str]:
    rows = [
        [f"{name} {comparison.subject}", f"{comparison.resolution:g}"]
        for name, made in audited.items()
        for comparison in made
        if comparison.resolution and not comparison.disagreements
    ]
    title = "These cases let the usual uniform error pass. They fail one of the size of their resolution:"
    return [title, *(f"  {line}" for line in columns(rows, left=1)), ""] if rows else []


def _blind(made: Sequence[AuditComparison]) -> str:
    count = sum(comparison.not_judged for comparison in made)
    return f"{count:,}" if count else "-"


def _points(made: Sequence[AuditComparison], kind: str) -> str:
    count = sum(comparison.points for comparison in made if comparison.kind == kind)
    return f"{count:,}" if count else "-"
