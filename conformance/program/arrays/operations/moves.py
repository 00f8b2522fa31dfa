"""The operations that move elements without changing them."""

import math
from functools import partial
from typing import Any

import numpy as np

from conformance.formats import Array
from conformance.program.arrays import moving
from conformance.program.arrays.node import INDEX, Node, cast, constant
from conformance.program.arrays.operations.tangents import linear
from conformance.program.arrays.record import OPERATIONS, Operation
from conformance.program.arrays.strides import within

_move = partial(Operation, tangent=linear, selects=True, moves=True, cost=0)


def scattered(ufunc: np.ufunc, start: Any, node: Node, values: Array, *indices: Array) -> Array:
    shape, result = node.shape, np.full(node.shape, start, values.dtype)
    if values.size:
        inner = math.prod(shape[len(indices) :])
        rows = np.asarray(np.ravel_multi_index(within(indices, shape), shape[: len(indices)]))
        # `at` is quick only on flat arrays.
        ufunc.at(result.reshape(-1), (rows[..., None] * inner + np.arange(inner)).ravel(), values.ravel())
    return result


def _axes_of_a_reshape(node: Node) -> int:
    """A store is rounded with the scale of the whole array."""
    return 0 if node.params.get("is_store") else node.ndim


def _unmoved_axes(node: Node) -> int:
    return next((at for at, axis in enumerate(node.params["order"]) if axis != at), node.ndim)


def _strided_back(node: Node, at: int, cotangent: Node) -> Node:
    x, strides = node.operands[0], node.params["strides"]
    if strides.may_overlap:
        return moving.scatter("scatter_add", x.shape, [constant(strides.of(np.arange(x.size)), INDEX)], cotangent)
    return moving.overwrite(moving.full(x.shape, 0, x.fmt), strides, cotangent)


def _overwrite(node: Node, flat: Array, values: Array) -> Array:
    flat = flat.copy()
    node.params["strides"].of(flat)[...] = values
    return flat


def _wide_overwrite(node: Node, flat: Any, values: Any) -> Any:
    pairs = zip(flat.parts, values.parts, strict=True)
    return flat.with_parts([_overwrite(node, *pair) for pair in pairs])


def _overwrite_back(node: Node, at: int, cotangent: Node) -> Node:
    strides = node.params["strides"]
    return moving.strided(cotangent, strides) if at else moving.overwrite(cotangent, strides, cast(0, node.fmt))


def _concatenate_back(node: Node, at: int, cotangent: Node) -> Node:
    lengths = [part.shape[node.params["axis"]] for part in node.operands]
    return moving.along(cotangent, node.params["axis"], sum(lengths[:at]), sum(lengths[: at + 1]))


def _gather_back(node: Node, at: int, cotangent: Node) -> Node:
    return moving.scatter("scatter_add", node.operands[0].shape, node.operands[1:], cotangent)


# fmt: off
OPERATIONS.update({
    "reshape": _move(lambda node, x: x.reshape(node.shape), is_view=True, apart=_axes_of_a_reshape,
                     transpose=lambda node, at, ct: moving.reshape(ct, node.operands[0].shape)),
    "transpose": _move(lambda node, x: np.transpose(x, node.params["order"]), is_view=True, apart=_unmoved_axes,
                       transpose=lambda node, at, ct: moving.transpose(ct, moving.inverse(node.params["order"]))),
    # `Node.compute` gives its value, in the shape of the block at hand.
    "broadcast": _move(transpose=lambda node, at, ct: ct, is_view=True, apart=lambda node: node.ndim),
    "strided": _move(lambda node, flat: node.params["strides"].of(flat), transpose=_strided_back, is_view=True,
                     wide=lambda node, flat: flat.moved(node.params["strides"].of)),
    "overwrite": _move(_overwrite, transpose=_overwrite_back, wide=_wide_overwrite),
    "concatenate": _move(lambda node, *parts: np.concatenate(parts, node.params["axis"]), transpose=_concatenate_back),
    "gather": _move(lambda node, x, *indices: x[within(indices, x.shape)], transpose=_gather_back),
})
# fmt: on
