"""Matrix products and normalisations."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from conformance.libraries.onnx.file import Unreadable, format_for
from conformance.libraries.onnx.step import opset, output_count
from conformance.program.arrays import formulas, moving, reducing
from conformance.program.arrays.formulas import widened
from conformance.program.arrays.functions import FUNCTIONS
from conformance.program.arrays.node import Node, apply, cast, where
from conformance.tracing.einsum import einsum


def matmul(a: Node, b: Node) -> Node:
    """A vector stands for a matrix of one row on the left, and of one column on the right."""
    left, right = (
        moving.reshape(a, (1, a.size)) if a.ndim == 1 else a,
        moving.reshape(b, (b.size, 1)) if b.ndim == 1 else b,
    )
    if left.shape[-1] != right.shape[-2]:
        raise ValueError(f"the shapes {list(a.shape)} and {list(b.shape)} do not fit")
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    if right.ndim == 2 < left.ndim:  # one large product is quicker than a stack of small ones
        product = reducing.matmul(moving.reshape(left, (math.prod(a.shape[:-1]), a.shape[-1])), right)
        return moving.reshape(product, (*a.shape[:-1], *columns))
    product = reducing.matmul(left, right)
    return moving.reshape(product, (*product.shape[:-2], *rows, *columns))


def swapped(x: Node) -> Node:
    return moving.move_axes(x, [x.ndim - 1], x.ndim - 2)


def scaled(x: Node, factor: float) -> Node:
    return x if factor == 1 else x * factor


def gemm(
    a: Node, b: Node, c: Node | None = None, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Node:
    product = scaled(matmul(widened(swapped(a) if transA else a), widened(swapped(b) if transB else b)), alpha)
    return product + scaled(widened(c), beta) if c and beta else product


def by_channel(values: Node, like: Node) -> Node:
    """Shaped to broadcast along the second axis."""
    return moving.reshape(values, (values.size, *[1] * (like.ndim - 2)))


def _standardised(x: Node, axes: Sequence[int], epsilon: float) -> tuple[Node, Node, Node]:
    """Also the mean, and the reciprocal of the deviation. ONNX's own bodies take a variance in a way that cancels."""
    mean, factor = formulas.mean(x, axes), 1 / apply("sqrt", formulas.variance(x, axes, 0) + epsilon)
    return (widened(x) - mean) * factor, mean, factor


def layer_norm(
    x: Node, scale: Node, bias: Node | None = None, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Node, ...]:
    y, *statistics = _standardised(x, range(normalize_axis_index(axis, x.ndim), x.ndim), epsilon)
    return y * scale + bias if bias else y * scale, *(cast(each, format_for(stash_type)) for each in statistics)


def rms_norm(x: Node, scale: Node, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Node:
    x, axes = widened(x), range(normalize_axis_index(axis, x.ndim), x.ndim)
    return x / apply("sqrt", formulas.mean(apply("square", x), axes) + epsilon) * scale


def _instance_norm(x: Node, scale: Node, bias: Node, epsilon: float = 1e-5) -> Node:
    return _standardised(x, range(2, x.ndim), epsilon)[0] * by_channel(scale, x) + by_channel(bias, x)


def _group_norm(x: Node, scale: Node, bias: Node, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1) -> Node:
    groups = FUNCTIONS["reshape"](x, (x.shape[0], num_groups, -1))
    if opset() < 21:  # each group had one scale
        return moving.reshape(_instance_norm(groups, scale, bias, epsilon), x.shape)
    return moving.reshape(_standardised(groups, [2], epsilon)[0], x.shape) * by_channel(scale, x) + by_channel(bias, x)


def _batch_norm(
    x: Node, scale: Node, bias: Node, mean: Node, variance: Node, epsilon: float = 1e-5, momentum: float = 0.9,
    training_mode: int = 0,
) -> tuple[Node, ...]:  # fmt: skip
    if opset() < 14 and output_count() > 1:
        raise Unreadable("before opset 14, only its form for inference is supported")
    used, running = [widened(mean), widened(variance)], []
    if training_mode:
        axes = [0, *range(2, x.ndim)]
        own = [moving.flatten(formulas.mean(x, axes)), moving.flatten(formulas.variance(x, axes, 0))]
        used, running = own, [old * momentum + new * (1 - momentum) for old, new in zip(used, own, strict=True)]
    # Runtimes turn it into one factor and one shift for each channel, which may cancel.
    factor = scale / apply("sqrt", used[1] + epsilon)
    return widened(x) * by_channel(factor, x) + by_channel(bias - used[0] * factor, x), *running


def _lp_norm(x: Node, axis: int = -1, p: int = 2) -> Node:
    x, axes = widened(x), [normalize_axis_index(axis, x.ndim)]
    total = reducing.reduce("sum", apply("abs" if p == 1 else "square", x), axes)
    return where(apply("==", total, 0), 0, x / (total if p == 1 else apply("sqrt", total)))


def _local_response_norm(x: Node, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Node:
    widths = [((size - 1) // 2, size // 2) if axis == 1 else (0, 0) for axis in range(x.ndim)]
    squares = moving.pad(apply("square", widened(x)), widths)
    near = moving.stack([moving.along(squares, 1, at, at + x.shape[1]) for at in range(size)], 0)
    total = moving.reshape(reducing.reduce("sum", near, [0]), x.shape)
    return widened(x) / formulas.power(total * (alpha / size) + bias, beta)


RULES: dict[str, Callable[..., Any]] = {
    "MatMul": matmul,
    "Gemm": gemm,
    "Einsum": lambda *operands, equation: einsum(equation, list(map(widened, operands))),
    "LayerNormalization": layer_norm,
    "RMSNormalization": rms_norm,
    "InstanceNormalization": _instance_norm,
    "GroupNormalization": _group_norm,
    "BatchNormalization": _batch_norm,
    "LpNormalization": _lp_norm,
    "LRN": _local_response_norm,
}
