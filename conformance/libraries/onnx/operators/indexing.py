"""The operators that read or write at given indices, or give indices."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from conformance.libraries.onnx.file import Unreadable
from conformance.libraries.onnx.operators.shapes import unsqueezed
from conformance.libraries.onnx.step import Whole, known, one_int
from conformance.program.arrays import moving, reducing
from conformance.program.arrays.functions import FUNCTIONS
from conformance.program.arrays.node import INDEX, Node, apply, cast, constant, where
from conformance.tracing.indexing import added_at, taken


def _in_range(index: Node, length: int) -> Node:
    """Our graph would clip an index that ONNX refuses, such as a position beyond a table."""
    if (value := index.exact_value) is not None and value.size and not -length <= value.min() <= value.max() < length:
        raise IndexError(f"an index is outside an axis of length {length}")
    return index


def _gather(x: Node, index: Node, axis: int = 0) -> Node:
    return taken(x, _in_range(index, x.shape[axis]), normalize_axis_index(axis, x.ndim))


def _along(x: Node, index: Node, axis: int) -> list[Node]:
    return moving.indices_along(_in_range(index, x.shape[axis]), normalize_axis_index(axis, x.ndim))


def _coordinates(index: Node, batch_dims: int = 0) -> list[Node]:
    """An index for each of the first axes, from one array whose last axis runs through them."""
    outer, last = index.shape[:-1], index.ndim - 1
    own = [moving.reshape(moving.along(index, last, at, at + 1), outer) for at in range(index.shape[-1])]
    return [*(moving.positions(outer, axis) for axis in range(batch_dims)), *own]


def _scatter(x: Node, places: Sequence[Node], values: Node, reduction: str) -> Node:
    if reduction == "none":
        return moving.put(x, places, values)
    if reduction == "add":
        return added_at(x, places, values)
    if reduction == "max":
        return apply("maximum", x, moving.scatter("scatter_max", x.shape, places, values))
    if reduction == "min":
        flipped = reducing.reversed_order
        return flipped(_scatter(flipped(x), places, flipped(values), "max"))
    raise Unreadable(f"the reduction {reduction} is not supported")


def _scatter_elements(x: Node, index: Node, values: Node, axis: int = 0, reduction: str = "none") -> Node:
    return _scatter(x, _along(x, index, axis), values, reduction)


def _tensor_scatter(
    cache: Node, update: Node, starts: Node | None = None, axis: int = -2, mode: str = "linear"
) -> Node:
    axis = normalize_axis_index(axis, cache.ndim)
    places = moving.positions(update.shape, axis)
    if starts:
        places += moving.reshape(starts, (starts.size, *[1] * (cache.ndim - 1)))
    places = apply("%", places, cache.shape[axis]) if mode == "circular" else places
    return _scatter_elements(cache, moving.broadcast(places, update.shape), update, axis)


def _one_hot(index: Node, depth: Node, values: Node, axis: int = -1) -> Node:
    count, index = one_int(depth), unsqueezed(cast(index, INDEX), axis)
    classes = moving.positions((count,) * index.ndim, axis % index.ndim)
    off, on = (moving.along(values, 0, at, at + 1) for at in range(2))
    return where(apply("==", where(index < 0, index + count, index), classes), on, off)


def _compress(x: Node, condition: Node, axis: int | None = None) -> Node:
    kept = constant(np.flatnonzero(known(condition)), INDEX)
    return _gather(moving.flatten(x), kept) if axis is None else _gather(x, kept, axis)


def _extreme(name: str) -> Callable[..., Node]:
    def index(x: Node, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Node:
        found: Node = FUNCTIONS[name](FUNCTIONS["flip"](x, axis) if select_last_index else x, axis, bool(keepdims))
        return x.shape[axis] - 1 - found if select_last_index else found

    return index


def _top(x: Node, k: Whole, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Node, ...]:
    axis = normalize_axis_index(axis, x.ndim)
    if not sorted or one_int(k) > x.shape[axis]:
        raise Unreadable("its results must be sorted, and no more than the axis has")
    return tuple(moving.along(each, axis, 0, one_int(k)) for each in reducing.sort(x, axis, descending=bool(largest)))


def _nonzero(x: Node) -> Node:
    return constant(np.argwhere(known(apply("!=", x, 0))).T, INDEX)


RULES: dict[str, Callable[..., Any]] = {
    "Gather": _gather,
    "GatherElements": lambda x, index, axis=0: moving.gather(x, _along(x, index, axis)),
    "GatherND": lambda x, index, batch_dims=0: moving.gather(x, _coordinates(index, batch_dims)),
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": lambda x, index, values, reduction="none": _scatter(x, _coordinates(index), values, reduction),
    "TensorScatter": _tensor_scatter,
    "OneHot": _one_hot,
    "Compress": _compress,
    "NonZero": _nonzero,
    "ArgMax": _extreme("argmax"),
    "ArgMin": _extreme("argmin"),
    "TopK": _top,
}
