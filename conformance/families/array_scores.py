"""Holds the answers for one call of an array formula to a profile's budget, and scores each of their elements."""

import math
from collections.abc import Sequence

import numpy as np

from conformance.engine.allowance import Allowance, Choices
from conformance.engine.choices import ratios_of_choices
from conformance.engine.sampler import Sampler
from conformance.engine.scores import Score, small_part
from conformance.engine.stopping import Answer, Tests
from conformance.engine.sums import PlainSum, bound_sums
from conformance.formats import FLOAT64, Array, Format, format_of, join
from conformance.judge.limits import EACH_ELEMENT, FEWEST_FOR_SPREAD, SHARED
from conformance.judge.profile import Budget
from conformance.judge.scores import KIND, MINOR, Scores, score, score_discrete
from conformance.oracle.exact import Exact, Origin
from conformance.results import ERROR_CAP

# In deviations: from here on, the tally's tests of many calls' points need the better estimate that more runs give.
_DOUBTFUL_SPREAD, _DOUBTFUL_BIAS = 0.75, 0.5
# An answer is grossly wrong if this share of it fails, and its errors are typically this many deviations.
_GROSS_SHARE, _GROSS_SPREAD = 0.75, 10_000


class BudgetTests(Tests):
    """`times` multiplies the allowance, beside what the budget does."""

    def __init__(self, sampler: Sampler, budget: Budget, times: float, *, each_element: bool) -> None:
        super().__init__(sampler)
        self._budget, self._each_element = budget, each_element
        floats = [array for array in sampler.inputs.values() if format_of(array.dtype).inexact]
        self._has_infinity = any(np.isinf(array).any() for array in floats)
        has_nan = any(np.isnan(array).any() for array in floats)
        for at, truth in enumerate(sampler.truths):
            # Any other NaN is an accident of the formula, such as `inf - inf`.
            truth.nan_is_meant = has_nan or not sampler.model.program.outputs[at].is_variable
        for truth in sampler.allowances.values():
            truth.times = times * budget.multiple(truth.fmt)
            truth.most_deviations = EACH_ELEMENT if each_element else math.inf
        if not budget.is_raw:
            bound_sums(sampler)

    def score(self, answer: Answer) -> Score:
        found = super().score(answer)
        # A call with few elements must be clear by itself, since the tally pools it with others.
        found.spread_limit *= _DOUBTFUL_SPREAD * math.sqrt(min(max(found.inexact, 1) / FEWEST_FOR_SPREAD, 1))
        found.bias_limit = min(found.bias_limit, _DOUBTFUL_BIAS)
        return found

    def is_final(self, answer: Answer) -> bool:
        found, model = answer.score, self.sampler.model
        if found.nonfinite == found.failing and not found.fault_together:
            return True
        # In 64 bits, where runs are slow, only a jump that the first ones missed could excuse a gross error.
        is_gross = found.failing > _GROSS_SHARE * found.judged and found.spread > _GROSS_SPREAD
        return is_gross and model.is_wide and not model.may_jump

    def exact(self, at: int) -> Exact:
        truth = self.sampler.truths[at]
        excess = truth.excess if isinstance(truth, Allowance) and truth.excess is not None else truth.value * 0
        with np.errstate(all="ignore"):
            lo = np.nan_to_num(excess.real / FLOAT64.ulp(truth.value.real))
            if truth.fmt.kind == "complex":
                lo = join(lo, np.nan_to_num(excess.imag / FLOAT64.ulp(truth.value.imag)))
        exact = Exact.of(truth.value.copy(), lo)
        is_constant = not self.sampler.model.program.outputs[at].is_variable
        exact.origin[np.isinf(truth.value) & (self._has_infinity or is_constant)] = Origin.SPECIAL
        exact.origin[np.isnan(truth.value)] = Origin.SPECIAL if truth.nan_is_meant else Origin.OPEN
        return exact

    def scores_of(self, answers: Sequence[Answer], fewest: int) -> list[Scores]:
        truths = self.sampler.truths
        with np.errstate(all="ignore"):
            needs_noise = (not (self._budget.is_raw and truths[each.quantity].fmt.inexact) for each in answers)
            self.settle([each for each, needs in zip(answers, needs_noise, strict=True) if needs], fewest)
            return [self._of_each_element(answer) for answer in answers]

    def _of_each_element(self, answer: Answer) -> Scores:
        truth, got = self.sampler.truths[answer.quantity], answer.got
        if truth.fmt.inexact and self._budget.is_raw:
            return score(got, self.exact(answer.quantity), truth.fmt, self._budget.raw_ulp)
        if isinstance(truth, Choices):
            ratio = ratios_of_choices(truth, got)
            # An answer that is one of several right ones counts as exact, and one that the runs leave open as neither.
            is_judged = ~np.isnan(ratio) & ((truth.low == truth.high) | (ratio > 1))
            return score_discrete(got, np.where(ratio == 0, got, truth.value.astype(got.dtype)), is_judged)
        return self._against_the_allowance(answer, truth)

    def _against_the_allowance(self, answer: Answer, truth: Allowance) -> Scores:
        fmt, budget, size = truth.fmt, self._budget, np.abs(truth.value)
        (limit, deviation), spacing = truth.margins(slice(None), size), fmt.ulp(size)
        tolerance = budget.atol + (budget.rtol or 0.0) * size
        limit = np.maximum(limit, tolerance)
        if fmt.kind == "float":
            # An error counts from the end of the format, so a truth beyond that has used up a part of its limit.
            limit = np.maximum(limit - np.maximum(size - fmt.largest - spacing, 0), 0)
        in_ulp = np.where(np.isfinite(size), np.fmin(limit / spacing, ERROR_CAP), 0)
        scores = score(answer.got, self.exact(answer.quantity), fmt, in_ulp)
        if budget.noise:
            # The error of a long sum may reach a whole row, and does not average out there.
            shared = np.sqrt(max(truth.shared**2 - 1 / max(size.size, 1), truth.common_bias**2, 0))
            noise = deviation / spacing * max(shared / (2 * SHARED), truth.common_spread, 1)
            scores.noise = np.where((size > 0) & (in_ulp < ERROR_CAP) & np.isfinite(noise), noise, 0)
        # A noise run had no value there, so the point is on the edge of the formula's domain.
        scores.leave_out(in_ulp >= ERROR_CAP)
        has_overflowed = (scores.kind == KIND["nonfinite"]) & ~np.isfinite(answer.got)
        if has_overflowed.any() and (plain := PlainSum.behind(self.sampler, answer.quantity)):
            # Whether a partial sum overflows depends on the order, which is the library's choice.
            scores.leave_out(has_overflowed & (plain.magnitudes() > fmt.largest) & np.isfinite(size))
        if not self._each_element and (over := scores.kind == KIND["accuracy"]).any():
            scores.label(over & (scores.distance <= small_part(truth)), "small_part", MINOR)
        return scores


def score_identity(residual: Array, unit: Array, limit: Array, fmt: Format, budget: Budget) -> Scores:
    """Its right side is often zero, so errors count in ULP of `unit`, a typical element of that side."""
    part = fmt.part
    unit = part.round(np.clip(unit, part.tiny, part.largest / 4))
    with np.errstate(all="ignore"):
        allowed = np.fmin(budget.multiple(fmt) * limit / part.ulp(unit) + 1, ERROR_CAP)
        scores = score(part.array(unit + residual), Exact.of(unit), part, allowed)
    scores.label(scores.failing, "property")
    return scores
