"""In a worker that serves many calls of the API: the processes that have imported a library, between those calls.

Only a forked copy of such a process loads the user's code or touches a device, and no copy outlives its call.
"""

import os
from collections.abc import Sequence
from contextlib import suppress

from conformance.backends import registry
from conformance.backends.protocol import Target
from conformance.backends.user_code import search_path
from conformance.isolation.child import can_fork
from conformance.isolation.loaded_files import any_changed
from conformance.isolation.messages import Start
from conformance.isolation.supervisor import Supervisor

# Each may hold a framework of several hundred MB.
MAX_KEPT = 3
# What every copy would import to load the user's function.
_LOADERS = ("conformance.backends.user_code.live", "conformance.backends.user_code.distributions")


class Hosts:
    """Keeps none until it is told to."""

    def __init__(self) -> None:
        self._kept: dict[tuple[str, str], Supervisor] = {}  # the one used longest ago first
        self._imports: tuple[str, ...] | None = None

    def start_keeping(self, imports: Sequence[str]) -> None:
        """Each host imports these modules too, once for all its copies."""
        self._imports = (*_LOADERS, *imports)

    def take(self, target: Target) -> Supervisor:
        if kept := self._kept.pop((target.backend, target.mode), None):
            if not (kept.host.has_ended() or any_changed(kept.loaded)):
                return kept
            kept.close()
        forks = can_fork()
        keeps = (*self._imports, *registry.late_imports(target)) if forks and self._imports else None
        start = Start(Target(target.backend, target.mode), search_path.callers(), forks, keeps)
        return Supervisor("conformance.isolation.host", start, forks=forks, shares_memory=True)

    def give_back(self, target: Target, supervisor: Supervisor) -> None:
        """Ends the process that computes, and all that it started."""
        host = supervisor.host
        if supervisor.loaded and not host.connection.closed:
            supervisor.stop()
            if not host.connection.closed and not _has_company(host.pid):
                if replaced := self._kept.pop((target.backend, target.mode), None):
                    replaced.close()
                self._kept[target.backend, target.mode] = supervisor
                self.close(leaving=MAX_KEPT)
                return
        supervisor.close()

    def close(self, leaving: int = 0) -> None:
        while len(self._kept) > leaving:
            self._kept.pop(next(iter(self._kept))).close()


def _has_company(leader: int) -> bool:
    """Whether the user's code left a process in the host's group. Closing the host is what ends those."""
    try:
        others = [int(name) for name in os.listdir("/proc") if name.isdigit() and int(name) != leader]
    except OSError:
        return True
    for pid in others:
        with suppress(OSError):
            if os.getpgid(pid) == leader:
                return True
    return False


HOSTS = Hosts()
