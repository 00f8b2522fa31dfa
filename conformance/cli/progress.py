"""A bar on a terminal, and a plain line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

LOG_SECONDS = 15
# Before that, the time so far is mostly start-up.
SHARE_TO_ESTIMATE = 0.02

# Takes how much more is done, and a few words on what is being done.
Advance = Callable[[int, str], None]


@contextmanager
def progress(total: int, unit: str, done: int = 0) -> Iterator[Advance]:
    if not sys.stderr.isatty():
        yield _log_lines(total, unit, done)
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("{task.description}", markup=False))
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("starting", total=total, completed=done)
        yield lambda amount, doing: bar.update(task, advance=amount, description=doing)


def _log_lines(total: int, unit: str, resumed: int) -> Advance:
    start = last = time.monotonic()
    done = resumed

    def advance(amount: int, doing: str) -> None:
        nonlocal done, last
        done += amount
        if (now := time.monotonic()) - last >= LOG_SECONDS and done > resumed:
            last, share = now, (done - resumed) / (total - resumed)
            left = f", about {(now - start) * (1 / share - 1):.0f} s left" if share >= SHARE_TO_ESTIMATE else ""
            click.echo(f"{done:,} of {total:,} {unit}{left}: {doing}", err=True)

    return advance
