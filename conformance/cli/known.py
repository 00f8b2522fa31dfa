"""`conformance known`."""

from pathlib import Path

import click

from conformance.errors import UsageError, require_known

FILE = click.Path(path_type=Path)


@click.command()
@click.argument("results", metavar="RESULTS.json...", nargs=-1, required=True, type=FILE)
@click.option("--out", type=FILE, metavar="DIR", required=True, help="The folder with a file for each library.")
def known(results: tuple[Path, ...], out: Path) -> None:
    """Add a run's findings to the libraries' known faults."""
    from conformance.backends.registry import BUILTIN
    from conformance.files import taking_turns
    from conformance.judge.known.file import read_causes, write_causes
    from conformance.judge.known.record import extended, require_plain, sightings_in
    from conformance.results import read_run

    runs = [read_run(path) for path in results]
    for path, run in zip(results, runs, strict=True):
        require_plain(run, path)
    if not out.is_dir():
        raise UsageError(f"{out} is no folder")
    for library in sorted({result.backend for run in runs for result in run.results}):
        require_known("built-in backend", library, BUILTIN)
        path = out / f"{library}.toml"
        with taking_turns(out):
            before = read_causes(path) if path.exists() else []
            write_causes(after := extended(before, sightings_in(runs, library)), path)
        click.echo(f"{path}: {len(after)} cause(s), of which {len(set(after) - set(before))} are new or wider")
        for cause in after:
            if cause.is_grave and not cause.reason:
                click.echo(f"  needs a reason: {cause.witness}")
