"""NumPy's arrays, for kernels in Numba, C, ONNX Runtime and the like."""

import traceback
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from conformance.backends import cpu
from conformance.backends.refusals import describe
from conformance.errors import UsageError
from conformance.formats import Array
from conformance.libraries.caller import Called, Function, FunctionCall, Library, same_bits, steps_for
from conformance.libraries.numpy.tracing.tracer import trace
from conformance.program.arrays.node import Node
from conformance.results import BackendInfo
from conformance.tracing.repeatable import repeatable
from conformance.tracing.trace import Trace, Untraceable, first_of_the_users


def _spoiled(size: int, dtype: Any) -> Array:
    """NaN, or -1."""
    return np.asarray(np.full(size * np.dtype(dtype).itemsize, 0xFF, np.uint8).view(dtype))


def _placed(values: Array, like: Array, layout: str) -> Array:
    if not layout:
        array = np.empty_like(like, subok=False)
    else:
        steps = steps_for(layout, values.shape)
        buffer = _spoiled(
            max((step * size for step, size in zip(steps, values.shape, strict=True)), default=1), values.dtype
        )
        array = as_strided(buffer, values.shape, [step * values.itemsize for step in steps])
    array[...] = values
    return array


class NumPyLibrary(Library):
    name = "numpy"
    has_gradients = False

    def is_array(self, value: Any) -> bool:
        return isinstance(value, np.ndarray)

    def info(self, array: Any) -> BackendInfo:
        return BackendInfo(version=np.__version__, cpu_path=cpu.numpy_path())

    def trace(self, reference: Function, call: FunctionCall, inputs: Sequence[Node]) -> Trace:
        once = partial(trace, reference, call.apply, call.values, inputs)
        if any(x is not leaf.values for leaf, x in zip(call.leaves, call.values, strict=True)):
            return once()
        for leaf in call.leaves:
            if isinstance(leaf.original, np.ma.MaskedArray | np.matrix):
                raise UsageError(
                    f"{leaf.name} is a {type(leaf.original).__name__}, and only plain arrays are supported"
                )
        # A plain call first, so that whatever the reference caches or imports holds no traced array.
        with np.errstate(all="ignore"):
            call.apply(reference, [x.copy() for x in call.values])
        try:
            return repeatable(once, reference)
        except (UsageError, MemoryError):
            raise
        except Exception as error:
            lines = [(frame.filename, frame.lineno or 0) for frame in traceback.extract_tb(error.__traceback__)]
            reason = f"it needs real arrays here, as compiled code does ({describe(error)})"
            raise Untraceable(reason, first_of_the_users(reversed(lines), "")) from error

    def call(self, function: Function, call: FunctionCall, reference: Function) -> Called:
        pairs = list(zip(call.leaves, call.values, strict=True))
        arrays = [_placed(values, leaf.original, call.layout if leaf.is_varied else "") for leaf, values in pairs]
        if call.spoils_memory:  # freed at once, for the kernel's `np.empty` to get
            [_spoiled(size, array.dtype) for array in arrays * 4 for size in (array.size, *array.shape)]
        with np.errstate(all="ignore"):
            outputs = call.select(call.run(function, arrays), arrays)
        changed = [
            leaf.name for (leaf, values), array in zip(pairs, arrays, strict=True) if not same_bits(array, values)
        ]
        return Called(list(map(self.output, outputs)), changed=changed)


LIBRARY = NumPyLibrary()
