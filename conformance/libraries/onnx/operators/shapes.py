"""The operators that make constants, read shapes, and rearrange arrays."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from conformance.formats import Array, format_of
from conformance.libraries.onnx.file import format_for
from conformance.libraries.onnx.step import Whole, ints, known, one_int, output_count, stored
from conformance.program.arrays import moving
from conformance.program.arrays.functions import FUNCTIONS
from conformance.program.arrays.node import BOOL, INDEX, Node, Operand, cast, constant, where
from conformance.tracing.indexing import taken


def _constant(
    value: Array | None = None, value_float: float | None = None, value_floats: Sequence[float] | None = None,
    value_int: int | None = None, value_ints: Sequence[int] | None = None,
) -> Node:  # fmt: skip
    if value is not None:
        return stored(value)
    if value_int is not None or value_ints is not None:
        return constant(value_ints if value_int is None else value_int, INDEX)
    return stored(np.asarray(value_floats if value_float is None else value_float, np.float32))


def _constant_of_shape(shape: Node, value: Array | None = None) -> Node:
    return moving.broadcast(stored(np.zeros((), np.float32) if value is None else value.reshape(())), ints(shape))


def _range(start: Node, limit: Node, delta: Node, stash_type: int = 1) -> Node:
    first, last, step = (known(x).item() for x in (start, limit, delta))
    count = max(math.ceil((last - first) / step), 0)
    fmt = format_of("float32") if start.fmt.narrow else start.fmt
    return cast(constant(np.arange(count), INDEX), fmt) * delta + start


def _eye(x: Node, dtype: int = 0, k: int = 0) -> Node:
    return constant(np.eye(x.shape[0], x.shape[1], k), format_for(dtype) if dtype else x.fmt)


def _reshape(x: Node, shape: Node, allowzero: int = 0) -> Any:
    return FUNCTIONS["reshape"](x, [size if size or allowzero else x.shape[at] for at, size in enumerate(ints(shape))])


def flattened(x: Node, axis: int = 1) -> Node:
    return moving.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def _squeeze(x: Node, axes: Whole | None = None) -> Node:
    return moving.reshape(x, np.broadcast_to(0, x.shape).squeeze(tuple(ints(axes)) or None).shape)


def unsqueezed(x: Node, axes: Whole) -> Node:
    return moving.reshape(x, np.expand_dims(np.broadcast_to(0, x.shape), tuple(ints(axes))).shape)


def _tile(x: Node, repeats: Node) -> Node:
    pairs = list(zip(ints(repeats), x.shape, strict=True))
    apart = moving.reshape(x, [size for _, length in pairs for size in (1, length)])
    return moving.reshape(moving.broadcast(apart, [size for pair in pairs for size in pair]), [a * b for a, b in pairs])


def _slice(x: Node, starts: Whole, ends: Whole, axes: Whole | None = None, steps: Whole | None = None) -> Node:
    count, parts = len(ints(starts)), [slice(None)] * x.ndim
    for axis, start, end, step in zip(
        ints(axes) or range(count), ints(starts), ints(ends), ints(steps) or [1] * count, strict=True
    ):
        # Going backward, ONNX moves a start that lies before the array to its first element.
        parts[axis] = slice(max(start, -x.shape[axis]), end, step)
    return moving.slices(x, parts)


def pieces(x: Node, axis: int, lengths: Sequence[int]) -> list[Node]:
    axis = normalize_axis_index(axis, x.ndim)
    if sum(lengths) != x.shape[axis]:
        raise ValueError(f"the lengths {list(lengths)} do not add up to {x.shape[axis]}")
    return [moving.along(x, axis, start, end) for start, end in pairwise([0, *accumulate(lengths)])]


def _split(x: Node, split: Whole | None = None, axis: int = 0, num_outputs: int = 0) -> tuple[Node, ...]:
    whole, count = x.shape[axis], num_outputs or output_count()
    most = -(-whole // count)
    return tuple(pieces(x, axis, ints(split) or [min(max(whole - at * most, 0), most) for at in range(count)]))


def _pad(x: Node, pads: Whole, value: Operand | None = None, axes: Node | None = None, mode: str = "constant") -> Node:
    chosen, given = normalize_axis_tuple(ints(axes) or range(x.ndim), x.ndim), ints(pads)
    ends = dict(zip(chosen, zip(given[: len(chosen)], given[len(chosen) :], strict=True), strict=True))
    widths = [ends.get(axis, (0, 0)) for axis in range(x.ndim)]
    if mode == "constant":
        return moving.pad(x, widths, moving.reshape(value, ()) if isinstance(value, Node) else value or 0)
    x = moving.pad(x, [(min(before, 0), min(after, 0)) for before, after in widths])
    for axis, pair in enumerate(widths):
        if max(pair) > 0:
            places = np.pad(np.arange(x.shape[axis]), np.maximum(pair, 0), mode)  # type: ignore[call-overload]
            x = taken(x, constant(places, INDEX), axis)
    return x


def _triangle(x: Node, k: Whole = 0, upper: int = 1) -> Node:
    above = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
    return where(constant(above >= one_int(k) if upper else above <= one_int(k), BOOL), x, cast(0, x.fmt))


def _depth_to_space(x: Node, blocksize: int, mode: str = "DCR") -> Node:
    (batch, depth, height, width), n = x.shape, blocksize
    split, order = ((n, n, -1), (0, 3, 4, 1, 5, 2)) if mode == "DCR" else ((-1, n, n), (0, 1, 4, 2, 5, 3))
    moved = moving.transpose(FUNCTIONS["reshape"](x, (batch, *split, height, width)), order)
    return moving.reshape(moved, (batch, depth // n**2, height * n, width * n))


def _space_to_depth(x: Node, blocksize: int, mode: str = "DCR") -> Node:
    (batch, depth, height, width), n = x.shape, blocksize
    blocks = FUNCTIONS["reshape"](x, (batch, depth, height // n, n, width // n, n))
    moved = moving.transpose(blocks, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return moving.reshape(moved, (batch, depth * n**2, height // n, width // n))


RULES: dict[str, Callable[..., Any]] = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
    "EyeLike": _eye,
    "Shape": lambda x, start=0, end=None: constant(x.shape[start:end], INDEX),
    "Size": lambda x: constant(x.size, INDEX),
    "Identity": lambda x: x,
    "Reshape": _reshape,
    "Flatten": flattened,
    "Squeeze": _squeeze,
    "Unsqueeze": unsqueezed,
    "Transpose": lambda x, perm=None: FUNCTIONS["transpose"](x, perm),
    "Expand": lambda x, shape: moving.broadcast(x, np.broadcast_shapes(x.shape, tuple(ints(shape)))),
    "Tile": _tile,
    "Concat": lambda *parts, axis: FUNCTIONS["concatenate"](parts, axis),
    "Slice": _slice,
    "Split": _split,
    "Pad": _pad,
    "Trilu": _triangle,
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
}
