"""`conformance sweep`."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from conformance.cli import options
from conformance.cli.progress import progress
from conformance.cli.run import publish
from conformance.cli.verdict_command import VerdictCommand

if TYPE_CHECKING:
    from conformance.runner.request import Request
    from conformance.runner.sweep.driver import Workers


@click.command(cls=VerdictCommand)
@options.selection
@options.judging
@options.running
@click.option("--range", "ends", nargs=2, metavar="LO HI", help="Only these inputs, both ends included.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster. Default: local processes.")
def sweep(ends: tuple[str, str] | None, scheduler: str | None, **given: Any) -> int:
    """Check every float32 input, or every pair of 16-bit ones. Run it again to resume."""
    from conformance.files import require_writable
    from conformance.runner.plan import plan
    from conformance.runner.request import options_from, resolve
    from conformance.runner.session import Session
    from conformance.runner.sweep.driver import Sweep, choose

    request = resolve(options_from(given))
    session = Session(request.settings, request.gate(), options.command_line())
    selection = request.selection
    planned = plan(selection, request.catalog, request.settings.timeout)
    cases = choose(planned, dtypes_named=bool(selection.dtypes))
    left_out = {case.op.name for case in planned if selection.ops} - {case.op.name for case in cases}
    left_out |= {case.fmt.name for case in planned if selection.dtypes} - {case.fmt.name for case in cases}
    if left_out:
        click.echo(f"left out, as they cannot be swept: {', '.join(sorted(left_out))}", err=True)
    out = Path(request.options.out)
    require_writable(out)
    job = Sweep(cases, ends, session, out)
    if job.done:
        click.echo(f"resuming from {job.path}, with {job.done:,} of {job.total:,} inputs done", err=True)
    with _workers(request, scheduler) as workers, progress(job.total, "inputs", job.done) as advance:
        finished = job.run(workers, advance)
    status = publish(finished, out)
    if finished.complete:
        job.forget()
    else:
        click.echo(f"{job.done:,} of {job.total:,} inputs are done; the same command resumes", err=True)
    return status


def _workers(request: "Request", scheduler: str | None) -> "AbstractContextManager[Workers]":
    from conformance.runner.pool import Pool
    from conformance.runner.session import default_jobs

    if scheduler is None:
        return Pool(request.settings, request.options.jobs or default_jobs())
    from conformance.runner.sweep.cluster import Cluster

    return Cluster(request.settings, scheduler)
