"""Puts the user's modules and tensors back as they were."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from conformance.libraries.torch.modules.held import Holdings, is_plain
from conformance.libraries.torch.tracing.tensors import Tensor


def _words(storage: Any) -> Tensor:
    unit = torch.uint8 if storage.nbytes() % 8 else torch.int64
    return torch.empty(0, dtype=unit, device=storage.device).set_(storage)


class Saved:
    """Whole storages are saved, which suits every layout, and leaves autograd's version counters alone."""

    def __init__(self) -> None:
        self._storages: dict[Any, Tensor] = {}
        # These two are by id. A tensor has a view of its data, and its gradient.
        self._tensors: dict[int, tuple[Tensor, Tensor, Tensor | None]] = {}
        self._containers: dict[int, tuple[Any, Any]] = {}

    def add(self, holdings: Holdings) -> None:
        """What was added earlier keeps its earlier state."""
        self.add_tensors(held.tensor for held in holdings.tensors.values())
        for module in holdings.modules.values():
            # A module's parameters and buffers are in two of its dicts.
            for container in (vars(module), *vars(module).values()):
                if type(container) in (dict, list) and id(container) not in self._containers:
                    self._containers[id(container)] = container, container.copy()

    def add_tensors(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            if id(tensor) not in self._tensors:
                gradient = tensor.grad if tensor.is_leaf else None
                self._tensors[id(tensor)] = tensor, tensor.detach(), gradient
                self.add_tensors([gradient] if is_plain(gradient) else [])
            if (storage := tensor.untyped_storage()) not in self._storages:
                self._storages[storage] = _words(storage).clone()

    def has_changed(self, tensor: Tensor) -> bool:
        storage = self._tensors[id(tensor)][1].untyped_storage()
        return tensor.untyped_storage() is not storage or not torch.equal(_words(storage), self._storages[storage])

    def restore(self) -> None:
        for container, contents in self._containers.values():
            if isinstance(container, list):
                container[:] = contents
            else:
                container.clear()
                container.update(contents)
        for tensor, view, gradient in self._tensors.values():
            if tensor.untyped_storage() is not view.untyped_storage() or tensor.shape != view.shape:
                tensor.data = view
            if tensor.is_leaf and tensor.grad is not gradient:
                tensor.grad = gradient
        for storage, contents in self._storages.items():
            # Memory that has not changed may be read-only.
            if not torch.equal(_words(storage), contents):
                if storage.nbytes() != contents.nbytes:
                    storage.resize_(contents.nbytes)
                _words(storage).copy_(contents)


@contextmanager
def kept(*holdings: Holdings) -> Iterator[Saved]:
    saved = Saved()
    for each in holdings:
        saved.add(each)
    try:
        yield saved
    finally:
        # A device that a kernel has broken takes nothing any more, and that kernel gets the finding.
        with suppress(RuntimeError):
            saved.restore()
