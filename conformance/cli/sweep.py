"""`conformance sweep`."""

import gc
from typing import Any

import click

from conformance.cli import options
from conformance.cli.progress import progress
from conformance.cli.verdict_command import VerdictCommand, prepare, publish


@click.command(cls=VerdictCommand)
@options.selection
@options.judging
@options.running
@click.option("--range", "ends", nargs=2, metavar="LO HI", help="Only these inputs, both ends included.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster. Default: local processes.")
def sweep(ends: tuple[str, str] | None, scheduler: str | None, **given: Any) -> int:
    """Check every float32 input, or every pair of 16-bit ones. Run it again to resume."""
    # Imports and tables make many objects and no garbage. Frozen, they cost no time at the exit either.
    gc.disable()
    from conformance.isolation.cluster import Cluster
    from conformance.isolation.pool import Pool
    from conformance.runner.executor import executors
    from conformance.sweep.driver import Sweep, choose

    request, session, planned = prepare(given)
    gc.freeze()
    gc.enable()
    selection = request.selection
    cases = choose(planned, dtypes_named=bool(selection.dtypes))
    left_out = {case.op.name for case in planned if selection.ops} - {case.op.name for case in cases}
    left_out |= {case.fmt.name for case in planned if selection.dtypes} - {case.fmt.name for case in cases}
    if left_out:
        click.echo(f"left out, as they cannot be swept: {', '.join(sorted(left_out))}", err=True)
    job = Sweep(cases, ends, session, request.out)
    if job.done:
        click.echo(f"resuming from {job.path}, with {job.done:,} of {job.total:,} inputs done", err=True)
    set_up = executors(request.settings)
    workers = Pool(set_up, request.jobs()) if scheduler is None else Cluster(set_up, scheduler)
    with workers, progress(job.total, "inputs", job.done) as advance:
        finished = job.run(workers, advance)
    status = publish(finished, request.out)
    if finished.complete:
        job.forget()
    else:
        click.echo(f"{job.done:,} of {job.total:,} inputs are done; the same command resumes", err=True)
    return status
