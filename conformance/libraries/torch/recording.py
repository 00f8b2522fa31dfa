"""PyTorch's calls, as the user's code or a module makes them."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode, resolve_name

from conformance.libraries.caller import Function, FunctionCall
from conformance.libraries.recording import LibraryCall, taken_apart
from conformance.libraries.torch.caller import LIBRARY, module_of
from conformance.libraries.torch.tracing.modules import naming_modules
from conformance.tracing.containers import leaves
from conformance.tracing.trace import callers_line


class _CallRecorder(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[LibraryCall] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        alone, tensors, words = taken_apart(function, args, kwargs or {}, torch.is_tensor)
        copies = [x.detach().clone().requires_grad_(x.requires_grad and torch.is_grad_enabled()) for x in tensors]
        result = function(*args, **(kwargs or {}))
        floats = [x for _, x in leaves(result) if torch.is_tensor(x) and (x.is_floating_point() or x.is_complex())]
        if copies and floats and not all(x._is_view() for x in floats):
            name = resolve_name(function) or f"torch.ops.{function}"
            name = name if name.startswith("torch.") else f"torch.ops.{name}"
            zeros = [
                f"torch.zeros({list(x.shape)}, dtype={x.dtype}, device='{x.device}', requires_grad={x.requires_grad})"
                for x in copies
            ]
            self.calls.append(LibraryCall(callers_line(name), alone, copies, "import torch", f"{name}({words})", zeros))
        return result


def calls_of(function: Function, call: FunctionCall) -> list[LibraryCall]:
    with (
        LIBRARY.tensors(function, call, function) as tensors,
        naming_modules(module_of(function)),
        _CallRecorder() as mode,
    ):
        call.apply(function, tensors)
    return list(mode.calls)
