"""Lays tensors out with spoiled memory around them, and looks whether a call has left it so."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from conformance.libraries.caller import Function
from conformance.libraries.torch.modules.compiled import eagerly, has_compiled
from conformance.libraries.torch.tracing.tensors import Tensor, bytes_in, has_memory
from conformance.libraries.ways import GUARD, SPOILED, extent, written_beside

_MAKERS = {"empty", "empty_like", "empty_strided", "new_empty", "zeros", "zeros_like", "new_zeros", "full", "full_like"}
# A mode turns these off inside each operator, and one that conjugates, as `pinv` does, would then be wrong.
_LAZY_VIEWS = (torch.DispatchKey.Conjugate, torch.DispatchKey.Negative, torch.DispatchKey.ZeroTensor)


@dataclass(frozen=True)
class _Guarded:
    name: str
    tensor: Tensor
    count: int  # of its elements. If it is resized, it rightly takes its guard's place
    start: int  # in bytes, as is `end`
    end: int
    elements: tuple[Sequence[int], Sequence[int]] | None  # the shape and strides of its bytes, if there are gaps
    memory: Tensor

    @property
    def is_intact(self) -> bool:
        beside = self.memory[self.end :]
        if self.elements:
            beside = self.memory.clone()
            beside.as_strided(*self.elements, self.start).fill_(SPOILED)
        return int(beside.min()) == SPOILED


class Guards:
    def __init__(self) -> None:
        self._guarded: list[_Guarded] = []

    def copy(self, name: str, source: Tensor, steps: Sequence[int], front: int = 0, room: int = 0) -> Tensor:
        """`front` bytes come before it. It has at least `room` bytes, in case a kernel takes it to be larger."""
        width = source.element_size()
        end = front + width * extent(source.shape, steps)
        memory = torch.empty(max(end, room) + GUARD, dtype=torch.uint8, device=source.device)
        has_gaps = end > source.numel() * width
        memory[0 if has_gaps else end :] = SPOILED
        elements = ([*source.shape, width], [*(step * width for step in steps), 1]) if has_gaps else None
        # Not a view, which autograd would treat otherwise when it is written.
        tensor = torch.empty(0, dtype=source.dtype, device=source.device)
        tensor.set_(memory.untyped_storage(), front // width, source.shape, steps).copy_(source)
        self._guarded.append(_Guarded(name, tensor, tensor.numel(), front, end, elements, memory))
        return tensor

    def extend(self, name: str, tensor: Tensor) -> None:
        """Puts a guard after a tensor that has just been made."""
        end = (storage := tensor.untyped_storage()).nbytes()
        memory = bytes_in(storage.resize_(end + GUARD))
        memory[end:] = SPOILED
        self._guarded.append(_Guarded(name, tensor, tensor.numel(), 0, end, None, memory))

    def forget(self, tensor: Tensor) -> None:
        self._guarded = [x for x in self._guarded if x.memory.untyped_storage() is not tensor.untyped_storage()]

    def _in_place(self) -> list[_Guarded]:
        return [each for each in self._guarded if each.tensor.numel() == each.count]

    def usable(self) -> dict[int, int]:
        """The bytes before the guard, by a storage's address."""
        return {each.memory.data_ptr(): each.end for each in self._in_place()}

    def strays(self) -> list[str]:
        return [written_beside(each.name) for each in self._in_place() if not each.is_intact]


class _GuardingNewTensors(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, guards: Guards) -> None:
        super().__init__()
        self._guards = guards

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(getattr(operator, "overloadpacket", None), "__name__", ""), kwargs or {}
        resizable = [*(args[:1] if name.startswith("resize") else ()), *kwargs.values()]
        counts = [(x, x.numel()) for x in resizable if isinstance(x, torch.Tensor) and has_memory(x)]
        with ExitStack() as stack:
            for key in _LAZY_VIEWS:
                stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, False))
            result = operator(*args, **kwargs)
        for tensor in (x for x, count in counts if x.numel() != count):
            self._guards.forget(tensor)
        if name in _MAKERS and "out" not in kwargs and has_memory(result) and result.numel() and not result.is_meta:
            self._guards.extend(f"a new tensor of the shape {list(result.shape)}", result)
        return result


@contextmanager
def spoiling_new_memory(function: Function, like: Sequence[Tensor], guards: Guards) -> Iterator[None]:
    """What the function allocates holds NaN, and has a guard. Compiled code would only be compiled again."""
    for tensor in [torch.empty_like(tensor) for tensor in list(like) * 4]:  # freed at once, for the kernel to get
        tensor.untyped_storage().fill_(SPOILED)
    enabled = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    with ExitStack() as stack:
        stack.callback(torch._C._set_deterministic_algorithms, enabled, warn_only=warn_only)
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", ".*deterministic")
        if not (hasattr(function, "_torchdynamo_orig_callable") or hasattr(function, "_orig_mod")):
            # In this mode `torch.empty` gives NaN.
            torch._C._set_deterministic_algorithms(True, warn_only=warn_only or not enabled)
            if not has_compiled():
                stack.enter_context(eagerly())
                stack.enter_context(_GuardingNewTensors(guards))
        yield
