"""The command line. Commands import what they need when they run, so that `--help` stays quick."""

import os
import signal
import sys

import click

from conformance.cli import audit, baseline, evaluate, listing, reports, run, search, sweep
from conformance.errors import OracleError, UsageError


@click.group(
    commands=[
        run.run,
        search.search,
        evaluate.evaluate,
        listing.list_ops,
        baseline.baseline,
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


def main() -> None:
    # A CI job that is cancelled keeps its results too. A script's background job starts with SIGINT ignored.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    # This process does no linear algebra, and a pool of BLAS threads is slow to start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        status = conformance.main(prog_name="conformance", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        status = 2
    except (UsageError, OracleError) as error:
        text = "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(error))
        click.echo(f"error: {text}", err=True)
        status = 2
    except (click.Abort, KeyboardInterrupt):
        status = 130
    sys.exit(status or 0)
