"""The two ways to get a process that computes: by starting one, or by forking a copy of one that has imported."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe

from conformance.backends.protocol import Target
from conformance.backends.user_code import search_path
from conformance.errors import UsageError
from conformance.isolation.channel import Channel, map_file, shared_file
from conformance.isolation.child import Child
from conformance.isolation.loaded_files import Stamps
from conformance.isolation.messages import Ended, Open, Refusal, Start


class Spawner:
    """Each process imports the library anew. The first one starts doing so at once."""

    forks = False

    def __init__(self, target: Target, keeps: tuple[str, ...] | None = None) -> None:
        self._library, self._keeps, self._file = Target(target.backend, target.mode), keeps, shared_file()
        self._memory = map_file(self._file.fileno())
        self.pid = 0  # of the process that computes
        self._launch()

    def _launch(self) -> None:
        self.host, self._has_imported = Child("conformance.isolation.host", self._file), False
        self.loaded: Stamps = {}  # what the host imported, if it may be kept
        self.host.connection.send(Start(self._library, search_path.callers(), self.forks, self._keeps))

    def start(self, order: Open) -> Channel:
        if self.host.connection.closed:
            self._launch()
        try:
            if not self._has_imported:
                if isinstance(answer := self.host.connection.recv(), Refusal):
                    raise UsageError(answer.message)
                self._has_imported, self.pid, self.loaded = True, answer.pid, answer.loaded
            channel = Channel(self._connect(), self._memory)
            channel.send(order)
            return channel
        except (EOFError, OSError):
            name = order.target.impl or order.target.backend
            raise UsageError(f"{name} ended its process while being imported: {self.host.last_error_line()}") from None

    def _connect(self) -> Connection:
        return self.host.connection

    def has_ended(self, seconds: float = 0) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self.host.process.wait(seconds)
        return self.host.process.returncode is not None

    def stop(self) -> int:
        """Ends the process that computes, and gives its exit status."""
        return self.host.kill()

    def close(self) -> None:
        self.host.kill()
        self._file.close()


class Forker(Spawner):
    forks = True

    def _connect(self) -> Connection:
        ours, theirs = Pipe()
        with theirs, socket.socket(fileno=os.dup(self.host.connection.fileno())) as orders:
            socket.send_fds(orders, [b"m" if "ml_dtypes" in sys.modules else b"."], [theirs.fileno()])
        self.pid = self.host.connection.recv().pid
        return ours

    def has_ended(self, seconds: float = 0) -> bool:
        return self.host.connection.poll(seconds)

    def stop(self) -> int:
        if not self.has_ended():
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
        try:
            ended: Ended = self.host.connection.recv()
        except (EOFError, OSError):
            # It took the host with it.
            self.host.kill()
            return -signal.SIGKILL
        return ended.status
