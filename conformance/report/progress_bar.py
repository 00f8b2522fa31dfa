"""A bar on a terminal for a comparison or a diagnosis that takes a while.

It is drawn only when the job reports, because a thread of its own would make forking unsafe.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO

from conformance.report.text import counted, printable
from conformance.steps import Activity, listening

QUIET_SECONDS = 2.0
_REDRAW_SECONDS = 0.1
_BAR_WIDTH = 16
_ERASE_LINE = "\r\x1b[2K"


@contextmanager
def progress_bar(*, is_wanted: bool = True) -> Iterator[None]:
    if not (is_wanted and _is_terminal(sys.stderr)) or os.environ.get("TERM") in ("dumb", "unknown"):
        yield
        return
    bar = _Bar(sys.stderr)
    shared = {name: _SharedStream(x, bar) for name in ("stdout", "stderr") if _is_terminal(x := getattr(sys, name))}
    vars(sys).update(shared)
    try:
        with listening(bar.update):
            yield
    finally:
        bar.erase()
        vars(sys).update({name: each.stream for name, each in shared.items() if getattr(sys, name) is each})


def _is_terminal(stream: Any) -> bool:
    try:
        return bool(stream.isatty())
    except (AttributeError, ValueError):  # there is no stream, or it is closed
        return False


class _Bar:
    def __init__(self, terminal: TextIO) -> None:
        self._terminal, self._process, self._start = terminal, os.getpid(), time.monotonic()
        self._due, self._is_shown = self._start + QUIET_SECONDS, False
        self.is_in_a_line = False  # the user's code has printed the start of one, which a bar would erase

    def update(self, activity: Activity) -> None:
        if (now := time.monotonic()) < self._due or self.is_in_a_line or os.getpid() != self._process:
            return
        self._due, self._is_shown = now + _REDRAW_SECONDS, True
        self._write(_ERASE_LINE + self._line(activity, now - self._start))

    def erase(self) -> None:
        if self._is_shown:
            self._is_shown = False
            self._write(_ERASE_LINE)

    def _write(self, text: str) -> None:
        with suppress(OSError, ValueError):  # a terminal that has gone must not cost the verdict
            self._terminal.write(text)
            self._terminal.flush()

    def _line(self, activity: Activity, seconds: float) -> str:
        """It fills the width, so that text which is written past Python's streams begins on the next line."""
        from rich.console import Console
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        doing = ": ".join(filter(None, [*activity.stages, activity.inputs])) or "the example"
        words = f"{seconds:.0f} s, {counted(max(activity.tried, 1), 'input')}  {printable(doing)}"
        row = Table.grid(padding=(0, 1), expand=True)
        row.add_column(width=_BAR_WIDTH)
        row.add_column(ratio=1, no_wrap=True)
        # A job cannot know its length, since what it tries depends on what fails.
        row.add_row(ProgressBar(total=None, animation_time=seconds), Text(words))
        console = Console(file=self._terminal, force_jupyter=False)
        with console.capture() as drawn:
            console.print(row)
        return drawn.get().partition("\n")[0]


class _SharedStream:
    """Takes the bar off the terminal before anything else is written there. The text goes where it would have gone."""

    def __init__(self, stream: TextIO, bar: _Bar) -> None:
        self.stream, self._bar = stream, bar

    def write(self, text: str) -> int:
        if text:
            self._bar.erase()
            self._bar.is_in_a_line = not text.endswith("\n")
        return self.stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)
