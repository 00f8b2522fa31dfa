"""NumPy's arrays, for kernels in Numba, C, ONNX Runtime and the like."""

import traceback
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from conformance.backends import cpu
from conformance.backends.refusals import describe
from conformance.errors import UsageError
from conformance.formats import Array
from conformance.libraries.caller import Called, Function, FunctionCall, Library, same_bits
from conformance.libraries.numpy.tracing.tracer import trace
from conformance.libraries.ways import FRONT_GUARD, GUARD, SLICED, SPOILED, extent, steps_for, written_beside
from conformance.program.arrays.node import Node
from conformance.results import BackendInfo
from conformance.tracing.repeatable import repeatable
from conformance.tracing.trace import Trace, Untraceable, first_of_the_users


def _spoiled(size: int, dtype: Any) -> Array:
    return np.asarray(np.full(size * np.dtype(dtype).itemsize, SPOILED, np.uint8).view(dtype))


class _Placed:
    """A copy in spoiled memory, which has room for the example in case a kernel takes the array to be that large."""

    def __init__(self, values: Array, like: Array, layout: str) -> None:
        steps, width = steps_for(layout, values.shape, [abs(step) for step in like.strides]), values.itemsize
        front = FRONT_GUARD // width if layout == SLICED else 0
        self._memory = _spoiled(front + max(extent(values.shape, steps), like.size) + GUARD // width, values.dtype)
        self._view = partial(as_strided, shape=values.shape, strides=[step * width for step in steps])
        self._front, self.array = front, self._view(self._memory[front:])
        self.array[...] = values

    @property
    def is_intact(self) -> bool:
        beside = self._memory.view(f"V{self._memory.itemsize}").copy()
        self._view(beside[self._front :])[...] = _spoiled(1, beside.dtype)
        return bool(beside.view(np.uint8).min() == SPOILED)


class NumPyLibrary(Library):
    name = "numpy"
    has_gradients = False

    def is_array(self, value: Any) -> bool:
        return isinstance(value, np.ndarray)

    def array(self, values: Array) -> Any:
        return values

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
        placed = [
            _Placed(values, leaf.original, call.way.layout_of(at, is_varied=leaf.is_varied))
            for at, (leaf, values) in enumerate(zip(call.leaves, call.values, strict=True))
        ]
        arrays = {leaf.name: each.array for leaf, each in zip(call.leaves, placed, strict=True)}
        given = list(arrays.values())
        if call.way.spoils_memory:  # freed at once, for the kernel's `np.empty` to get
            [_spoiled(size, array.dtype) for array in given * 4 for size in (array.size, *array.shape)]
        with np.errstate(all="ignore"):
            outputs = call.select(ran := call.run(function, given), given)
            if call.way.is_interrupted:
                self.call(function, call.interruption, reference)
                outputs = call.select(replace(ran, returned=ran.uncopied), given)
        own = call.select(replace(ran, returned=ran.uncopied), given)
        return Called(
            list(map(self.output, outputs)),
            changed=[name for (name, x), old in zip(arrays.items(), call.values, strict=True) if not same_bits(x, old)],
            aliases={(at, name) for at, y in enumerate(own) for name, x in arrays.items() if _overlap(x, y)},
            is_native=self.are_native(own),
            strays=[written_beside(name) for name, each in zip(arrays, placed, strict=True) if not each.is_intact],
        )


def _overlap(x: Array, y: Any) -> bool:
    return isinstance(y, np.ndarray) and np.may_share_memory(x, y)


LIBRARY = NumPyLibrary()
