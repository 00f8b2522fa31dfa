"""`conformance search`."""

import math
import shlex
from typing import Any

import click

from conformance.cli import options
from conformance.cli.progress import progress
from conformance.cli.verdict_command import VerdictCommand, prepare, publish
from conformance.errors import UsageError


@click.command(cls=VerdictCommand)
@options.selection
@options.scope
@options.judging
@options.running
@options.replay
@click.option("--seconds", type=float, default=30, metavar="N", help="For all selected cases together. Default: 30.")
def search(seconds: float, **given: Any) -> int:
    """Hunt the worst input of elementwise ops, and shrink what fails."""
    from conformance.files import require_ours
    from conformance.report.search import search_text
    from conformance.runner import replay_file
    from conformance.search.driver import search_cases, searchable

    if not (math.isfinite(seconds) and seconds > 0):
        raise UsageError(f"--seconds must be above 0, not {seconds:g}")
    request, session, planned = prepare(given, scoped=True)
    cases = searchable(planned)
    saved = request.out / replay_file.NAME
    # The inputs of a file that is replayed are copied into the new one.
    if saved.resolve() not in [path.resolve() for path in request.replay_files]:
        require_ours(saved, replay_file.is_unedited)
    with progress(len(cases), "cases") as advance:
        run, outcomes = search_cases(
            cases, session, seconds, request.jobs(), lambda r: advance(1, f"{r.backend} {r.op}")
        )
    count = replay_file.write_found([*request.replayed, *(entry for c in outcomes for entry in c.found)], saved)
    status = publish(run, request.out)
    click.echo("\n" + search_text(outcomes, count, shlex.quote(str(saved))))
    return status
