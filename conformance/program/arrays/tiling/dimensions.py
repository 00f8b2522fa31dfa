"""Follows an axis of an input through a graph, to see whether the graph treats all its positions alike."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from conformance.formats import Array
from conformance.program.arrays.node import Node
from conformance.program.arrays.strides import Shape, Strides
from conformance.program.arrays.tiling.labels import labels_of


@dataclass(eq=False)
class Dimension:
    """An axis as it goes through a graph. A reshaping may merge it with others, so it is known by its step."""

    length: int
    steps: dict[Node, int] = field(default_factory=dict)  # in the flat order of each node that has it
    reductions: set[Node] = field(default_factory=set)  # the nodes that combine its positions

    def in_three(self, values: Array, step: int) -> Array:
        """With an axis for all that is outside it, its own, and one for all that is inside."""
        return values.reshape(-1, self.length, step)

    def overlaps(self, other: "Dimension") -> bool:
        shared = ((step, other.steps[node]) for node, step in self.steps.items() if node in other.steps)
        return any(own % (theirs * other.length) and theirs % (own * self.length) for own, theirs in shared)


class _PositionMatters(Exception):
    pass


def axis_with(view: Strides, step: int, length: int) -> tuple[int, int]:
    """The axis that holds a dimension, and the dimension's step within it."""
    for axis, (size, own) in enumerate(zip(view.shape, view.steps, strict=True)):
        if own > 0 and step % own == 0 and size % (step // own * length) == 0:
            return axis, step // own
    raise _PositionMatters


def _dense(shape: Shape, axis: int) -> int:
    return math.prod(shape[axis + 1 :])


def _step_in_view(view: Strides, step: int, length: int) -> int:
    """From the step in the flat array. No other axis of the view may reach from one position into the next."""
    axis, within = axis_with(view, step, length)
    span, reaches = step * length, [(within - 1) * view.steps[axis]]
    others = (each for at, each in enumerate(zip(view.shape, view.steps, strict=True)) if at != axis)
    reaches += [(size - 1) * own for size, own in others if own % span]
    start = view.offset % span
    if start + sum(x for x in reaches if x < 0) < 0 or start + sum(x for x in reaches if x > 0) >= step:
        raise _PositionMatters
    return _dense(view.shape, axis) * within


class Tracker:
    def __init__(self, nodes: Sequence[Node]) -> None:
        # Each node that a node takes part in, with its slot there. A node's own slot comes after its operands'.
        self._slots: dict[Node, list[tuple[Node, int]]] = defaultdict(list)
        for node in (node for node in nodes if node.operands):
            for slot, member in enumerate((*node.operands, node)):
                self._slots[member].append((node, slot))
        self._labels = {node: labels_of(node) for node in nodes if node.operands}

    def dimension(self, start: Node, length: int, step: int) -> Dimension | None:
        """None if some position along it is special."""
        found = Dimension(length, {start: step})
        waiting = [start]
        try:
            while waiting:
                member = waiting.pop()
                _require_alike(found, member)
                for node, slot in self._slots[member]:
                    for other, its_step in self._beside(found, node, slot):
                        waiting += [] if other in found.steps else [other]
                        if found.steps.setdefault(other, its_step) != its_step:
                            return None
        except _PositionMatters:
            return None
        return found

    def _beside(self, found: Dimension, node: Node, slot: int) -> Iterator[tuple[Node, int]]:
        """The node and its operands, where they have the dimension, given that this slot has."""
        members, length = (*node.operands, node), found.length
        shape, step = members[slot].shape, found.steps[members[slot]]
        axis, within = axis_with(Strides.dense(shape), step, length)
        if node.op == "reshape":
            yield members[1 - slot], step
        elif view := node.params.get("strides"):
            step = view.steps[axis] * within if slot == 1 else step
            if step <= 0:
                raise _PositionMatters
            yield from ((x, _step_in_view(view, step, length) if at == 1 else step) for at, x in enumerate(members))
        elif (labels := self._labels[node]) is None or (label := labels[slot][axis]) is None:
            raise _PositionMatters
        else:
            axes = {at: own.index(label) for at, own in enumerate(labels) if label in own}
            axes = {at: own for at, own in axes.items() if members[at].shape[own] != 1}
            is_reduced = len(node.operands) not in axes
            if any(members[at].shape[own] != shape[axis] for at, own in axes.items()) or (is_reduced and 0 not in axes):
                raise _PositionMatters
            found.reductions |= {node} if is_reduced else set()
            yield from ((members[at], _dense(members[at].shape, own) * within) for at, own in axes.items())


def _require_alike(found: Dimension, node: Node) -> None:
    step = found.steps[node]
    axis, _ = axis_with(Strides.dense(node.shape), step, found.length)
    # Repeated values would all tie for a maximum, and its gradient would say nothing.
    if axis in (node.params.get("shared_along") or ()):
        raise _PositionMatters
    if node.op == "constant":
        values = found.in_three(node.params["value"], step)
        if not np.all(values == values[:, :1]):
            raise _PositionMatters
