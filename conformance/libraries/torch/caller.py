"""PyTorch's tensors and modules."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import torch

from conformance.backends import cpu
from conformance.backends.refusals import describe
from conformance.errors import InterpreterGap, UsageError
from conformance.formats import Array
from conformance.libraries.caller import Called, Function, FunctionCall, Leaf, Library, State, same_bits
from conformance.libraries.reach import Named
from conformance.libraries.torch import dry_run, truth_device
from conformance.libraries.torch.memory import Guards, spoiling_new_memory
from conformance.libraries.torch.modules.compiled import eagerly
from conformance.libraries.torch.modules.held import Held, Holdings
from conformance.libraries.torch.modules.state import TorchState, module_of
from conformance.libraries.torch.switches import pinned, switches
from conformance.libraries.torch.tracing.modules import naming_modules
from conformance.libraries.torch.tracing.tensors import (
    Tensor,
    has_memory,
    is_supported,
    strides_of,
    to_array,
    to_tensor,
    whole_storage,
)
from conformance.libraries.torch.tracing.tracer import trace
from conformance.libraries.torch.tracing.unordered import in_the_traced_order
from conformance.libraries.triton.launches import Launches, watching
from conformance.libraries.ways import COTANGENTS, FORWARD_ONLY, FRONT_GUARD, SLICED, steps_for
from conformance.program.arrays.devices.device import Device
from conformance.program.arrays.node import Node
from conformance.results import BackendInfo
from conformance.tracing.trace import Trace

__all__ = ["LIBRARY", "module_of"]


def _placed(values: Array, leaf: Leaf, layout: str, guards: Guards | None) -> Tensor:
    """A copy in the layout, or else with the example's strides. With a gradient it is no leaf, so it can be written."""
    like, overlaps = leaf.original, strides_of(leaf.original).may_overlap
    if overlaps and not layout and values is leaf.values:
        view = whole_storage(like).clone().as_strided(like.shape, like.stride(), like.storage_offset())
        return view.detach().requires_grad_(leaf.has_gradient)
    steps = like.stride()
    if layout or overlaps or values.shape != like.shape:
        steps = steps_for(layout, values.shape, () if overlaps or like.is_contiguous() else steps)
    source = to_tensor(values).to(like.device).requires_grad_(leaf.has_gradient)
    if guards:
        return guards.copy(leaf.name, source, steps, FRONT_GUARD if layout == SLICED else 0, leaf.values.nbytes)
    return torch.empty_strided(source.shape, steps, dtype=source.dtype, device=source.device).copy_(source)


def _on_device(device: Any) -> AbstractContextManager[Any]:
    """Triton launches on the current device, wherever its tensors are."""
    switch = getattr(torch.get_device_module(device), "device", None) if device.index is not None else None
    return switch(device) if switch else nullcontext()


@contextmanager
def _surroundings(call: FunctionCall, reference: Function) -> Iterator[None]:
    # With no gradient to check, a module runs as for inference. A function may take gradients itself.
    has_gradients = any(leaf.has_gradient for leaf in call.leaves)
    is_enabled = has_gradients or (
        torch.is_grad_enabled() and module_of(reference) is None and call.way != FORWARD_ONLY
    )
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


def _arguments(call: FunctionCall, guards: Guards | None = None) -> list[Tensor]:
    return [
        _placed(values, leaf, call.way.layout_of(at, is_varied=leaf.is_varied), guards)
        for at, (leaf, values) in enumerate(zip(call.leaves, call.values, strict=True))
        if leaf.argument
    ]


@contextmanager
def _frozen(tensors: Sequence[Tensor]) -> Iterator[None]:
    chosen = [tensor.requires_grad_(False) for tensor in tensors if tensor.requires_grad and tensor.is_leaf]
    try:
        yield
    finally:
        for tensor in chosen:
            tensor.requires_grad_(True)


def _overlap(x: Tensor, y: Any) -> bool:
    return (
        isinstance(y, torch.Tensor) and has_memory(y) and y.numel() > 0 and x.untyped_storage() is y.untyped_storage()
    )


def _updated(side: Sequence[Held], before: Array) -> Tensor:
    """Of the tensors that stand for one of the reference's, the one that the call has changed."""
    return next((held.current for held in side if not same_bits(to_array(held.current), before)), side[0].current)


