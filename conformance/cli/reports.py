"""`conformance report` and `conformance diff`."""

from pathlib import Path
from typing import Literal

import click

from conformance.errors import UsageError

FILE = click.Path(path_type=Path)
Style = Literal["text", "markdown", "html"]
_BY_SUFFIX: dict[str, Style] = {".md": "markdown", ".html": "html"}


@click.command()
@click.argument("results", metavar="RESULTS.json", type=FILE)
@click.option("--out", type=FILE, metavar="DIR", help="Default: the folder of the results.")
@click.option("--markdown", type=click.Choice(["accuracy", "conventions"]), help="Print these tables instead.")
def report(results: Path, out: Path | None, markdown: str | None) -> None:
    """Write the HTML report and JUnit XML for saved results."""
    from conformance.report import tables
    from conformance.report.output import write_reports
    from conformance.report.terminal import summary
    from conformance.results import read_run

    run = read_run(results)
    if markdown:
        click.echo(
            (tables.accuracy_markdown if markdown == "accuracy" else tables.conventions_markdown)(run),
            nl=False,
        )
    else:
        # Beside the results, a results.json may be another run's.
        click.echo(summary(run, write_reports(run, out or results.parent, with_results=out is not None)))


@click.command()
@click.argument("old", metavar="OLD.json", type=FILE)
@click.argument("new", metavar="NEW.json", type=FILE)
@click.option(
    "--format",
    "style",
    type=click.Choice(["text", "markdown", "html"]),
    help="Default: by the suffix of --out, or text.",
)
@click.option("--out", type=FILE, metavar="FILE", help="Write it there instead of printing it.")
def diff(old: Path, new: Path, style: Style | None, out: Path | None) -> int:
    """Show what got worse or better between two runs. Exit 1 if anything got worse."""
    from conformance.files import write_atomically
    from conformance.report.diff import compare
    from conformance.report.diff_text import render
    from conformance.results import read_run

    if out is not None and out.resolve() in (old.resolve(), new.resolve()):
        raise UsageError(f"{out} is also an input; write the comparison to another file")
    style = style or _BY_SUFFIX.get(out.suffix if out else "", "text")
    before, after = read_run(old), read_run(new)
    difference = compare(before, after)
    if out is None:
        click.echo(render(difference, style))
    else:
        write_atomically(out, render(difference, style).encode())
    if not difference.compared:
        raise UsageError(f"nothing was compared: {old} and {new} have no case in common")
    if not after.complete and not difference.worse:
        raise UsageError(f"{new} is of a run that was interrupted, so it cannot show that nothing got worse")
    return int(difference.worse)
