"""The operators of quantised models. Their roundings to integers are part of the maths."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from conformance.formats import FORMATS
from conformance.libraries.onnx.file import format_for
from conformance.libraries.onnx.operators.arithmetic import converted
from conformance.libraries.onnx.operators.images import Ints, convolution
from conformance.libraries.onnx.operators.layers import by_channel, matmul
from conformance.program.arrays import formulas, moving, reducing
from conformance.program.arrays.formulas import widened
from conformance.program.arrays.node import FLOAT32, INDEX, Node, apply, cast, constant, where
from conformance.tracing.indexing import taken

_INT32, _UINT8 = FORMATS["int32"], FORMATS["uint8"]


def _spread(values: Node, x: Node, axis: int, block_size: int = 0) -> Node:
    """Scales or zero points, which are for the whole array, for each slice along an axis, or for each block."""
    if values.size == 1:
        return moving.reshape(values, ())
    axis = normalize_axis_index(axis, x.ndim)
    if block_size:
        return taken(values, constant(np.arange(x.shape[axis]) // block_size, INDEX), axis)
    return moving.reshape(values, (values.size, *[1] * (x.ndim - axis - 1)))


def _quantise(
    x: Node, scale: Node, zero: Node | None = None, axis: int = 1, block_size: int = 0, output_dtype: int = 0,
    saturate: int = 1, precision: int = 0,
) -> Node:  # fmt: skip
    fmt = zero.fmt if zero else format_for(output_dtype) if output_dtype else _UINT8
    steps = cast(x / _spread(scale, x, axis, block_size), format_for(precision) if precision else scale.fmt)
    shift = cast(_spread(zero, x, axis, block_size) if zero else 0, FLOAT32)
    if fmt.inexact:
        return converted(steps + shift, fmt, saturate)
    return cast(formulas.clip(apply("rint", widened(steps)) + shift, *fmt.integer_range), fmt)


def _centred(x: Node, zero: Node | None) -> Node:
    fmt = FLOAT32 if x.fmt.inexact else _INT32
    return cast(x, fmt) - cast(zero, fmt) if zero else cast(x, fmt)


def _dequantise(
    x: Node, scale: Node, zero: Node | None = None, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Node:
    steps = cast(_centred(x, zero and _spread(zero, x, axis, block_size)), FLOAT32)
    return cast(steps * _spread(scale, x, axis, block_size), format_for(output_dtype) if output_dtype else scale.fmt)


def quantised_dynamically(x: Node) -> tuple[Node, Node, Node]:
    """ONNX's own body divides 0 by 0 on an array of zeros, where runtimes take a scale of 1."""
    low, high = (moving.reshape(reducing.reduce(op, x, range(x.ndim)), ()) for op in ("min", "max"))
    low, high = apply("minimum", low, 0), apply("maximum", high, 0)
    scale = where(high > low, (high - low) / 255, 1)
    zero = cast(apply("rint", formulas.clip(-low / scale, 0, 255)), _UINT8)
    return _quantise(x, scale, zero), scale, zero


def _by_row(values: Node) -> Node:
    return moving.reshape(values, (values.size, 1)) if values.ndim == 1 and values.size > 1 else _single(values)


def _single(values: Node) -> Node:
    return moving.reshape(values, ()) if values.size == 1 else values


def integer_matmul(a: Node, b: Node, a_zero: Node | None = None, b_zero: Node | None = None) -> Node:
    return matmul(_centred(a, a_zero and _by_row(a_zero)), _centred(b, b_zero and _single(b_zero)))


def _integer_convolution(
    x: Node, weight: Node, x_zero: Node | None = None, weight_zero: Node | None = None, auto_pad: str = "",
    dilations: Ints = (), group: int = 1, kernel_shape: Ints = (), pads: Ints = (), strides: Ints = (),
) -> Node:  # fmt: skip
    x, weight = _centred(x, x_zero), _centred(weight, weight_zero and _spread(weight_zero, weight, 0))
    return convolution(x, weight, None, auto_pad, dilations, group, kernel_shape, pads, strides)


def _quantised_matmul(
    a: Node, a_scale: Node, a_zero: Node, b: Node, b_scale: Node, b_zero: Node, scale: Node, zero: Node
) -> Node:
    product = cast(integer_matmul(a, b, a_zero, b_zero), FLOAT32)
    return _quantise(product * _by_row(a_scale) * _single(b_scale), widened(scale), zero, axis=-2)


def _quantised_convolution(
    x: Node, x_scale: Node, x_zero: Node, weight: Node, weight_scale: Node, weight_zero: Node, scale: Node, zero: Node,
    bias: Node | None = None, auto_pad: str = "", dilations: Ints = (), group: int = 1, kernel_shape: Ints = (),
    pads: Ints = (), strides: Ints = (),
) -> Node:  # fmt: skip
    y = _integer_convolution(x, weight, x_zero, weight_zero, auto_pad, dilations, group, kernel_shape, pads, strides)
    y = cast(y + by_channel(bias, y) if bias else y, FLOAT32)
    return _quantise(y * (x_scale * by_channel(weight_scale, y)), scale, zero)


RULES: dict[str, Callable[..., Any]] = {
    "QuantizeLinear": _quantise,
    "DequantizeLinear": _dequantise,
    "DynamicQuantizeLinear": quantised_dynamically,
    "MatMulInteger": integer_matmul,
    "ConvInteger": _integer_convolution,
    "QLinearMatMul": _quantised_matmul,
    "QLinearConv": _quantised_convolution,
    "com.microsoft.QuantizeLinear": _quantise,
    "com.microsoft.DequantizeLinear": _dequantise,
}
