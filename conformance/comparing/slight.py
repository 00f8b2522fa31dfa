"""Which failures on a hard input are only tolerated, because the result is still of use."""

import math

import numpy as np

from conformance.engine.allowance import Allowance, Choices
from conformance.engine.scores import Score, ratios, without_fills
from conformance.engine.stopping import Answer
from conformance.formats import Array
from conformance.inputs.harder import Variant
from conformance.judge.limits import HARD_FACTOR, HARD_TOLERANCE


def _tolerance(found: Score) -> float:
    return max(HARD_TOLERANCE, found.in_norm(found.variances))


def _is_small(found: Score) -> bool:
    return found.in_norm(found.error_squares) <= _tolerance(found)


def _has_a_stray(truth: Allowance, got: Array, found: Score) -> bool:
    """An element that is far off. In norm, a large array would hide it."""
    far = ratios(truth, got) > HARD_FACTOR
    want, typical = truth.value[far], math.sqrt(found.truth_squares / max(found.judged, 1))
    with np.errstate(all="ignore"):
        allowed = HARD_FACTOR * _tolerance(found) * np.maximum(np.abs(want), typical)
        return bool((np.abs(truth.fmt.widen(got[far]) - want) > allowed).any())


def is_slight(truth: Allowance | Choices, answer: Answer, variant: Variant) -> bool:
    found = answer.score
    if found.nonfinite or not isinstance(truth, Allowance):
        return False
    if max(found.worst, found.spread / found.spread_limit) <= HARD_FACTOR:
        return True
    if not (_is_small(found) and _is_small(plain := without_fills(truth, answer.got) or found)):
        return False
    return not (variant.has_usual_values and _has_a_stray(truth, answer.got, plain))
