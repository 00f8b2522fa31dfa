"""Which failures on a hard input are only tolerated, because the result is still of use."""

from conformance.engine.allowance import Allowance, Choices
from conformance.engine.scores import Score, without_fills
from conformance.engine.stopping import Answer
from conformance.judge.limits import HARD_FACTOR, HARD_TOLERANCE


def _is_small(found: Score) -> bool:
    return found.in_norm(found.error_squares) <= max(HARD_TOLERANCE, found.in_norm(found.variances))


def is_slight(truth: Allowance | Choices, answer: Answer) -> bool:
    found = answer.score
    if found.nonfinite or not isinstance(truth, Allowance):
        return False
    if max(found.worst, found.spread / found.spread_limit) <= HARD_FACTOR:
        return True
    return _is_small(found) and _is_small(without_fills(truth, answer.got) or found)
