"""What an operator's rule can ask about the node that is being read."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from conformance.formats import Array, format_of
from conformance.program.arrays.moving import reshape
from conformance.program.arrays.node import Node, constant, data, number

# Many operators once had an attribute where they now have an input.
Whole = Node | Sequence[int] | int


@dataclass(frozen=True)
class ReadStep:
    opset: int
    outputs: int
    value_of: Callable[[Node], Array]


_step: ContextVar[ReadStep] = ContextVar("step")


@contextmanager
def reading(step: ReadStep) -> Iterator[None]:
    token = _step.set(step)
    try:
        yield
    finally:
        _step.reset(token)


def opset() -> int:
    return _step.get().opset


def output_count() -> int:
    return _step.get().outputs


def known(x: Any) -> Array:
    """The values of a shape, a condition or the like. If an input decides them, the graph holds only for these."""
    return _step.get().value_of(x) if isinstance(x, Node) else np.asarray(x)


def ints(x: Whole | None) -> list[int]:
    return [] if x is None else [int(each) for each in known(x).reshape(-1)]


def one_int(x: Whole) -> int:
    (value,) = ints(x)
    return value


def stored(array: Array) -> Node:
    """An array in the file. One float was a number in the exported code, unless it is the largest, as in a mask."""
    fmt = format_of(array.dtype)
    if fmt.kind != "float" or array.size != 1:
        return data(array)
    value = float(fmt.widen(array).item())
    single = constant(value, fmt) if abs(value) == fmt.largest else number(value, fmt, was_rounded=True)
    return reshape(single, array.shape)
