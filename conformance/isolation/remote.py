"""A backend in a process of its own, seen from outside. A crash or a hang there is an outcome here."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, TypeVar, cast

from msgspec import structs

from conformance.backends import registry
from conformance.backends.base import Backend
from conformance.backends.protocol import Call, Failure, OpName, Outcome, Replay, Target
from conformance.errors import UsageError
from conformance.isolation.channel import Channel
from conformance.isolation.child import describe_exit
from conformance.isolation.kept_hosts import HOSTS
from conformance.isolation.messages import BackendRequest, Imported, Open, Refusal, RowStarted, passed_on, request
from conformance.isolation.recovery import Recovery
from conformance.results import BackendInfo

T = TypeVar("T")
START_SECONDS = 300.0
# While an answer is awaited, the process is looked at this often.
POLL_SECONDS = 0.05


class RemoteBackend(AbstractContextManager["RemoteBackend"]):
    """Starts importing at once, and waits only when it is first used."""

    def __init__(self, target: Target, timeout: float) -> None:
        self.target, self.traits, self.timeout = target, registry.traits(target), timeout
        self.keeps_programs = False  # in the cache; it counts when a process starts
        self._processes, self._is_closed = HOSTS.take(target), False
        self._channel: Channel | None = None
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
        # First, because a process that sees its connection close exits, and leaves what it started with no parent.
        HOSTS.give_back(self.target, self._processes, is_computing=self._channel is not None)
        if self._channel:
            self._channel.connection.close()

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
        if self._channel is None and self._prepared:
            # What was compiled died with the last process.
            self._prepare(self._prepared)
        return self._send(
            request(Backend.run, call), min(call.seconds or self.timeout, self.timeout) + self.traits.compile_seconds
        )

    def _prepare(self, calls: list[Call]) -> None:
        failure = self._send(request(Backend.prepare, calls), self.timeout + 4 * self.traits.compile_seconds)
        self._prepared = [] if failure else calls

    def _start(self) -> Channel:
        self._channel = channel = self._processes.start(Open(self.target, self.keeps_programs, passed_on()))
        seconds = max(self.timeout, 30.0) if self.target.impl else START_SECONDS
        answer = self._receive(channel, seconds) or self._info or self._send(request(Backend.info), seconds)
        if isinstance(answer, Failure):
            raise UsageError(f"{self.target.impl or self.target.backend} cannot be loaded: {answer.message}")
        self._info = answer
        return channel

    def _send(self, asked: BackendRequest[T], seconds: float) -> T | Failure:
        channel = self._channel or self._start()
        self._processes.host.forget_output()
        with suppress(OSError):
            channel.send(asked)
        return cast("T | Failure", self._receive(channel, seconds))

    def _receive(self, channel: Channel, seconds: float) -> Any:
        row, cpu_seconds = None, None
        try:
            while not (hang := self._wait(channel, seconds, cpu_seconds)):
                match message := channel.receive():
                    case Imported(versions):
                        if self._info:
                            imports = dict(sorted((self._info.imports | versions).items()))
                            self._info = structs.replace(self._info, imports=imports)
                    case RowStarted():
                        row, cpu_seconds = message.row, message.cpu_seconds
                    case Refusal(reason):
                        self._stop()
                        raise UsageError(reason)
                    case _:
                        return message
        except (EOFError, OSError):
            # The pipe closes just before the process ends, and its own exit status is the one to report.
            self._processes.has_ended(5)
            last_line, status = self._processes.host.last_error_line(), self._stop()
            said = f": {last_line}" if last_line else ""
            return Failure("crash", describe_exit(status) + said, row)
        self._stop()
        return Failure("hang", hang, row)

    def _wait(self, channel: Channel, seconds: float, cpu_seconds: float | None) -> str:
        """Until there is a message. Says what took too long, if anything did."""
        deadline, used = time.monotonic() + seconds, list[float]()
        while not channel.connection.poll(POLL_SECONDS):
            if self._processes.has_ended():
                raise EOFError
            if time.monotonic() > deadline:
                return f"no result after {seconds:g} s"
            if cpu_seconds:
                used[1:] = [_cpu_time(self._processes.pid)]
                if used[-1] - used[0] > cpu_seconds:
                    return "one element took over a second of CPU time"
        return ""

    def _stop(self) -> int:
        """Ends the process, if there is one, and gives its exit status."""
        if (channel := self._channel) is None:
            return 0
        if self._recovery:
            self._recovery.forget_process()
        self._channel, status = None, self._processes.stop()
        channel.connection.close()
        return status


def _cpu_time(pid: int) -> float:
    import psutil

    try:
        return float(sum(psutil.Process(pid).cpu_times()[:2]))
    except psutil.NoSuchProcess:
        raise EOFError from None
