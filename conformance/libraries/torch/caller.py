"""PyTorch's tensors and modules."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import reduce
from typing import Any

import torch

from conformance.backends import cpu
from conformance.backends.refusals import describe
from conformance.errors import InterpreterGap, UsageError
from conformance.formats import Array
from conformance.libraries.caller import Called, Function, FunctionCall, Leaf, Library, State, same_bits, steps_for
from conformance.libraries.reach import Named
from conformance.libraries.torch.modules.compiled import eagerly
from conformance.libraries.torch.modules.held import Held
from conformance.libraries.torch.modules.state import TorchState, module_of
from conformance.libraries.torch.switches import pinned, switches
from conformance.libraries.torch.tracing.modules import naming_modules
from conformance.libraries.torch.tracing.tensors import (
    Tensor,
    is_supported,
    strides_of,
    to_array,
    to_tensor,
    whole_storage,
)
from conformance.libraries.torch.tracing.tracer import trace
from conformance.libraries.torch.tracing.unordered import in_the_traced_order
from conformance.program.arrays.node import Node
from conformance.results import BackendInfo
from conformance.tracing.trace import Trace

__all__ = ["LIBRARY", "module_of"]


def _spoil(tensor: Tensor) -> None:
    """With NaN, or -1."""
    tensor.untyped_storage().fill_(0xFF)


def _placed(values: Array, leaf: Leaf, layout: str) -> Tensor:
    """A copy in the layout, or else with the example's strides. With a gradient it is no leaf, so it can be written."""
    like = leaf.original
    if strides_of(like).may_overlap and not layout and values is leaf.values:
        whole = whole_storage(like).clone()
        return (
            whole.as_strided(like.shape, like.stride(), like.storage_offset())
            .detach()
            .requires_grad_(leaf.has_gradient)
        )
    steps = steps_for(layout, like.shape) if layout or strides_of(like).may_overlap else like.stride()
    return _copy(to_tensor(values).to(like.device).requires_grad_(leaf.has_gradient), steps)


def _copy(source: Tensor, steps: Sequence[int]) -> Tensor:
    copy = torch.empty_strided(source.shape, steps, dtype=source.dtype, device=source.device)
    if copy.untyped_storage().nbytes() > copy.numel() * copy.element_size():
        _spoil(copy)
    return copy.copy_(source)


def _on_device(device: Any) -> AbstractContextManager[Any]:
    """Triton launches on the current device, wherever its tensors are."""
    switch = getattr(torch.get_device_module(device), "device", None) if device.index is not None else None
    return switch(device) if switch else nullcontext()


@contextmanager
def _surroundings(call: FunctionCall, reference: Function) -> Iterator[None]:
    # With no gradient to check, a module runs as for inference. A function may take gradients itself.
    has_gradients = any(leaf.has_gradient for leaf in call.leaves)
    is_enabled = has_gradients or (torch.is_grad_enabled() and module_of(reference) is None)
    # Autocast keeps its casts of weights, which would hide them from the trace, and other values from the kernel.
    torch.clear_autocast_cache()
    try:
        with (
            pinned(),
            torch.inference_mode(False),
            torch.set_grad_enabled(is_enabled),
            _on_device(call.leaves[0].original.device),
        ):
            yield
    finally:
        torch.clear_autocast_cache()


def _arguments(call: FunctionCall) -> list[Tensor]:
    pairs = zip(call.leaves, call.values, strict=True)
    return [_placed(values, leaf, call.layout if leaf.is_varied else "") for leaf, values in pairs if leaf.argument]


def _updated(side: Sequence[Held], before: Array) -> Tensor:
    """Of the tensors that stand for one of the reference's, the one that the call has changed."""
    return next((held.current for held in side if not same_bits(to_array(held.current), before)), side[0].current)


