"""Calls a backend on a stretch of float32 inputs, which its own process makes: sending them would cost more."""

from dataclasses import replace
from functools import cache

import numpy as np

from conformance.backends.base import Backend
from conformance.backends.protocol import Call, Outcome
from conformance.sweep.domain import Domain

# Inputs in one call.
BLOCK = 2**20
_empty, _ones = cache(np.empty), cache(np.ones)


def call_on_stretch(backend: Backend, call: Call, domain: Domain, start: int, stop: int, length: int) -> Outcome:
    """`call` has the dtypes of the real one, and no points."""
    keep_freed_memory()
    domain.fill(x := _empty(length, np.float32), start, stop)
    cotangent = None if call.cotangent is None else _ones(length, call.cotangent.dtype)
    return backend.run(replace(call, args=(x,), cotangent=cotangent))


@cache
def keep_freed_memory() -> None:
    """glibc keeps freed blocks up to the size of the largest so far. Page faults would else dominate."""
    np.empty(2**25 - 2**16, np.uint8)
