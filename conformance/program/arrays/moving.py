"""Builds the nodes that move elements without changing them."""

import math
from collections.abc import Sequence

import numpy as np

from conformance.formats import Format
from conformance.program.arrays.node import INDEX, Node, Operand, apply, cast, constant, make, promoted, where
from conformance.program.arrays.strides import Shape, Strides


def reshape(x: Node, shape: Sequence[int]) -> Node:
    source = x.operands[0] if x.op == "reshape" else x
    return source if source.shape == tuple(shape) else make("reshape", [source], tuple(shape), x.fmt)


def flatten(x: Node) -> Node:
    return reshape(x, (x.size,))


def transpose(x: Node, order: Sequence[int]) -> Node:
    shape = tuple(x.shape[axis] for axis in order)
    long = [axis for axis in order if x.shape[axis] != 1]
    return reshape(x, shape) if long == sorted(long) else make("transpose", [x], shape, x.fmt, order=tuple(order))


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def move_axes(x: Node, source: Sequence[int], start: int) -> Node:
    """Puts these axes side by side, from position `start` on."""
    rest = [axis for axis in range(x.ndim) if axis not in source]
    return transpose(x, [*rest[:start], *source, *rest[start:]])


def broadcast(x: Node, shape: Sequence[int]) -> Node:
    return x if x.shape == tuple(shape) else make("broadcast", [x], tuple(shape), x.fmt)


def full(shape: Sequence[int], value: Operand, fmt: Format) -> Node:
    return broadcast(cast(value, fmt), shape)


def positions(shape: Shape, axis: int) -> Node:
    """0, 1, 2... along one axis, with a length of 1 along the others."""
    return constant(np.arange(shape[axis]).reshape([-1 if at == axis else 1 for at in range(len(shape))]), INDEX)


def strided(flat: Node, strides: Strides) -> Node:
    once = tuple(min(size, 1) if step == 0 else size for size, step in zip(strides.shape, strides.steps, strict=True))
    if once != strides.shape:
        return broadcast(strided(flat, Strides(once, strides.steps, strides.offset)), strides.shape)
    if strides.covers(flat.size):
        order = strides.slowest_first
        return transpose(reshape(flat, [strides.shape[axis] for axis in order]), inverse(order))
    return make("strided", [flat], strides.shape, flat.fmt, strides=strides)


def overwrite(flat: Node, strides: Strides, values: Node) -> Node:
    """The flat array, with other values in one view of it."""
    values = full(strides.shape, values, flat.fmt)
    if strides.covers(flat.size):
        return flatten(transpose(values, strides.slowest_first))
    return make("overwrite", [flat, values], flat.shape, flat.fmt, strides=strides)


def slices(x: Node, parts: Sequence[slice]) -> Node:
    return strided(flatten(x), Strides.dense(x.shape).sliced(tuple(parts)))


def along(x: Node, axis: int, start: int | None, stop: int | None, step: int | None = None) -> Node:
    return slices(x, [slice(start, stop, step) if at == axis else slice(None) for at in range(x.ndim)])


def flip(x: Node, axes: Sequence[int]) -> Node:
    return slices(x, [slice(None, None, -1 if axis in axes else 1) for axis in range(x.ndim)])


def pad(x: Node, widths: Sequence[Sequence[int]], value: Operand = 0) -> Node:
    """Each axis has a width before, after, and optionally between its elements. A negative one cuts."""
    shape, places, cuts = [], [], []
    for size, (before, after, *between) in zip(x.shape, widths, strict=True):
        step = sum(between) + 1
        end = max(before, 0) + max((size - 1) * step + 1, 0)
        shape.append(end + max(after, 0))
        places.append(slice(max(before, 0), end, step))
        cuts.append(slice(max(-before, 0), shape[-1] + min(after, 0)))
    flat = overwrite(full([math.prod(shape)], value, x.fmt), Strides.dense(tuple(shape)).sliced(tuple(places)), x)
    return slices(reshape(flat, shape), cuts)


def windows(x: Node, window: Sequence[int], stride: Sequence[int], dilation: Sequence[int]) -> Node:
    """An axis for the position of the window along each axis of x, then one for each axis of the window."""
    axes = list(zip(x.shape, Strides.dense(x.shape).steps, window, stride, dilation, strict=True))
    counts = [max((size - (width - 1) * gap - 1) // hop + 1, 0) for size, _, width, hop, gap in axes]
    steps = [step * hop for _, step, _, hop, _ in axes] + [step * gap for _, step, _, _, gap in axes]
    return strided(flatten(x), Strides((*counts, *window), tuple(steps)))


def concatenate(parts: Sequence[Node], axis: int) -> Node:
    fmt, shape = promoted(*parts), list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return make("concatenate", [cast(part, fmt) for part in parts], tuple(shape), fmt, axis=axis % len(shape))


def stack(parts: Sequence[Node], axis: int) -> Node:
    return concatenate([reshape(part, (*part.shape[:axis], 1, *part.shape[axis:])) for part in parts], axis)


def _picked_shape(shape: Shape, indices: Sequence[Node]) -> Shape:
    return (*np.broadcast_shapes(*(index.shape for index in indices)), *shape[len(indices) :])


def gather(x: Node, indices: Sequence[Node]) -> Node:
    """`x[indices]`, with an array of integers for each of the first axes."""
    return make("gather", [x, *indices], _picked_shape(x.shape, indices), x.fmt)


def indices_along(index: Node, axis: int) -> list[Node]:
    return [index if at == axis else positions(index.shape, at) for at in range(index.ndim)]


def scatter(op: str, shape: Shape, indices: Sequence[Node], values: Node) -> Node:
    """`scatter_add` into zeros, or `scatter_max` into the lowest value, at the places that `gather` would read."""
    return make(op, [broadcast(values, _picked_shape(shape, indices)), *indices], shape, values.fmt)


def put(x: Node, indices: Sequence[Node], values: Node) -> Node:
    """x after `x[indices] = values`. Of equal indices, the last wins."""
    picked, count = _picked_shape(x.shape, indices), len(indices)
    outer, inner = picked[: len(picked) - x.ndim + count], x.shape[count:]
    if not math.prod(picked):
        return x
    order = constant(np.arange(math.prod(outer)).reshape(outer), INDEX)
    winner = scatter("scatter_max", x.shape[:count], indices, order)
    rows = reshape(full(picked, values, x.fmt), (math.prod(outer), *inner))
    written = reshape(winner > -1, x.shape[:count] + (1,) * len(inner))
    return where(written, gather(rows, [apply("maximum", winner, 0)]), x)
