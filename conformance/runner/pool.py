"""Worker processes, each with an executor, that take tasks one at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any, Self, TypeVar

from conformance.backends import search_path
from conformance.errors import UsageError
from conformance.runner.case import Settings
from conformance.runner.child import Child, describe_exit, kill_group

T = TypeVar("T")
# Runs in a worker, which passes its executor; each item that it yields comes back at once. It must pickle.
Task = Callable[[Any], Iterable[T]]


class WorkerDied(Exception):
    pass


class Pool:
    def __init__(self, settings: Settings, jobs: int) -> None:
        self._settings, self._jobs = settings, jobs
        self._workers: dict[Connection, Child] = {}
        self._hosts: dict[Connection, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for connection in list(self._workers):
            self._retire(connection)

    def _retire(self, connection: Connection) -> None:
        self._workers.pop(connection).kill()
        if connection in self._hosts:
            kill_group(self._hosts.pop(connection))

    def run(self, tasks: Iterable[Task[T]]) -> Iterator[tuple[Task[T], T | WorkerDied]]:
        """Each item with its task, as they come. A worker that dies is replaced, and its task is given up."""
        waiting = iter(tasks)
        busy: dict[Connection, Task[T]] = {}
        idle = deque(self._workers)
        while True:
            while len(busy) < self._jobs and (task := next(waiting, None)) is not None:
                connection = idle.popleft() if idle else self._hire()
                connection.send(task)
                busy[connection] = task
            if not busy:
                return
            for ready in wait(list(busy)):
                assert isinstance(ready, Connection)
                try:
                    kind, content = ready.recv()
                except (EOFError, OSError):
                    worker = self._workers[ready]
                    died = WorkerDied(f"{describe_exit(worker.process.wait())} {worker.last_words()}".strip())
                    self._retire(ready)
                    yield busy.pop(ready), died
                    continue
                if kind == "item":
                    yield busy[ready], content
                elif kind == "host":
                    self._hosts[ready] = content
                elif kind == "refused":
                    raise UsageError(content)
                else:
                    del busy[ready]
                    idle.append(ready)

    def _hire(self) -> Connection:
        worker = Child("conformance.runner.worker")
        self._workers[worker.connection] = worker
        worker.connection.send((self._settings, search_path.callers()))
        return worker.connection
