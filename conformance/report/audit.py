"""What `conformance audit` prints."""

from collections.abc import Mapping, Sequence

from conformance.report.text import columns, counted, printable
from conformance.runner.audit.comparison import KINDS, Comparison


def audit_text(found: Mapping[str, Sequence[Comparison]]) -> str:
    """A row of points compared for each op, each disagreement, then the verdict."""
    audited = {name: made for name, made in found.items() if any(comparison.points for comparison in made)}
    failed = [name for name, made in audited.items() if any(comparison.disagreements for comparison in made)]
    rows = [
        [name, "FAIL" if name in failed else "ok", *(_points(made, kind) for kind in KINDS)]
        for name, made in audited.items()
    ]
    lines = [*columns([["op", "", *KINDS], *rows], left=2), ""] if rows else []
    for name in failed:
        for comparison in [comparison for comparison in audited[name] if comparison.disagreements]:
            share = f"{comparison.disagreements:,} of {counted(comparison.points, 'point')}"
            lines += [
                f"FAIL {name} {comparison.subject}: {KINDS[comparison.kind]}",
                f"  {share}; {printable(comparison.example)}",
            ]
    lines += [""] * bool(failed)
    if exact := [name for name in found if name not in audited]:
        lines.append(f"Nothing to approximate, so not audited: {', '.join(exact)}.")
    total = sum(comparison.points for made in audited.values() for comparison in made)
    if failed:
        lines.append(f"FAIL: the oracle disagrees with itself on {len(failed)} of {counted(len(audited), 'op')}.")
    elif audited:
        lines.append(f"PASS: the oracle agrees with itself on {counted(len(audited), 'op')}, at {total:,} points.")
    return "\n".join(lines)


def _points(made: Sequence[Comparison], kind: str) -> str:
    count = sum(comparison.points for comparison in made if comparison.kind == kind)
    return f"{count:,}" if count else "-"
