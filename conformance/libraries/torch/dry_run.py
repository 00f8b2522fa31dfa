"""Finds whether a function takes its arguments' sizes, without the arithmetic on large tensors.

The function never sees a meta tensor, which it might keep in a cache. It gets zeros that take no memory, and only in
place of values that depend on its arguments.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from conformance.libraries.torch.tracing import narrow_products
from conformance.libraries.torch.tracing.private import TorchDispatchMode, tree_map_only
from conformance.libraries.torch.tracing.signatures import tensors_in
from conformance.libraries.torch.tracing.tensors import Tensor, has_memory
from conformance.libraries.torch.tracing.tracer import READ_PAST_THE_OPERATORS

# With fewer elements, arithmetic is quicker than working out the shape of its result.
LARGE = 2**16
# Like the elementwise operators, these check shapes as strictly on the meta device. `convolution` does not.
_SKIPPED = {"mm", "bmm", "addmm", "_softmax", "_safe_softmax", "_log_softmax", "_to_copy", "clone", "sum", "mean"}


def _is_large(tensor: Tensor) -> bool:
    return bool(tensor.numel() > LARGE and tensor.device.type == "cpu")


def _on_meta(x: Tensor) -> Tensor:
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")


def _zeros(like: Tensor) -> Tensor:
    """The system gives NumPy's zeros no memory until they are written."""
    memory = torch.from_numpy(np.zeros(like.untyped_storage().nbytes(), np.uint8)).untyped_storage()
    return torch.empty(0, dtype=like.dtype, device="cpu").set_(memory, 0, like.shape, like.stride())


class _Operators(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, arguments: Sequence[Tensor]) -> None:
        super().__init__()
        self._variable = WeakSet(x.untyped_storage() for x in arguments)
        self._false: WeakSet[Any] = WeakSet()  # the zeros, and what is computed from them
        self.is_misled = False

    def holds_false_values(self, value: Any) -> bool:
        return any(has_memory(x) and x.untyped_storage() in self._false for x in tensors_in(value))

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        given = list(filter(has_memory, tensors_in((args, kwargs))))
        is_variable = any(x.untyped_storage() in self._variable for x in given)
        is_false, may_skip = self.holds_false_values(given), is_variable and _may_skip(operator, given, kwargs)
        result = _skipped(operator, args, kwargs) if may_skip else None
        is_skipped = result is not None
        try:
            result = result if is_skipped else narrow_products.run(operator, args, kwargs)
        except Exception:
            self.is_misled |= is_false and not _can_be_skipped(operator)  # those refuse no values
            raise
        made = [x.untyped_storage() for x in tensors_in(result) if has_memory(x)]
        self.is_misled |= is_false and (not made or torch.Tag.dynamic_output_shape in operator.tags)
        self._variable.update(made if is_variable else ())
        self._false.update(made if is_false or is_skipped else ())
        return result


def _can_be_skipped(operator: Any) -> bool:
    is_listed = torch.Tag.pointwise in operator.tags or operator.overloadpacket.__name__ in _SKIPPED
    return is_listed and operator.namespace == "aten" and not operator._schema.is_mutable


def _may_skip(operator: Any, given: Sequence[Tensor], kwargs: dict[str, Any]) -> bool:
    stays = kwargs.get("device") in (None, torch.device("cpu"))
    return stays and _can_be_skipped(operator) and any(x.is_floating_point() and _is_large(x) for x in given)


def _skipped(operator: Any, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
    """None where PyTorch has to be asked in earnest. It refuses shapes before it computes."""
    with suppress(Exception):
        args, kwargs = tree_map_only(torch.Tensor, _on_meta, (args, kwargs))
        if (like := operator(*args, **{key: x for key, x in kwargs.items() if key != "device"})).numel():
            return _zeros(like)
    return None


class _Exports(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, operators: _Operators) -> None:
        super().__init__()
        self._operators = operators

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") in READ_PAST_THE_OPERATORS:
            self._operators.is_misled |= self._operators.holds_false_values(args)
        return function(*args, **(kwargs or {}))


def returns(call: Callable[[], Any], arguments: Sequence[Tensor]) -> bool | None:
    """None if only a real call can tell, since it looks at values."""
    operators, has_returned = _Operators(arguments), False
    with suppress(Exception), _Exports(operators), operators:
        call()
        has_returned = True
    return None if operators.is_misled else has_returned
