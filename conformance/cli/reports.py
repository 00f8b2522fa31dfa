"""`conformance report` and `conformance diff`."""

import gc
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from conformance.errors import UsageError

if TYPE_CHECKING:
    from conformance.results import Run

# Several times what every backend and mode give together, in all four checks.
MAX_RECORDS = 250_000
MAX_TARGETS = 200
FILE = click.Path(path_type=Path)
Style = Literal["text", "markdown", "html"]
_BY_SUFFIX: dict[str, Style] = {".md": "markdown", ".html": "html"}


def _read(path: Path) -> "Run":
    from conformance.results import read_run

    # Results hold no cycles, and looking for some among millions of objects takes a third of the time.
    gc.disable()
    run = read_run(path)
    if sum(1 + len(result.findings) for result in run.results) > MAX_RECORDS:
        raise UsageError(f"{path}: has more than {MAX_RECORDS:,} results and findings; run fewer backends at a time")
    # Tables have a column for each.
    if len({(result.backend, result.mode) for result in run.results}) > MAX_TARGETS:
        raise UsageError(f"{path}: has more than {MAX_TARGETS} backends and modes; run fewer at a time")
    return run


def _print_bug_report(run: "Run", name: str, position: int) -> None:
    from conformance.errors import unknown
    from conformance.report.bug import bug_report
    from conformance.report.findings import WORDS
    from conformance.report.overview import findings_of
    from conformance.report.text import counted

    if name not in (names := {each for result in run.results for each in (result.op, result.id)}):
        raise unknown("op or case", name, names)
    found = [pair for pair in findings_of(run, WORDS) if name in (pair[0].op, pair[0].id)]
    if position > len(found):
        raise UsageError(f"{name} has {counted(len(found), 'finding')} in these results")
    click.echo(bug_report(*found[position - 1], run.environment), nl=False)
    if len(found) > 1:
        click.echo(f"This is finding {position} of {len(found)}; --finding N gives another.", err=True)


@click.command()
@click.argument("results", metavar="RESULTS.json", type=FILE)
@click.option("--out", type=FILE, metavar="DIR", help="Default: the folder of the results.")
@click.option("--markdown", type=click.Choice(["accuracy", "conventions"]), help="Print these tables instead.")
@click.option("--bug", metavar="NAME", help="Print a bug report instead, on an op, or a case by its name in JUnit XML.")
@click.option("--finding", type=click.IntRange(min=1), metavar="N", help="With --bug: which of its findings.")
def report(results: Path, out: Path | None, markdown: str | None, bug: str | None, finding: int | None) -> None:
    """Write the HTML report and JUnit XML for saved results."""
    if bug is not None and (out or markdown):
        raise UsageError("--bug prints one report, and cannot be combined with --out or --markdown")
    if bug is not None:
        _print_bug_report(_read(results), bug, finding or 1)
        return
    if finding:
        raise UsageError("--finding chooses among the findings that --bug names; give --bug too")

    from conformance.report import previous

    # Beside the results, a results.json may be another run's.
    copies = out is not None and (out / previous.RESULTS).resolve() != results.resolve()
    if results.suffix == previous.SUFFIX and not (out or markdown):
        raise UsageError(f"{results} is of an earlier run, whose report would pass for the latest; give --out DIR")
    # Setting the folder's results aside would write over these.
    is_in_the_way = out is not None and (out / (previous.RESULTS + previous.SUFFIX)).resolve() == results.resolve()
    if out is not None and copies and not markdown and not is_in_the_way:
        previous.set_aside(out)

    from conformance.report import tables
    from conformance.report.output import write_reports
    from conformance.report.terminal import summary

    run = _read(results)
    if markdown:
        click.echo((tables.accuracy_markdown if markdown == "accuracy" else tables.conventions_markdown)(run), nl=False)
    else:
        click.echo(summary(run, write_reports(run, out or results.parent, with_results=copies)))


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
    from conformance.files import require_ours, write_atomically
    from conformance.report.diff import compare
    from conformance.report.diff_text import render
    from conformance.report.ours import is_diff

    if out is not None and out.resolve() in (old.resolve(), new.resolve()):
        raise UsageError(f"{out} is also an input; write the comparison to another file")
    if out is not None:
        require_ours(out, is_diff)
    style = style or _BY_SUFFIX.get(out.suffix if out else "", "text")
    before, after = _read(old), _read(new)
    difference = compare(before, after, (str(old), str(new)))
    if out is None:
        click.echo(render(difference, style))
    else:
        write_atomically(out, render(difference, style).encode())
    if not difference.compared:
        raise UsageError(f"nothing was compared: {old} and {new} have no case in common")
    if not after.complete and not difference.worse:
        raise UsageError(f"{new} is of a run that was interrupted, so it cannot show that nothing got worse")
    return int(difference.worse)
