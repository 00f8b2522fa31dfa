"""An rtol and an atol for `allclose`, from the errors that were seen."""

import numpy as np

from conformance.formats import Array
from conformance.judge.ordinary import MOST
from conformance.judge.scores import Scores, round_up
from conformance.results import ERROR_CAP

Tolerances = tuple[float, float]

# Inputs that were not tried may be somewhat worse than any that was.
HEADROOM = 2
# A few roundings alone stay below this.
CANCELLATION_ULP = 4


def errors_for_tolerances(scores: Scores) -> tuple[Array, Array]:
    """The relative error of each finite result from 1 on, and the absolute error of each below. Others have 0.

    Where a result cancels, its relative error has no bound that a sample could find, so the atol has to cover it. An
    error that looks like cancellation counts for the atol at a larger result too, as it may come again at a small one.
    """
    finite, small = scores.judged & np.isfinite(scores.distance), scores.magnitude < 1
    with np.errstate(all="ignore"):
        relative = np.where(finite & ~small, scores.distance / scores.magnitude, 0.0)
    cancels = (scores.error > CANCELLATION_ULP) & (scores.magnitude < MOST)
    return relative, np.where(finite & (small | cancels), scores.distance, 0.0)


def seen_in(errors: tuple[Array, Array], among: Array | slice = slice(None)) -> Tolerances:
    relative, absolute = (float(np.fmin(column[among].max(initial=0.0), ERROR_CAP)) for column in errors)
    return relative, absolute


def looser(ours: Tolerances, theirs: Tolerances) -> Tolerances:
    return max(ours[0], theirs[0]), max(ours[1], theirs[1])


def with_headroom(seen: Tolerances) -> Tolerances:
    return round_up(min(HEADROOM * seen[0], ERROR_CAP)), round_up(min(HEADROOM * seen[1], ERROR_CAP))
