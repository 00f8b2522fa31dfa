"""Keeps a worker alive between calls of the API, so that a library is imported once and not for each call.

A worker is used again only if a new one would have started in the same surroundings. It runs none of the user's code.
"""

import atexit
import os
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

from conformance.backends.protocol import Failure
from conformance.backends.user_code import search_path
from conformance.isolation.child import Child
from conformance.isolation.messages import PASSED_ON, passed_on
from conformance.isolation.pool import Begin, End, Pool, SetUp
from conformance.isolation.supervisor import ask

# For calls from several threads.
MAX_IDLE_WORKERS = 4
# A worker that takes longer than this to begin or to end a call is killed.
ANSWER_SECONDS = 5.0

_idle: list[tuple[object, Child]] = []  # each with the surroundings that it started in
_lock = threading.Lock()


class KeptPool(Pool):
    """One worker, which is kept if the pool's work ends in good order."""

    def __init__(self, set_up: SetUp) -> None:
        super().__init__(set_up, 1)
        self._surroundings = _surroundings()

    def __exit__(self, *error: object) -> None:
        try:
            for connection, worker in list(self._workers.items()) if error and error[0] is None else ():
                if _answers(worker, End()):
                    with _lock:
                        if len(_idle) < MAX_IDLE_WORKERS:
                            _idle.append((self._surroundings, self._workers.pop(connection)))
        finally:
            super().__exit__()

    def _spawn(self) -> Connection:
        # The user's function is often in a module of tests, which each call imports afresh.
        imports = ("pytest",) if "pytest" in sys.modules else ()
        begin = Begin(self._set_up, search_path.callers(), keeps=imports, variables=passed_on())
        while entry := _take():
            surroundings, worker = entry
            self._workers[worker.connection] = worker
            if surroundings == self._surroundings and _answers(worker, begin):
                return worker.connection
            _dismiss(self._workers.pop(worker.connection))
        return self._start(begin)


def _surroundings() -> object:
    """What a child process takes from this one."""
    import resource

    folder = os.stat(".")
    return (
        {name: value for name, value in os.environ.items() if name not in PASSED_ON},
        (os.getcwd(), folder.st_dev, folder.st_ino),
        (sys.executable, search_path.callers()),
        (os.geteuid(), os.getegid(), os.sched_getaffinity(0)),
        [resource.getrlimit(limit) for name, limit in vars(resource).items() if name.startswith("RLIMIT_")],
    )


def _take() -> tuple[object, Child] | None:
    with _lock:
        return _idle.pop() if _idle else None


def _answers(worker: Child, message: object) -> bool:
    return not (worker.has_ended() or isinstance(ask(worker, message, ANSWER_SECONDS), Failure))


def _dismiss(worker: Child) -> None:
    """Lets it end its own children first, so that none is left when this returns."""
    try:
        with suppress(OSError):
            if not worker.has_ended():
                worker.connection.send(None)
                worker.has_ended(ANSWER_SECONDS)
    finally:
        if worker.process.returncode is None:
            worker.kill()
        else:
            worker.abandon()


def dismiss_all() -> None:
    while entry := _take():
        _dismiss(entry[1])


def _forget_the_parents() -> None:
    """In a forked copy of the caller. Its ends of the pipes would keep the workers from seeing their parent go."""
    global _lock
    _lock = threading.Lock()
    while _idle:
        _idle.pop()[1].abandon()


atexit.register(dismiss_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents)