class TorchLibrary(Library):
    name = "torch"

    def is_array(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor)

    def array(self, values: Array) -> Any:
        return to_tensor(values).to(torch.get_default_device())

    def no_state(self) -> State:
        return TorchState(lambda: None, (), lambda: None, [])

    def device_of(self, arrays: Sequence[Any]) -> Device | None:
        names = (x.device for x in arrays if isinstance(x, torch.Tensor) and x.device.type in truth_device.TYPES)
        return next(map(truth_device.TorchDevice, names), None)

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

    def has_layers(self, function: Function) -> bool:
        return len(Holdings([("", function)]).modules) > 1

    def state(self, reference: Function, others: Sequence[Named], call: FunctionCall) -> State:
        call = replace(call, leaves=[replace(leaf, has_gradient=leaf.original.requires_grad) for leaf in call.leaves])
        with _surroundings(call, reference), eagerly():
            given = _arguments(call)
            return TorchState(reference, others, lambda: call.apply(reference, given), given)

    @contextmanager
    def _sides(
        self, function: Function, call: FunctionCall, reference: Function, guards: Guards | None = None
    ) -> Iterator[list[list[Held]]]:
        """For each leaf, the tensors that stand for it. They are put back afterwards."""
        assert isinstance(call.state, TorchState)
        with _surroundings(call, reference), call.state.holding(function, call) as held:
            yield [*([Held("", "", x)] for x in _arguments(call, guards)), *held]

    @contextmanager
    def tensors(self, function: Function, call: FunctionCall, reference: Function) -> Iterator[list[Tensor]]:
        """One for each leaf, for a call that is watched."""
        with self._sides(function, call, reference) as sides, eagerly():
            yield [side[0].tensor for side in sides]

    def accepts(self, reference: Function, call: FunctionCall) -> bool:
        answer = None
        if call.leaves[0].original.device.type == "cpu" and any(x.size > dry_run.LARGE for x in call.values):
            with self.tensors(reference, call, reference) as tensors:
                arguments = [x for leaf, x in zip(call.leaves, tensors, strict=True) if leaf.argument]
                answer = dry_run.returns(partial(call.run, reference, tensors), arguments)
        return super().accepts(reference, call) if answer is None else answer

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
        state, way, guards = call.state, call.way, Guards()
        assert isinstance(state, TorchState)
        launches = Launches(way.is_backward, way.configuration, guards.usable, call.most_accesses)
        unasked = [
            at
            for at, x in enumerate(call.leaves)
            if x.has_gradient and not (way.gradients is None or at in way.gradients)
        ]
        call = replace(
            call, leaves=[replace(x, has_gradient=False) if at in unasked else x for at, x in enumerate(call.leaves)]
        )
        with (
            self._sides(function, call, reference, guards) as sides,
            state.watching_buffers() as spoiled,
            _frozen([held.tensor for at in unasked if way.gradients for held in sides[at]]),
            watching(launches),
        ):
            called = self._both_passes(function, call, sides, guards)
            called.strays, called.configurations = [*launches.strays, *guards.strays()], launches.configurations
        called.spoiled, called.accesses = spoiled, launches.accesses
        return called

    def _both_passes(self, function: Function, call: FunctionCall, sides: list[list[Held]], guards: Guards) -> Called:
        tensors = [side[0].tensor for side in sides]
        given = {leaf.name: x for leaf, x in zip(call.leaves, tensors, strict=True) if leaf.argument}

        def changed() -> list[str]:
            pairs = zip(given.items(), call.values, strict=False)
            return [name for (name, x), values in pairs if not same_bits(to_array(x), values)]

        # Taken now, since writing into a tensor gives it another place in autograd's graph.
        edges = [
            (at, torch.autograd.graph.get_gradient_edge(held.tensor))
            for at, (leaf, side) in enumerate(zip(call.leaves, sides, strict=True))
            for held in side
            if leaf.has_gradient and held.tensor.requires_grad
        ]
        with spoiling_new_memory(function, list(given.values()), guards) if call.way.spoils_memory else nullcontext():
            ran = call.run(function, tensors)
            if call.way.is_interrupted:
                call.run(function, _arguments(call.interruption))
            for at in call.written:
                tensors[at] = _updated(sides[at], call.values[at])
            outputs = call.select(ran, tensors)
            aliases = {(at, name) for at, y in enumerate(outputs) for name, x in given.items() if _overlap(x, y)}
            outputs = in_the_traced_order(outputs, call.outputs, call.unordered)
            called = Called(list(map(self.output, outputs)), changed=changed(), aliases=aliases)
            called.is_native = self.are_native(outputs)
            if call.cotangents and len(outputs) == len(call.outputs):
                self._backward(outputs, edges, call, called, guards)
                called.changed_later += [name for name in changed() if name not in called.changed]
        return called

    def _backward(
        self, outputs: Sequence[Any], edges: list[tuple[int, Any]], call: FunctionCall, called: Called, guards: Guards
    ) -> None:
        live = {at: outputs[at] for at in call.cotangents if self.is_array(outputs[at]) and outputs[at].requires_grad}
        called.detached = [at for at in call.cotangents if at not in live] if live else []
        if not live or not edges or any(y.shape != call.cotangents[at].shape for at, y in live.items()):
            return
        sources = [to_tensor(call.cotangents[at]).to(y.device, y.dtype) for at, y in live.items()]
        cotangents = [_cotangent(source, call, guards) for source in sources]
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
            called.changed_later.append("its cotangent")


def _cotangent(source: Tensor, call: FunctionCall, guards: Guards) -> Tensor:
    if call.expands_cotangents and source.numel():
        return guards.copy("its cotangent", source.flatten()[0], (), room=source.nbytes).expand(source.shape)
    layout = call.way.layout_of(COTANGENTS, is_varied=True)
    return guards.copy("its cotangent", source, steps_for(layout, source.shape))


LIBRARY = TorchLibrary()
