"""Scores the answers for one set of inputs, with no more noise runs than it takes to be sure."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from conformance.engine.allowance import Allowance
from conformance.engine.probes import ShiftedGrid
from conformance.engine.sampler import Sampler
from conformance.engine.scores import Score, score, still_over
from conformance.engine.sums import allow_for_drift
from conformance.formats import Array
from conformance.judge.limits import INDEPENDENT_RUNS, LARGE_ERROR, STAGES, STEADY

_GRID_RUNS = 8
# From this many failing elements on, their number shows how quickly further runs clear them.
_MANY = 64


@dataclass
class Answer:
    """What one call gave for one output of the graph."""

    quantity: int
    got: Array  # flat
    score: Score = field(default_factory=Score)
    failing: dict[int, int] = field(default_factory=dict)  # elements, by the number of runs


class Tests:
    """The three tests, and when to stop. A job overrides what it knows better."""

    def __init__(self, sampler: Sampler) -> None:
        self.sampler = sampler

    def settle(self, answers: Sequence[Answer], fewest: int) -> None:
        """Sets each answer's score, after at least this many runs."""
        waiting, first = list(answers), max(fewest, self.sampler.count)
        for stage in (stage for stage in STAGES if stage >= first):
            if not waiting:
                return
            self.sampler.extend(stage, {answer.quantity for answer in waiting})
            for answer in waiting:
                self.look_at(answer)
            if stage >= STEADY and (doubts := [answer for answer in waiting if answer.score.fault]):
                self.reconsider(doubts, is_first=stage == max(first, STEADY))
            waiting = [each for each in waiting if not (_is_settled(each, stage) or self.is_final(each))]

    def score(self, answer: Answer) -> Score:
        return score(self.sampler.truths[answer.quantity], answer.got)

    def look_at(self, answer: Answer) -> None:
        """Once the spread and the bias pass, only the elements that are still over their limit need another look."""
        truth, found = self.sampler.truths[answer.quantity], answer.score
        is_narrowed = found.over.size and not found.nonfinite and not found.fault_together
        if is_narrowed and self.sampler.count < STEADY and isinstance(truth, Allowance):
            found.over = still_over(truth, answer.got, found.over)
            found.failing = found.over.size
        else:
            answer.score = self.score(answer)

    def is_final(self, answer: Answer) -> bool:
        """Whether a fault is not worth the further runs that might clear it."""
        return False

    def reconsider(self, doubts: Sequence[Answer], *, is_first: bool) -> None:
        """Allows for what real rounding does and noise does not. Each probe costs runs, so it waits for a doubt."""
        if is_first:
            self.widen({answer.quantity for answer in doubts})
        else:
            self._allow_for_equal_values({answer.quantity for answer in doubts if not answer.score.failing})
        for answer in doubts:
            answer.score = self.score(answer)

    def widen(self, quantities: Collection[int]) -> None:
        allow_for_drift(self.sampler)

    def _allow_for_equal_values(self, quantities: Collection[int]) -> None:
        sampler = self.sampler
        truths = {at: each for at, each in sampler.allowances.items() if at in quantities and not each.common_spread}
        scores: dict[int, list[Score]] = {at: [] for at in truths}
        for run in range(_GRID_RUNS if truths else 0):
            values = sampler.run(ShiftedGrid(sampler.model.sites, (*sampler.seed, run)), outputs=truths)
            for at, truth in truths.items():
                with np.errstate(all="ignore"):
                    scores[at].append(score(truth, values[at].astype(truth.fmt.dtype)))
        for at, truth in truths.items():
            # A jump that no noise run made says nothing of equal values.
            steady = [each for each in scores[at] if not each.failing] or [Score()]
            spreads = [each.spread for each in steady]
            truth.common_bias = math.sqrt(np.mean([each.bias**2 for each in steady]))
            truth.common_spread = max(float(np.mean(spreads) + 4 * np.std(spreads)), 1.0)


def _is_settled(answer: Answer, stage: int) -> bool:
    found = answer.score
    answer.failing[stage] = found.failing
    if not found.fault:
        # With few runs, an allowance that zeros would meet can still look like a check.
        return stage >= STEADY or found.in_norm(found.variances) < LARGE_ERROR or not found.truth_squares
    if not found.failing:
        return stage >= INDEPENDENT_RUNS
    # A false doubt is cleared at a rate that no true fault comes near. Few elements cannot show that rate.
    before = answer.failing.get(stage // 2, math.inf)
    if found.failing >= _MANY:
        return stage >= STEADY and found.failing > 0.75 * before
    return stage >= 2 * INDEPENDENT_RUNS and found.failing >= before
