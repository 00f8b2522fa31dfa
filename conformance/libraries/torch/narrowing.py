"""Really runs a function in a 16-bit dtype, as `model.to(dtype)` would, on copies of all that it reads."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from conformance.formats import Array, Format
from conformance.libraries.caller import Function, FunctionCall
from conformance.libraries.torch.caller import LIBRARY, module_of
from conformance.libraries.torch.tracing.modules import naming_modules
from conformance.libraries.torch.tracing.private import TorchDispatchMode, tree_map_only
from conformance.libraries.torch.tracing.signatures import tensors_in
from conformance.libraries.torch.tracing.tensors import Tensor
from conformance.libraries.torch.tracing.unordered import in_the_traced_order
from conformance.program.arrays.node import Source
from conformance.tracing.trace import callers_line

_WRITING = ("__setitem__", "__set__", "__iadd__", "__isub__", "__imul__", "__itruediv__")


def _is_float(x: Tensor) -> bool:
    return bool(x.is_floating_point() and x.element_size() > 1)


def _widened(x: Tensor) -> Tensor:
    return x.float() if _is_float(x) and x.element_size() == 2 else x


class _Narrowing(TorchFunctionMode):  # type: ignore[misc]
    """Even a weight's `dtype` is asked for through here, so the code takes the branches of a converted model."""

    def __init__(self, dtype: Any, device: str, converts: bool, is_kept: Callable[[Source], bool]) -> None:
        super().__init__()
        self._dtype, self._device, self._converts, self._is_kept = dtype, device, converts, is_kept
        # By id. The tensors are held, so that no id is used again.
        self._made: dict[int, Tensor] = {}
        self._copies: dict[tuple[int, bool], tuple[Tensor, Tensor]] = {}

    def converted(self, x: Tensor, *, is_kept: bool = False) -> Tensor:
        if not self._converts or id(x) in self._made or not _is_float(x):
            return x
        if (key := (id(x), is_kept)) not in self._copies:
            self._copies[key] = x, x.to(torch.float32 if is_kept else self._dtype, copy=True)
        return self._copies[key][1]

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        is_kept, writes = self._is_kept(callers_line(name)), name in _WRITING or (name.endswith("_") and name[0] != "_")
        args, kwargs = tree_map_only(torch.Tensor, lambda x: self.converted(x, is_kept=is_kept), (args, kwargs or {}))
        targets = {id(x) for x in tensors_in([args[:1] if writes else (), kwargs.get("out")])}

        def call(cast: Callable[[Tensor], Tensor]) -> Any:
            given, named = tree_map_only(torch.Tensor, lambda x: x if id(x) in targets else cast(x), (args, kwargs))
            if not (torch.amp.is_autocast_available(self._device) and torch.is_autocast_enabled(self._device)):
                return function(*given, **named)
            with torch.autocast(self._device, self._dtype, enabled=not is_kept):
                return function(*given, **named)

        try:
            result = call(_widened if is_kept else lambda x: x)
        except RuntimeError:
            # A product takes one dtype only, so here the user would have to cast a kept layer's result back.
            if is_kept or len({x.dtype for x in tensors_in((args, kwargs)) if _is_float(x)}) < 2:
                raise
            result = call(lambda x: x.to(self._dtype) if _is_float(x) else x)
        self._made |= {id(x): x for x in tensors_in(result)}
        return result


class _Widths(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.found: dict[Source, list[bool]] = {}

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        if floats := [x for x in tensors_in(result) if x.is_floating_point()]:
            source = callers_line(str(operator.overloadpacket))
            self.found.setdefault(source, []).append(floats[0].element_size() <= 2)
        return result


def run_narrowed(
    function: Function, call: FunctionCall, fmt: Format, is_kept: Callable[[Source], bool], *, converts: bool
) -> tuple[list[Array], dict[Source, list[bool]]]:
    """The outputs, and for each call whether it gave 16 bits. The calls that are kept take and give float32.

    Without `converts`, the arguments and weights stay as they are.
    """
    device = call.leaves[0].original.device.type
    narrowing, widths = _Narrowing(getattr(torch, fmt.name), device, converts, is_kept), _Widths()

    def narrowed(*args: Any, **kwargs: Any) -> Any:
        with naming_modules(module_of(function)), narrowing, widths:
            return function(*args, **kwargs)

    with LIBRARY.tensors(function, call, function) as tensors:
        outputs = tree_map_only(torch.Tensor, narrowing.converted, call.select(call.run(narrowed, tensors), tensors))
        return list(map(LIBRARY.output, in_the_traced_order(outputs, call.outputs, call.unordered))), widths.found