@contextmanager
def _spoiling_new_memory(function: Function, like: Sequence[Tensor]) -> Iterator[None]:
    for tensor in [torch.empty_like(tensor) for tensor in list(like) * 4]:  # freed at once, for the kernel to get
        _spoil(tensor)
    # In this mode `torch.empty` gives NaN. Compiled code would only be compiled again.
    enabled, warn_only = (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    if not (enabled or hasattr(function, "_torchdynamo_orig_callable") or hasattr(function, "_orig_mod")):
        torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*deterministic")
            yield
    finally:
        torch._C._set_deterministic_algorithms(enabled, warn_only=warn_only)


class TorchLibrary(Library):
    name = "torch"

    def is_array(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor)

    def wants_gradient(self, array: Any) -> bool:
        return bool(array.requires_grad)

    def to_numpy(self, value: Any) -> Array:
        if not isinstance(value, torch.Tensor):
            return super().to_numpy(value)
        if not is_supported(value):
            raise UsageError(
                f"a {type(value).__name__} of {value.dtype} with the layout {value.layout} is not supported"
            )
        return to_array(value)

    def info(self, array: Any) -> BackendInfo:
        name_of = getattr(torch.get_device_module(array.device), "get_device_name", None)
        return BackendInfo(
            version=str(torch.__version__),
            device=array.device.type,
            device_name=name_of(array.device) if name_of else "",
            cpu_path=cpu.normalise(torch.backends.cpu.get_cpu_capability()),
            settings=switches(array.device.type),
        )

    def state(self, reference: Function, others: Sequence[Named], call: FunctionCall) -> State:
        call = replace(call, leaves=[replace(leaf, has_gradient=leaf.original.requires_grad) for leaf in call.leaves])
        with _surroundings(call, reference), eagerly():
            given = _arguments(call)
            return TorchState(reference, others, lambda: call.apply(reference, given), given)

    @contextmanager
    def _sides(self, function: Function, call: FunctionCall, reference: Function) -> Iterator[list[list[Held]]]:
        """For each leaf, the tensors that stand for it. They are put back afterwards."""
        assert isinstance(call.state, TorchState)
        with _surroundings(call, reference), call.state.holding(function, call) as held:
            yield [*([Held("", "", x)] for x in _arguments(call)), *held]

    @contextmanager
    def tensors(self, function: Function, call: FunctionCall, reference: Function) -> Iterator[list[Tensor]]:
        """One for each leaf, for a call that is watched."""
        with self._sides(function, call, reference) as sides, eagerly():
            yield [side[0].tensor for side in sides]

    def trace(self, reference: Function, call: FunctionCall, inputs: Sequence[Node]) -> Trace:
        assert call.state
        first_held = len(call.leaves) - len(call.state.arrays)
        updated = [first_held + at for at in call.state.updated]

        def run() -> Any:
            returned = call.apply(reference, tensors)
            for at in updated:
                sides[at][0].write_replacement()
            return returned

        with self._sides(reference, call, reference) as sides, eagerly(), naming_modules(module_of(reference)):
            tensors = [held.tensor for (held,) in sides]
            found = trace(run, tensors, inputs)
        # Tensors that share their memory look written when one of them is.
        for at in [at for at in found.written if at >= first_held and at not in updated]:
            found.written.remove(at)
            del found.outputs[f"written {at}"]
        return found

    def call(self, function: Function, call: FunctionCall, reference: Function) -> Called:
        assert isinstance(call.state, TorchState)
        with self._sides(function, call, reference) as sides, call.state.watching_buffers() as spoiled:
            tensors = [side[0].tensor for side in sides]
            given = [
                (leaf, x, values)
                for leaf, x, values in zip(call.leaves, tensors, call.values, strict=True)
                if leaf.argument
            ]
            # Taken now, since writing into a tensor gives it another place in autograd's graph.
            edges = [
                (at, torch.autograd.graph.get_gradient_edge(held.tensor))
                for at, (leaf, side) in enumerate(zip(call.leaves, sides, strict=True))
                for held in side
                if leaf.has_gradient and held.tensor.requires_grad
            ]
            with _spoiling_new_memory(function, [x for _, x, _ in given]) if call.spoils_memory else nullcontext():
                ran = call.run(function, tensors)
                for at in call.written:
                    tensors[at] = _updated(sides[at], call.values[at])
                outputs = in_the_traced_order(call.select(ran, tensors), call.outputs, call.unordered)
                called = Called(list(map(self.output, outputs)))
                if call.cotangents and len(outputs) == len(call.outputs):
                    self._backward(outputs, edges, call, called)
            called.changed += [leaf.name for leaf, x, values in given if not same_bits(to_array(x), values)]
        called.spoiled = spoiled
        return called

    def _backward(
        self, outputs: Sequence[Any], edges: list[tuple[int, Any]], call: FunctionCall, called: Called
    ) -> None:
        live = {at: outputs[at] for at in call.cotangents if self.is_array(outputs[at]) and outputs[at].requires_grad}
        called.detached = [at for at in call.cotangents if at not in live] if live else []
        if not live or not edges or any(y.shape != call.cotangents[at].shape for at, y in live.items()):
            return
        sources = [to_tensor(call.cotangents[at]).to(y.device, y.dtype) for at, y in live.items()]
        cotangents = [_copy(source, steps_for(call.layout, source.shape)) for source in sources]
        try:
            found = torch.autograd.grad(list(live.values()), [edge for _, edge in edges], cotangents, allow_unused=True)
            parts: dict[int, list[Tensor]] = {}
            for (at, _), gradient in zip(edges, found, strict=True):
                if gradient is not None:
                    parts.setdefault(at, []).append(gradient.to_dense())
            called.gradients = {at: to_array(reduce(torch.add, each)) for at, each in parts.items()}
        except InterpreterGap:
            raise
        except (Exception, SystemExit) as error:
            called.backward_error = describe(error)
        if not all(map(torch.equal, sources, cotangents)):
            called.changed.append("its cotangent")


LIBRARY = TorchLibrary()
