"""Runs a graph, exactly or with a model of rounding."""

import copy
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from conformance.formats import FLOAT64, Array
from conformance.program.arrays.devices.array import DeviceArray, on_host
from conformance.program.arrays.devices.device import Device
from conformance.program.arrays.elementwise import wide_dtype
from conformance.program.arrays.node import Node, in_order
from conformance.program.arrays.pieces import GraphRegion, Reading, in_regions
from conformance.program.arrays.schedule import Block, Stage, blocks, schedule
from conformance.program.arrays.strides import Shape
from conformance.program.arrays.wide import operations as wide_operations
from conformance.program.arrays.wide.base import Real, Wide, lifted, pick
from conformance.steps import still_working

T = TypeVar("T")
U = TypeVar("U")
# More would only wait for Python's lock.
_THREADS = min(os.cpu_count() or 1, 4)
_MOST_BLOCKS = 2**24  # of one piece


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
    # Inside a region: the number of the piece, and the same part as a block of that piece.
    piece: int = 0
    in_piece: Block = ()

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


class RunStep(NamedTuple):
    stage: Stage | GraphRegion
    kept: list[Node]  # its nodes that are needed after it
    finished: list[Node]  # the values that no longer are


def steps_of(stages: Sequence[Stage | GraphRegion], wanted: Iterable[Node]) -> list[RunStep]:
    needed, steps = set(wanted), []
    for stage in reversed(stages):
        read = dict.fromkeys(operand for node in stage.nodes for operand in node.operands)
        steps.append(RunStep(stage, [x for x in stage.nodes if x in needed], [x for x in read if x not in needed]))
        needed.update(read)
    return steps[::-1]


class Program:
    def __init__(self, outputs: Iterable[Node], *, in_pieces: bool = True, for_a_device: bool = False) -> None:
        """Without `in_pieces`, a rounding sees the operands of each product whole."""
        self.outputs = list(outputs)
        self.nodes = in_order(self.outputs)
        self.readings = Counter(operand for node in self.nodes for operand in node.operands)
        stages = schedule(self.nodes)
        self.steps = steps_of(
            in_regions(self.nodes, stages, self.outputs, for_a_device) if in_pieces else stages, self.outputs
        )

    def leading_to(self, outputs: Sequence[Node]) -> "Program":
        """Only some of its outputs. They are computed in the same blocks and pieces, so they get the same noise."""
        part = copy.copy(self)
        part.outputs, part.nodes = list(outputs), in_order(outputs)
        needed = set(part.nodes)
        stages = (
            stage.leading_to(nodes) if isinstance(stage, GraphRegion) else Stage(tuple(nodes), stage.shape)
            for stage, _, _ in self.steps
            if (nodes := [node for node in stage.nodes if node in needed])
        )
        part.steps = steps_of(list(stages), outputs)
        return part

    def run(
        self, inputs: Mapping[Node, Array], rounding: Rounding | None = None, real: Any = np.float64
    ) -> list[Array]:
        """`real` is the dtype that floats are computed in, or a wide arithmetic or a device, which give float64."""
        seeing = InFloat64(rounding) if rounding and is_wide(real) else rounding
        return list(map(nearest, self.values(inputs, seeing, real)))

    def values(self, inputs: Mapping[Node, Array], rounding: Rounding | None, real: Any) -> list[Any]:
        """As `run`, but wide arrays are given as they are, also to the rounding."""
        run = _new_run(inputs, rounding, real)
        with np.errstate(all="ignore"):
            run.take(self.steps)
        return [on_host(run.values[output]) for output in self.outputs]


def piece_of(
    region: GraphRegion, number: int, wanted: Sequence[Node], inputs: Mapping[Node, Array], outside: Mapping[Node, Any],
    real: Any,
) -> dict[Node, Any]:  # fmt: skip
    """One piece of some of a region's nodes, exactly. `outside` has the values that the region reads."""
    run = _new_run(inputs, None, real)
    run.values.update(outside)
    with np.errstate(all="ignore"):
        (piece := run.piece(region, number, run.read_shared(region))).take(steps_of(region.stages, wanted))
    return {node: piece.values[node] for node in wanted}


def _new_run(inputs: Mapping[Node, Array], rounding: Rounding | None, real: Any) -> "_GraphRun":
    if isinstance(real, Device):
        return _DeviceRun(inputs, _OrOnTheHost(rounding) if rounding else Rounding(), real)
    return (_WideRun if is_wide(real) else _GraphRun)(inputs, rounding or Rounding(), real)


