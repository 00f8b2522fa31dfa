"""Products of 16-bit floats by way of float32. On many CPUs, PyTorch's own take ten to twenty times as long."""

from typing import Any

import torch

from conformance.libraries.torch.tracing.private import TorchDispatchMode, tree_map_only

_ATEN = torch.ops.aten
_NAMES = ("mm", "addmm", "bmm", "baddbmm", "addbmm", "convolution", "convolution_backward")
_PRODUCTS = {getattr(_ATEN, name).default for name in _NAMES}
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
        wide = operator(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs)
        return tree_map_only(torch.Tensor, lambda each: each.to(x), wide)
    result = x.new_empty(len(x), x.shape[1], y.shape[2])
    step = max(_AT_ONCE // max(result[0].numel(), 1), 1)
    for part, left, right in zip(result.split(step), x.split(step), y.split(step), strict=True):
        part.copy_(operator(left.float(), right.float()))
    return result


def run(operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Any operator, from within a dispatch mode."""
    return _through_float32(operator, args, kwargs) if _is_narrow_product(operator, args) else operator(*args, **kwargs)


class QuickProducts(TorchDispatchMode):  # type: ignore[misc]
    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return run(operator, args, kwargs or {})
