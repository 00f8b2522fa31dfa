"""What `conformance search` adds to the summary."""

from collections.abc import Sequence

from conformance.report.findings import case_name, case_on_target, place, worst_error
from conformance.report.text import counted, printable
from conformance.search.driver import SearchOutcome

LISTED = 24


def search_text(outcomes: Sequence[SearchOutcome], saved: int, path: str) -> str:
    ranked = sorted((c for c in outcomes if c.worst_inputs), key=lambda outcome: -(outcome.result.max_ulp or 0.0))
    # The summary above has named a single target, which may be the user's own code.
    has_several = len({(c.result.backend, c.result.mode) for c in outcomes}) > 1
    lines = [
        f"  {case_on_target(c.result, None) if has_several else case_name(c.result)}: "
        f"{worst_error(c.result)} at {place(c.result, c.worst_inputs)}"
        for c in ranked[:LISTED]
    ]
    if len(ranked) > LISTED:
        lines.append(f"  and {len(ranked) - LISTED:,} more")
    lines = ["Largest finite errors found:", *lines] if lines else []
    lines.append(f"Saved {counted(saved, 'input')}; to try them in later runs, add --replay {path}")
    return "\n".join(map(printable, lines))
