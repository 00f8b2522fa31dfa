"""Judges a call with one NaN by where it comes out. Its values say nothing that the other calls do not."""

import numpy as np

from conformance.comparing.answers import AnswerFault
from conformance.comparing.replies import Reply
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


def judge_by_nan(reply: Reply, own: list[Array | None], shapes: list[tuple[int, ...]]) -> None:
    """Turns the reply's answers into faults, or drops them. The lists are by quantity."""
    for answer in reply.answers:
        theirs, shape = own[answer.quantity], shapes[answer.quantity]
        if theirs is not None and format_of(theirs.dtype).inexact:
            with np.errstate(all="ignore"):
                if message := _fault(answer.got.reshape(shape), theirs.reshape(shape)):
                    reply.faults[answer.quantity] = AnswerFault("nonfinite", message)
    reply.answers = []
