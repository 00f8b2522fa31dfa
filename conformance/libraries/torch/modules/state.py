"""The tensors of a PyTorch reference that are judged beside its arguments, and the kernel's that stand for them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from conformance.inputs.harder import is_constant
from conformance.libraries.caller import Function, FunctionCall, Pairing, State, same_bits
from conformance.libraries.reach import Named
from conformance.libraries.torch.modules.held import Held, Holdings
from conformance.libraries.torch.modules.pairing import counterparts
from conformance.libraries.torch.modules.saved import kept
from conformance.libraries.torch.modules.survey import survey
from conformance.libraries.torch.tracing.tensors import Tensor, strides_of, to_array, to_tensor


def module_of(function: Function | None) -> Any:
    """The module that it is, or is a method of."""
    owner = getattr(function, "__self__", function)
    return getattr(owner, "_orig_mod", owner) if isinstance(owner, torch.nn.Module) else None


class TorchState(State):
    def __init__(self, reference: Function, objects: Sequence[Named], call: Callable[[], Any], given: list[Tensor]):
        """`objects` are the arguments that are no arrays. `call` calls the reference, with the tensors `given`."""
        self._reference, self._objects = reference, objects
        self._theirs, self._own = Holdings([("", reference), *objects]), Holdings()
        used, changed = survey(call, self._theirs, given)
        module = module_of(reference)
        wanted = {id(x) for x in (module.parameters() if module is not None else ())}
        wanted |= {id(held.tensor) for held in used if held.tensor.requires_grad}
        # Any other tensor is a constant, unless it is updated, or has to be varied to show whether it is used.
        constant = [held for held in used if _is_constant(held.tensor)]
        wanted |= {id(held.tensor) for held in (*changed, *constant) if not strides_of(held.tensor).may_overlap}
        # Frozen parameters are moved a little, which is all that can be moved where the arguments are integers.
        frozen = [x for x in used if _is_weight(x.tensor) and id(x.tensor) not in wanted]
        self._held = _without_aliases([held for key, held in self._theirs.tensors.items() if key in wanted])
        storages = {held.tensor.untyped_storage() for held in self._held}
        self._held += [held for held in frozen if held.tensor.untyped_storage() not in storages]
        self._used = {*self._held, *used}
        buffers = {held.name for held in self._theirs.tensors.values() if held.is_buffer}
        self._left_alone = buffers - {held.name for held in changed}
        self._buffers: list[Held] = []  # the kernel's of those names
        self._counterparts: list[list[Held]] = [[] for _ in self._held]
        self.arrays = [(held.path, held.tensor) for held in self._held]
        self.updated = [at for at, held in enumerate(self._held) if held in changed]

    def pair(self, kernel: Function) -> Pairing:
        self._own = Holdings([("", kernel), *self._objects])
        theirs = [held for held in self._theirs.tensors.values() if held in self._used]
        found = counterparts(theirs, list(self._own.tensors.values()))
        # It may get at the reference's own tensor in a way that its code does not show.
        self._counterparts = [found[held] or [held] for held in self._held]
        self._buffers = [x for x in self._own.tensors.values() if x.is_buffer and x.name in self._left_alone]
        differing = [
            at
            for at, held in enumerate(self._held)
            if not all(
                _holds_the_same(*sorted((x.tensor, held.tensor), key=torch.Tensor.element_size)) for x in found[held]
            )
        ]
        unpaired = [at for at, held in enumerate(self._held) if not found[held]]
        return Pairing(unpaired, differing)

    @contextmanager
    def holding(self, function: Function, call: FunctionCall) -> Iterator[list[list[Held]]]:
        """For each of `arrays`, those that the function has. They hold the call's values for as long as it runs."""
        is_reference = function is self._reference
        sides = [[held] for held in self._held] if is_reference else self._counterparts
        pairs = [(leaf, values) for leaf, values in zip(call.leaves, call.values, strict=True) if not leaf.argument]
        # Against a reference that has no state, whatever a kernel keeps from call to call is left to show.
        with kept(self._theirs, *([self._own] if self.updated else [])) as saved:
            for side, (leaf, values) in zip(sides, pairs, strict=True):
                if values is not leaf.values and not same_bits(values, leaf.values):
                    saved.add_tensors(held.tensor for held in side)
                    for held in side:
                        _fill(held.tensor, to_tensor(values))
            yield sides

    @contextmanager
    def watching_buffers(self) -> Iterator[list[str]]:
        """The list then names the kernel's buffers that were changed, although the reference leaves its own alone."""
        before, spoiled = [held.current.clone() for held in self._buffers], list[str]()
        yield spoiled
        spoiled += [x.path for x, old in zip(self._buffers, before, strict=True) if not _holds_the_same(old, x.current)]


def _without_aliases(candidates: Sequence[Held]) -> list[Held]:
    """Another view of a parameter, as `weight.data` or `weight.T` is, follows it. Parameters may share one buffer."""
    parameters = {held for held in candidates if held.tensor.is_leaf and held.tensor.requires_grad}
    storages = {held.tensor.untyped_storage() for held in parameters}
    return [held for held in candidates if held in parameters or held.tensor.untyped_storage() not in storages]


def _is_weight(tensor: Tensor) -> bool:
    return isinstance(tensor, torch.nn.Parameter) and tensor.is_floating_point() and not strides_of(tensor).may_overlap


def _is_constant(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and is_constant(to_array(tensor))


def _holds_the_same(a: Tensor, b: Tensor) -> bool:
    return a is b or same_bits(to_array(a), to_array(b.to(a.dtype)))


def _fill(tensor: Tensor, values: Tensor) -> None:
    """An expanded tensor cannot be written into, so it gets other memory."""
    if strides_of(tensor).may_overlap:
        tensor.data = values.to(tensor)
    else:
        with torch.inference_mode(tensor.is_inference()):
            tensor.data.copy_(values)
