"""Judges the kernel on one set of inputs, with no more noise runs than it takes to be sure."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from conformance.formats import Array
from conformance.judge.compared.scores import Score, score, still_over
from conformance.oracle.rounding.allowance import Allowance
from conformance.oracle.rounding.probes import Overflowing, ShiftedGrid, WithExactPoles, WithoutNewInfinities
from conformance.oracle.rounding.runs import INDEPENDENT_RUNS, Runs

# More runs only widen the allowance, so a pass can come early. A failure has to outlast them.
STAGES = (1, 2, 3, 4, 5, 6, 7, 8, 16, 32, 64, 128)
# What a pass says of itself needs this many.
STEADY = 8
_GRID_RUNS = 8


@dataclass
class Answer:
    """What one call gave for one quantity."""

    quantity: int
    got: Array  # flat
    call: str = ""  # how it differed from the first call
    score: Score = field(default_factory=Score)
    failing: dict[int, int] = field(default_factory=dict)  # elements, by the number of runs
    has_pattern: bool = False  # its errors have been recognised


def settle(
    runs: Runs, answers: Sequence[Answer], as_written: Callable[[], Sequence[Array | None]],
    changes_nothing: Callable[[Answer], bool], *, fewest: int, with_poles: Collection[int] = (),
) -> None:  # fmt: skip
    """Sets each answer's score. `as_written` runs the reference in its own dtypes.

    A fault that `changes_nothing` about the result's status is not worth the further runs that might clear it.
    In the quantities `with_poles`, the infinity of an exact zero, such as its logarithm, is judged.
    """
    waiting = list(answers)
    for stage in (stage for stage in STAGES if stage >= fewest):
        if not waiting:
            return
        runs.extend(stage, {answer.quantity for answer in waiting})
        for answer in waiting:
            _score(answer, runs, in_full=stage >= STEADY)
        doubts = [answer for answer in waiting if answer.score.fault]
        if stage == STEADY and doubts:
            _leave_out_overflow(runs, {answer.quantity for answer in doubts}, as_written(), with_poles)
            runs.allow_for_lost_terms()
        elif stage > STEADY:
            _allow_for_equal_values(runs, {answer.quantity for answer in doubts if not answer.score.failing})
        for answer in doubts if stage >= STEADY else ():
            _score(answer, runs, in_full=True)
        waiting = [answer for answer in waiting if not _is_settled(answer, stage)]
        waiting = [answer for answer in waiting if stage < STEADY or not changes_nothing(answer)]


def _score(answer: Answer, runs: Runs, *, in_full: bool) -> None:
    """Once the spread and the bias pass, only the elements that are still over their limit need another look."""
    truth, found = runs.truths[answer.quantity], answer.score
    if in_full or not isinstance(truth, Allowance) or not found.failing or found.nonfinite or found.fault_together:
        answer.score = score(truth, answer.got)
    else:
        found.over = still_over(truth, answer.got, found.over)
        found.failing = found.over.size


def _is_settled(answer: Answer, stage: int) -> bool:
    found = answer.score
    answer.failing[stage] = found.failing
    if not found.fault:
        # With few runs, an allowance that zeros would meet can still look like a check.
        return stage >= STEADY or (found.in_norm(found.variances) < 0.05 or not found.truth_squares)
    if not found.failing:
        return stage >= INDEPENDENT_RUNS
    # A false doubt is cleared at a rate that no true fault comes near. Few elements cannot show that rate.
    before = answer.failing.get(stage // 2, math.inf)
    if found.failing >= 64:
        return stage >= STEADY and found.failing > 0.75 * before
    return stage >= 2 * INDEPENDENT_RUNS and found.failing >= before


def _leave_out_overflow(
    runs: Runs, quantities: set[int], as_written: Sequence[Array | None], with_poles: Collection[int]
) -> None:
    limited = runs.run(Overflowing())
    has_infinities = any(not np.isfinite(runs.truths[at].value).all() for at in quantities)
    meant = runs.run(WithoutNewInfinities()) if has_infinities else None
    poles = runs.run(WithExactPoles()) if has_infinities and with_poles else None
    for at in quantities:
        truth = runs.truths[at]
        with np.errstate(all="ignore"):
            if isinstance(truth, Allowance):
                limit = truth.margins(slice(None), np.abs(truth.value))[0]
                spoiled = ~np.isfinite(limited[at]) | (np.abs(limited[at] - truth.value) > limit)
            else:
                spoiled = ~((truth.low <= limited[at]) & (limited[at] <= truth.high))
            if (own := as_written[at]) is not None and own.shape == truth.value.shape:
                spoiled |= ~np.isfinite(own)
        if meant is not None:
            is_accident = np.isinf(truth.value) & (meant[at] != truth.value)
            if poles is not None and at in with_poles:
                is_accident &= poles[at] != truth.value
            spoiled = np.where(np.isfinite(truth.value), spoiled, is_accident)
        truth.left_out = spoiled if spoiled.any() else None


def _allow_for_equal_values(runs: Runs, quantities: set[int]) -> None:
    truths = {
        at: truth for at in quantities if isinstance(truth := runs.truths[at], Allowance) and not truth.common_spread
    }
    scores: dict[int, list[Score]] = {at: [] for at in truths}
    for run in range(_GRID_RUNS if truths else 0):
        values = runs.run(ShiftedGrid(runs.model.sites, (*runs.seed, run)))
        for at, truth in truths.items():
            with np.errstate(all="ignore"):
                scores[at].append(score(truth, values[at].astype(truth.fmt.dtype)))
    for at, truth in truths.items():
        # A jump that no noise run made says nothing of equal values.
        steady = [each for each in scores[at] if not each.failing] or [Score()]
        spreads = [each.spread for each in steady]
        truth.common_bias = math.sqrt(np.mean([each.bias**2 for each in steady]))
        truth.common_spread = max(float(np.mean(spreads) + 4 * np.std(spreads)), 1.0)
