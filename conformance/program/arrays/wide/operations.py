"""Computes a node from wide arrays, also where NumPy's way does not take them. Integers and booleans stay NumPy's."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from flint import arb

from conformance.formats import Array, Format
from conformance.program.arrays.node import Node
from conformance.program.arrays.strides import Shape, within
from conformance.program.arrays.wide import functions
from conformance.program.arrays.wide.base import Real, Wide, as_complex, lifted, pick, spread
from conformance.program.arrays.wide.fourier import transform
from conformance.program.arrays.wide.through_arb import numbers


def held(value: Any, fmt: Format, arithmetic: type[Real]) -> Any:
    """As a run in this arithmetic holds the values of a format."""
    if not fmt.inexact:
        return np.asarray(value).astype(fmt.dtype, copy=False)
    value = lifted(value, arithmetic)
    return as_complex(value) if fmt.kind == "complex" else value


def fraction(value: Any, fmt: Format, arithmetic: type[Real]) -> Any:
    return held(numbers(arithmetic, lambda: [arb(value.numerator) / value.denominator])[0], fmt, arithmetic)


def compute(node: Node, operands: Sequence[Any], shape: Shape, arithmetic: type[Real]) -> Any:
    if node.op == "cast" and (node.fmt.inexact or isinstance(operands[0], Wide)):
        return functions.cast(operands[0], node.fmt, arithmetic)
    operation = node.operation
    if operation.is_opaque or not any(isinstance(x, Wide) for x in operands):
        narrow = [x.nearest() if isinstance(x, Wide) else x for x in operands]
        return held(node.compute(narrow, shape), node.fmt, arithmetic)
    if node.op == "broadcast":
        return spread(operands[0], shape)
    value = (operation.wide or operation.value)(node, *operands)
    if node.params.get("zero_wins") and np.isnan(value.saturated()).any():
        value = pick(operands[0] == 0, 0.0, value)
    return held(value, node.fmt, arithmetic)


def elementwise(node: Node, *operands: Any) -> Any:
    return functions.apply(node.op, *operands)


def reduced(reduce: Callable[[Any], Any], node: Node, x: Any) -> Any:
    """`reduce` works along the last axis."""
    axes = node.params["axes"]
    kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    rows = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(math.prod(kept), -1)
    return reduce(rows).reshape(kept)


def largest(node: Node, x: Any) -> Any:
    return reduced(lambda rows: np.take_along_axis(rows, rows.argmax(-1, keepdims=True), -1), node, x)


def _running(op: str, x: Any, groups: Array) -> Any:
    """Along the first axis, in steps that double. It starts anew where `groups`, which is sorted, changes."""
    x, reach = x.copy(), 1
    while (joins := np.flatnonzero(groups[reach:] == groups[:-reach])).size:
        x[joins + reach] = functions.apply(op, x[joins], x[joins + reach])
        reach *= 2
    return x


def cumsum(node: Node, x: Any) -> Any:
    axis = node.params["axis"]
    return _running("+", x.swapaxes(0, axis), np.zeros(x.shape[axis])).swapaxes(0, axis)


def scattered(op: str, start: float, node: Node, values: Any, *indices: Array) -> Any:
    outer, inner = node.shape[: len(indices)], math.prod(node.shape[len(indices) :])
    result = values.zeros((math.prod(outer), inner))
    result[...] = start
    if values.size:
        rows = np.ravel(np.ravel_multi_index(within(indices, outer), outer))
        order = np.argsort(rows, kind="stable")
        rows = rows[order]
        is_last = np.diff(rows, append=-1) != 0
        totals = _running(op, values.reshape(-1, inner)[order], rows)[is_last]
        result[rows[is_last]] = functions.apply(op, result[rows[is_last]], totals)
    return result.reshape(node.shape)


def fourier(node: Node, x: Any) -> Any:
    x = x.swapaxes(node.params["axis"], -1)
    return (transform(x.conj()).conj() if node.params["inverse"] else transform(x)).swapaxes(node.params["axis"], -1)
