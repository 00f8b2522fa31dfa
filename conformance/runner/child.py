"""Child processes that start clean, can be killed with all that they started, and die with their parent."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from conformance.backends.registry import ONE_THREAD

_MAIN = str(Path(__file__).resolve().with_name("child_main.py"))


def kill_group(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"the process exited with status {code}"
    with suppress(ValueError):
        return f"the process was killed by {signal.Signals(-code).name}"
    return f"the process was killed by signal {-code}"


class Child:
    """Runs a module of ours, which calls `attach`. Whatever it prints stays out of our output."""

    def __init__(self, module: str) -> None:
        ours, theirs = socket.socketpair()
        watched, self._lifeline = os.pipe()
        self._stderr = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self.process = subprocess.Popen(
            # -P: a user's own random.py must not stand in for the standard library's.
            [sys.executable, "-P", _MAIN, module, str(theirs.fileno()), str(watched)],
            pass_fds=(theirs.fileno(), watched),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=self._stderr,
            env=os.environ | ONE_THREAD,
            start_new_session=True,
        )
        theirs.close()
        os.close(watched)
        self.connection = Connection(ours.detach())

    def forget_output(self) -> None:
        self._stderr.truncate(0)

    def last_words(self) -> str:
        """The last line that it wrote to standard error."""
        self._stderr.seek(max(self._stderr.seek(0, os.SEEK_END) - 2000, 0))
        lines = self._stderr.read().decode(errors="replace").strip().splitlines()
        return lines[-1][:300] if lines else ""

    def kill(self) -> None:
        kill_group(self.process.pid)
        self.process.wait()
        self.connection.close()
        self._stderr.close()
        os.close(self._lifeline)


def attach() -> Connection:
    """In the child: the connection to its parent."""
    channel, lifeline = map(int, sys.argv[1:3])

    def die_with_the_parent() -> None:
        os.read(lifeline, 1)
        kill_group(0)

    threading.Thread(target=die_with_the_parent, daemon=True).start()
    return Connection(channel)
