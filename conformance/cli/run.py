"""`conformance run`."""

from typing import Any

import click

from conformance.cli import options
from conformance.cli.progress import progress
from conformance.cli.verdict_command import VerdictCommand, prepare, publish


@click.command(cls=VerdictCommand)
@options.selection
@options.scope
@options.judging
@options.running
@options.replay
@click.option("--quick", is_flag=True, help="Every op, on a fixed part of its inputs.")
def run(**given: Any) -> int:
    """Check backends, or your own code, on sampled inputs."""
    from conformance.runner.session import run_cases

    request, session, cases = prepare(given, scoped=True)
    with progress(len(cases), "cases") as advance:
        finished = run_cases(cases, session, request.jobs(), lambda result: advance(1, f"{result.backend} {result.op}"))
    return publish(finished, request.out)
