"""What `compare` needs of a library."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from conformance.backends.foreign import as_numpy
from conformance.comparing.reach import Named
from conformance.errors import UsageError
from conformance.formats import FORMATS, Array, format_of
from conformance.program.arrays.node import Node
from conformance.results import BackendInfo
from conformance.tracing.containers import leaves, mapped
from conformance.tracing.entry import call_users
from conformance.tracing.trace import Trace, Unordered

Function = Callable[..., Any]
Path = tuple[str, ...]
TRANSPOSED, SLICED = "transposed in memory", "sliced from a wider array"
_GAP = 64


@dataclass
class Leaf:
    """One array of the example: an argument, a part of one, or one that the reference holds, such as a parameter."""

    name: str
    argument: str  # empty for one that the reference holds
    original: Any
    values: Array
    has_gradient: bool = False  # it is checked
    is_varied: bool = False

    @property
    def is_float(self) -> bool:
        return format_of(self.values.dtype).inexact


@dataclass(frozen=True)
class Pairing:
    """How a kernel's arrays compare with those that the reference holds. Both lists have positions in those."""

    unpaired: Sequence[int] = ()
    differing: Sequence[int] = ()


class State:
    """The arrays that a reference holds, and that are judged or varied. In most libraries there are none."""

    arrays: Sequence[Named] = ()
    updated: Sequence[int] = ()  # the positions of those that a call changes

    def pair(self, kernel: Function) -> Pairing:
        """It has to come before the kernel's calls."""
        return Pairing()


@dataclass
class Call:
    """One call of the kernel or of the reference."""

    leaves: Sequence[Leaf]
    values: Sequence[Array]
    # From an array for each leaf that is an argument, to the function's arguments and keyword arguments.
    arguments: Callable[[Sequence[Any]], tuple[Any, Any]] | None
    state: State | None
    outputs: Sequence[str] = ()  # as the trace has them, as is `written`
    written: Sequence[int] = ()
    returned: Sequence[str] = ()  # all that the reference returns, whether it is judged or not
    unordered: Unordered = field(default_factory=dict)
    cotangents: Mapping[int, Array] = field(default_factory=dict)  # by output
    layout: str = ""
    spoils_memory: bool = False  # memory that is read before it is written should then hold something else

    def apply(self, function: Function, arrays: Sequence[Any]) -> Any:
        assert self.arguments
        return call_users(function, *self.arguments(arrays))

    def select(self, returned: Sequence[tuple[Path, Any]], arrays: Sequence[Any]) -> list[Any]:
        """The outputs, in the reference's order."""
        written, wanted = [arrays[at] for at in self.written], self.outputs[: len(self.outputs) - len(self.written)]
        if written and not wanted:
            return written
        named = {".".join(path): leaf for path, leaf in returned if leaf is not None and not isinstance(leaf, str)}
        others = set(named) - set(self.returned)
        is_chosen = len(wanted) < len(self.returned)
        if set(wanted) <= set(named) and (is_chosen or all(isinstance(named[key], int) for key in others)):
            return [named[name] for name in wanted] + written
        if len(named) == len(self.returned):
            return [x for name, x in zip(self.returned, named.values(), strict=True) if name in wanted] + written
        return [*named.values(), *written]


@dataclass
class Called:
    outputs: list[Any] = field(default_factory=list)  # NumPy's arrays, or Python's numbers
    gradients: dict[int, Array | None] = field(default_factory=dict)  # by leaf
    changed: list[str] = field(default_factory=list)  # what it wrote into
    backward_error: str = ""


class Library(ABC):
    name: str
    has_gradients = True
    layouts: tuple[str, ...] = (TRANSPOSED, SLICED)

    @abstractmethod
    def is_array(self, value: Any) -> bool: ...

    @abstractmethod
    def info(self, array: Any) -> BackendInfo: ...

    @abstractmethod
    def trace(self, reference: Function, call: Call, inputs: Sequence[Node]) -> Trace: ...

    @abstractmethod
    def call(self, function: Function, call: Call, reference: Function) -> Called: ...

    def to_numpy(self, value: Any) -> Array:
        """A copy."""
        return np.array(as_numpy(value), order="C")

    def output(self, value: Any) -> Any:
        return value if type(value) in (bool, int, float, complex) else self.to_numpy(value)

    def wants_gradient(self, array: Any) -> bool:
        return False

    def state(self, reference: Function, objects: Sequence[Named], call: Call) -> State:
        """`objects` are the arguments that are no arrays, and `call` has those that are."""
        return State()

    def flatten(self, value: Any) -> tuple[list[tuple[Path, Any]], Callable[[Sequence[Any]], Any]]:
        """The leaves, and a function that builds the same containers around others."""

        def rebuild(new: Sequence[Any]) -> Any:
            each = iter(new)
            return mapped(lambda leaf: next(each), value)

        return list(leaves(value)), rebuild


def require_dtype(name: str, dtype: object) -> None:
    if str(dtype).removeprefix("torch.") not in FORMATS:
        raise UsageError(f"{name} has the dtype {dtype}, which is not supported")


def steps_for(layout: str, shape: Sequence[int]) -> list[int]:
    """A layout's strides, in elements."""
    order = list(range(len(shape)))
    if layout == TRANSPOSED:
        order[-2:] = order[:-3:-1] if len(shape) > 1 else order
    steps, step = [0] * len(shape), 2 if layout == SLICED and len(shape) == 1 else 1
    for axis in reversed(order):
        steps[axis] = step
        step *= max(shape[axis], 1) + (_GAP if layout == SLICED and axis == order[-1] else 0)
    return steps


def same_bits(a: Array, b: Array) -> bool:
    return a.shape == b.shape and a.tobytes() == b.tobytes()
