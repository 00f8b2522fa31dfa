"""Finds the regions of a graph that can be computed piece by piece, so that their inner arrays are never whole.

A piece of an array is one of so many equal runs of its elements, such as one head of attention's scores. In a region,
each piece of a node comes from the same piece of its operands, and from operands outside that all the pieces share.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from conformance.program.arrays.node import Node
from conformance.program.arrays.schedule import Block, Stage, schedule
from conformance.program.arrays.strides import Shape

# The fewest elements in a piece of a region's largest array. Below it, Python's own time shows.
PIECE, PIECE_ON_A_DEVICE = 2**18, 2**23

Reading = tuple[Node, int]  # a node, and the position of one of its operands


@dataclass(frozen=True)
class Cut:
    """The axes before `axis` go one index at a time, and `axis` goes in runs of `length`."""

    shape: Shape
    axis: int
    length: int

    @property
    def piece(self) -> Shape:
        return (*[1] * self.axis, self.length, *self.shape[self.axis + 1 :])

    def block(self, number: int, within: Block = ()) -> Block:
        """Of the whole array: one piece, or the block `within` that piece."""
        found = list(within or [slice(None)] * len(self.shape))
        for axis in range(self.axis, -1, -1):
            length = self.length if axis == self.axis else 1
            number, at = divmod(number, self.shape[axis] // length)
            start, stop, _ = found[axis].indices(length)
            found[axis] = slice(at * length + start, at * length + stop)
        return tuple(found)


@cache
def _cut(shape: Shape, count: int) -> Cut | None:
    """None unless each piece is a box."""
    for axis, size in enumerate(shape if all(shape) else ()):
        if size % count == 0:
            return Cut(shape, axis, size // count)
        if count % size:
            return None
        count //= size
    return None


def _cut_of(node: Node, count: int) -> Cut | None:
    # `repeats` has the whole array's shape, and is not cut with it.
    if not (cut := _cut(node.shape, count)) or "repeats" in node.params:
        return None
    apart = node.ndim if node.operation.is_elementwise else node.operation.apart(node)
    return cut if cut.axis < apart and (node.op != "reshape" or _cut(node.operands[0].shape, count)) else None


def _followed_axes(node: Node, position: int) -> int:
    """How many of the node's first axes say which part of this operand it needs."""
    return node.ndim - 2 if node.operation.is_product and position else node.ndim


def _reads_in_pieces(node: Node, positions: Sequence[int], count: int) -> bool:
    """Whether each piece of the node needs just the same piece of these operands."""
    if not (cut := _cut_of(node, count)):
        return False

    def is_cut_alike(at: int) -> bool:
        padded, lead = (1,) * (node.ndim - node.operands[at].ndim) + node.operands[at].shape, cut.axis + 1
        return lead <= _followed_axes(node, at) and padded[:lead] == node.shape[:lead]

    return node.op == "reshape" or all(map(is_cut_alike, positions))


@dataclass(frozen=True, eq=False)
class GraphRegion:
    nodes: tuple[Node, ...]
    count: int  # of pieces

    def cut(self, shape: Shape) -> Cut:
        found = _cut(shape, self.count)
        assert found
        return found

    @cached_property
    def stages(self) -> list[Stage]:
        """Of each piece."""
        return schedule(self.nodes)

    @cached_property
    def small(self) -> dict[Node, Node]:
        """Each node, with the shape of a piece."""
        return {x: Node(x.op, x.operands, self.cut(x.shape).piece, x.fmt, **x.params) for x in self.nodes}

    @cached_property
    def shared(self) -> list[Reading]:
        """The readings in which several pieces need the same elements."""
        readings = ((node, at) for node in self.nodes for at in range(len(node.operands)))
        return [(node, at) for node, at in readings if not _reads_in_pieces(node, [at], self.count)]

    @cached_property
    def outside(self) -> set[Node]:
        return {x for node in self.nodes for x in node.operands}.difference(self.nodes)

    @cached_property
    def entering(self) -> list[Node]:
        """The operands from outside that are cut as their readers are."""
        shared = set(self.shared)
        cut = (x for node in self.nodes for at, x in enumerate(node.operands) if (node, at) not in shared)
        return [x for x in dict.fromkeys(cut) if x in self.outside]

    def shared_part(self, node: Node, position: int, number: int) -> Block:
        """What one piece needs of a shared operand, as a block of an array that it broadcasts to."""
        followed = _followed_axes(node, position)
        return (*self.cut(node.shape).block(number)[:followed], *[slice(None)] * (node.ndim - followed))

    def leading_to(self, wanted: Sequence[Node]) -> "GraphRegion":
        needed = set(wanted)
        for node in reversed(self.nodes):
            if node in needed:
                needed.update(node.operands)
        return GraphRegion(tuple(node for node in self.nodes if node in needed), self.count)


