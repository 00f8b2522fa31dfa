"""Between tensors and NumPy's arrays, and from a tensor to the node that it holds."""

import ctypes
import math
import zlib
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from conformance.formats import FORMATS, Array, Format, format_of
from conformance.program.arrays.node import Node, Source, apply, current_source, data
from conformance.program.arrays.strides import Strides
from conformance.tracing.memory import Memory
from conformance.tracing.trace import Untraceable

Tensor = Any
_FORMATS = {getattr(torch, name): fmt for name, fmt in FORMATS.items() if hasattr(torch, name)}
_SHARE_CHECKED = 1 / 8  # a view of at least this much of its storage is checked each time that it is read


def is_supported(tensor: Tensor) -> bool:
    plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    return plain and tensor.layout == torch.strided and not tensor.is_nested and tensor.dtype in _FORMATS


def has_memory(tensor: Tensor) -> bool:
    """The tensors that `vmap` and `grad` wrap around others have none."""
    try:
        return is_supported(tensor) and tensor.untyped_storage() is not None
    except NotImplementedError:
        return False


def format_in(tensor: Tensor) -> Format:
    if not is_supported(tensor):
        kind = type(tensor).__name__ if tensor.layout == torch.strided else tensor.layout
        raise Untraceable(f"a {kind} of {tensor.dtype} is not supported")
    return _FORMATS[tensor.dtype]


def to_array(tensor: Tensor) -> Array:
    """A copy. PyTorch hands no small float to NumPy, so those go as their bits."""
    fmt, tensor = format_in(tensor), tensor.detach().resolve_conj().resolve_neg()
    bits = tensor.view(getattr(torch, f"int{fmt.bits}")) if fmt.narrow else tensor
    return np.array(bits.cpu().numpy(), order="C").view(fmt.dtype)


def to_tensor(array: Array) -> Tensor:
    """A copy on the CPU."""
    fmt = format_of(array.dtype)
    bits = np.array(array.view(f"i{array.itemsize}") if fmt.narrow else array, order="C")
    return torch.from_numpy(bits).view(getattr(torch, fmt.name))


def strides_of(tensor: Tensor) -> Strides:
    return Strides(tuple(tensor.shape), tuple(tensor.stride()), tensor.storage_offset())


def whole_storage(tensor: Tensor) -> Tensor:
    return torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(tensor.untyped_storage())


def bytes_in(storage: Any) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _checksum(tensor: Tensor) -> int:
    # By its address, since a tensor that NumPy has seen can no longer be resized.
    storage = tensor.untyped_storage().cpu()
    return zlib.crc32((ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())) if storage.data_ptr() else 0


def is_inside_a_function() -> bool:
    """The forward pass of a `torch.autograd.Function` turns off both modes of autograd, and `no_grad` only one."""
    return not torch._C._is_fwd_grad_enabled()


@dataclass(frozen=True, eq=False)
class Constant:
    """Values that no traced operator gave: a tensor's whole storage, or the Python floats that an operator took."""

    source: Source
    values: Array
    node: Node | None = None
    storage: Any = None


@dataclass
class _Buffer:
    memory: Memory
    checksum: int | None  # of what the last operator left in it. Anything else was written by code that we cannot see
    is_checked: bool = False
    is_below_autograd: bool = False
    is_from_a_function: bool = field(default_factory=is_inside_a_function)


class Tensors:
    def __init__(self, constants: list[Constant]) -> None:
        self.constants = constants
        self._buffers: WeakKeyDictionary[Any, _Buffer] = WeakKeyDictionary()

    def buffer(self, tensor: Tensor) -> _Buffer:
        """One that no operator made, such as a weight that the reference holds, is a constant."""
        format_in(tensor)
        if (storage := tensor.untyped_storage()) not in self._buffers:
            node = data(values := to_array(whole_storage(tensor)))
            self.constants.append(Constant(current_source(), values, node, storage))
            self._buffers[storage] = _Buffer(Memory(lambda: node), _checksum(tensor))
        return self._buffers[storage]

    def read(self, tensor: Tensor) -> Node:
        buffer = self.buffer(tensor)
        # A loop over a tensor's rows would otherwise check all of it for each.
        is_due = not buffer.is_checked or _SHARE_CHECKED * tensor.untyped_storage().nbytes() <= tensor.nbytes
        if is_due and buffer.checksum not in (None, _checksum(tensor)):
            raise Untraceable("a tensor was written by code outside PyTorch's operators, such as an extension")
        buffer.is_checked = True
        return _with_lazy_signs(tensor, buffer.memory.read(strides_of(tensor), format_in(tensor)))

    def write(self, tensor: Tensor, node: Node) -> None:
        """For a tensor that has just been written."""
        buffer = self.buffer(tensor)
        buffer.memory.write(strides_of(tensor), _with_lazy_signs(tensor, node))
        buffer.checksum, buffer.is_checked = _checksum(tensor), False
        buffer.is_from_a_function = is_inside_a_function()

    def bind(self, tensor: Tensor, node: Node) -> None:
        """For a tensor that has just been made."""
        size = tensor.untyped_storage().nbytes() // tensor.element_size()
        memory = Memory.holding(_with_lazy_signs(tensor, node), strides_of(tensor), size)
        self._buffers[tensor.untyped_storage()] = _Buffer(memory, _checksum(tensor))

    def bind_input(self, tensor: Tensor, node: Node) -> None:
        is_whole = math.prod(tensor.shape) * tensor.element_size() == tensor.untyped_storage().nbytes()
        self.bind(tensor, node) if is_whole else self.write(tensor, node)
        self.constants.clear()  # what lies between its elements is none

    def note_literal(self, tensor: Tensor, written: float) -> None:
        """For a tensor just made of one number. `diagnose` counts the rounding of that number against the formula."""
        self.buffer(tensor)
        for each in self.constants:
            if each.node and each.storage is tensor.untyped_storage():
                each.node.params = {**each.node.params, "literal": written}

    def release(self) -> None:
        """The call is over, and its owner may put a module's state back."""
        for buffer in self._buffers.values():
            buffer.checksum = None


def _with_lazy_signs(tensor: Tensor, node: Node) -> Node:
    node = apply("conj", node) if tensor.is_conj() else node
    return -node if tensor.is_neg() else node
