"""What each operation of the graph computes from wide arrays. Integers and booleans stay NumPy's."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from flint import arb

from conformance.formats import Array, Format
from conformance.program.arrays import elementwise, operations
from conformance.program.arrays.operations import Operation
from conformance.program.arrays.strides import Shape
from conformance.program.arrays.wide import functions
from conformance.program.arrays.wide.base import Real, Wide, as_complex, lifted, pick, spread
from conformance.program.arrays.wide.eigenvectors import eigenvectors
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


def compute(node: Operation, operands: Sequence[Any], shape: Shape, arithmetic: type[Real]) -> Any:
    if node.op == "cast" and (node.fmt.inexact or isinstance(operands[0], Wide)):
        return functions.cast(operands[0], node.fmt, arithmetic)
    if node.op in ("bitcast", "library") or not any(isinstance(x, Wide) for x in operands):
        narrow = [x.nearest() if isinstance(x, Wide) else x for x in operands]
        return held(node.compute(narrow, shape), node.fmt, arithmetic)
    if node.op == "broadcast":
        return spread(operands[0], shape)
    if node.op not in elementwise.NAMES:
        return held((_OWN.get(node.op) or operations.WHOLE[node.op])(node, *operands), node.fmt, arithmetic)
    value = functions.apply(node.op, *operands)
    if node.params.get("zero_wins") and np.isnan(value.saturated()).any():
        value = pick(operands[0] == 0, 0.0, value)
    return held(value, node.fmt, arithmetic)


def _reduced(reduce: Callable[[Any], Any], node: Operation, x: Any) -> Any:
    """`reduce` works along the last axis."""
    axes = node.params["axes"]
    kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    rows = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(math.prod(kept), -1)
    return reduce(rows).reshape(kept)


def _largest(x: Any) -> Any:
    return np.take_along_axis(x, x.argmax(-1, keepdims=True), -1)


def _running(op: str, x: Any, groups: Array) -> Any:
    """Along the first axis, in steps that double. It starts anew where `groups`, which is sorted, changes."""
    x, reach = x.copy(), 1
    while (joins := np.flatnonzero(groups[reach:] == groups[:-reach])).size:
        x[joins + reach] = functions.apply(op, x[joins], x[joins + reach])
        reach *= 2
    return x


def _cumsum(node: Operation, x: Any) -> Any:
    axis = node.params["axis"]
    return _running("+", x.swapaxes(0, axis), np.zeros(x.shape[axis])).swapaxes(0, axis)


def _scatter(op: str, start: float, node: Operation, values: Any, indices: Sequence[Array]) -> Any:
    outer, inner = node.shape[: len(indices)], math.prod(node.shape[len(indices) :])
    result = values.zeros((math.prod(outer), inner))
    result[...] = start
    if values.size:
        rows = np.ravel(np.ravel_multi_index(operations.within(indices, outer), outer))
        order = np.argsort(rows, kind="stable")
        rows = rows[order]
        is_last = np.diff(rows, append=-1) != 0
        totals = _running(op, values.reshape(-1, inner)[order], rows)[is_last]
        result[rows[is_last]] = functions.apply(op, result[rows[is_last]], totals)
    return result.reshape(node.shape)


def _overwrite(node: Operation, flat: Any, values: Any) -> Any:
    pairs = zip(flat.parts, values.parts, strict=True)
    return flat.with_parts([operations.WHOLE["overwrite"](node, *pair) for pair in pairs])


def _fourier(node: Operation, x: Any) -> Any:
    x = x.swapaxes(node.params["axis"], -1)
    return (transform(x.conj()).conj() if node.params["inverse"] else transform(x)).swapaxes(node.params["axis"], -1)


# The others are written so that they take wide arrays as they are.
_OWN: dict[str, Callable[..., Any]] = {
    "transpose": lambda o, x: np.transpose(x, o.params["order"]),
    "strided": lambda o, flat: flat.moved(o.params["strides"].of),
    "overwrite": _overwrite,
    "scatter_add": lambda o, values, *indices: _scatter("+", 0.0, o, values, indices),
    "scatter_max": lambda o, values, *indices: _scatter("maximum", -np.inf, o, values, indices),
    "sum": lambda o, x: _reduced(lambda rows: rows.sum(-1), o, x),
    "max": lambda o, x: _reduced(_largest, o, x),
    "min": lambda o, x: -_reduced(_largest, o, -x),
    "cumsum": _cumsum,
    "sort": lambda o, x: np.take_along_axis(x, x.argsort(o.params["axis"]), o.params["axis"]),
    "argsort": lambda o, x: x.argsort(o.params["axis"]),
    "fourier": _fourier,
    "eigenvectors": lambda o, a: eigenvectors(a),
}