def _members(unit: Node | GraphRegion) -> tuple[Node, ...]:
    return unit.nodes if isinstance(unit, GraphRegion) else (unit,)


class _Search:
    def __init__(self, order: Sequence[Node], stages: Sequence[Stage], outputs: Sequence[Node]) -> None:
        self.units: list[Node | GraphRegion] = list(order)  # each after those that it reads
        self._outputs, self._taken = set(outputs), set[Node]()
        self._readers: dict[Node, list[Reading]] = defaultdict(list)
        for node in order:
            for at, operand in enumerate(node.operands):
                self._readers[operand].append((node, at))
        # Those that would be whole without a region.
        self._stored = {node for stage in stages for node in self._leaving(set(stage.nodes))}

    def _leaving(self, members: set[Node]) -> list[Node]:
        return [x for x in members if x in self._outputs or any(y not in members for y, _ in self._readers[x])]

    def run(self, piece: int) -> None:
        large = (x for x in self._stored if x.size >= 2 * piece and x.operands and not x.operation.is_view)
        tried = set(self._outputs)
        for seed in sorted(large, key=lambda node: (-node.size, node.serial)):
            if seed in tried or seed in self._taken:
                continue
            start = self.units.index(seed)
            counts = (count for count in range(2, seed.size // piece + 1) if seed.size % count == 0)
            regions = [self._grown(start, seed, count) for count in counts if _cut_of(seed, count)]
            if (best := max(regions, key=self._saving, default=None)) and self._saving(best) >= seed.size / 2:
                self._insert(best, start)
            elif best:
                tried.update(best.nodes)

    def _grown(self, start: int, seed: Node, count: int) -> GraphRegion:
        """No path may leave a region and come back to it."""
        members, later = {seed}, set[Node]()
        for unit in self.units[start + 1 :]:
            operands = [x for node in _members(unit) for x in node.operands]
            if not later.isdisjoint(operands):
                later.update(_members(unit))
            elif not members.isdisjoint(operands):
                read = [at for at, x in enumerate(operands) if x in members]
                joins = isinstance(unit, Node) and _reads_in_pieces(unit, read, count)
                (members if joins else later).update(_members(unit))
        # So do the operands that nothing else reads, such as the backward pass's first product.
        waiting = [x for node in members for x in node.operands]
        while waiting:
            if (node := waiting.pop()) in members or node in self._taken or not _cut_of(node, count):
                continue
            if all(reader in members and _reads_in_pieces(reader, [at], count) for reader, at in self._readers[node]):
                members.add(node)
                waiting += node.operands
        return GraphRegion(tuple(sorted(members, key=lambda node: node.serial)), count)

    def _saving(self, region: GraphRegion) -> float:
        """In elements. A product reads its shared operand anew for each piece, which counts against it."""
        inner = sum(x.size for x in region.nodes if x in self._stored and not x.operation.is_view)
        kept = sum(x.size for x in self._leaving(set(region.nodes)))
        reread = sum(
            node.operands[at].size * region.count // math.prod(node.operands[at].shape[:-2])
            for node, at in region.shared
            if node.operation.is_product
        )
        return inner * (1 - 1 / region.count) - kept - reread

    def _insert(self, region: GraphRegion, start: int) -> None:
        """It goes after its seed's predecessors and all that it needs, and before the rest."""
        self._taken.update(members := set(region.nodes))
        needed = {x for node in members for x in node.operands}
        before: list[Node | GraphRegion] = []
        after: list[Node | GraphRegion] = []
        for at, unit in reversed(list(enumerate(self.units))):
            if unit in members:
                continue
            if at < start or not needed.isdisjoint(_members(unit)):
                needed.update(x for node in _members(unit) for x in node.operands)
                before.append(unit)
            else:
                after.append(unit)
        self.units = [*before[::-1], region, *after[::-1]]


def in_regions(
    order: Sequence[Node], stages: list[Stage], outputs: Sequence[Node], for_a_device: bool
) -> Sequence[Stage | GraphRegion]:
    """The same work as these stages, with a region wherever that saves much memory."""
    piece = PIECE_ON_A_DEVICE if for_a_device else PIECE
    if all(node.size < 2 * piece for node in order):
        return stages
    (search := _Search(order, stages, outputs)).run(piece)
    if not any(isinstance(unit, GraphRegion) for unit in search.units):
        return stages
    found: list[Stage | GraphRegion] = []
    for _, units in itertools.groupby(search.units, lambda unit: isinstance(unit, Node)):
        run = list(units)
        found += schedule([x for x in run if isinstance(x, Node)]) + [x for x in run if isinstance(x, GraphRegion)]
    return found
