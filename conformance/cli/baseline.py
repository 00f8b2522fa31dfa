"""`conformance baseline`."""

from dataclasses import replace
from pathlib import Path

import click

from conformance.errors import UsageError

FILE = click.Path(path_type=Path)


@click.command()
@click.argument("results", metavar="RESULTS.json...", nargs=-1, required=True, type=FILE)
@click.option("--out", type=FILE, metavar="FILE", help="Write a baseline that accepts these findings.")
@click.option("--over", type=FILE, metavar="FILE", help="Extend this baseline, and write only what it lacks.")
@click.option("--prune", type=FILE, metavar="FILE", help="Drop this baseline's entries that no longer occur; add none.")
def baseline(results: tuple[Path, ...], out: Path | None, over: Path | None, prune: Path | None) -> None:
    """Accept a run's findings as known."""
    from conformance.files import naming, taking_turns
    from conformance.judge.baselines.baseline import Baseline, record
    from conformance.judge.baselines.file import load_baseline, load_to_rewrite, write_baseline
    from conformance.judge.baselines.scopes import in_words
    from conformance.report import accepted
    from conformance.report.text import counted
    from conformance.results import read_run

    if (out is None) == (prune is None) or (over and prune):
        raise UsageError("give --out FILE to write a baseline, or --prune FILE to drop its stale entries")
    runs = [read_run(path) for path in results]
    for path, run in zip(results, runs, strict=True):
        if not run.complete:
            raise UsageError(f"{path} is of a run that was interrupted, so it may lack findings")
        if not any(result.was_judged for result in run.results):
            raise UsageError(f"{path} is of a run that compared nothing")
        if prune and run.quick:
            raise UsageError(f"{path} is of a run on part of the inputs, so it cannot show that an entry is stale")
    if out is not None:
        if out.resolve() in [path.resolve() for path in (*results, over) if path]:
            raise UsageError(f"{out} is also an input; write the baseline to another file")
        with taking_turns(out.parent):
            earlier = load_to_rewrite(out) if out.is_file() else Baseline()
            recorded = record(runs, (over, load_baseline(over)) if over else earlier.base)
            news = accepted.newly_accepted(runs, replace(earlier, base=recorded.base))
            with naming(out):
                kept = recorded.keep_the_rest_of(earlier, runs)
            write_baseline(recorded, out)
        rest = f", with {kept} kept from cases that these results lack or tried in part" if kept else ""
        click.echo(f"{counted(sum(map(len, recorded.entries.values())), 'entry', 'entries')} written to {out}{rest}")
        click.echo("\n".join(news))
        for line in accepted.listing(unmet := [each for run in runs for each in run.unmet], len(unmet)):
            click.echo(f"Not recorded: {line.strip()}")
        if empty := [r.id for run in runs for r in run.results if r.was_judged and not r.points]:
            click.echo(f"{len(empty)} case(s) gave no value to compare, and may fail all the same, such as {empty[0]}")
    elif prune is not None:
        known = load_to_rewrite(prune)
        for path, run in zip(results, runs, strict=True):
            if not all(known.is_for(result.backend, run.profile) for result in run.results):
                raise UsageError(
                    f"{path} was judged by the profile {run.profile}, and {prune} was recorded with another"
                )
            if other := [r.backend for r in run.results if not known.is_within(r.backend, run.scope)]:
                raise UsageError(
                    f"{path} is of a run with {in_words(run.scope)}, and {prune} was recorded with "
                    f"{in_words(known.scope_of(other[0]))}, so it cannot show that an entry is stale"
                )
        stale = set(known.stale(result for run in runs for result in run.results))
        current = {
            key: [entry for entry in entries if (key, entry) not in stale] for key, entries in known.entries.items()
        }
        known.entries = {key: entries for key, entries in current.items() if entries}
        if stale:
            write_baseline(known, prune)
        click.echo(f"{len(stale)} stale finding(s) dropped from {prune}")
        for line in accepted.listing(sorted(f"{' '.join(key)}: {entry}" for key, entry in stale), len(stale)):
            click.echo(line)
