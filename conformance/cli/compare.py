"""`conformance compare`."""

from typing import Any

import click

from conformance.cli import options
from conformance.cli.example_options import chosen_from, example_options
from conformance.cli.verdict_command import VerdictCommand, publish


@click.command(cls=VerdictCommand)
@click.argument("kernel")
@click.argument("reference")
@example_options
@click.option("--no-layouts", is_flag=True, help="Try no memory layout but the example's.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 10**6, min_open=True),
    metavar="SECONDS",
    help="After this long, a call is a hang. Default: 600.",
)
def compare(kernel: str, reference: str, **given: Any) -> int:
    """Check a kernel against a reference function, with no tolerance to choose.

    KERNEL and REFERENCE are FILE.py or FILE.py:NAME. The reference's file has get_inputs(), which returns an example.
    """
    from conformance.comparing.driver import gated
    from conformance.comparing.files import Files
    from conformance.comparing.isolated import run_isolated
    from conformance.comparing.options import DEFAULT_TIMEOUT

    chosen, gate, folder = chosen_from("compare", [kernel, reference], given)
    files = Files(kernel, reference, given["dtype"] or "", given["device"] or "", chosen.seed)
    outcome = run_isolated(files, chosen, given["timeout"] or DEFAULT_TIMEOUT)
    return publish(gated(outcome, gate, chosen, options.command_line()), folder)
