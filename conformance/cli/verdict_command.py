"""The class of the commands that write a verdict to `--out`."""

from typing import Any

import click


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
