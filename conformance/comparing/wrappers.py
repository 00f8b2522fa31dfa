"""The constants that a test's lambda hands to the real kernel, which may be the example's sizes."""

import dis
import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from conformance.backends.foreign import as_numpy
from conformance.libraries.caller import Function
from conformance.libraries.objects import is_array

_MOST_ELEMENTS = 4096


def _lengths_in(value: Any) -> Iterator[int]:
    """Offsets end at a length, and counts add up to one."""
    if type(value) is int:
        yield value
    elif isinstance(value, tuple | list):
        yield from (length for each in value for length in _lengths_in(each))
    elif is_array(value):
        with suppress(TypeError, ValueError, RuntimeError, AttributeError):
            yield from value.shape
            if "int" in str(value.dtype) and 0 < (x := as_numpy(value)).size <= _MOST_ELEMENTS:
                yield from (int(x.max()), int(x.sum()))


def passed_on(kernel: Function) -> frozenset[int]:
    """Empty for a function that computes anything itself."""
    if isinstance(kernel, partial):
        return frozenset(_lengths_in([*kernel.args, *kernel.keywords.values()]))
    if not inspect.isfunction(kernel) or kernel.__name__ != "<lambda>":
        return frozenset()
    if any(step.opname.startswith("BINARY_") for step in dis.get_instructions(kernel)):
        return frozenset()
    seen = inspect.getclosurevars(kernel)
    return frozenset(_lengths_in([*kernel.__code__.co_consts, *seen.nonlocals.values(), *seen.globals.values()]))
