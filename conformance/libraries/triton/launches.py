"""What a caller asks of the launches under the interpreter, and learns of them. It imports no Triton."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class Launches:
    is_backward: bool = False  # the order of the programs
    configuration: int = 0
    usable: Callable[[], dict[int, int]] = dict  # gives the bytes before the guard, by a storage's address
    most_accesses: float = math.inf  # a slow interpreter need not take on every call
    accesses: int = 0
    configurations: int = 1  # the most that an autotuner had
    strays: dict[str, None] = field(default_factory=dict)


current: ContextVar[Launches | None] = ContextVar("launches", default=None)


@contextmanager
def watching(launches: Launches) -> Iterator[Launches]:
    token = current.set(launches)
    try:
        yield launches
    finally:
        current.reset(token)
