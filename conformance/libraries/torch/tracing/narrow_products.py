"""Products of 16-bit floats by way of float32. On many CPUs, PyTorch's own take ten to twenty times as long."""

from typing import Any

import torch

_ATEN = torch.ops.aten
_PRODUCTS = {getattr(_ATEN, name).default for name in ("mm", "addmm", "bmm", "baddbmm", "addbmm", "convolution")}
_AT_ONCE = 2**22  # elements of a batch's result that are held in float32


def _is_narrow_product(operator: Any, args: Any) -> bool:
    if operator not in _PRODUCTS:
        return False
    kinds = {(x.dtype, x.device.type, x.layout) for x in args if isinstance(x, torch.Tensor)}
    return any(kinds == {(dtype, "cpu", torch.strided)} for dtype in (torch.bfloat16, torch.float16))


def _through_float32(operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """PyTorch's own also sum in float32, and round once."""
    x, y = args[:2]
    if operator is not _ATEN.bmm.default or not (x.ndim == y.ndim == 3 and len(x) == len(y) > 0):
        return operator(*(each.float() if isinstance(each, torch.Tensor) else each for each in args), **kwargs).to(x)
    result = x.new_empty(len(x), x.shape[1], y.shape[2])
    step = max(_AT_ONCE // max(result[0].numel(), 1), 1)
    for part, left, right in zip(result.split(step), x.split(step), y.split(step), strict=True):
        part.copy_(operator(left.float(), right.float()))
    return result


def run(operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Any operator, from within a dispatch mode."""
    return _through_float32(operator, args, kwargs) if _is_narrow_product(operator, args) else operator(*args, **kwargs)
