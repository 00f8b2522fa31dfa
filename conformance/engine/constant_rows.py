"""A long row of equal values is evaluated at a few places, each of which stands for the run before it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from conformance.formats import Array, is_one_value_repeated
from conformance.program.arrays.node import Node, in_order

_JUDGED_IN_FULL, _PLACES = 1024, 64


@dataclass(frozen=True)
class ShortRows:
    outputs: list[Node]
    inputs: dict[Node, Array]
    axis: int
    places: Array  # along that axis


def shortened(outputs: Sequence[Node], x: Node, values: Array) -> ShortRows | None:
    """For a graph with one input. None unless it treats all the elements of a long row alike."""
    length = max(x.shape, default=0)
    if length <= _JUDGED_IN_FULL or x.shape.count(length) > 1 or not is_one_value_repeated(values):
        return None
    axis, steps = x.shape.index(length), np.arange(1, _PLACES // 2 + 1)
    places = np.unique([*np.minimum(2 ** (steps - 1), length - 1), *(length * steps // steps[-1] - 1), 0])
    repeats = np.diff(places, prepend=-1).reshape([-1 if at == axis else 1 for at in range(x.ndim)])
    new: dict[Node, Node] = {}
    for node in in_order(outputs):
        params = dict(node.params)
        if any(length in each.shape for each in (node, *node.operands)):
            if node.op in ("sum", "cumsum") and axis in params.get("axes", [params.get("axis")]):
                params["repeats"] = repeats.astype(float)
            elif not (node.operation.is_elementwise or node.op in ("input", "broadcast", "max", "min", "with_error")):
                return None
        shape = tuple(len(places) if size == length else size for size in node.shape)
        new[node] = Node(node.op, tuple(new[each] for each in node.operands), shape, node.fmt, **params)
    return ShortRows([new[each] for each in outputs], {new[x]: values.take(places * 0, axis)}, axis, places)
