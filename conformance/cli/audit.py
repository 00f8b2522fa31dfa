"""`conformance audit`."""

from typing import Any

import click

from conformance.cli import options
from conformance.cli.progress import progress


@click.command()
@options.selection
@click.option(
    "--points",
    type=click.IntRange(1, 10**5),
    metavar="N",
    help="How many points each dtype and derivative gets. Default: 64.",
)
@click.option("--only", type=click.Choice(["oracle", "judge"]), help="Default: both.")
@click.option("--seed", type=int, metavar="N", help="Chooses other points. Default: 0.")
@click.option("--jobs", type=click.IntRange(min=1), metavar="N", help="Workers. Default: one per core.")
def audit(points: int | None, only: str | None, **given: Any) -> int:
    """Check the oracle against itself, and the judge on spoiled answers. Exit 1 if either is at fault."""
    from dataclasses import replace

    from conformance.audit.driver import DEFAULT_POINTS, Task, audits, run_audits, spoilings
    from conformance.audit.graph.task import graph_audits
    from conformance.isolation.capacity import default_jobs
    from conformance.report.audit import audit_text, graph_text
    from conformance.results import CHECKS
    from conformance.runner.plan import plan
    from conformance.runner.request import options_from, resolve

    request = resolve(options_from(given))
    chosen = request.selection
    cases = plan(replace(chosen, targets=chosen.targets[:1], checks=chosen.checks or CHECKS), request.catalog)
    points = points or DEFAULT_POINTS
    of_the_oracle = [] if only == "judge" else audits(cases, request.settings, points)
    of_the_judge = [] if only == "oracle" else spoilings(cases, request.catalog.own)
    # The graph belongs to no op, so a choice of ops leaves it out.
    skips_graph = only == "judge" or chosen.ops or request.catalog.own or request.options.impl
    of_the_graph = [] if skips_graph else graph_audits(cases, request.settings.seed, points)
    tasks: list[Task] = [*of_the_oracle, *of_the_graph, *of_the_judge]
    with progress(len(tasks), "audits") as advance:
        jobs = request.options.jobs or default_jobs(())
        found = run_audits(tasks, request.settings, jobs, lambda name: advance(1, name))
    is_at_fault = any(comparison.disagreements for made in found.values() for comparison in made)
    in_the_graph = {task.name: found.pop(task.name) for task in of_the_graph}
    click.echo(audit_text(found))
    if any(in_the_graph.values()):
        click.echo(f"\n{graph_text(in_the_graph)}")
    return int(is_at_fault)
