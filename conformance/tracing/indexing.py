"""Indexing by arrays, which PyTorch and NumPy do alike. `indices` has integers, or None, for each of the first axes."""

from collections.abc import Sequence

import numpy as np

from conformance.program.arrays import moving
from conformance.program.arrays.node import Node, apply, cast

Indices = Sequence[Node | None]


def _parts(indices: Indices, *, apart: bool) -> tuple[list[int], list[Node], int, int]:
    """The indexed axes, their indices, and the position and number of the axes that those give the result."""
    axes = [axis for axis, index in enumerate(indices) if index]
    present = [index for index in indices if index]
    start = axes[0] if axes[-1] - axes[0] + 1 == len(axes) and not apart else 0
    return axes, present, start, len(np.broadcast_shapes(*(index.shape for index in present)))


def picked(x: Node, indices: Indices, *, apart: bool = False) -> Node:
    axes, present, start, count = _parts(indices, apart=apart)
    return moving.move_axes(moving.gather(moving.move_axes(x, axes, 0), present), range(count), start)


def placed(x: Node, indices: Indices, values: Node, *, accumulate: bool = False, apart: bool = False) -> Node:
    axes, present, start, count = _parts(indices, apart=apart)
    shape = picked(x, indices, apart=apart).shape
    values = moving.reshape(values, values.shape[max(values.ndim - len(shape), 0) :])
    values = moving.move_axes(moving.full(shape, values, x.fmt), range(start, start + count), 0)
    front = moving.move_axes(x, axes, 0)
    new = added_at(front, present, values) if accumulate else moving.put(front, present, values)
    return moving.transpose(new, moving.inverse([*axes, *(axis for axis in range(x.ndim) if axis not in axes)]))


def added_at(x: Node, indices: Sequence[Node], values: Node) -> Node:
    sums = moving.scatter("scatter_add", x.shape, indices, cast(values, x.fmt))
    return apply("+", x, sums, sparse=True)


def taken(x: Node, index: Node, axis: int) -> Node:
    return picked(x, [*[None] * axis, index])
