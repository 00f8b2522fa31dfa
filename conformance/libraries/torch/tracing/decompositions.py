"""Operators that PyTorch has no decomposition of, written in terms of simpler ones. Arguments come by name."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from conformance.libraries.torch.tracing.tensors import Tensor
from conformance.tracing.trace import Untraceable

_ROW_WISE = 1  # in `torch.nn.functional.ScalingType`


def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.reshape(-1)[mask.reshape(-1)]


def _widened(x: Tensor) -> Tensor:
    return x if x.element_size() >= 4 else x.float()


def _embedding_renorm(x: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    is_used = x.new_zeros(len(x), dtype=torch.bool).index_fill(0, indices.reshape(-1).long(), True)
    norms = torch.linalg.vector_norm(x, norm_type, 1, keepdim=True)
    return torch.where(is_used[:, None] & (norms > max_norm), x * (max_norm / (norms + 1e-7)), x)


def _with_bias(gates: Tensor, bias: Tensor | None) -> Tensor:
    return _widened(gates) if bias is None else _widened(gates) + bias


def _lstm_cell(
    input_gates: Tensor, hidden_gates: Tensor, cx: Tensor, input_bias: Tensor | None, hidden_bias: Tensor | None
) -> tuple[Tensor, Tensor]:
    gates = _with_bias(input_gates, input_bias) + _with_bias(hidden_gates, hidden_bias)
    take, keep, new, show = gates.chunk(4, 1)
    cell = keep.sigmoid() * cx + take.sigmoid() * new.tanh()
    return show.sigmoid() * cell.tanh(), cell


def _gru_cell(
    input_gates: Tensor, hidden_gates: Tensor, hx: Tensor, input_bias: Tensor | None, hidden_bias: Tensor | None
) -> Tensor:
    given, held = _with_bias(input_gates, input_bias).chunk(3, 1), _with_bias(hidden_gates, hidden_bias).chunk(3, 1)
    reset, keep = (given[0] + held[0]).sigmoid(), (given[1] + held[1]).sigmoid()
    new = (given[2] + reset * held[2]).tanh()
    return new + keep * (hx - new)


def _lstm_on_the_cpu(x: Tensor, hx: Sequence[Tensor], params: Sequence[Tensor], **options: Any) -> Any:
    """There it is not one operator."""
    return torch.lstm(x.cpu(), [each.cpu() for each in hx], [each.cpu() for each in params], *options.values())


def _attention(query: Tensor, attn_mask: Tensor | None, **rest: Any) -> Any:
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, -math.inf).to(query.dtype)
    return torch.ops.aten._scaled_dot_product_attention_math(query, attn_mask=attn_mask, **rest)


def _grouped(x: Tensor, mat2: Tensor, offs: Tensor | None, bias: Tensor | None, **scales: Any) -> Tensor:
    """An operand with three axes has a matrix for each group. One with two is cut at the offsets."""
    if bias is not None:
        raise Untraceable("a grouped product with a bias is not supported")
    ends = [int(end) for end in offs] if offs is not None else [0] * len(x)
    x, mat2, parts = _widened(x), _widened(mat2), []
    for group, part in enumerate(map(slice, [0, *ends], ends)):
        left = x[group] if x.ndim == 3 else x[part] if mat2.ndim == 3 else x[:, part]
        right = mat2[group] if mat2.ndim == 3 else mat2[:, part] if x.ndim == 3 else mat2[part]
        product = left @ right
        if "scale_a" in scales:
            rows, columns = (
                scales[name][part] if own.ndim < other.ndim else scales[name].reshape(len(ends), -1)[group]
                for name, own, other in (("scale_a", x, mat2), ("scale_b", mat2, x))
            )
            product = product * rows[:, None] * columns
        parts.append(product)
    if x.ndim == mat2.ndim:
        return torch.stack(parts)
    # What lies past the last offset is never written.
    if x.ndim == 2:
        return torch.cat([*parts, x.new_full((len(x) - ends[-1], mat2.shape[2]), math.nan)])
    return torch.cat([*parts, x.new_full((x.shape[1], mat2.shape[1] - ends[-1]), math.nan)], 1)


def _scaled_grouped(scale_a: Any, scale_b: Any, **rest: Any) -> Tensor:
    (scale_a, *_), (scale_b, *_) = (each if isinstance(each, list) else [each] for each in (scale_a, scale_b))
    if scale_a.dtype != torch.float32 or set(rest.get("recipe_a", ())) - {_ROW_WISE}:
        raise Untraceable("a grouped product is supported only with a scale for each row and column")
    return _grouped(scale_a=scale_a, scale_b=scale_b, **rest)


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "masked_select": _masked_select,
    "embedding_renorm": _embedding_renorm,
    "_thnn_fused_lstm_cell": _lstm_cell,
    "_thnn_fused_gru_cell": _gru_cell,
    "_lstm_mps": _lstm_on_the_cpu,
    "_scaled_dot_product_attention_math_for_mps": _attention,
    "_grouped_mm": _grouped,
    "_scaled_grouped_mm": _scaled_grouped,
    "_scaled_grouped_mm_v2": _scaled_grouped,
}
