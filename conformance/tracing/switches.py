"""What a library's switches ask for while a function is traced. Both sets have the names of precisions."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class Switches:
    of_products: set[str] = field(default_factory=set)  # the graph does not show these
    of_autocast: set[str] = field(default_factory=set)  # the graph has its casts


_noted: ContextVar[Switches | None] = ContextVar("switches", default=None)


@contextmanager
def noting_switches() -> Iterator[Switches]:
    token = _noted.set(found := Switches())
    try:
        yield found
    finally:
        _noted.reset(token)


def note_precision(name: str, *, is_autocast: bool = False) -> None:
    if name and (found := _noted.get()):
        (found.of_autocast if is_autocast else found.of_products).add(name)
