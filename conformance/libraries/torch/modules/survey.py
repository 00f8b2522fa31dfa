"""One call of the reference, to see which of the tensors that it holds it uses, and which it changes."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import torch
from torch.nn.modules.module import register_module_forward_pre_hook

from conformance.errors import UsageError
from conformance.libraries.torch.modules.held import Held, Holdings, is_plain
from conformance.libraries.torch.modules.saved import Saved, kept
from conformance.libraries.torch.tracing import narrow_products
from conformance.libraries.torch.tracing.private import TorchDispatchMode
from conformance.libraries.torch.tracing.tensors import Tensor
from conformance.tracing.containers import leaves


class _Watcher(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, holdings: Holdings, saved: Saved, arguments: list[Tensor]) -> None:
        super().__init__()
        self._holdings, self._saved, self._is_adding = holdings, saved, False
        self._made = WeakSet(x.untyped_storage() for x in arguments)
        self._known = self._storages()
        self.used: set[Any] = set()
        self.makes_nested = False

    def _storages(self) -> set[Any]:
        return {held.tensor.untyped_storage() for held in self._holdings.tensors.values()}

    def add(self, name: str, value: Any) -> None:
        """For what the function gets at in a way that its code does not show."""
        self._is_adding = True
        try:
            self._holdings.add(name, value)
            self._saved.add(self._holdings)
            self._known = self._storages()
        finally:
            self._is_adding = False

    def is_unknown(self, tensor: Tensor) -> bool:
        return is_plain(tensor) and not any(tensor.untyped_storage() in each for each in (self._made, self._known))

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._is_adding:
            return operator(*args, **(kwargs or {}))
        # `torch.tensor` and `from_numpy` hand over a tensor that they have just made.
        given = [] if "lift_fresh" in operator.__name__ else [x for _, x in leaves((args, kwargs)) if is_plain(x)]
        for tensor in given:
            if tensor.requires_grad and self.is_unknown(tensor):
                self.add(f"tensor{len(self._holdings.tensors)}", tensor)
            if tensor.untyped_storage() in self._known:
                self.used.add(tensor.untyped_storage())
        result = narrow_products.run(operator, args, kwargs or {})
        self.makes_nested |= any(getattr(x, "is_nested", False) for _, x in leaves(result))
        made = {x.untyped_storage() for _, x in leaves(result) if is_plain(x)}
        self._made.update(made - {x.untyped_storage() for x in given})
        return result


def survey(call: Callable[[], Any], holdings: Holdings, arguments: list[Tensor]) -> tuple[list[Held], list[Held]]:
    """Those that it uses, and those that it changes. Modules, and tensors with a gradient, that `holdings` lacks
    are added to it.
    """
    thread = threading.get_ident()

    def enter(module: Any, args: Any) -> None:
        if threading.get_ident() == thread and any(map(watcher.is_unknown, [*module.parameters(), *module.buffers()])):
            watcher.add(type(module).__name__, module)

    with kept(holdings) as saved:
        watcher = _Watcher(holdings, saved, arguments)
        # The trace will say what is wrong with a reference that raises.
        with register_module_forward_pre_hook(enter), watcher, suppress(Exception):
            call()
        changed = [x for x in holdings.tensors.values() if saved.has_changed(x.tensor) or _is_replaced(x)]
    if watcher.makes_nested:  # a library may avoid them while it is traced, and then give other values
        raise UsageError(
            "the reference cannot be traced: it makes nested tensors; for a TransformerEncoder with a padding mask, "
            "pass enable_nested_tensor=False"
        )
    used = [held for held in holdings.tensors.values() if held.tensor.untyped_storage() in watcher.used]
    return used, [held for held in changed if held in used or held.is_buffer]


def _is_replaced(held: Held) -> bool:
    """By other values. A module that only moves or converts a tensor has no state in it."""
    now = held.current
    return now is not held.tensor and not torch.equal(now.to(held.tensor), held.tensor)
