"""Waits for the answers of child processes. A crash or a hang becomes a `Failure`, and a refusal a `UsageError`."""

import time
from contextlib import suppress
from typing import Any

from conformance.backends.protocol import Failure
from conformance.errors import UsageError
from conformance.isolation.child import Child, ForkedCopy, describe_exit
from conformance.isolation.messages import Refusal, RowStarted

# While an answer is awaited, the process is looked at this often.
POLL_SECONDS = 0.05

Process = Child | ForkedCopy


class Supervisor:
    """Keeps a process that computes, which its owner starts again when it is gone.

    The *host* runs a module of ours, and answers `first` once it has loaded. It computes itself, or if it `forks`, a
    copy of it does. Whichever computes answers one order before any other message. The host starts loading at once.
    """

    def __init__(self, module: str, first: object, *, forks: bool = False, **options: bool) -> None:
        self._module, self._first, self._forks, self._options = module, first, forks, options
        self._process: Process | None = None
        self._launch()

    def _launch(self) -> None:
        self.host = Child(self._module, **self._options)
        self.loaded: Any = None  # its answer
        self.host.channel.send(self._first)

    @property
    def is_running(self) -> bool:
        return self._process is not None and not self._process.connection.closed

    def load(self, what: str, seconds: float) -> Any:
        """The host's answer. `what` names the code that it loads, in an error."""
        if self.host.connection.closed:
            self._launch()
        if self.loaded is None:
            self.loaded = require_loaded(what, receive(self.host, seconds))
        return self.loaded

    def start(self, what: str, order: object, seconds: float) -> None:
        """Call it after `load`."""
        try:
            self._process = ForkedCopy(self.host) if self._forks else self.host
        except (EOFError, OSError):
            require_loaded(what, _crash_of(self.host))
        require_loaded(what, self.ask(order, seconds))

    def ask(self, message: object, seconds: float) -> Any:
        assert self._process
        return ask(self._process, message, seconds)

    def stop(self) -> None:
        """Ends the process that computes."""
        if self._process and self.is_running:
            self._process.kill()

    def close(self) -> None:
        # First, because a copy that sees its connection close exits, and leaves what it started with no parent.
        self.host.kill()
        if self._process:
            self._process.connection.close()


def require_loaded(what: str, answer: Any) -> Any:
    if isinstance(answer, Failure):
        advice = "; give a longer timeout if it needs that" if answer.kind == "hang" else ""
        raise UsageError(f"{what} cannot be loaded: {answer.message}{advice}")
    return answer


def ask(process: Process, message: object, seconds: float) -> Any:
    process.forget_output()
    with suppress(OSError):  # it has ended, which the answer will show
        process.channel.send(message)
    return receive(process, seconds)


def receive(process: Process, seconds: float) -> Any:
    """Its next answer. A crash, a hang or a refusal also ends the process."""
    row, cpu_seconds = None, None
    try:
        while not (hang := _wait(process, seconds, cpu_seconds)):
            match message := process.channel.receive():
                case RowStarted():
                    row, cpu_seconds = message.row, message.cpu_seconds
                case Refusal(reason):
                    process.kill()
                    raise UsageError(reason)
                case _:
                    return message
    except (EOFError, OSError):
        return _crash_of(process, row)
    process.kill()
    return Failure("hang", hang, row)


def _crash_of(process: Process, row: int | None = None) -> Failure:
    # The pipe closes just before the process ends, and its own exit status is the one to report.
    process.has_ended(5)
    last_line, how = process.last_error_line(), describe_exit(process.kill())
    return Failure("crash", f"{how}: {last_line}" if last_line else how, row)


def _wait(process: Process, seconds: float, cpu_seconds: float | None) -> str:
    """Until there is a message. Says what took too long, if anything did."""
    deadline, used = time.monotonic() + seconds, list[float]()
    while not process.connection.poll(POLL_SECONDS):
        # It may have answered just before it ended.
        if process.has_ended() and not process.connection.poll():
            raise EOFError
        if time.monotonic() > deadline:
            return f"no result after {seconds:g} s"
        if cpu_seconds:
            used[1:] = [_cpu_time(process.pid)]
            if used[-1] - used[0] > cpu_seconds:
                return "one element took over a second of CPU time"
    return ""


def _cpu_time(pid: int) -> float:
    import psutil

    try:
        return float(sum(psutil.Process(pid).cpu_times()[:2]))
    except psutil.NoSuchProcess:
        raise EOFError from None
