"""Traces a call, and watches for what happens above PyTorch's operators: custom gradients, and values that leave."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.autograd.function import _SingleLevelFunction
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only

from conformance.program.arrays import moving
from conformance.program.arrays.node import Node, made_at
from conformance.tracing.containers import leaves
from conformance.tracing.torch.dispatch import Dispatch, tensors_in
from conformance.tracing.torch.tensors import Tensor, format_in, to_array
from conformance.tracing.trace import (
    LEAVES,
    Trace,
    Untraceable,
    callers_line,
    fitted,
    outputs_of,
    with_own_gradient,
)

_EXPORTS = ("numpy", "__array__", "data_ptr", "__dlpack__")
# These read a tensor's values in C++, past the operators.
_READ_DIRECTLY = {
    "tolist": 0,
    "tensor": 0,
    "as_tensor": 0,
    "new_tensor": 1,
    "tensor_split": 1,
    "_pack_padded_sequence": 1,
}


class _Functions(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, dispatch: Dispatch) -> None:
        super().__init__()
        self._dispatch = dispatch

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name in (*_EXPORTS, *_READ_DIRECTLY, "register_hook"):
            with _disable_current_modes(), made_at(callers_line(name)):
                self._check(name, args)
        if name == "one_hot" and (classes := kwargs.get("num_classes", [*args, -1][1])) > 0:
            # PyTorch's own checks the range in Python, which would tie the trace to these values.
            return (args[0][..., None] == torch.arange(classes, device=args[0].device)).long()
        return function(*args, **kwargs)

    def _check(self, name: str, args: Sequence[Any]) -> None:
        at = _READ_DIRECTLY.get(name, 0)
        if name in ("tensor", "as_tensor", "new_tensor") and all(
            isinstance(arg, torch.Tensor) for arg in args[at : at + 1]
        ):
            return
        for tensor in tensors_in(args[at : at + 1]):
            node = self._dispatch.read(tensor)
            if name == "register_hook":
                if node.has_gradient:
                    raise Untraceable("a hook may change a gradient; use a torch.autograd.Function instead")
            elif name in _EXPORTS and node.is_variable and (node.fmt.inexact or name == "data_ptr"):
                raise Untraceable(f"{name} {LEAVES}")
            else:
                self._dispatch.trace.guard(node, to_array(tensor))


@contextmanager
def _without_fused_layers() -> Iterator[None]:
    """With oneDNN or cuDNN, a whole LSTM is one operator."""
    before = torch.backends.mkldnn.enabled, torch.backends.cudnn.enabled
    torch._C._set_mkldnn_enabled(False), torch._C._set_cudnn_enabled(False)
    try:
        yield
    finally:
        torch._C._set_mkldnn_enabled(before[0]), torch._C._set_cudnn_enabled(before[1])


@contextmanager
def _tracing(dispatch: Dispatch) -> Iterator[None]:
    thread, before = threading.get_ident(), vars(_SingleLevelFunction).get("apply")
    plain = vars(torch._C._FunctionBase)["apply"]

    def apply(kind: Any, *args: Any, **kwargs: Any) -> Any:
        call = partial(plain.__get__(None, kind), *args, **kwargs)
        return _custom_function(dispatch, call, args) if threading.get_ident() == thread else call()

    # No mode sees a `torch.autograd.Function` as a whole, and every one of them looks `apply` up here.
    _SingleLevelFunction.apply = classmethod(apply)
    try:
        with sdpa_kernel(SDPBackend.MATH), _without_fused_layers(), _Functions(dispatch), dispatch:
            yield
    finally:
        setattr(_SingleLevelFunction, "apply", before) if before else delattr(_SingleLevelFunction, "apply")


@contextmanager
def _unwatched() -> Iterator[None]:
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


def _custom_function(dispatch: Dispatch, call: Callable[[], Any], args: Sequence[Any]) -> Any:
    """Its gradient is what its `backward` says, which need not be the derivative of its `forward`."""
    with _unwatched():
        arguments = {at: dispatch.read(arg) for at, arg in enumerate(args) if isinstance(arg, torch.Tensor)}
    returned = call()
    results = list(returned) if isinstance(returned, tuple) else [returned]

    def gradients(result: Tensor, cotangent: Node) -> list[Node | None]:
        given = tree_map_only(torch.Tensor, torch.zeros_like, results)
        for tensor, real in zip(given, results, strict=True):
            if isinstance(tensor, torch.Tensor):
                dispatch.tensors.bind(
                    tensor, cotangent if real is result else moving.full(real.shape, 0, format_in(real))
                )
        try:
            with torch.no_grad(), _tracing(dispatch):
                found = result.grad_fn.apply(*(each if isinstance(each, torch.Tensor) else None for each in given))
        except RuntimeError as error:
            raise Untraceable(f"the backward pass of {result.grad_fn.name()} raised: {error}") from None
        found = found if isinstance(found, tuple) else (found,)
        return [None if found[at] is None else dispatch.tensors.read(found[at]) for at in arguments]

    def wrapped(result: Any) -> Any:
        if not isinstance(result, torch.Tensor) or result.grad_fn is None:
            return result
        with _unwatched(), made_at(callers_line(result.grad_fn.name())):
            node = with_own_gradient(
                dispatch.tensors.read(result), list(arguments.values()), partial(gradients, result)
            )
            # It may share its memory with an argument, whose own gradient must stay.
            copy = result.clone()
            dispatch.tensors.bind(copy, fitted(node, tuple(copy.shape), node.fmt))
        return copy

    return tuple(map(wrapped, results)) if isinstance(returned, tuple) else wrapped(returned)


def trace(call: Callable[[], Any], tensors: Sequence[Tensor], inputs: Sequence[Node]) -> Trace:
    """`call` uses these tensors, and `inputs` stand for them."""
    dispatch = Dispatch(found := Trace())
    for tensor, node in zip(tensors, inputs, strict=True):
        dispatch.tensors.bind_input(tensor, node)
    with _tracing(dispatch):
        returned = call()
    results = [
        (path, dispatch.read(leaf) if isinstance(leaf, torch.Tensor) else leaf) for path, leaf in leaves(returned)
    ]
    outputs_of(found, results, inputs, list(map(dispatch.tensors.read, tensors)))
    return found
