"""What `compare` needs of a library."""

import math
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from conformance.backends.foreign import as_numpy
from conformance.errors import UsageError
from conformance.formats import FORMATS, Array, format_of
from conformance.inputs.domains import others_like
from conformance.libraries import objects
from conformance.libraries.reach import Named
from conformance.libraries.ways import PLAIN, SLICED, TRANSPOSED, Way
from conformance.program.arrays.devices.device import Device
from conformance.program.arrays.node import Node
from conformance.results import BackendInfo
from conformance.tracing.containers import leaves, mapped
from conformance.tracing.entry import call_users
from conformance.tracing.trace import Trace, Unordered

Function = Callable[..., Any]
Path = tuple[str, ...]
Results = Callable[[Any], Iterable[Named]]
# It begins the name of an output that the reference puts into an argument, as in `cache.keys = ...`.
LEFT_IN = "left in "


@dataclass
class Leaf:
    """One array of the example: an argument, a part of one, or one that the reference holds, such as a parameter."""

    name: str
    argument: str  # empty for one that the reference holds
    original: Any
    values: Array
    has_gradient: bool = False  # it is checked
    is_varied: bool = False
    bounds: tuple[float, float] | None = None  # its stated range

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


@dataclass(frozen=True)
class Ran:
    """Arrays and numbers, by path."""

    returned: dict[str, Any]
    left: dict[str, Any]  # all that the arguments hold afterwards
    replaced: dict[str, Any]  # those of them that were not there before
    uncopied: dict[str, Any]  # what it returned, in the memory that it gave


@dataclass
class FunctionCall:
    """One call of the kernel or of the reference."""

    leaves: Sequence[Leaf]
    values: Sequence[Array]
    # From an array for each leaf that is an argument, to the function's arguments and keyword arguments.
    arguments: Callable[[Sequence[Any]], tuple[Any, Any]] | None
    state: State | None
    names: Sequence[str]  # of the positional arguments
    outputs: Sequence[str] = ()  # as the trace has them, as is `written`
    written: Sequence[int] = ()
    returned: Sequence[str] = ()  # all that the reference returns, whether it is judged or not
    unordered: Unordered = field(default_factory=dict)
    cotangents: Mapping[int, Array] = field(default_factory=dict)  # by output
    expands_cotangents: bool = False  # each is one value in memory, as `sum().backward()` gives it
    settings: Mapping[str, Any] = field(default_factory=dict)  # the arguments that are no arrays and have changed
    way: Way = PLAIN
    is_optional: bool = False  # if Triton's interpreter cannot make it, or only slowly, it is left out
    most_accesses: float = math.inf  # of memory, under that interpreter

    @property
    def interruption(self) -> "FunctionCall":
        """A call on other values of the same kind."""
        pairs = zip(self.leaves, self.values, strict=True)
        values = [others_like(x, leaf.bounds) if leaf.is_varied else x for leaf, x in pairs]
        return replace(self, values=values, way=PLAIN)

    def run(self, function: Function, arrays: Sequence[Any], results: Results = objects.results_in) -> Ran:
        """The objects among the arguments are left as they were."""
        assert self.arguments
        args, kwargs = self.arguments(arrays)
        named = [*zip(self.names, args, strict=True), *kwargs.items()]
        with objects.put_back(named, arrays):
            before = objects.values_in(named)
            returned = uncopied = dict(results(call_users(function, args, kwargs)))
            after = objects.values_in(named)
            # It may be one of the arrays that are about to be put back.
            returned, left = (
                {k: x.copy() if type(x) is np.ndarray else x for k, x in each.items()} for each in (returned, after)
            )
        return Ran(returned, left, objects.changed(before, after), uncopied)

    def apply(self, function: Function, arrays: Sequence[Any], results: Results = objects.results_in) -> Any:
        """For a tracer: what it returns, and what it puts into its arguments, by their names as outputs."""
        ran = self.run(function, arrays, results)
        outputs = OrderedDict(ran.returned | {LEFT_IN + path: x for path, x in ran.replaced.items()})
        return outputs[""] if list(outputs) == [""] else outputs

    def select(self, ran: Ran, arrays: Sequence[Any]) -> list[Any]:
        """The outputs, in the reference's order."""
        names = self.outputs[: len(self.outputs) - len(self.written)]
        wanted, named = [name for name in names if name in self.returned], ran.returned
        paths = [name.removeprefix(LEFT_IN) for name in names if name not in wanted]
        rest = [ran.left[path] for path in paths if path in ran.left]
        rest += [ran.left.get(self.leaves[at].name, arrays[at]) for at in self.written]
        is_chosen = len(wanted) < len(self.returned)
        only_adds_numbers = all(isinstance(named[key], int | float) for key in set(named) - set(self.returned))
        if not wanted or (set(wanted) <= set(named) and (is_chosen or only_adds_numbers)):
            return [named[name] for name in wanted] + rest
        if len(named) == len(self.returned):
            return [x for name, x in zip(self.returned, named.values(), strict=True) if name in wanted] + rest
        return [*named.values(), *rest]


