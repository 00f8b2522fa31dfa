"""One call of a module, as a kernel, a reference and an example of its own."""

from collections.abc import Mapping, Sequence
from typing import Any

from conformance.libraries.caller import Function
from conformance.libraries.torch.layers.hooks import outputs_of, with_inputs
from conformance.libraries.torch.layers.pairing import PairedCall
from conformance.libraries.torch.layers.recording import ModuleCall, copied
from conformance.libraries.torch.tracing.tensors import Tensor


def _alone(call: ModuleCall, places: Sequence[str], dtypes: Mapping[str, Any]) -> Function:
    module = call.module  # its parameters are found in the closure

    def function(*tensors: Tensor) -> tuple[Tensor, ...]:
        # A model in fewer bits takes its inputs in them. The copies may be written into.
        like, made = call.inputs, dict[tuple[int, int], Tensor]()
        new = {
            place: made.setdefault((id(x), id(like[place])), x.to(like[place], copy=True))
            for place, x in zip(places, tensors, strict=True)
        }
        args, kwargs = with_inputs(module, copied(call.arguments), new)
        with call.surroundings():
            outputs = outputs_of(module(*args, **kwargs))
        return tuple(outputs[place].to(dtype) for place, dtype in dtypes.items())

    return function


def on_its_own(pair: PairedCall, outputs: Mapping[str, Any]) -> tuple[Function, Function, tuple[Tensor, ...]]:
    """The example has the values that the kernel's module got."""
    own, theirs = pair.own.inputs, pair.theirs.inputs
    example = tuple(
        own[place].to(theirs[place], copy=True).requires_grad_(place in pair.own.differentiated)
        for place in pair.shared
    )
    kernel, reference = (_alone(call, pair.shared, outputs) for call in (pair.own, pair.theirs))
    return kernel, reference, example
