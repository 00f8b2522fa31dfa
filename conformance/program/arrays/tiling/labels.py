"""Which axes of a node and of its operands go together, as the letters of Einstein's sum say it."""

from collections.abc import Hashable

import numpy as np

from conformance.program.arrays.convolution import FILTER, RESPONSE, SIGNAL
from conformance.program.arrays.node import Node

# None marks an axis on which an element's position matters. A label that the result lacks is reduced.
Labels = tuple[Hashable | None, ...]

_ALONG_ONE_AXIS = ("cumsum", "sort", "argsort", "argmax", "fourier", "concatenate")
_CHANNELS = {SIGNAL: ("batch", "in"), FILTER: ("out", "in"), RESPONSE: ("batch", "out")}


def _from_the_end(ndim: int) -> Labels:
    return tuple(range(-ndim, 0))


def counted_axis(index: Node, length: int) -> int | None:
    """If an index is only 0, 1, 2... up to this length: the axis that it counts along, from the end."""
    if (value := index.exact_value) is None or not np.array_equal(value.ravel(), np.arange(length)):
        return None
    return index.shape.index(length) - index.ndim if length in index.shape else None


def _of_picking(table: Node, indices: tuple[Node, ...], picked: Node) -> tuple[Labels, list[Labels], Labels]:
    """An index that only counts has no labels. It is made anew for an axis of another length."""
    rest = table.ndim - len(indices)
    counted = [counted_axis(index, length) for index, length in zip(indices, table.shape, strict=False)]
    counted = [axis if counted.count(axis) == 1 else None for axis in counted]
    return (
        (*counted, *range(rest)),
        [_from_the_end(x.ndim) if axis is None else (None,) * x.ndim for x, axis in zip(indices, counted, strict=True)],
        (*_from_the_end(picked.ndim - rest), *range(rest)),
    )


def _of_convolution(node: Node) -> list[Labels]:
    wanted, is_grouped = node.params["wanted"], node.params["convolution"].groups > 1
    roles = [*(role for role in _CHANNELS if role != wanted), wanted]
    return [
        (*(None if is_grouped and x != "batch" else x for x in _CHANNELS[role]), *[None] * (node.ndim - 2))
        for role in roles
    ]


def labels_of(node: Node) -> list[Labels] | None:
    """For each operand, and then for the node itself. None if no axis can be followed through it."""
    operands, every = node.operands, tuple(range(node.ndim))
    if node.operation.is_elementwise or node.op in ("broadcast", "with_error"):
        return [_from_the_end(x.ndim) for x in (*operands, node)]
    if node.op in ("sum", "max", "min"):
        return [every, tuple(None if axis in node.params["axes"] else axis for axis in every)]
    if node.op in _ALONG_ONE_AXIS:
        return [tuple(None if x == node.params["axis"] % node.ndim else x for x in every)] * (len(operands) + 1)
    if node.op == "transpose":
        return [every, node.params["order"]]
    if node.op == "matmul":
        matrices = zip((*operands, node), ("ik", "kj", "ij"), strict=True)
        return [(*_from_the_end(x.ndim - 2), *last) for x, last in matrices]
    if node.op == "gather":
        table, indices, picked = _of_picking(operands[0], operands[1:], node)
        return [table, *indices, picked]
    if node.op == "scatter_add":
        table, indices, picked = _of_picking(node, operands[1:], operands[0])
        return [picked, *indices, table]
    return _of_convolution(node) if node.op == "convolve" else None
