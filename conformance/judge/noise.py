"""The standard deviation that rounding gives the error of a sound kernel. Sizes and results are in one unit."""

import numpy as np
from numpy.typing import ArrayLike

from conformance.formats import Array, Format
from conformance.judge.profile import Budget
from conformance.judge.scores import CORRECTLY_ROUNDED, Scores

# The steps of a formula whose rounding is relative to its result. Each derivative doubles them.
STEPS = 5


def rounding_noise(size: Array, terms: ArrayLike, fmt: Format, order: int = 0) -> Array:
    """Of a few steps on a result of this size, and of rounding once the terms or arguments that it comes from."""
    return np.asarray(fmt.eps / 2 * np.hypot(np.sqrt(STEPS * 2**order) * size, terms))


def with_plain_noise(scores: Scores, budget: Budget, fmt: Format) -> Scores:
    """For results that no rule has given a noise, since each is a single term."""
    if fmt.inexact and not scores.noise.any():
        terms = scores.size * (scores.budget / budget.raw_ulp - 1)
        noise = budget.noise * (1.0 if budget.conditioned is None else rounding_noise(scores.size, terms, fmt))
        scores.noise = np.where((scores.budget > CORRECTLY_ROUNDED) & (scores.magnitude >= fmt.tiny), noise, 0.0)
    return scores
