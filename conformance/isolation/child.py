"""Child processes that start clean, can be killed with all that they started, and die with their parent."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from conformance.backends.registry import ONE_THREAD
from conformance.isolation.channel import Channel, map_file, shared_file

_MAIN = str(Path(__file__).resolve().with_name("child_main.py"))


def can_fork() -> bool:
    """On macOS, a forked copy may crash in the system's own libraries."""
    return sys.platform == "linux" and hasattr(os, "fork")


def _kill_with_descendants(pid: int) -> None:
    if can_fork():
        # Our own descendants are in other groups, but each has a thread that is free to see its parent go.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
        return
    import psutil

    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in [*root.children(recursive=True), root]:
            with suppress(psutil.Error):
                process.kill()


def describe_exit(code: int) -> str:
    if code >= 0:
        # Windows gives the kind of a crash as a large status, which its manuals write in hexadecimal.
        return f"the process exited with status {code if code < 2**31 else hex(code)}"
    with suppress(ValueError):
        return f"the process was killed by {signal.Signals(-code).name}"
    return f"the process was killed by signal {-code}"


def _inheriting(handles: Sequence[int]) -> dict[str, Any]:
    """The options that give a child these handles, and keep Ctrl-C from it."""
    if sys.platform == "win32":
        for handle in handles:
            os.set_handle_inheritable(handle, True)
        startup = subprocess.STARTUPINFO(lpAttributeList={"handle_list": list(handles)})
        return {"startupinfo": startup, "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"pass_fds": handles, "start_new_session": True}


class Child:
    """Runs a module of ours, which calls `attach`. Whatever it prints stays out of our output."""

    def __init__(self, module: str, *, one_thread: bool = True, shares_memory: bool = False) -> None:
        self.connection, theirs = Pipe()
        watched, self._lifeline = Pipe(duplex=False)
        self._stderr = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        # The shared memory reaches the child as its standard input.
        with theirs, watched, shared_file() if shares_memory else nullcontext() as shared:
            self.channel = Channel(self.connection, map_file(shared.fileno()) if shared else None)
            handles = theirs.fileno(), watched.fileno()
            self.process = subprocess.Popen(
                # -P: a user's own random.py must not stand in for the standard library's.
                [sys.executable, "-P", _MAIN, module, *map(str, handles)],
                stdin=shared or subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._stderr,
                env=os.environ | (ONE_THREAD if one_thread else {}),
                **_inheriting(handles),
            )
        self.pid = self.process.pid

    def has_ended(self, seconds: float = 0) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        return self.process.returncode is not None

    def forget_output(self) -> None:
        # Even an empty file is slow to truncate, and this comes before every call.
        if self._stderr.seek(0, os.SEEK_END):
            self._stderr.truncate(self._stderr.seek(0))

    def last_error_line(self) -> str:
        self._stderr.seek(max(self._stderr.seek(0, os.SEEK_END) - 2000, 0))
        lines = self._stderr.read().decode(errors="replace").strip().splitlines()
        return lines[-1][:300] if lines else ""

    def kill(self) -> int:
        """Gives the exit status. A second call does no harm."""
        if not self.connection.closed:
            _kill_with_descendants(self.pid)
        self._close()
        return self.process.wait()

    def abandon(self) -> None:
        """Sends no signal: the process has ended, or is another's child. Its number may be anyone's by now."""
        self._close()
        self.process.returncode = self.process.returncode or 0

    def _close(self) -> None:
        for end in (self.connection, self._lifeline, self._stderr):
            end.close()


class ForkedCopy:
    """A child forks one for each connection that it is sent, and answers with its number and then its exit status."""

    def __init__(self, host: Child) -> None:
        self._host, self.forget_output, self.last_error_line = host, host.forget_output, host.last_error_line
        self.connection, theirs = Pipe()
        self.channel = Channel(self.connection, host.channel.memory)
        with theirs, socket.socket(fileno=os.dup(host.connection.fileno())) as orders:
            socket.send_fds(orders, [b"m" if "ml_dtypes" in sys.modules else b"."], [theirs.fileno()])
        self.pid: int = host.connection.recv()

    def has_ended(self, seconds: float = 0) -> bool:
        return self._host.connection.poll(seconds)

    def kill(self) -> int:
        """Gives the exit status."""
        if not self.has_ended():
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
        try:
            return int(self._host.connection.recv())
        except (EOFError, OSError):
            # It took the host with it.
            self._host.kill()
            return -signal.SIGKILL
        finally:
            self.connection.close()


def attach() -> Connection:
    """In the child: the connection to its parent."""
    kind = type(Pipe()[0])
    connection, lifeline = (kind(int(handle)) for handle in sys.argv[1:3])

    def die_with_the_parent() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        _kill_with_descendants(os.getpid())

    threading.Thread(target=die_with_the_parent, daemon=True).start()
    return connection
