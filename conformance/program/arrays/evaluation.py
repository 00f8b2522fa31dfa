"""Runs a graph, exactly or with a model of rounding."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from conformance.formats import Array
from conformance.program.arrays.elementwise import wide_dtype
from conformance.program.arrays.node import Node, in_order
from conformance.program.arrays.schedule import Block, Step, blocks, schedule
from conformance.program.arrays.strides import Shape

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
    """Changes values on their way through the graph. This one leaves them exact."""

    def read(self, node: Node, position: int, value: Array, place: Place) -> Array:
        return value

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        return value


class Program:
    def __init__(self, outputs: Iterable[Node]) -> None:
        self.outputs = list(outputs)
        self.nodes = in_order(self.outputs)
        self.readings = Counter(operand for node in self.nodes for operand in node.operands)
        # Each step, with its nodes that are needed after it, and the values that no longer are.
        self._steps: list[tuple[Step, list[Node], list[Node]]] = []
        left = self.readings + Counter(self.outputs)
        for step in schedule(self.nodes):
            left.subtract(read := [operand for node in step.nodes for operand in node.operands])
            self._steps.append((step, [node for node in step.nodes if left[node]], [x for x in read if not left[x]]))

    def run(
        self, inputs: Mapping[Node, Array], rounding: Rounding | None = None, real: Any = np.float64
    ) -> list[Array]:
        """`real` is the dtype that floats are computed in."""
        run = _Run(inputs, rounding or Rounding(), real)
        with np.errstate(all="ignore"):
            for step, kept, finished in self._steps:
                if step.shape is None:
                    run.whole(step.nodes[0])
                else:
                    run.in_blocks(step, kept)
                for operand in finished:
                    run.values.pop(operand, None)
        return [run.values[output] for output in self.outputs]


class _Run:
    def __init__(self, inputs: Mapping[Node, Array], rounding: Rounding, real: Any) -> None:
        self.inputs, self.rounding, self.real = inputs, rounding, real
        self.values: dict[Node, Array] = {}

    def _compute(self, node: Node, operands: list[Array], place: Place) -> Array:
        if node.operands:
            shape = place.shape(node.shape) if node.op == "broadcast" else node.shape
            value = node.compute(operands, shape, self.real)
        else:
            stored = place.of(self.inputs[node] if node.op == "input" else node.params["value"])
            value = stored.astype(wide_dtype(node.fmt, self.real), copy=False)
        return self.rounding.result(node, operands, value, place)

    def whole(self, node: Node) -> None:
        operands = [self.rounding.read(node, at, self.values[x], _WHOLE) for at, x in enumerate(node.operands)]
        self.values[node] = self._compute(node, operands, _WHOLE)

    def in_blocks(self, step: Step, kept: list[Node]) -> None:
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
        results = {node: np.empty(node.shape, wide_dtype(node.fmt, self.real)) for node in kept}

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
