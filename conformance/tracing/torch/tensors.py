"""Between tensors and NumPy's arrays, and from a tensor to the node that it holds."""

import math
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from conformance.formats import FORMATS, Array, Format, format_of
from conformance.program.arrays.node import Node, apply, data
from conformance.program.arrays.strides import Strides
from conformance.tracing.memory import Memory
from conformance.tracing.trace import Untraceable

Tensor = Any


def is_supported(tensor: Tensor) -> bool:
    plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    return plain and tensor.layout == torch.strided and not tensor.is_nested and str(tensor.dtype)[6:] in FORMATS


def format_in(tensor: Tensor) -> Format:
    if not is_supported(tensor):
        kind = type(tensor).__name__ if tensor.layout == torch.strided else tensor.layout
        raise Untraceable(f"a {kind} of {tensor.dtype} is not supported")
    return FORMATS[str(tensor.dtype)[6:]]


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


@dataclass
class _Buffer:
    memory: Memory
    # What `zeros` or the like filled it with. Anything else in it was written by code that we cannot see.
    filled_with: complex | None = None
    is_below_autograd: bool = False


class Tensors:
    def __init__(self) -> None:
        self._buffers: WeakKeyDictionary[Any, _Buffer] = WeakKeyDictionary()

    def buffer(self, tensor: Tensor) -> _Buffer:
        """One that no operator made, such as a weight that the reference holds, is a constant."""
        format_in(tensor)
        if (storage := tensor.untyped_storage()) not in self._buffers:
            self._buffers[storage] = _Buffer(Memory(data(to_array(whole_storage(tensor)))))
        return self._buffers[storage]

    def read(self, tensor: Tensor) -> Node:
        buffer = self.buffer(tensor)
        if buffer.filled_with is not None and not buffer.memory.writes:
            expected, buffer.filled_with = torch.full_like(tensor, buffer.filled_with), None
            if not np.array_equal(to_array(tensor), to_array(expected), equal_nan=format_in(tensor).inexact):
                raise Untraceable("this tensor was written by code outside PyTorch's operators, such as an extension")
        return _with_lazy_signs(tensor, buffer.memory.read(strides_of(tensor), format_in(tensor)))

    def write(self, tensor: Tensor, node: Node) -> None:
        self.buffer(tensor).memory.write(strides_of(tensor), _with_lazy_signs(tensor, node))

    def bind(self, tensor: Tensor, node: Node, filled_with: complex | None = None) -> None:
        """For a tensor that has just been made."""
        size = tensor.untyped_storage().nbytes() // tensor.element_size()
        memory = Memory.holding(_with_lazy_signs(tensor, node), strides_of(tensor), size)
        self._buffers[tensor.untyped_storage()] = _Buffer(memory, filled_with)

    def bind_input(self, tensor: Tensor, node: Node) -> None:
        is_whole = math.prod(tensor.shape) * tensor.element_size() == tensor.untyped_storage().nbytes()
        self.bind(tensor, node) if is_whole else self.write(tensor, node)


def _with_lazy_signs(tensor: Tensor, node: Node) -> Node:
    node = apply("conj", node) if tensor.is_conj() else node
    return -node if tensor.is_neg() else node