class _GraphRun:
    """Of a whole graph, or of one piece of a region. Then its `values` are pieces too."""

    def __init__(self, inputs: Mapping[Node, Array], rounding: Rounding, real: Any) -> None:
        self.inputs, self.rounding, self.real = inputs, rounding, real
        self.values: dict[Node, Array] = {}
        self._region: GraphRegion | None = None
        self._number = 0
        self._read_already: dict[Reading, Array] = {}

    def _loaded(self, node: Node, stored: Array) -> Any:
        return stored.astype(wide_dtype(node.fmt, self.real), copy=False)

    def _computed(self, node: Node, operands: list[Array], shape: Shape) -> Any:
        return node.compute(operands, shape, self.real)

    def _empty(self, node: Node) -> Any:
        return np.empty(node.shape, wide_dtype(node.fmt, self.real))

    def _place(self, shape: Shape, local: Place = _WHOLE) -> Place:
        """Where a part of what is held here lies in the whole array."""
        if not self._region:
            return local
        block = self._region.cut(shape).block(self._number, local.block)
        return Place(self._number * _MOST_BLOCKS + local.number, block, self._number, local.block)

    def _read(self, node: Node, position: int) -> Array:
        if (node, position) in self._read_already:
            return self._read_already[node, position]
        operand = node.operands[position]
        return self.rounding.read(node, position, self.values[operand], self._place(operand.shape))

    def _compute(self, node: Node, operands: list[Array], place: Place) -> Array:
        if node.operands:
            held = self._region.small[node] if self._region else node
            value = self._computed(held, operands, place.shape(node.shape) if node.op == "broadcast" else held.shape)
        else:
            value = self._loaded(node, place.of(self.inputs[node] if node.op == "input" else node.params["value"]))
        return self.rounding.result(node, operands, value, place)

    def _at_once(self, node: Node) -> Array:
        if self._region:
            return self._compute(
                node, [self._read(node, at) for at in range(len(node.operands))], self._place(node.shape)
            )
        # The same with fewer calls, for graphs of thousands of small nodes.
        read, values = self.rounding.read, self.values
        return self._compute(node, [read(node, at, values[x], _WHOLE) for at, x in enumerate(node.operands)], _WHOLE)

    def take(self, steps: Sequence[RunStep]) -> None:
        for stage, kept, finished in steps:
            still_working()
            if isinstance(stage, GraphRegion):
                self._in_pieces(stage, kept)
            elif stage.shape is None:
                node = stage.nodes[0]
                self.values[node] = self._at_once(node)
            else:
                self._in_blocks(stage, kept)
            for operand in finished:
                self.values.pop(operand, None)

    def read_shared(self, region: GraphRegion) -> dict[Reading, Array]:
        """Once, so that every piece sees the same values."""
        return {reading: self._read(*reading) for reading in region.shared}

    def piece(self, region: GraphRegion, number: int, shared: Mapping[Reading, Array]) -> "_GraphRun":
        run = type(self)(self.inputs, self.rounding, self.real)
        run._region, run._number = region, number
        run.values = {x: run._place(x.shape).of(self.values[x]) for x in region.entering}
        run._read_already = {key: Place(block=region.shared_part(*key, number)).of(x) for key, x in shared.items()}
        return run

    def _in_pieces(self, region: GraphRegion, kept: list[Node]) -> None:
        shared, steps = self.read_shared(region), steps_of(region.stages, kept)
        results = {node: self._empty(node) for node in kept}
        for number in range(region.count):
            (run := self.piece(region, number, shared)).take(steps)
            for node, whole in results.items():
                run._place(node.shape).of(whole)[...] = on_host(run.values.pop(node))
        self.values |= results

    def _in_blocks(self, step: Stage, kept: list[Node]) -> None:
        shape = step.shape
        assert shape is not None
        members, read = set(step.nodes), self.rounding.read
        # An operand that is broadcast is read once, so that every block sees the same values.
        once = {
            (node, at): self._read(node, at)
            for node in step.nodes
            for at, x in enumerate(node.operands)
            if x not in members and x.shape != shape
        }
        last_reader = {operand: node for node in step.nodes for operand in node.operands}
        results = {node: self._empty(self._region.small[node] if self._region else node) for node in kept}

        def compute(part: Place) -> None:
            local: dict[Node, Array] = {}
            place = self._place(shape, part)
            for node in step.nodes:
                operands = [
                    part.of(once[node, at])
                    if (node, at) in once
                    else read(node, at, local[x] if x in members else part.of(self.values[x]), place)
                    for at, x in enumerate(node.operands)
                ]
                local[node] = self._compute(node, operands, place)
                if node in results:
                    part.of(results[node])[...] = local[node]
                for operand in node.operands:
                    if last_reader[operand] is node:
                        local.pop(operand, None)

        parts = blocks(self._region.cut(shape).piece if self._region else shape)
        in_parallel(compute, [Place(*numbered) for numbered in enumerate(parts)])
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


class _OrOnTheHost(Rounding):
    """Shows a rounding NumPy's arrays where a device's will not do."""

    def __init__(self, inner: Rounding) -> None:
        self._inner = inner

    def read(self, node: Node, position: int, value: Array, place: Place) -> Array:
        with suppress(Exception):
            return self._inner.read(node, position, value, place)
        return self._inner.read(node, position, on_host(value), place)

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        with suppress(Exception):
            return self._inner.result(node, operands, value, place)
        return self._inner.result(node, list(map(on_host, operands)), on_host(value), place)


class _DeviceRun(_GraphRun):
    """NumPy takes each step that raises on the device, be it for lack of a function or of memory."""

    def _placed(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.size > 1:
            with suppress(Exception):
                return DeviceArray(self.real, self.real.upload(value))
        return value

    def _loaded(self, node: Node, stored: Array) -> Any:
        if node.fmt.kind == "float" and stored.itemsize <= 4:  # half as many bytes have to travel
            with suppress(Exception):
                return self._placed(stored.astype(np.float32, copy=False)).astype(np.float64)
        return self._placed(stored.astype(wide_dtype(node.fmt), copy=False))

    def _computed(self, node: Node, operands: list[Array], shape: Shape) -> Any:
        if not (node.operation.is_opaque or node.operation.is_factorisation):
            with suppress(Exception):
                return self._placed(node.compute(list(map(self._placed, operands)), shape))
        return self._placed(node.compute(list(map(on_host, operands)), shape))

    def _empty(self, node: Node) -> Any:
        return np.empty(node.shape, wide_dtype(node.fmt))

    def _in_blocks(self, step: Stage, kept: list[Node]) -> None:
        """Blocks are for a CPU's cache."""
        outside = {x for node in step.nodes for x in node.operands}.difference(step.nodes)
        self.take(steps_of([Stage((node,)) for node in step.nodes], [*kept, *outside]))
