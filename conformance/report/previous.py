"""Moves an earlier run's files out of the way, so that nobody takes them for those of a run that did not finish."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from conformance.errors import UsageError

RESULTS, HTML, JUNIT = "results.json", "index.html", "junit.xml"
# At the end of the name, so that a CI system's `*.xml` does not match it.
SUFFIX = ".previous"


def set_aside(folder: Path) -> None:
    """Renames the results and their reports. With none there, those of the run before keep their place."""
    with _explained(folder):
        if (folder / RESULTS).is_file():
            for name in (HTML, JUNIT):
                (folder / (name + SUFFIX)).unlink(missing_ok=True)
        for name in (RESULTS, HTML, JUNIT):
            if (folder / name).is_file():
                # A link stays, and the new file is written through it.
                shutil.move((folder / name).resolve(), folder / (name + SUFFIX))


def remove_reports(folder: Path) -> None:
    """For reports that are about to be made again beside results that stay."""
    with _explained(folder):
        for name in (HTML, JUNIT):
            if (folder / name).is_file():
                (folder / name).resolve().unlink()


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot move the earlier run's files in {folder}: {error.strerror}") from None
