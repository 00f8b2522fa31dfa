"""A backend in a process of its own, seen from outside. A crash or a hang there is an outcome here."""

import os
import signal
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any, Self

from msgspec import structs

from conformance.backends import registry, search_path
from conformance.backends.protocol import Call, Failure, Imported, OpName, Outcome, Replay, Target
from conformance.errors import UsageError
from conformance.results import BackendInfo
from conformance.runner.child import Child, describe_exit
from conformance.runner.recovery import Recovery

START_SECONDS = 300.0


class RemoteBackend:
    """Starts importing at once, and waits only when it is first used."""

    def __init__(self, target: Target, timeout: float) -> None:
        self.target, self.traits = target, registry.traits(target)
        self.timeout = timeout
        self._host = Child("conformance.runner.host")
        self._host.connection.send((target, search_path.callers()))
        self._imported = False
        self._prepared: list[Call] = []
        self._copy: tuple[int, Connection] | None = None
        self._greeting: BackendInfo | None = None
        # On the CPU, the built-in libraries raise cleanly, and a new process would cost them their compiled code.
        trusted = target.backend in registry.BUILTIN and target.device == "cpu" and not target.impl
        self._recovery = None if trusted else Recovery(self._run, self._stop)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def pid(self) -> int:
        return self._host.process.pid

    @property
    def info(self) -> BackendInfo:
        return self._greeting or self._start()

    def missing(self, op: OpName, check: str) -> str | None:
        answer = self._request("missing", (op, check), START_SECONDS)
        return None if isinstance(answer, Failure) else answer

    def run(self, call: Call) -> Outcome:
        return self._recovery.run(call) if self._recovery else self._run(call)

    def _run(self, call: Call) -> Outcome:
        if self._copy is None and self._prepared:
            # What was compiled died with the last copy.
            self._prepare(self._prepared)
        limit = min(call.seconds or self.timeout, self.timeout) + self.traits.compile_seconds
        return self._request("run", (call,), limit)  # type: ignore[no-any-return]

    def apply(self, function: Callable[..., Any], *arguments: object) -> Any:
        """`function(backend, *arguments)` in the backend's process, or a `Failure`. Never an int."""
        if self._recovery:
            self._recovery.stop_if_suspect()
        answer = self._request(function, arguments, self.timeout + self.traits.compile_seconds)
        if self._recovery:
            self._recovery.note(answer)
        return answer

    def prepare(self, calls: Sequence[Call]) -> None:
        """If this fails, each call compiles for itself."""
        if self._recovery:
            self._recovery.stop_if_suspect()
            self._recovery.forget_probe()
        self._prepare(calls)

    def _prepare(self, calls: Sequence[Call]) -> None:
        self._prepared = []
        answer = self._request("prepare", (list(calls),), self.timeout + 4 * self.traits.compile_seconds)
        self._prepared = [] if isinstance(answer, Failure) else list(calls)

    def reproducer(self, replay: Replay) -> str:
        answer = self._request("reproducer", (replay,), START_SECONDS)
        return answer if isinstance(answer, str) else ""

    def close(self) -> None:
        if self._copy:
            self._copy[1].close()
        self._host.kill()

    def _start(self) -> BackendInfo:
        control, name = self._host.connection, self.target.impl or self.target.backend
        try:
            if not self._imported and (problem := control.recv()):
                raise UsageError(problem)
            self._imported = True
            ours, theirs = socket.socketpair()
            with theirs, socket.socket(fileno=os.dup(control.fileno())) as courier:
                socket.send_fds(courier, [b"m" if "ml_dtypes" in sys.modules else b"."], [theirs.fileno()])
            self._copy = control.recv(), Connection(ours.detach())
            self._copy[1].send(self._greeting is None)
        except (EOFError, OSError):
            raise UsageError(f"{name} ended its process while being imported: {self._host.last_words()}") from None
        greeting = self._receive(max(self.timeout, 30.0) if self.target.impl else START_SECONDS)
        if isinstance(greeting, Failure):
            raise UsageError(f"{name} cannot be loaded: {greeting.message}")
        if isinstance(greeting, UsageError):
            self._bury()
            raise greeting
        self._greeting = self._greeting or greeting
        return self._greeting

    def _request(self, method: object, arguments: tuple[object, ...], seconds: float) -> Any:
        if self._copy is None:
            self._start()
        assert self._copy is not None
        self._host.forget_output()
        with suppress(OSError):
            self._copy[1].send((method, arguments))
        return self._receive(seconds)

    def _receive(self, seconds: float) -> Any:
        assert self._copy is not None
        connection, row = self._copy[1], None
        while ready := wait([connection, self._host.connection], seconds):
            try:
                if connection not in ready:
                    break
                answer = connection.recv()
            except (EOFError, OSError):
                # The pipe closes just before the process ends, and its own exit status is the one to report.
                self._host.connection.poll(5)
                break
            if isinstance(answer, Imported):
                imports = dict(sorted((self.info.imports | answer.versions).items()))
                self._greeting = structs.replace(self.info, imports=imports)
            elif isinstance(answer, int):
                row = answer
            else:
                return answer
        last_words, code = self._host.last_words(), self._bury()
        if not ready:
            return Failure("hang", f"no result after {seconds:g} s", row)
        if code == -signal.SIGPROF:
            return Failure("hang", "one element took over a second of CPU time", row)
        return Failure("crash", describe_exit(code) + f": {last_words}" * bool(last_words), row)

    def _stop(self) -> None:
        if self._copy:
            self._bury()

    def _bury(self) -> int:
        assert self._copy is not None
        if self._recovery:
            self._recovery.forget_process()
        (pid, connection), self._copy = self._copy, None
        if not self._host.connection.poll():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        connection.close()
        try:
            return int(self._host.connection.recv())
        except (EOFError, OSError):
            # It took the host with it.
            self._host.kill()
            self._host, self._imported = Child("conformance.runner.host"), False
            self._host.connection.send((self.target, search_path.callers()))
            return -signal.SIGKILL
