"""Sorts what a call gave into values to judge, and faults of the call itself."""

from dataclasses import dataclass

import numpy as np

from conformance.comparing.reference import ComparedQuantity, TracedReference
from conformance.formats import FORMATS, Array, Format
from conformance.libraries.caller import Called
from conformance.results import Check

_FORWARD_ONLY = "; if the kernel is not meant to have gradients, check only `forward`"
ONLY_SOME = "if the kernel is not meant to give them all, name the outputs to judge with --outputs"


@dataclass(frozen=True)
class AnswerFault:
    kind: str
    message: str


NOT_MADE = AnswerFault("not made", "")


def _detached(positions: list[int], reference: TracedReference) -> str:
    paths = list(reference.trace.outputs)
    keys = [int(path) if path.isdecimal() else path for at, path in enumerate(paths) if at not in positions]
    option = f"outputs={tuple(keys)!r} (--outputs {','.join(map(str, keys))})"
    return (
        f"output {' and '.join(paths[at] for at in positions)} has no gradient in the kernel, and has one in the "
        f"reference\nif it is only a metric, judge the rest with {option}"
    )


def narrower_outputs(called: Called | AnswerFault, reference: TracedReference, given: set[Format]) -> dict[int, Format]:
    """Those that the reference leaves in a wide dtype, and that the kernel rounds to one that it was `given`.

    References often keep float32 or float64 to the end, and their tests round them.
    """
    outputs = list(reference.trace.outputs.values())
    if isinstance(called, AnswerFault) or len(called.outputs) != len(outputs):
        return {}
    found = ((at, FORMATS.get(x.dtype.name)) for at, x in enumerate(called.outputs) if isinstance(x, np.ndarray))
    return {at: fmt for at, fmt in found if fmt and fmt in narrower_formats(outputs[at].fmt, given)}


def narrower_formats(wide: Format, given: set[Format]) -> set[Format]:
    """Float32 stands for float64 only if no argument has that."""
    if wide.kind != "float":
        return set()
    return {
        fmt for fmt in given if 8 < fmt.bits < wide.bits and fmt.kind == "float" and (fmt.narrow or wide not in given)
    }


def answer_for(
    quantity: ComparedQuantity, called: Called | AnswerFault, reference: TracedReference
) -> tuple[Array | None, AnswerFault | None]:
    """The flat values, if they can be judged, and what else is wrong."""
    if isinstance(called, AnswerFault):
        return None, called
    outputs = list(reference.trace.outputs.values())
    if len(called.outputs) != len(outputs):
        count, wanted_count = (len(each) - len(reference.trace.written) for each in (called.outputs, outputs))
        advice = f"; {ONLY_SOME}" if 0 < count < wanted_count else ""
        return None, AnswerFault("shape", f"gave {count} output(s), not {wanted_count}{advice}")
    wanted = reference.model.program.outputs[reference.quantities.index(quantity)]
    if quantity.check == Check.FORWARD:
        got = called.outputs[quantity.position]
    elif called.backward_error:
        return None, AnswerFault("exception", f"{called.backward_error} (in the backward pass{_FORWARD_ONLY})")
    elif misshapen := [at for at in reference.cotangents if np.shape(called.outputs[at]) != outputs[at].shape]:
        return None, AnswerFault("shape", f"output {misshapen[0]} has the wrong shape, so no gradient was taken")
    elif detached := [at for at in called.detached if at in reference.differentiated]:
        return None, AnswerFault("no_gradient", _detached(detached, reference))
    elif (got := called.gradients.get(quantity.position)) is None:
        if wanted.exact_value is None:
            advice = "" if any(x is not None for x in called.gradients.values()) else _FORWARD_ONLY
            return None, AnswerFault(
                "no_gradient", f"the reference has a gradient for {quantity.name}, and the kernel has none{advice}"
            )
        got = np.zeros(wanted.shape, wanted.fmt.dtype)
    if not isinstance(got, np.ndarray):  # a Python number has no dtype to get wrong
        got = wanted.fmt.array(got) if wanted.fmt.inexact or not isinstance(got, float) else np.asarray(got)
    if got.shape != wanted.shape:
        return None, AnswerFault("shape", f"gave the shape {got.shape}, not {wanted.shape}")
    if got.dtype == wanted.fmt.dtype:
        return got.reshape(-1), None
    fault, given = AnswerFault("dtype", f"gave {got.dtype.name}, not {wanted.fmt.name}"), FORMATS.get(got.dtype.name)
    if (
        given
        and given.kind == wanted.fmt.kind
        and given.bits <= wanted.fmt.bits
        and given == reference.precision.works_in
    ):
        return got.astype(wanted.fmt.dtype).reshape(-1), None
    # Libraries differ in the width of their indices.
    is_integer = called.is_foreign and given and given.kind == wanted.fmt.kind == "int"
    if is_integer and np.array_equal(converted := got.astype(wanted.fmt.dtype), got):
        return converted.reshape(-1), None
    if given and given.kind == wanted.fmt.kind and given.inexact and given.bits > wanted.fmt.bits:
        return wanted.fmt.array(given.widen(got)).reshape(-1), fault
    return None, fault
