"""Calls a backend on a stretch of float32 inputs.

A pipe would cost more than the call. So the backend's process makes the inputs itself, and leaves the values
in memory that both processes map.
"""

import mmap
import os
import tempfile
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from conformance.backends.protocol import Call, Outcome, Values
from conformance.errors import UsageError
from conformance.formats import Array
from conformance.runner.sweep.domain import Domain

if TYPE_CHECKING:
    from conformance.runner.remote import RemoteBackend

# Inputs in one call.
BLOCK = 2**20
_BYTES = 8 * BLOCK

# In the backend's process.
_mapped: mmap.mmap | None = None


@dataclass(frozen=True)
class _Left:
    """Stands for an array that was left in the window."""

    dtype: np.dtype[Any]


class Window:
    def __init__(self, backend: "RemoteBackend") -> None:
        self._backend = backend
        self._memory: mmap.mmap | None = None

    def run(self, call: Call, domain: Domain, start: int, stop: int, length: int) -> Outcome:
        """`call` has the dtypes of the real one, and no points. The values last until the next call."""
        outcome = self._memory and self._backend.apply(_run, call, domain, start, stop, length)
        if outcome is None:
            # The process is new.
            outcome = self._open() or self._backend.apply(_run, call, domain, start, stop, length)
        if isinstance(outcome, Values) and outcome.arrays and isinstance(left := outcome.arrays[0], _Left):
            assert self._memory is not None
            return replace(outcome, arrays=[np.frombuffer(self._memory, left.dtype, length)])
        return outcome  # type: ignore[return-value]

    def _open(self) -> Outcome | None:
        # The name is gone before any call, so a kill leaves nothing behind.
        self._backend.info  # noqa: B018
        folder = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
        try:
            with tempfile.NamedTemporaryFile(prefix="conformance-", dir=folder, buffering=0) as file:
                # Written, not just sized: a full device must fail here, and not by SIGBUS in the backend.
                if file.write(bytes(_BYTES)) < _BYTES:
                    raise OSError(f"{folder or tempfile.gettempdir()} is full")
                self._memory = mmap.mmap(file.fileno(), _BYTES)
                return self._backend.apply(_attach, file.name)  # type: ignore[no-any-return]
        except OSError as error:
            raise UsageError(f"cannot share memory with the backend's process: {error}") from None


def _attach(_backend: Any, path: str) -> None:
    global _mapped
    with open(path, "r+b") as file:
        _mapped = mmap.mmap(file.fileno(), _BYTES)
    keep_freed_memory()


def keep_freed_memory() -> None:
    """glibc keeps freed blocks up to the size of the largest so far. Page faults would else dominate."""
    np.empty(2**25 - 2**16, np.uint8)


@cache
def _inputs(length: int) -> Array:
    return np.empty(length, np.float32)


@cache
def _ones(length: int, dtype: np.dtype[Any]) -> Array:
    return np.ones(length, dtype)


def _run(backend: Any, call: Call, domain: Domain, start: int, stop: int, length: int) -> Outcome | None:
    if _mapped is None:
        return None
    domain.fill(x := _inputs(length), start, stop)
    seed = None if call.seed is None else _ones(length, call.seed.dtype)
    outcome: Outcome = backend.run(replace(call, args=(x,), seed=seed))
    if isinstance(outcome, Values) and len(outcome.arrays) == 1:
        (values,) = outcome.arrays
        if isinstance(values, np.ndarray) and values.shape == (length,) and values.nbytes <= _BYTES:
            np.frombuffer(_mapped, values.dtype, length)[:] = values
            return replace(outcome, arrays=[_Left(values.dtype)])  # type: ignore[list-item]
    return outcome
