"""Runs a pool's tasks on a Dask cluster.

Each thread of a Dask worker hands its tasks to a worker process of ours. So Arb's precision, which is
global, is never shared, and a process that flushes subnormals for other work computes no reference.
"""

import sys
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from typing import Any

from conformance.errors import UsageError
from conformance.isolation.pool import Pool, SetUp, Task, WorkerDied

CONNECT_SECONDS = 10
# A command that was killed cannot close its pools. The next one closes those idle for this long.
ABANDONED_SECONDS = 600

# On a Dask worker: each pool that no thread is using, with its sweep and the time of its last task.
_idle: list[tuple[str, Pool, float]] = []
_ended: set[str] = set()
_lock = threading.Lock()


class Cluster(AbstractContextManager["Cluster"]):
    def __init__(self, set_up: SetUp, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise UsageError('--scheduler needs Dask; run `pip install ".[dask]"` in a checkout') from None
        if not address.strip():
            raise UsageError("--scheduler names no address")
        self._set_up, self._address, self._token = set_up, address, uuid.uuid4().hex
        self._distributed = distributed
        self._running: dict[Any, Task[Any]] = {}
        try:
            # A client that is given a malformed address fails a second time when it is deleted.
            distributed.comm.get_address_host_port(address, strict=True)
            self._client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except Exception as error:
            raise UsageError(f"cannot reach a Dask scheduler at {address}: {error}") from None

    def __exit__(self, *error: object) -> None:
        with suppress(Exception):
            if self._client.status == "running":
                self._client.cancel(list(self._running))
                self._client.run(_end, self._token, on_error="ignore")
        self._client.close(timeout=CONNECT_SECONDS)

    def run(self, tasks: Iterable[Task[Any]]) -> Iterator[tuple[Task[Any], Any]]:
        """As `Pool.run`. Dask gives the tasks of a worker that is lost to another."""
        waiting, running = iter(tasks), self._running
        finished = self._distributed.as_completed(loop=self._client.loop)
        try:
            while True:
                limit = 2 * self._threads()
                while len(running) < limit and (task := next(waiting, None)) is not None:
                    future = self._client.submit(_serve, self._token, self._set_up, _Sealed(task), pure=False)
                    running[future] = task
                    finished.add(future)
                if not running:
                    return
                future = next(finished)
                task = running.pop(future)
                for item in future.result():
                    yield task, item
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(
                f"the cluster at {self._address} failed: {type(error).__name__}: {error}. "
                "Its workers need this release of conformance. The same command resumes"
            ) from None

    def _threads(self) -> int:
        if not (threads := self._client.nthreads()):
            print(f"waiting for a worker to join {self._address}", file=sys.stderr)
            self._client.wait_for_workers(1)
        return max(sum(threads.values()), 1)


class _Sealed:
    """Dask would look inside a dataclass for futures, and rebuild it."""

    def __init__(self, task: Task[Any]) -> None:
        self.task = task


def _serve(token: str, set_up: SetUp, sealed: _Sealed) -> list[Any | WorkerDied]:
    with _lock:
        ours = next((entry for entry in _idle if entry[0] == token), None)
        if ours:
            _idle.remove(ours)
    pool = ours[1] if ours else Pool(set_up, 1)
    try:
        items = [item for _, item in pool.run([sealed.task])]
    except BaseException:
        pool.__exit__()
        raise
    with _lock:
        _idle.append((token, pool, time.monotonic()))
    _close_pools()
    return items


def _end(token: str) -> None:
    # A task that is still running closes its pool itself.
    _ended.add(token)
    _close_pools()


def _close_pools() -> None:
    with _lock:
        for entry in list(_idle):
            if entry[0] in _ended or time.monotonic() - entry[2] > ABANDONED_SECONDS:
                _idle.remove(entry)
                entry[1].__exit__()
