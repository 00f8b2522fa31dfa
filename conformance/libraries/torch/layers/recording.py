"""Records each call that a function makes to a module."""

import copy
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from conformance.libraries.caller import Function
from conformance.libraries.objects import all_in
from conformance.libraries.reach import joined
from conformance.libraries.torch.layers.hooks import (
    Arguments,
    Borders,
    CallKey,
    Module,
    Tensors,
    inputs_of,
    set_apart,
    uncompiled,
)
from conformance.libraries.torch.modules.held import Holdings
from conformance.libraries.torch.tracing.tensors import Tensor


@dataclass(eq=False)
class ModuleCall:
    module: Module
    arguments: Arguments  # a copy, from before the call
    autocast: tuple[str, Any] | None  # the device's type and the dtype
    outputs: dict[str, Tensor] = field(default_factory=dict)
    input_gradients: dict[str, Tensor] = field(default_factory=dict)
    cotangents: dict[str, Tensor] = field(default_factory=dict)
    differentiated: set[str] = field(default_factory=set)  # the inputs that have a gradient

    @property
    def inputs(self) -> dict[str, Tensor]:
        return inputs_of(self.module, self.arguments)

    def surroundings(self) -> AbstractContextManager[Any]:
        found: AbstractContextManager[Any] = torch.autocast(*self.autocast or ("cpu",), enabled=bool(self.autocast))
        return found


def copied(arguments: Arguments) -> Arguments:
    """A call may change its tensors, and objects such as a cache."""
    values = {id(x): x for _, x in all_in([("", arguments)]) if isinstance(x, torch.Tensor) or callable(x)}
    return copy.deepcopy(arguments, {key: x if callable(x) else x.detach().clone() for key, x in values.items()})


def _autocast_now() -> tuple[str, Any] | None:
    devices = [device for device in ("cpu", "cuda") if torch.is_autocast_enabled(device)]
    return (devices[0], torch.get_autocast_dtype(devices[0])) if devices else None


def is_compiled(module: Module) -> bool:
    return hasattr(module, "_orig_mod") or getattr(module, "_compiled_call_impl", None) is not None


def _named(path: str, module: Module) -> Iterator[tuple[str, Module]]:
    """A compiled module stands for the one that it wraps."""
    yield path, module
    for name, child in uncompiled(module).named_children():
        yield from _named(joined(path, name), child)


class ModuleRecording(Borders):
    def __init__(self, function: Function, keeps_results: bool) -> None:
        super().__init__()
        self._keeps_results = keeps_results
        self.calls: dict[CallKey, ModuleCall] = {}  # in the order in which they began
        self.returned: dict[CallKey, int] = {}  # in their order, each with the number of calls that had begun
        # By a module's id: the name of the outermost one that has it, and its path there.
        self.paths: dict[int, tuple[str, str]] = {}
        self.modules: list[Module] = []
        for name, root in sorted(Holdings([("", function)]).roots, key=lambda each: -len(list(each[1].modules()))):
            for path, module in _named("", root):
                if id(module) not in self.paths and not isinstance(module, torch.jit.ScriptModule):
                    self.paths[id(module)] = name, path
                    self.modules.append(module)

    def enter(self, key: CallKey, module: Module, arguments: Arguments) -> Tensors:
        call = self.calls[key] = ModuleCall(module, copied(arguments), _autocast_now())
        inputs = inputs_of(module, arguments)
        call.differentiated = {place for place, x in inputs.items() if x.requires_grad}
        return self._watched(set_apart(inputs), call.input_gradients) if self._keeps_results else {}

    def leave(self, key: CallKey, outputs: Tensors) -> Tensors:
        self.returned[key] = len(self.calls)
        if not self._keeps_results:
            return {}
        self.calls[key].outputs = {place: y.detach().clone() for place, y in outputs.items()}
        return self._watched(set_apart(outputs), self.calls[key].cotangents)

    def began_after(self, key: CallKey) -> list[CallKey]:
        return list(self.calls)[self.returned[key] :]

    def _watched(self, tensors: Tensors, gradients: dict[str, Tensor]) -> Tensors:
        def keep(place: str, gradient: Tensor) -> None:
            gradients[place] = gradient.detach().clone()

        for place, x in tensors.items():
            self.on_gradient(x, partial(keep, place))
        return tensors