@dataclass
class Called:
    outputs: list[Any] = field(default_factory=list)  # NumPy's arrays, or Python's numbers
    gradients: dict[int, Array | None] = field(default_factory=dict)  # by leaf
    changed: list[str] = field(default_factory=list)  # the arguments that the forward pass wrote into
    changed_later: list[str] = field(default_factory=list)  # what the backward pass did
    aliases: set[tuple[int, str]] = field(default_factory=set)  # each output that has the memory of an argument
    strays: list[str] = field(default_factory=list)  # a sentence on each access outside its arrays
    configurations: int = 1  # that an autotuner had to choose from
    accesses: int = 0
    spoiled: list[str] = field(default_factory=list)  # the buffers that it changed, and that the reference leaves alone
    detached: list[int] = field(default_factory=list)  # the outputs that have no gradient, if others have one
    backward_error: str = ""
    is_native: bool = True  # it returned arrays of the library that it was given
    is_foreign: bool = False  # that is not the reference's library


class KernelLibrary(ABC):
    """One whose functions we can call."""

    name: str
    has_gradients = True
    compiles_each_shape = False
    has_memory = True  # its arrays can be written, and a gradient can be asked for one of them alone
    layouts: tuple[str, ...] = (TRANSPOSED, SLICED)

    @abstractmethod
    def is_array(self, value: Any) -> bool: ...

    @abstractmethod
    def array(self, values: Array) -> Any: ...

    @abstractmethod
    def info(self, array: Any) -> BackendInfo: ...

    @abstractmethod
    def call(self, function: Function, call: FunctionCall, reference: Function) -> Called: ...

    def to_numpy(self, value: Any) -> Array:
        """A copy."""
        return np.array(as_numpy(value), order="C")

    def output(self, value: Any) -> Any:
        return value if type(value) in (bool, int, float, complex) else self.to_numpy(value)

    def are_native(self, outputs: Sequence[Any]) -> bool:
        return any(map(self.is_array, outputs))

    def no_state(self) -> State:
        return State()

    def holding_all_of(self, arrays: Sequence[Array]) -> AbstractContextManager[Any]:
        """Inside it, the library has the dtypes of these floats."""
        return nullcontext()


class Library(KernelLibrary):
    """One whose functions we can also trace."""

    @abstractmethod
    def trace(self, reference: Function, call: FunctionCall, inputs: Sequence[Node]) -> Trace: ...

    def accepts(self, reference: Function, call: FunctionCall) -> bool:
        """Whether it returns, as cheaply as that can be told."""
        try:
            self.call(reference, call, reference)
        except Exception:
            return False
        return True

    def device_of(self, arrays: Sequence[Any]) -> Device | None:
        """The one that some of these arrays are on, if the truth can be computed there."""
        return None

    def wants_gradient(self, array: Any) -> bool:
        return False

    def has_layers(self, function: Function) -> bool:
        return False

    def state(self, reference: Function, others: Sequence[Named], call: FunctionCall) -> State:
        """`others` are the arguments that are no arrays, and `call` has those that are."""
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


def same_bits(a: Array, b: Array) -> bool:
    return a.shape == b.shape and a.tobytes() == b.tobytes()
