"""The small graph for inputs that repeat a few slices, and the way between its arrays and those of full size."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from conformance.formats import Array
from conformance.program.arrays.convolution import FILTER, RESPONSE, SIGNAL
from conformance.program.arrays.node import INDEX, Node, constant, in_order, made_at
from conformance.program.arrays.strides import Shape, Strides
from conformance.program.arrays.tiling.dimensions import Dimension, axis_with
from conformance.program.arrays.tiling.labels import counted_axis

# Slices take turns in threes, so a wrong index shows whether it is off by one or by any power of two.
TURNS = 3

# For each dimension, the position that each tile is taken from.
Chosen = Mapping[Dimension, Array]


@dataclass(frozen=True)
class _Extent:
    """One dimension of one node."""

    dimension: Dimension
    step: int
    count: int  # of its tiles

    @property
    def span(self) -> int:
        return self.step * self.dimension.length

    def axis_in(self, view: Strides) -> tuple[int, int]:
        return axis_with(view, self.step, self.dimension.length)

    def shrunk(self, size: int) -> int:
        return size // self.dimension.length * self.count


class Tiling:
    def __init__(self, counts: Mapping[Dimension, int]) -> None:
        """Each count is a multiple of `TURNS`, and at most its dimension's length."""
        self.counts = counts

    @cached_property
    def tile_at(self) -> dict[Dimension, Array]:
        """For each position. Each stretch of a dimension has tiles of its own, so a trend along it stays."""
        positions = {each: np.arange(each.length) for each in self.counts}
        return {x: at * (self.counts[x] // TURNS) // x.length * TURNS + at % TURNS for x, at in positions.items()}

    @cached_property
    def firsts(self) -> Chosen:
        """The first position that each tile fills."""
        return {each: np.unique(tile_at, return_index=True)[1] for each, tile_at in self.tile_at.items()}

    def _parts(self, node: Node) -> list[_Extent]:
        """The outermost first, since shrinking that one leaves the steps of the others."""
        parts = (_Extent(each, each.steps[node], count) for each, count in self.counts.items() if node in each.steps)
        return sorted(parts, key=lambda part: -part.step)

    def shape(self, node: Node) -> Shape:
        shape = list(node.shape)
        for part in self._parts(node):
            axis, _ = part.axis_in(Strides.dense(node.shape))
            shape[axis] = part.shrunk(shape[axis])
        return tuple(shape)

    def positions(self, node: Node, index: int) -> dict[Dimension, int]:
        """Of an element of the flat array."""
        return {part.dimension: index // part.step % part.dimension.length for part in self._parts(node)}

    def taken(self, node: Node, values: Array, chosen: Chosen) -> Array:
        for part in self._parts(node):
            values = part.dimension.in_three(values, part.step).take(chosen[part.dimension], 1)
        return values.reshape(self.shape(node))

    def repeated(self, node: Node, tiles: Array) -> Array:
        for part in reversed(self._parts(node)):
            tiles = tiles.reshape(-1, part.count, part.step).take(self.tile_at[part.dimension], 1)
        return tiles.reshape(node.shape)

    def over_copies(self, node: Node, values: Array, combine: np.ufunc) -> Array:
        """Each element of a tile, combined over all the tile's copies."""
        for part in self._parts(node):
            rows, tile_at = part.dimension.in_three(values, part.step), self.tile_at[part.dimension]
            values = np.stack([combine.reduce(rows[:, tile_at == tile], 1) for tile in range(part.count)], 1)
        return values.reshape(self.shape(node))

    def graph(self, outputs: Sequence[Node]) -> dict[Node, Node]:
        """The small node for each of theirs."""
        small: dict[Node, Node] = {}
        for node in in_order(outputs):
            with made_at(node.source):
                operands = self._recounted(node, [small[each] for each in node.operands])
                params = {**node.params, **self._params(node, operands)}
                small[node] = Node(node.op, tuple(operands), self.shape(node), node.fmt, **params)
        return small

    def _recounted(self, node: Node, operands: list[Node]) -> list[Node]:
        table = {"gather": node.operands[:1], "scatter_add": (node,)}.get(node.op, ())
        for each in table:
            for at, (index, old, new) in enumerate(zip(node.operands[1:], each.shape, self.shape(each), strict=False)):
                if new != old and counted_axis(index, old) is not None:
                    operands[at + 1] = constant(np.arange(new).reshape([min(x, new) for x in index.shape]), INDEX)
        return operands

    def _params(self, node: Node, operands: Sequence[Node]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        if node.op == "constant":
            found["value"] = self.taken(node, node.params["value"], self.firsts)
        if "strides" in node.params:
            found["strides"] = self._view(node)
        if node.op == "convolve":
            roles = [role for role in (SIGNAL, FILTER, RESPONSE) if role != node.params["wanted"]]
            shapes = {node.params["wanted"]: self.shape(node), roles[0]: operands[0].shape, roles[1]: operands[1].shape}
            found["convolution"] = replace(node.params["convolution"], shapes=tuple(map(shapes.get, sorted(shapes))))
        if node.operation.terms and any(node in each.reductions for each in self.counts):
            found["repeats"] = self._repeats(node)
        return found

    def _view(self, node: Node) -> Strides:
        whole: Strides = node.params["strides"]
        shape, steps, offset = list(whole.shape), list(whole.steps), whole.offset
        for part in self._parts(node.operands[0]):
            axis, _ = part.axis_in(whole)
            shape[axis] = part.shrunk(shape[axis])
            steps = [step if step % part.span else part.shrunk(step) for step in steps]
            offset = part.shrunk(offset - offset % part.span) + offset % part.span
        return Strides(tuple(shape), tuple(steps), offset)

    def _repeats(self, node: Node) -> Array:
        """How many terms each element of its first operand stands for."""
        terms = node.operands[0]
        shape, repeats, inside = self.shape(terms), np.ones((), np.int64), [1] * terms.ndim
        shrinking = [1] * terms.ndim
        for part in reversed(self._parts(terms)):
            axis, within = part.axis_in(Strides.dense(terms.shape))
            if node in part.dimension.reductions:
                tiles = np.arange(shape[axis]) // (within * inside[axis] // shrinking[axis]) % part.count
                counts = np.bincount(self.tile_at[part.dimension])[tiles]
                repeats = repeats * counts.reshape(-1, *[1] * (terms.ndim - axis - 1))
            inside[axis], shrinking[axis] = inside[axis] * part.count, shrinking[axis] * part.dimension.length
        # The narrowest float that a graph runs in.
        return repeats.astype(np.float32 if node.fmt.inexact else node.fmt.dtype)

    def share(self, node: Node) -> float:
        """Of its elements that are left."""
        return math.prod(count / each.length for each, count in self.counts.items() if node in each.steps)

    def share_of_terms(self, node: Node) -> float:
        return self.share(node) * math.prod(
            n / each.length for each, n in self.counts.items() if node in each.reductions
        )
