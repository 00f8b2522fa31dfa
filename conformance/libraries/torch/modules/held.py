"""The modules and tensors that a function holds beside its arguments."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from conformance.errors import UsageError
from conformance.libraries.reach import Named, joined, reached
from conformance.libraries.torch.tracing.tensors import Tensor, is_supported


@dataclass(eq=False)
class Held:
    path: str  # from the function, as in `self.norm.weight`
    name: str  # within its outermost module, as in `weight`
    tensor: Tensor
    module: Any = None  # the one that has it as an attribute

    @property
    def current(self) -> Tensor:
        """A module may have put another tensor in its place."""
        found = self.tensor if self.module is None else getattr(self.module, self._attribute, None)
        return found if isinstance(found, torch.Tensor) and found.shape == self.tensor.shape else self.tensor

    @property
    def is_buffer(self) -> bool:
        return self.module is not None and self._attribute in self.module._buffers

    def write_replacement(self) -> None:
        """Turns putting another tensor in its place into writing into it."""
        if (replacement := self.current) is not self.tensor:
            with torch.no_grad():
                setattr(self.module, self._attribute, self.tensor.copy_(replacement))

    @property
    def _attribute(self) -> str:
        return self.name.rpartition(".")[2]


def is_plain(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and is_supported(value) and not value.is_meta


class Holdings:
    """What some roots lead to."""

    def __init__(self, roots: Iterable[Named] = ()) -> None:
        # Both by id.
        self.tensors: dict[int, Held] = {}
        self.modules: dict[int, Any] = {}
        self.roots: list[Named] = []  # the modules that were not first found inside another
        for path, value in reached(roots, _parts):
            self.add(path, value)

    def add(self, path: str, value: Any) -> None:
        if isinstance(value, torch.nn.Module) and id(value) not in self.modules:
            self.roots.append((path, value))
            self.modules |= {id(module): module for module in value.modules()}
            for held in _in_module(path, getattr(value, "_orig_mod", value)):
                self._add(held)
        elif isinstance(value, torch.Tensor):
            self._add(Held(path, path.rpartition(".")[2], value))

    def _add(self, held: Held) -> None:
        if torch.nn.parameter.is_lazy(held.tensor):
            raise UsageError(f"{held.path} belongs to a lazy module, and has no values yet; call the module once first")
        if is_plain(held.tensor):
            self.tensors.setdefault(id(held.tensor), held)


def _parts(value: Any) -> Iterable[Named]:
    if not isinstance(value, torch.nn.Module):
        return ()
    hooks = [*value._forward_pre_hooks.values(), *value._forward_hooks.values()]
    children = [("" if key == "_orig_mod" else key, child) for key, child in value.named_children()]
    return [*children, *(("", hook) for hook in hooks)]


def _in_module(path: str, root: Any) -> Iterator[Held]:
    """All the parameters come first."""
    for table in ("_parameters", "_buffers", "__dict__"):
        for prefix, module in root.named_modules():
            for key, value in getattr(module, table).items():
                if isinstance(value, torch.Tensor):
                    yield Held(joined(path, joined(prefix, key)), joined(prefix, key), value, module)
