"""How a long job says what it is doing. Nothing comes of that unless a front listens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class Activity:
    """`notify` is called in the job's own thread, and often."""

    notify: Callable[["Activity"], None]
    stages: list[str] = field(default_factory=list)  # the innermost last
    inputs: str = ""  # the kind that is being tried
    tried: int = 0


_activity: ContextVar[Activity | None] = ContextVar("activity", default=None)


@contextmanager
def listening(notify: Callable[[Activity], None]) -> Iterator[None]:
    token = _activity.set(Activity(notify))
    try:
        yield
    finally:
        _activity.reset(token)


def still_working() -> None:
    """For a loop that may run for seconds, since no thread keeps time for the listener."""
    if activity := _activity.get():
        activity.notify(activity)


def trying(inputs: str) -> None:
    if activity := _activity.get():
        activity.inputs = inputs
        activity.tried += 1
        activity.notify(activity)


@contextmanager
def stage(name: str) -> Iterator[None]:
    if not (activity := _activity.get()):
        yield
        return
    outer, activity.inputs = activity.inputs, ""
    activity.stages.append(name)
    try:
        activity.notify(activity)
        yield
    finally:
        activity.stages.pop()
        activity.inputs = outer
