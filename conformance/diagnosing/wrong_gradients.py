"""Holds custom gradients to the derivatives of their forward passes, with no rounding on either side."""

import math
from collections.abc import Iterator

import numpy as np

from conformance.diagnosing.attempt import Attempt
from conformance.diagnosing.blame import MOST_BLAMED
from conformance.diagnosing.causes import Cause, blame_of
from conformance.diagnosing.conditioning import norm
from conformance.diagnosing.custom_gradients import custom_calls
from conformance.inputs.draws import Draws
from conformance.program.arrays.node import Source
from conformance.results import Check

# A backward pass may stop an iteration early, or have a constant of few digits. Float64 must keep half of its bits.
LEAST_ERROR = 1e-4
_NUDGE = 2.0**-20


def wrong_gradients(attempt: Attempt) -> Iterator[tuple[int, Attempt]]:
    """Each gradient that is wrong, with the attempt whose truth shows it."""
    if (derived := attempt.held_to_derivatives(custom_calls(attempt.outputs))) is not attempt:
        for at, quantity in enumerate(attempt.reference.quantities):
            if quantity.check == Check.GRAD and _differ(attempt, derived, at) and derived.verdicts[at].fails:
                yield at, derived


def _differ(attempt: Attempt, derived: Attempt, at: int) -> bool:
    custom, derivative = attempt.conditioning.truths[at].value, derived.conditioning.truths[at].value
    verdict = derived.conditioning.judge(at, np.where(np.isfinite(custom), custom, derivative))
    least = min(LEAST_ERROR, math.sqrt(attempt.conditioning.truths[at].fmt.eps))
    if not verdict.fails or verdict.nonfinite or verdict.error <= least:
        return False
    # Exactly on a step, as that of `x * (x > 0)` at 0, the graph's derivative means nothing. So try nearby too.
    nudged = dict(attempt.conditioning.inputs)
    for number, node in enumerate(each for each in list(nudged) if each.has_gradient and each.size):
        values = node.fmt.widen(nudged[node])
        size = np.abs(values[np.isfinite(values)]).max(initial=0) or 1.0
        nudged[node] = values + _NUDGE * size * Draws(0, number).uniform(-1, 1, node.size).reshape(node.shape)
    custom, derivative = (each.program(at).run(nudged, None, each.conditioning.real)[0] for each in (attempt, derived))
    kept = np.isfinite(custom) & np.isfinite(derivative)
    return norm(custom[kept] - derivative[kept]) > least * norm(derivative[kept])


def cause_of(attempt: Attempt, at: int) -> Cause:
    """The calls of one line are tried together, since a model makes the same call in every layer."""
    lines: dict[Source, list[Source]] = {}
    for call in custom_calls(attempt.outputs):
        lines.setdefault(Source(call.file, call.line, call.call), []).append(call)
    guilty = [calls[0] for calls in lines.values() if _differ(attempt, attempt.held_to_derivatives(calls), at)]
    note = "its custom gradient is not the derivative of its forward pass"
    blamed = (guilty or [calls[0] for calls in lines.values()])[:MOST_BLAMED]
    return Cause("gradient", [blame_of(call, 1 / len(blamed), note) for call in blamed], blamed)
