"""Traces a call, and watches for what happens above PyTorch's operators: values that leave, and autograd's history."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from conformance.libraries.torch.switches import is_autocast_to
from conformance.libraries.torch.tracing import constants
from conformance.libraries.torch.tracing.dispatch import Dispatch
from conformance.libraries.torch.tracing.gradients import HOOK
from conformance.libraries.torch.tracing.self_check import check_hooks
from conformance.libraries.torch.tracing.signatures import tensors_in
from conformance.libraries.torch.tracing.tensors import Constant, Tensor, has_memory, to_array
from conformance.libraries.torch.tracing.unordered import Orders, sort_outputs
from conformance.program.arrays.node import Node, in_order, made_at
from conformance.tracing.containers import leaves, mapped
from conformance.tracing.switches import note_precision
from conformance.tracing.trace import LEAVES, Trace, Untraceable, callers_line, outputs_of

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
READ_PAST_THE_OPERATORS = (*_EXPORTS, *_READ_DIRECTLY)
_BRANCHES = "its backward pass takes the gradient's values into Python; pass check='forward' to leave gradients out"


class _Functions(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, dispatch: Dispatch) -> None:
        super().__init__()
        self._dispatch = dispatch

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if self._dispatch.is_busy:
            return function(*args, **kwargs)
        if name in (*READ_PAST_THE_OPERATORS, "register_hook"):
            with self._dispatch.paused(), made_at(callers_line(name)):
                self._check(name, args)
        if name == "one_hot" and (classes := kwargs.get("num_classes", [*args, -1][1])) > 0:
            # PyTorch's own checks the range in Python, which would tie the trace to these values.
            return (args[0][..., None] == torch.arange(classes, device=args[0].device)).long()
        if name == "item":
            return self._dispatch.floats.followed(partial(function, *args, **kwargs))
        result = function(*args, **kwargs)
        if isinstance(result, torch.Tensor) and is_autocast_to(result):
            note_precision(str(result.dtype).removeprefix("torch."), is_autocast=True)
        if name in ("tensor", "as_tensor", "asarray", "new_tensor"):
            self._note_literal(args[1:] if name == "new_tensor" else args, result)
        # Only now does a result have its place in autograd's graph, which a custom function may name as its argument.
        for tensor in tensors_in(args[0] if name == "__setitem__" else result):
            if tensor.requires_grad:
                with self._dispatch.paused(), made_at(callers_line(name)):
                    self._dispatch.gradients.note(tensor)
        return result

    def _note_literal(self, args: Sequence[Any], result: Tensor) -> None:
        if result.numel() == 1 and result.is_floating_point() and has_memory(result) and args:
            numbers = [leaf for _, leaf in leaves(args[0])]
            if len(numbers) == 1 and type(numbers[0]) in (int, float):
                with self._dispatch.paused(), made_at(callers_line("tensor")):
                    self._dispatch.tensors.note_literal(result, float(numbers[0]))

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
                    raise Untraceable(HOOK)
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


def _without_torchscripts_fusion() -> AbstractContextManager[None]:
    """Later releases have no TorchScript."""
    return torch.jit.optimized_execution(False) if hasattr(torch.jit, "optimized_execution") else nullcontext()


class _Tracer:
    def __init__(self, met: list[Constant]) -> None:
        self._trace = Trace()
        self.dispatch = Dispatch(self._trace, met, self._replaying)

    @contextmanager
    def _watching(self) -> Iterator[None]:
        with (
            sdpa_kernel(SDPBackend.MATH),
            _without_fused_layers(),
            _without_torchscripts_fusion(),
            _Functions(self.dispatch),
            self.dispatch,
        ):
            yield

    @contextmanager
    def _replaying(self, cotangent: Node) -> Iterator[None]:
        """A custom backward pass runs on zeros, so nothing that it takes from its cotangent into Python is true."""
        count = len(self._trace.guards)
        try:
            with self._watching():
                yield
        finally:
            for guard in self._trace.guards[count:]:
                if cotangent in in_order([guard.node]):
                    raise Untraceable(_BRANCHES, guard.source)

    def run(self, call: Callable[[], Any], tensors: Sequence[Tensor], inputs: Sequence[Node]) -> Trace:
        dispatch = self.dispatch
        for tensor, node in zip(tensors, inputs, strict=True):
            dispatch.tensors.bind_input(tensor, node)
            dispatch.gradients.start_at(tensor, node)
        with self._watching():
            returned = list(leaves(call()))
        ends = [*(leaf for _, leaf in returned if isinstance(leaf, torch.Tensor)), *tensors]
        for tensor in ends:
            dispatch.gradients.note(tensor)
        dispatch.gradients.check(ends)
        results = [(path, dispatch.read(leaf) if isinstance(leaf, torch.Tensor) else leaf) for path, leaf in returned]
        outputs_of(self._trace, results, inputs, list(map(dispatch.tensors.read, tensors)))
        dispatch.tensors.release()
        return self._trace


def _trace(call: Callable[[], Any], tensors: Sequence[Tensor], inputs: Sequence[Node]) -> Trace:
    def in_another_order(orders: Orders) -> Any:
        with constants.state_kept(tensors, first, []), orders:
            return mapped(lambda x: x.detach().clone() if isinstance(x, torch.Tensor) else x, call())

    met: list[Constant] = []
    tracer = _Tracer(met)
    first = constants.TracingPass(tracer.run(call, tensors, inputs), met)
    constants.check(first, tensors, lambda met: _Tracer(met).run(call, tensors, inputs))
    sort_outputs(first.trace, tracer.dispatch.orders.lanes, in_another_order)
    return first.trace


@cache
def _check_once() -> None:
    check_hooks(_trace)


def trace(call: Callable[[], Any], tensors: Sequence[Tensor], inputs: Sequence[Node]) -> Trace:
    """`call` uses these tensors, and `inputs` stand for them. It may be called several times."""
    _check_once()
    return _trace(call, tensors, inputs)
