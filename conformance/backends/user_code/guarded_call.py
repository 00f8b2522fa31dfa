"""Calls a C function on buffers with known bytes around them. A reproducer holds this file, so it needs only NumPy."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

GUARD_BYTES, ALIGNMENT = 4096, 64


class OutOfBoundsWrite(Exception):
    pass


class UnwrittenOutput(Exception):
    pass


class Buffer:
    """`offset` is in elements, from an aligned address."""

    def __init__(self, name: str, values: Any, offset: int, guard: int) -> None:
        self.name, self.guard = name, guard
        memory = np.full(values.nbytes + 2 * (GUARD_BYTES + ALIGNMENT), guard, np.uint8)
        start = GUARD_BYTES + -memory.ctypes.data % ALIGNMENT + offset * values.itemsize
        self.address = memory.ctypes.data + start
        self.before, inner, self.after = np.split(memory, [start, start + values.nbytes])
        self.values = inner.view(values.dtype).reshape(values.shape)
        self.values[...] = values

    def verify(self) -> None:
        for side, guard in (("past the end", self.after), ("before the start", self.before[::-1])):
            if (changed := np.flatnonzero(guard != self.guard)).size:
                reach = changed[-1] // self.values.itemsize + 1
                raise OutOfBoundsWrite(f"wrote {reach} element(s) {side} of {self.name}, of length {self.values.size}")


def guarded_call(function: Any, parameters: Sequence[tuple[str, str]], args: Sequence[Any]) -> Any:
    """Each parameter is a role and a type."""
    inputs, output = call_over(0xFF, function, parameters, args)
    # These bytes make a NaN, which may be the answer too. An element is unwritten only if it keeps other bytes as well.
    if (kept := holds(0xFF, output)).any():
        kept &= holds(0x5A, call_over(0x5A, function, parameters, args)[1])
        if kept.any():
            raise UnwrittenOutput(f"never wrote {kept.sum()} of {kept.size} element(s), the first at {kept.argmax()}")
    for arg, buffer in zip(args, inputs, strict=True):
        # So that the caller sees a change to an input.
        if arg.shape == buffer.values.shape:
            arg[...] = buffer.values
    return output


def holds(byte: int, values: Any) -> Any:
    return values.reshape(-1).view(f"u{values.itemsize}") == int.from_bytes([byte] * values.itemsize)


def call_over(byte: int, function: Any, parameters: Sequence[tuple[str, str]], args: Sequence[Any]) -> Any:
    """The output starts as that byte. Unless the length is a multiple of 64, no two buffers are aligned alike."""
    operands = np.broadcast_arrays(*args)
    length = operands[0].size
    offsets = [0, 0, 0] if length % ALIGNMENT == 0 else [1, 2, 3]
    # Beside an input lie NaNs, which spoil a result that reads them.
    inputs = [Buffer("an input", operand, offset, 0xFF) for operand, offset in zip(operands, offsets, strict=False)]
    output = Buffer("the output", np.empty_like(operands[0]), offsets[2], 0xA5)
    output.values.reshape(-1).view(np.uint8)[...] = byte
    arrays = iter(inputs)
    arguments: list[Any] = []
    for role, kind in parameters:
        if role.startswith("length"):
            count = getattr(ctypes, kind)(length)
            arguments.append(count if role == "length" else ctypes.byref(count))
        else:
            arguments.append(ctypes.c_void_p((next(arrays) if role == "input" else output).address))
    function(*arguments)
    for buffer in (output, *inputs):
        buffer.verify()
    return inputs, output.values
