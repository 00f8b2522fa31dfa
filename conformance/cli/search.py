"""`conformance search`."""

import math
import shlex
from pathlib import Path
from typing import Any

import click

from conformance.cli import options
from conformance.cli.progress import progress
from conformance.cli.run import publish
from conformance.cli.verdict_command import VerdictCommand
from conformance.errors import UsageError


@click.command(cls=VerdictCommand)
@options.selection
@options.judging
@options.running
@options.replay
@click.option("--seconds", type=float, default=30, metavar="N", help="For all selected cases together. Default: 30.")
def search(seconds: float, **given: Any) -> int:
    """Hunt the worst input of elementwise ops, and shrink what fails."""
    from conformance.files import require_writable
    from conformance.report.search import search_text
    from conformance.runner import search_file
    from conformance.runner.plan import plan
    from conformance.runner.request import options_from, resolve
    from conformance.runner.search import search_cases, searchable
    from conformance.runner.session import Session, default_jobs

    if not (math.isfinite(seconds) and seconds > 0):
        raise UsageError(f"--seconds must be above 0, not {seconds:g}")
    request = resolve(options_from(given))
    session = Session(request.settings, request.gate(), options.command_line())
    cases = searchable(plan(request.selection, request.catalog, request.settings.timeout))
    out = Path(request.options.out)
    require_writable(out)
    with progress(len(cases), "cases") as advance:
        jobs = request.options.jobs or default_jobs()
        run, catches = search_cases(cases, session, seconds, jobs, lambda r: advance(1, f"{r.backend} {r.op}"))
    saved = out / search_file.NAME
    count = search_file.write_found([*request.replayed, *(entry for c in catches for entry in c.found)], saved)
    status = publish(run, out)
    click.echo("\n" + search_text(catches, count, shlex.quote(str(saved))))
    return status
