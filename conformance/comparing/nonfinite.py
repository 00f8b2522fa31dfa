"""Judges a call with one NaN by where it comes out. Its values say nothing that the other calls do not."""

from dataclasses import replace

import numpy as np

from conformance.comparing.answers import AnswerFault
from conformance.comparing.calls import PlannedCall, Setting
from conformance.comparing.reference import TracedReference
from conformance.comparing.replies import Caller, Reply
from conformance.formats import Array, format_of


def _fault(got: Array, own: Array) -> str:
    """`own` is the reference's. It may spread a NaN further than the maths does, so any part of that will do."""
    is_nan, is_finite = np.isnan(own), np.isfinite(got)
    if not is_nan.any():
        return ""
    if is_finite[is_nan].all():
        return f"the NaN vanishes: the reference has it in {is_nan.sum():,} element(s), and the kernel in none of them"
    if own.ndim < 2:
        return ""
    reached = np.isfinite(own).reshape(len(own), -1).all(-1) & ~is_finite.reshape(len(own), -1).all(-1)
    return (
        f"the NaN reaches {reached.sum():,} index(es) of the first axis that do not depend on it"
        if reached.any()
        else ""
    )


def judge_by_nan(setting: Setting, reference: TracedReference, caller: Caller, reply: Reply) -> None:
    """Turns the reply's answers into faults, or drops them."""
    answers, reply.answers = reply.answers, []
    for answer in answers:
        own, shape = caller.as_written()[answer.quantity], reference.results[answer.quantity].shape
        if own is not None and format_of(own.dtype).inexact:
            with np.errstate(all="ignore"):
                message = _fault(answer.got.reshape(shape), own.reshape(shape))
            if message and _depends(setting, reference, reply.call, answer.quantity):
                reply.faults[answer.quantity] = AnswerFault("nonfinite", message)


def _depends(setting: Setting, reference: TracedReference, call: PlannedCall, quantity: int) -> bool:
    """On the element with the NaN. The reference may only multiply it by a mask's zero."""
    ((at, x),) = call.variant.changed.items()
    finite, answers = x[~np.isnan(x)], set()
    for value in (finite.min(), finite.max()):
        variant = replace(call.variant, changed={at: np.where(np.isnan(x), value, x)})
        own = Caller(setting, reference, replace(call, variant=variant)).as_written()[quantity]
        answers.add(None if own is None else (own + own.dtype.type(0)).tobytes())
    return len(answers) > 1
