"""Child processes that start clean, can be killed with all that they started, and die with their parent."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import IO, Any

from conformance.backends.registry import ONE_THREAD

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

    def __init__(self, module: str, stdin: IO[bytes] | None = None, *, one_thread: bool = True) -> None:
        self.connection, theirs = Pipe()
        watched, self._lifeline = Pipe(duplex=False)
        self._stderr = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        with theirs, watched:
            handles = theirs.fileno(), watched.fileno()
            self.process = subprocess.Popen(
                # -P: a user's own random.py must not stand in for the standard library's.
                [sys.executable, "-P", _MAIN, module, *map(str, handles)],
                stdin=stdin or subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._stderr,
                env=os.environ | (ONE_THREAD if one_thread else {}),
                **_inheriting(handles),
            )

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
            _kill_with_descendants(self.process.pid)
        self._close()
        return self.process.wait()

    def abandon(self) -> None:
        """Sends no signal: the process has ended, or is another's child. Its number may be anyone's by now."""
        self._close()
        self.process.returncode = self.process.returncode or 0

    def _close(self) -> None:
        for end in (self.connection, self._lifeline, self._stderr):
            end.close()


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
