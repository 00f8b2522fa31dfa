"""The fused operators that ONNX Runtime's optimisers put into a file."""

import math
from collections.abc import Callable
from typing import Any

from conformance.libraries.onnx.file import Unreadable
from conformance.libraries.onnx.operators.arithmetic import gelu
from conformance.libraries.onnx.operators.layers import layer_norm, matmul, rms_norm, scaled, swapped
from conformance.libraries.onnx.operators.quantised import integer_matmul, quantised_dynamically
from conformance.libraries.onnx.operators.reductions import softmax
from conformance.libraries.onnx.operators.shapes import pieces
from conformance.program.arrays import moving
from conformance.program.arrays.formulas import widened
from conformance.program.arrays.node import FLOAT32, Node, apply, cast, where


def _plus(x: Node, *others: Node | None) -> Node:
    return sum(filter(None, others), widened(x))


def _fused_matmul(
    a: Node, b: Node, alpha: float = 1, transA: int = 0, transB: int = 0, transBatchA: int = 0, transBatchB: int = 0
) -> Node:
    def operand(x: Node, transposes: int, moves_batch: int) -> Node:
        x = moving.move_axes(x, [0], x.ndim - 2) if moves_batch else x
        return widened(swapped(x) if transposes and x.ndim > 1 else x)

    return scaled(matmul(operand(a, transA, transBatchA), operand(b, transB, transBatchB)), alpha)


def _skip_layer_norm(
    x: Node, skip: Node, scale: Node, shift: Node | None = None, bias: Node | None = None, epsilon: float = 1e-12
) -> tuple[Node, ...]:
    total = _plus(x, skip, bias)
    return *layer_norm(total, scale, shift, epsilon=epsilon), total


def _skip_rms_norm(
    x: Node, skip: Node, scale: Node, bias: Node | None = None, epsilon: float = 1e-12
) -> tuple[Any, ...]:
    total = _plus(x, skip, bias)
    return rms_norm(total, scale, epsilon=epsilon), None, None, total


def _attention(
    x: Node, weights: Node, bias: Node | None = None, mask: Node | None = None, past: Node | None = None,
    added: Node | None = None, *, num_heads: int, scale: float = 0, unidirectional: int = 0,
    mask_filter_value: float = -10000.0, qkv_hidden_sizes: list[int] | None = None,
) -> Node:  # fmt: skip
    """With the projections of the queries, the keys and the values."""
    batch, length, _ = x.shape
    if past or (mask and mask.shape not in ((batch,), (batch, length))):
        raise Unreadable("it is supported without a cache, and with a mask of lengths or of keys")
    projected = _plus(matmul(widened(x), widened(weights)), bias)
    q, k, v = (
        moving.transpose(moving.reshape(part, (batch, length, num_heads, part.shape[2] // num_heads)), (0, 2, 1, 3))
        for part in pieces(projected, 2, qkv_hidden_sizes or [weights.shape[1] // 3] * 3)
    )
    scores = _plus(matmul(q, swapped(k)) * (scale or 1 / math.sqrt(q.shape[3])), added)
    queries, keys = (moving.positions(scores.shape, axis) for axis in (2, 3))
    if mask:
        by_batch = moving.reshape(mask, (batch, 1, 1, mask.size // batch))
        scores += where(keys < by_batch if mask.ndim == 1 else by_batch > 0, 0.0, mask_filter_value)
    if unidirectional:
        scores = where(keys > queries, -math.inf, scores)
    heads = moving.transpose(matmul(softmax(scores, 3), v), (0, 2, 1, 3))
    return moving.reshape(heads, (batch, length, num_heads * v.shape[3]))


def _integer_matmul_to_float(
    a: Node, b: Node, a_scale: Node, b_scale: Node, a_zero: Node | None = None, b_zero: Node | None = None,
    bias: Node | None = None,
) -> Node:  # fmt: skip
    return cast(_plus(cast(integer_matmul(a, b, a_zero, b_zero), FLOAT32) * a_scale * b_scale, bias), a_scale.fmt)


def _dynamic_matmul(a: Node, b: Node, b_scale: Node, b_zero: Node | None = None, bias: Node | None = None) -> Node:
    steps, scale, zero = quantised_dynamically(a)
    return _integer_matmul_to_float(steps, b, scale, b_scale, zero, b_zero, bias)


RULES: dict[str, Callable[..., Any]] = {
    "SimplifiedLayerNormalization": rms_norm,
    "com.microsoft.Gelu": gelu,
    "com.microsoft.BiasGelu": lambda x, bias: gelu(_plus(x, bias)),
    "com.microsoft.FastGelu": lambda x, bias=None: gelu(_plus(x, bias), "tanh"),
    "com.microsoft.QuickGelu": lambda x, alpha=1.702: widened(x) * apply("sigmoid", widened(x) * alpha),
    "com.microsoft.FusedMatMul": _fused_matmul,
    "com.microsoft.SkipLayerNormalization": _skip_layer_norm,
    "com.microsoft.SkipSimplifiedLayerNormalization": _skip_rms_norm,
    "com.microsoft.Attention": _attention,
    "com.microsoft.MatMulIntegerToFloat": _integer_matmul_to_float,
    "com.microsoft.DynamicQuantizeMatMul": _dynamic_matmul,
}
