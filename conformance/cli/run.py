"""`conformance run`."""

import signal
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from conformance.cli import options
from conformance.cli.progress import progress
from conformance.cli.verdict_command import VerdictCommand

if TYPE_CHECKING:
    from conformance.results import Run


@click.command(cls=VerdictCommand)
@options.selection
@options.judging
@options.running
@options.replay
@click.option("--quick", is_flag=True, help="Every op, on a fixed part of its inputs.")
def run(**given: Any) -> int:
    """Check backends, or your own code, on sampled inputs."""
    from conformance.files import require_writable
    from conformance.runner.plan import plan
    from conformance.runner.request import options_from, resolve
    from conformance.runner.session import Session, default_jobs, run_cases

    request = resolve(options_from(given))
    session = Session(request.settings, request.gate(), options.command_line())
    cases = plan(request.selection, request.catalog, request.settings.timeout)
    out = Path(request.options.out)
    require_writable(out)
    with progress(len(cases), "cases") as advance:
        jobs = request.options.jobs or default_jobs()
        finished = run_cases(cases, session, jobs, lambda result: advance(1, f"{result.backend} {result.op}"))
    return publish(finished, out)


def publish(finished: "Run", out: Path) -> int:
    """Writes the reports, prints the summary, and gives the exit status."""
    from conformance.report.output import write_reports
    from conformance.report.terminal import summary

    # A second Ctrl-C must not cost the results that the first one kept.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    click.echo(summary(finished, write_reports(finished, out)))
    return finished.exit_status
