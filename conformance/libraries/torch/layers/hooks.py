"""Stands at the borders of modules, where it sees each tensor that goes in or out, and may put another in its place."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from conformance.libraries.torch.modules.compiled import eagerly
from conformance.libraries.torch.modules.held import is_plain
from conformance.libraries.torch.tracing.tensors import Tensor
from conformance.tracing.containers import leaves, mapped

Module = Any
Arguments = tuple[tuple[Any, ...], dict[str, Any]]
CallKey = tuple[int, int]  # a module's id, and the number of its call
Tensors = Mapping[str, Tensor]  # by their place in a call's arguments, or in what it returns


def uncompiled(module: Module) -> Module:
    return getattr(module, "_orig_mod", module)


def _places(module: Module, arguments: Arguments) -> list[str]:
    """An argument goes by its position, however it is passed."""
    try:
        names = list(inspect.signature(uncompiled(module).forward).parameters)
    except (TypeError, ValueError):  # one that is written in C
        names = []
    return [
        ".".join([str(names.index(key)) if kind == "1" and key in names else key, *rest])
        for (kind, key, *rest), _ in leaves(arguments)
    ]


def inputs_of(module: Module, arguments: Arguments) -> dict[str, Tensor]:
    pairs = zip(_places(module, arguments), leaves(arguments), strict=True)
    return {place: x for place, (_, x) in pairs if is_plain(x)}


def with_inputs(module: Module, arguments: Arguments, new: Tensors) -> Arguments:
    places = iter(_places(module, arguments))
    changed: Arguments = mapped(lambda x: new.get(next(places), x), arguments)
    return changed


def outputs_of(returned: Any) -> dict[str, Tensor]:
    """A lone tensor counts as the first of a tuple."""
    return {".".join(path) or "0": x for path, x in leaves(returned) if is_plain(x)}


def with_outputs(returned: Any, new: Tensors) -> Any:
    places = (".".join(path) or "0" for path, _ in list(leaves(returned)))
    return mapped(lambda x: new.get(next(places), x), returned)


def _is_recomputing() -> bool:
    """As a checkpoint does in the backward pass. That is no further call."""
    return bool(torch._C._current_graph_task_id() != -1)


class Borders:
    """A subclass gives the tensors to put in the place of those that it sees."""

    def __init__(self) -> None:
        self.running: list[CallKey] = []  # the innermost last
        self._counts, self._undo = Counter[int](), ExitStack()
        self._stand_ins: dict[CallKey, list[tuple[Tensor, Tensor, int]]] = {}

    def enter(self, key: CallKey, module: Module, arguments: Arguments) -> Tensors:
        return {}

    def leave(self, key: CallKey, outputs: Tensors) -> Tensors:
        return {}

    def on_gradient(self, x: Tensor, hook: Callable[[Tensor], Tensor | None]) -> None:
        if x.requires_grad:
            self._undo.enter_context(x.register_hook(lambda gradient: None if gradient is None else hook(gradient)))

    @contextmanager
    def around(self, modules: Iterable[Module]) -> Iterator[None]:
        """A module's own hooks count as part of it. Compiled code runs eagerly, or it would be compiled in pieces."""
        with eagerly(), self._undo:
            for module in modules:
                self._undo.enter_context(module.register_forward_pre_hook(self._before, prepend=True, with_kwargs=True))
                self._undo.enter_context(module.register_forward_hook(self._after))
            yield

    def _before(self, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        if _is_recomputing():
            return args, kwargs
        key = id(module), self._counts[id(module)]
        self._counts[id(module)] += 1
        new = self.enter(key, module, (args, kwargs))
        self.running.append(key)
        old = inputs_of(module, (args, kwargs))
        self._stand_ins[key] = [(old[place], x, x._version) for place, x in new.items() if x is not old[place]]
        return with_inputs(module, (args, kwargs), new)

    def _after(self, module: Module, args: Any, returned: Any) -> Any:
        if _is_recomputing():
            return returned
        while (key := self.running.pop())[0] != id(module):  # an inner call has raised
            pass
        for original, stand_in, version in self._stand_ins.pop(key):
            if stand_in._version != version:  # the module has written into its input
                original.copy_(stand_in)
        return with_outputs(returned, self.leave(key, outputs_of(returned)))


def set_apart(tensors: Tensors) -> dict[str, Tensor]:
    """Those with a gradient get a node of their own in autograd's graph. One that comes twice stays one."""
    made = {id(x): x.clone() for x in tensors.values() if x.requires_grad and torch.is_grad_enabled()}
    return {place: made.get(id(x), x) for place, x in tensors.items()}
