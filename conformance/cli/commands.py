"""The group of all commands. Each imports what it needs when it runs, so that `--help` stays quick."""

import click

from conformance.cli import audit, baseline, compare, diagnose, evaluate, known, listing, reports, run, search, sweep


@click.group(
    commands=[
        run.run,
        compare.compare,
        diagnose.diagnose,
        search.search,
        evaluate.evaluate,
        listing.list_ops,
        baseline.baseline,
        known.known,
        reports.report,
        reports.diff,
        audit.audit,
        sweep.sweep,
    ]
)
@click.version_option(package_name="op-conformance")
def conformance() -> None:
    """Checks the values and gradients of math ops against exact references.

    Exit status: 0 conforms, known or unreviewed; 1 a finding fails; 2 wrong usage, broken set-up, an error of
    ours, or nothing compared; 130 interrupted.
    """
