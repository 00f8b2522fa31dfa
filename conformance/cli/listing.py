"""`conformance list`."""

from typing import Any

import click

from conformance.cli import options


@click.command("list")
@options.selection
@click.option("--markdown", is_flag=True, help="A table with each op's budgets and their sources.")
def list_ops(markdown: bool, **given: Any) -> None:
    """List the ops, with their dtypes and meaning."""
    from conformance.report.listing import ops_markdown, ops_text
    from conformance.runner.request import options_from, resolve

    request = resolve(options_from(given))
    ops = list({case.op.name: case.op for case in request.cases()}.values())
    click.echo(ops_markdown(ops, request.settings.profile) if markdown else ops_text(ops))
