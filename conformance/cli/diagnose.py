"""`conformance diagnose`."""

from typing import Any

import click

from conformance.cli import options
from conformance.cli.example_options import chosen_from, example_options
from conformance.cli.verdict_command import VerdictCommand, publish


@click.command(cls=VerdictCommand)
@click.argument("function")
@example_options
def diagnose(function: str, **given: Any) -> int:
    """Check that a function is numerically stable, and name the line to blame if it is not.

    FUNCTION is FILE.py or FILE.py:NAME. The file has get_inputs(), which returns an example. It may also be
    FILE.onnx, with --inputs.
    """
    from conformance.comparing.driver import gated
    from conformance.comparing.files import Files
    from conformance.diagnosing.driver import Diagnoser
    from conformance.report.progress_bar import progress_bar

    chosen, gate, folder = chosen_from("diagnose", [function], given)
    command = options.command_line()  # the user's file gets a `sys.argv` of its own
    found, chosen = Files("", function, given["dtype"] or "", given["device"] or "", chosen, given["inputs"] or "")()
    with progress_bar():
        outcome = Diagnoser(found.reference, found.examples[0], {}, chosen, found.reference_name).run()
    return publish(gated(outcome, gate, chosen, command), folder)
