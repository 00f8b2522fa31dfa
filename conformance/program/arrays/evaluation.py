"""Runs a graph, exactly or with a model of rounding."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from conformance.formats import FLOAT64, Array
from conformance.program.arrays.elementwise import wide_dtype
from conformance.program.arrays.node import Node, in_order
from conformance.program.arrays.schedule import Block, Stage, blocks, schedule
from conformance.program.arrays.strides import Shape
from conformance.program.arrays.wide import operations as wide_operations
from conformance.program.arrays.wide.base import Real, Wide, lifted, pick
from conformance.steps import still_working

T = TypeVar("T")
U = TypeVar("U")
# More would only wait for Python's lock.
_THREADS = min(os.cpu_count() or 1, 4)


def in_parallel(function: Callable[[T], U], items: Sequence[T]) -> list[U]:
    """In order, and with NumPy's warnings off."""

    def some(part: Sequence[T]) -> list[U]:
        with np.errstate(all="ignore"):
            return [function(item) for item in part]

    if len(items) < 4 * _THREADS:
        return some(items)
    share = -(-len(items) // _THREADS)
    with ThreadPoolExecutor(_THREADS) as pool:
        done = pool.map(some, [items[start : start + share] for start in range(0, len(items), share)])
        return [result for part in done for result in part]


@dataclass(frozen=True)
class Place:
    """The part of an array that is being computed."""

    number: int = 0
    block: Block = ()

    def of(self, array: Array) -> Array:
        """Its part of an array that broadcasts to the whole."""
        if not (self.block and array.ndim):
            return array
        parts = zip(self.block[-array.ndim :], array.shape, strict=True)
        return array[tuple(slice(None) if size == 1 else part for part, size in parts)]

    def shape(self, whole: Shape) -> Shape:
        parts = zip(self.block or [slice(None)] * len(whole), whole, strict=True)
        return tuple(size if size == 1 else len(range(*part.indices(size))) for part, size in parts)


_WHOLE = Place()


class Rounding:
    """Changes values on their way through the graph. This one leaves them exact.

    In a wide run it is shown float64, and what it changes is added to the wide value, whose further digits stay.
    If it `replaces`, as real rounding does, any other array that it returns is the whole value.
    """

    replaces = False

    def read(self, node: Node, position: int, value: Array, place: Place) -> Array:
        return value

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        return value


class InFloat64(Rounding):
    """Lets a rounding that knows only NumPy's arrays take part in a wide run."""

    def __init__(self, inner: Rounding) -> None:
        self._inner = inner

    def _shown(self, value: Any) -> Any:
        if not isinstance(value, Wide):
            return value
        return value.nearest() if self._inner.replaces else value.saturated()

    def _changed(self, value: Any, shown: Array, new: Array) -> Any:
        if not isinstance(value, Wide):
            return new
        if new is shown:
            return value
        if self._inner.replaces:
            return lifted(new, value.arithmetic)
        taken, is_beyond = np.asarray(shown - new), np.abs(shown) == FLOAT64.largest
        if np.isfinite(taken).all() and not is_beyond.any():
            return value - taken
        return pick(is_beyond, value, pick(np.isfinite(taken), value - taken, new))

    def read(self, node: Node, position: int, value: Any, place: Place) -> Any:
        shown = self._shown(value)
        return self._changed(value, shown, self._inner.read(node, position, shown, place))

    def result(self, node: Node, operands: Sequence[Any], value: Any, place: Place) -> Any:
        shown = self._shown(value)
        return self._changed(value, shown, self._inner.result(node, list(map(self._shown, operands)), shown, place))


def is_wide(real: Any) -> bool:
    return isinstance(real, type) and issubclass(real, Real)


def nearest(value: Any) -> Array:
    with np.errstate(all="ignore"):
        return value.nearest() if isinstance(value, Wide) else value


class Program:
    def __init__(self, outputs: Iterable[Node]) -> None:
        self.outputs = list(outputs)
        self.nodes = in_order(self.outputs)
        self.readings = Counter(operand for node in self.nodes for operand in node.operands)
        # Each step, with its nodes that are needed after it, and the values that no longer are.
        self._steps: list[tuple[Stage, list[Node], list[Node]]] = []
        left = self.readings + Counter(self.outputs)
        for step in schedule(self.nodes):
            left.subtract(read := [operand for node in step.nodes for operand in node.operands])
            self._steps.append((step, [node for node in step.nodes if left[node]], [x for x in read if not left[x]]))

    def run(
        self, inputs: Mapping[Node, Array], rounding: Rounding | None = None, real: Any = np.float64
    ) -> list[Array]:
        """`real` is the dtype that floats are computed in, or a wide arithmetic, whose results are given in float64."""
        seeing = InFloat64(rounding) if rounding and is_wide(real) else rounding
        return list(map(nearest, self.values(inputs, seeing, real)))

    def values(self, inputs: Mapping[Node, Array], rounding: Rounding | None, real: Any) -> list[Any]:
        """As `run`, but wide arrays are given as they are, also to the rounding."""
        run = (_WideRun if is_wide(real) else _GraphRun)(inputs, rounding or Rounding(), real)
        with np.errstate(all="ignore"):
            for step, kept, finished in self._steps:
                still_working()
                if step.shape is None:
                    run.whole(step.nodes[0])
                else:
                    run.in_blocks(step, kept)
                for operand in finished:
                    run.values.pop(operand, None)
        return [run.values[output] for output in self.outputs]


class _GraphRun:
    def __init__(self, inputs: Mapping[Node, Array], rounding: Rounding, real: Any) -> None:
        self.inputs, self.rounding, self.real = inputs, rounding, real
        self.values: dict[Node, Array] = {}

    def _loaded(self, node: Node, stored: Array) -> Any:
        return stored.astype(wide_dtype(node.fmt, self.real), copy=False)

    def _computed(self, node: Node, operands: list[Array], shape: Shape) -> Any:
        return node.compute(operands, shape, self.real)

    def _empty(self, node: Node) -> Any:
        return np.empty(node.shape, wide_dtype(node.fmt, self.real))

    def _compute(self, node: Node, operands: list[Array], place: Place) -> Array:
        if node.operands:
            value = self._computed(node, operands, place.shape(node.shape) if node.op == "broadcast" else node.shape)
        else:
            value = self._loaded(node, place.of(self.inputs[node] if node.op == "input" else node.params["value"]))
        return self.rounding.result(node, operands, value, place)

    def whole(self, node: Node) -> None:
        operands = [self.rounding.read(node, at, self.values[x], _WHOLE) for at, x in enumerate(node.operands)]
        self.values[node] = self._compute(node, operands, _WHOLE)

    def in_blocks(self, step: Stage, kept: list[Node]) -> None:
        assert step.shape is not None
        members, read = set(step.nodes), self.rounding.read
        # An operand that is broadcast is read once, so that every block sees the same values.
        once = {
            (node, at): read(node, at, self.values[x], _WHOLE)
            for node in step.nodes
            for at, x in enumerate(node.operands)
            if x not in members and x.shape != step.shape
        }
        last_reader = {operand: node for node in step.nodes for operand in node.operands}
        results = {node: self._empty(node) for node in kept}

        def compute(place: Place) -> None:
            local: dict[Node, Array] = {}
            for node in step.nodes:
                operands = [
                    place.of(once[node, at])
                    if (node, at) in once
                    else read(node, at, local[x] if x in members else place.of(self.values[x]), place)
                    for at, x in enumerate(node.operands)
                ]
                local[node] = self._compute(node, operands, place)
                if node in results:
                    place.of(results[node])[...] = local[node]
                for operand in node.operands:
                    if last_reader[operand] is node:
                        local.pop(operand, None)

        in_parallel(compute, [Place(*numbered) for numbered in enumerate(blocks(step.shape))])
        self.values |= results


class _WideRun(_GraphRun):
    def _loaded(self, node: Node, stored: Array) -> Any:
        if "fraction" in node.params:
            return wide_operations.fraction(node.params["fraction"], node.fmt, self.real)
        return wide_operations.held(stored, node.fmt, self.real)

    def _computed(self, node: Node, operands: list[Array], shape: Shape) -> Any:
        if not node.is_variable and (node.operation.is_step or not node.fmt.inexact):
            # An index such as `floor(1.5 * (2 / 3))` means 1, and further digits would only show how 2 / 3 was rounded.
            return wide_operations.held(node.compute(list(map(nearest, operands)), shape), node.fmt, self.real)
        return wide_operations.compute(node, operands, shape, self.real)

    def _empty(self, node: Node) -> Any:
        if not node.fmt.inexact:
            return np.empty(node.shape, node.fmt.dtype)
        return wide_operations.held(0.0, node.fmt, self.real).zeros(node.shape)
