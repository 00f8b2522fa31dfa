"""Moves an earlier run's files out of the way, so that nobody takes them for those of a run that did not finish."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from conformance.errors import UsageError
from conformance.files import require_ours, taking_turns
from conformance.report import ours

RESULTS, HTML, JUNIT = "results.json", "index.html", "junit.xml"
# At the end of the name, so that a CI system's `*.xml` does not match it.
SUFFIX = ".previous"
_IS_OURS = {RESULTS: ours.is_results, HTML: ours.is_report, JUNIT: ours.is_junit}


def set_aside(folder: Path) -> None:
    """Call it before the work: it refuses a folder in which a file of the user's has one of our names."""
    if folder.is_dir():
        with replacing(folder, with_results=True):
            pass
    elif folder.exists():
        raise UsageError(f"cannot write to the folder {folder}: it is a file")


@contextmanager
def replacing(folder: Path, *, with_results: bool) -> Iterator[None]:
    """Clears the names of a run's files, and keeps other runs out of the folder until the new ones are written."""
    with taking_turns(folder):
        with _explained(folder):
            if with_results:
                _rename(folder)
            else:
                _remove_reports(folder)
        yield


def _rename(folder: Path) -> None:
    """With no results there, those of the run before keep their place."""
    for name, is_ours in _IS_OURS.items():
        require_ours(folder / name, is_ours)
        require_ours(folder / (name + SUFFIX), is_ours)
    if (folder / RESULTS).is_file():
        for name in (HTML, JUNIT):
            (folder / (name + SUFFIX)).unlink(missing_ok=True)
    for name in _IS_OURS:
        if (folder / name).is_file():
            # A link stays, and the new file is written through it.
            shutil.move((folder / name).resolve(), folder / (name + SUFFIX))


def _remove_reports(folder: Path) -> None:
    for name in (HTML, JUNIT):
        require_ours(folder / name, _IS_OURS[name])
    for name in (HTML, JUNIT):
        if (folder / name).is_file():
            (folder / name).resolve().unlink()


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot move the earlier run's files in {folder}: {error.strerror}") from None
