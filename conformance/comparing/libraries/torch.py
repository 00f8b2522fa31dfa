"""PyTorch's tensors and modules."""

import inspect
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch

from conformance.backends import cpu
from conformance.comparing.libraries.base import Call, Called, Function, Leaf, Library, same_bits, steps_for
from conformance.errors import UsageError
from conformance.formats import Array
from conformance.program.arrays.node import Node
from conformance.results import BackendInfo
from conformance.tracing.containers import leaves
from conformance.tracing.torch.modules import naming_modules
from conformance.tracing.torch.tensors import Tensor, is_supported, strides_of, to_array, to_tensor, whole_storage
from conformance.tracing.torch.tracer import trace
from conformance.tracing.trace import Trace


def module_of(function: Function | None) -> Any:
    """The module that it is, or is a method of."""
    owner = getattr(function, "__self__", function)
    return getattr(owner, "_orig_mod", owner) if isinstance(owner, torch.nn.Module) else None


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


def _modules_behind(function: Function) -> list[Any]:
    """Its own, or those that a lambda or a partial names."""
    named = [module_of(function), *getattr(function, "args", ()), module_of(getattr(function, "func", None))]
    if inspect.isfunction(function):
        with suppress(ValueError):  # a variable that has no value yet
            variables = inspect.getclosurevars(function)
            named += [*variables.nonlocals.values(), *variables.globals.values()]
    return [each for each in named if isinstance(each, torch.nn.Module)]


@contextmanager
def _state_kept(functions: Sequence[Function], parameters: Sequence[Tensor]) -> Iterator[None]:
    """A call must leave the user's modules as they were, with their running statistics."""
    buffers = [x for function in functions for module in _modules_behind(function) for x in module.buffers()]
    saved = [(x, x.detach().clone()) for x in dict.fromkeys([*parameters, *buffers]) if not x.is_inference()]
    try:
        yield
    finally:
        for tensor, values in saved:
            tensor.data.copy_(values)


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


class Torch(Library):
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
        )

    def parameters(self, function: Function) -> dict[str, Any]:
        return dict(module.named_parameters()) if (module := module_of(function)) is not None else {}

    def buffers(self, function: Function) -> dict[str, Any]:
        named = module.named_buffers() if (module := module_of(function)) is not None and not module.training else ()
        return {name: x for name, x in named if is_supported(x) and x.is_floating_point()}

    def _counterparts(self, function: Function, reference: Function) -> list[Tensor | None]:
        """For each of the reference's parameters: by name, else by order. A plain function may use those very ones."""
        theirs, own = self.parameters(reference), self.parameters(function)
        if not own:
            return list(theirs.values())
        if set(theirs) - set(own) and [x.shape for x in own.values()] == [x.shape for x in theirs.values()]:
            return list(own.values())
        return [own[name] if name in own and own[name].shape == x.shape else None for name, x in theirs.items()]

    @contextmanager
    def tensors(self, function: Function, call: Call, reference: Function) -> Iterator[list[Tensor | None]]:
        """One for each leaf. Parameters are the module's own, and hold a replay's values for as long as it runs."""
        pairs, parameters = list(zip(call.leaves, call.values, strict=True)), self._counterparts(function, reference)
        was_enabled = torch.is_grad_enabled()
        with (
            torch.inference_mode(False),
            # With no gradient to check, a module runs as for inference. A function may take gradients itself.
            torch.set_grad_enabled(any(leaf.has_gradient for leaf in call.leaves) or (was_enabled and not parameters)),
            _state_kept([function, reference], [x for x in parameters if x is not None]),
        ):
            tensors = [_placed(values, leaf, call.layout * leaf.is_varied) for leaf, values in pairs if leaf.argument]
            for parameter, (leaf, values) in zip(parameters, pairs[len(tensors) :], strict=True):
                if parameter is not None and values is not leaf.values:
                    parameter.data.copy_(to_tensor(values))
            yield [*tensors, *parameters]

    def trace(self, reference: Function, call: Call, inputs: Sequence[Node]) -> Trace:
        with self.tensors(reference, call, reference) as tensors, naming_modules(module_of(reference)):
            return trace(lambda: call.apply(reference, tensors), tensors, inputs)

    def call(self, function: Function, call: Call, reference: Function) -> Called:
        with self.tensors(function, call, reference) as tensors:
            given = [
                (leaf, x, values)
                for leaf, x, values in zip(call.leaves, tensors, call.values, strict=True)
                if leaf.argument
            ]
            # Taken now, since writing into a tensor gives it another place in autograd's graph.
            edges = {
                at: torch.autograd.graph.get_gradient_edge(x)
                for at, (leaf, x) in enumerate(zip(call.leaves, tensors, strict=True))
                if leaf.has_gradient and x is not None and x.requires_grad
            }
            with _spoiling_new_memory(function, [x for _, x, _ in given]) if call.spoils_memory else nullcontext():
                outputs = call.select(list(leaves(call.apply(function, tensors))), tensors)
                called = Called(list(map(self.output, outputs)))
                if call.cotangents and len(outputs) == len(call.outputs):
                    self._backward(outputs, edges, call, called)
            called.changed += [leaf.name for leaf, x, values in given if not same_bits(to_array(x), values)]
        return called

    def _backward(self, outputs: Sequence[Any], edges: dict[int, Any], call: Call, called: Called) -> None:
        live = {at: outputs[at] for at in call.cotangents if self.is_array(outputs[at]) and outputs[at].requires_grad}
        if not live or not edges or any(y.shape != call.cotangents[at].shape for at, y in live.items()):
            return
        sources = [to_tensor(call.cotangents[at]).to(y.device, y.dtype) for at, y in live.items()]
        cotangents = [_copy(source, steps_for(call.layout, source.shape)) for source in sources]
        try:
            found = torch.autograd.grad(list(live.values()), list(edges.values()), cotangents, allow_unused=True)
            called.gradients = {
                at: None if x is None else to_array(x.to_dense()) for at, x in zip(edges, found, strict=True)
            }
        except Exception as error:
            called.backward_error = error
        if not all(map(torch.equal, sources, cotangents)):
            called.changed.append("its cotangent")


LIBRARY = Torch()
