"""What the commands that write a verdict to `--out` have in common."""

import signal
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from conformance.cli import options

if TYPE_CHECKING:
    from conformance.families.case import Case
    from conformance.results import Run
    from conformance.runner.request import Request
    from conformance.runner.session import Session


class VerdictCommand(click.Command):
    """Sets the earlier run's files aside before anything can go wrong, a mistake in the command line included."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, list(args))
        except click.UsageError:
            lenient = click.Context(self, resilient_parsing=True, ignore_unknown_options=True)
            given, _, _ = self.make_parser(lenient).parse_args(list(args))
            out = given.get("out")
            _set_aside(out if isinstance(out, str) else None)
            raise

    def invoke(self, ctx: click.Context) -> Any:
        _set_aside(ctx.params["out"])
        return super().invoke(ctx)


def _set_aside(out: str | None) -> None:
    from conformance.report.previous import set_aside
    from conformance.runner.project import out_folder

    set_aside(out_folder(out))


def prepare(given: dict[str, Any], *, scoped: bool = False) -> "tuple[Request, Session, list[Case]]":
    from conformance.files import require_writable
    from conformance.runner.request import options_from, resolve

    request = resolve(options_from(given, scoped=scoped))
    prepared = request, request.session(options.command_line()), request.cases()
    require_writable(request.out)
    return prepared


def publish(finished: "Run", out: Path) -> int:
    """Writes the reports, prints the summary, and gives the exit status."""
    from conformance.report.output import write_reports
    from conformance.report.terminal import summary

    # A second Ctrl-C must not cost the results that the first one kept.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    click.echo(summary(finished, write_reports(finished, out)))
    return finished.exit_status
