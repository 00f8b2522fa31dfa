"""A backend in a process of its own, seen from outside. A crash or a hang there is an outcome here."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TypeVar, cast

from msgspec import structs

from conformance.backends import registry
from conformance.backends.base import Backend
from conformance.backends.protocol import Call, Failure, OpName, Outcome, Replay, Target
from conformance.isolation.kept_hosts import HOSTS
from conformance.isolation.messages import BackendRequest, Imported, Open, passed_on, request
from conformance.isolation.recovery import Recovery
from conformance.isolation.supervisor import require_loaded
from conformance.results import BackendInfo

T = TypeVar("T")
START_SECONDS = 300.0


class RemoteBackend(AbstractContextManager["RemoteBackend"]):
    """Starts importing at once, and waits only when it is first used."""

    def __init__(self, target: Target, timeout: float) -> None:
        self.target, self.traits, self.timeout = target, registry.traits(target), timeout
        self.keeps_programs = False  # in the cache; it counts when a process starts
        self._supervisor, self._is_closed = HOSTS.take(target), False
        self._info: BackendInfo | None = None
        self._prepared: list[Call] = []
        # On the CPU, the built-in libraries raise cleanly, and a new process would cost them their compiled code.
        trusted = target.backend in registry.BUILTIN and target.device == "cpu" and not target.impl
        self._recovery = None if trusted else Recovery(self._run, self._stop)

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        HOSTS.give_back(self.target, self._supervisor)

    @property
    def info(self) -> BackendInfo:
        if self._info is None:
            self._start()
        assert self._info is not None
        return self._info

    def missing(self, op: OpName, check: str) -> str | None:
        answer = self._send(request(Backend.missing, op, check), START_SECONDS)
        return None if isinstance(answer, Failure) else answer

    def run(self, call: Call) -> Outcome:
        return self._recovery.run(call) if self._recovery else self._run(call)

    def ask(self, asked: BackendRequest[T]) -> T | Failure:
        """Any other work in the backend's process."""
        if self._recovery:
            self._recovery.stop_if_suspect()
        answer = self._send(asked, self.timeout + self.traits.compile_seconds)
        if self._recovery:
            self._recovery.note(answer)
        return answer

    def prepare(self, calls: Sequence[Call]) -> None:
        """If this fails, each call compiles for itself."""
        if self._recovery:
            self._recovery.stop_if_suspect()
            self._recovery.forget_probe()
        self._prepare(list(calls))

    def reproducer(self, replay: Replay) -> str:
        answer = self._send(request(Backend.reproducer, replay), START_SECONDS)
        return "" if isinstance(answer, Failure) else answer

    def _run(self, call: Call) -> Outcome:
        if self._prepared and not self._supervisor.is_running:
            # What was compiled died with the last process.
            self._prepare(self._prepared)
        return self._send(
            request(Backend.run, call), min(call.seconds or self.timeout, self.timeout) + self.traits.compile_seconds
        )

    def _prepare(self, calls: list[Call]) -> None:
        failure = self._send(request(Backend.prepare, calls), self.timeout + 4 * self.traits.compile_seconds)
        self._prepared = [] if failure else calls

    def _start(self) -> None:
        name, seconds = self.target.impl or self.target.backend, 30.0 if self.target.impl else START_SECONDS
        seconds = max(self.timeout, seconds)
        self._supervisor.load(name, math.inf)
        self._supervisor.start(name, Open(self.target, self.keeps_programs, passed_on()), seconds)
        self._info = self._info or require_loaded(name, self._send(request(Backend.info), seconds))

    def _send(self, asked: BackendRequest[T], seconds: float) -> T | Failure:
        if not self._supervisor.is_running:
            self._start()
        answer = self._supervisor.ask(asked, seconds)
        if not self._supervisor.is_running:
            self._stop()
        if isinstance(answer, Imported):
            if self._info:
                imports = dict(sorted((self._info.imports | answer.versions).items()))
                self._info = structs.replace(self._info, imports=imports)
            answer = answer.answer
        return cast("T | Failure", answer)

    def _stop(self) -> None:
        self._supervisor.stop()
        if self._recovery:
            self._recovery.forget_process()
