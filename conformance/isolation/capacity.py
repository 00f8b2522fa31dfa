"""How many workers a machine and a device have room for."""

import os
from collections.abc import Sequence

from conformance.backends.base import Backend
from conformance.backends.protocol import Target
from conformance.isolation.messages import request
from conformance.isolation.remote import START_SECONDS, RemoteBackend

# A worker may hold a framework of this size, and as much again on a device.
WORKER_BYTES = 2**31


def default_jobs(targets: Sequence[Target]) -> int:
    import psutil

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    on_devices = {target.backend: target for target in targets if target.device != "cpu"}
    memory = min([psutil.virtual_memory().total, *map(_free_memory, on_devices.values())])
    return max(1, min(cores, memory // WORKER_BYTES))


def _free_memory(target: Target) -> int:
    """0 if the library cannot tell, which leaves one worker."""
    with RemoteBackend(target, START_SECONDS) as backend:
        free = backend.ask(request(Backend.free_memory))
    return free if isinstance(free, int) else 0
