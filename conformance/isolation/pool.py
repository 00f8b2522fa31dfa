"""Worker processes that take tasks one at a time."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from conformance.backends.protocol import Failure
from conformance.backends.user_code import search_path
from conformance.isolation.child import Child
from conformance.isolation.messages import Variables
from conformance.isolation.supervisor import receive

T = TypeVar("T")
# Makes what a worker keeps from task to task, such as an executor. It must pickle.
SetUp = Callable[[], AbstractContextManager[Any]]
# Runs in a worker, which passes what it keeps; each item that it yields comes back at once. It must pickle.
Task = Callable[[Any], Iterable[T]]


@dataclass(frozen=True)
class WorkerDied:
    how: str

    def __str__(self) -> str:
        return f"a worker of ours died: {self.how}"


@dataclass(frozen=True)
class Begin:
    """A worker's first message, and its first after each `End`."""

    set_up: SetUp
    search_path: list[str]
    keeps: tuple[str, ...] | None = None  # if it is to keep its hosts: more modules for them to import
    variables: Variables = field(default_factory=dict)


class End:
    """Tells a worker to close what it set up. It then waits for another `Begin`, or for None to exit."""


class TaskDone:
    """Follows a task's last item. It also answers an `End`, and each `Begin` but the first."""


class Pool(AbstractContextManager["Pool"]):
    def __init__(self, set_up: SetUp, jobs: int) -> None:
        self._set_up, self._jobs = set_up, jobs
        self._workers: dict[Any, Child] = {}  # by connection

    def __exit__(self, *error: object) -> None:
        while self._workers:
            self._workers.popitem()[1].kill()

    def run(self, tasks: Iterable[Task[T]]) -> Iterator[tuple[Task[T], T | WorkerDied]]:
        """Each item with its task, as they come. A worker that dies is replaced, and its task is given up."""
        waiting = iter(tasks)
        busy: dict[Any, Task[T]] = {}
        idle = deque(self._workers)
        while True:
            while len(busy) < self._jobs and (task := next(waiting, None)) is not None:
                connection = idle.popleft() if idle else self._spawn()
                connection.send(task)
                busy[connection] = task
            if not busy:
                return
            for ready in wait(list(busy)):
                message = receive(self._workers[ready], math.inf)
                if isinstance(message, Failure):
                    del self._workers[ready]
                    yield busy.pop(ready), WorkerDied(message.message)
                elif isinstance(message, TaskDone):
                    del busy[ready]
                    idle.append(ready)
                else:
                    yield busy[ready], message

    def _spawn(self) -> Connection:
        return self._start(Begin(self._set_up, search_path.callers()))

    def _start(self, begin: Begin) -> Connection:
        worker = Child("conformance.isolation.worker")
        self._workers[worker.connection] = worker
        worker.connection.send(begin)
        return worker.connection
