"""Scores a whole-array result against an allowance that is derived from its formula."""

import numpy as np

from conformance.formats import FORMATS, Array, Format
from conformance.judge.profile import Budget
from conformance.judge.scores import KIND, MINOR, Scores, score, score_discrete
from conformance.oracle.array_formula import Estimate
from conformance.oracle.exact import Exact
from conformance.results import ERROR_CAP

# An error within this many roundings of a typical element, in float32 or float64, is a small part of the whole.
SMALL_PART = 16
# On inputs that are not ordinary, sound algorithms differ more from the formula, and from each other.
HARD_FACTOR = 3
# In noises: from here on, the tests of many points together need the better estimate that more runs give.
_DOUBTFUL_SPREAD, _DOUBTFUL_BIAS = 0.75, 0.5
# A result is grossly wrong if this share of it is over its limit by this factor.
_GROSS_SHARE, _GROSS_EXCESS = 0.75, 1000


def is_raw(budget: Budget) -> bool:
    return budget.rounding is not None or budget.ulp is not None


def multiple(budget: Budget, fmt: Format) -> float:
    """Of the derived allowance. The default profile's budgets give 1, and others scale it in proportion."""
    if budget.summation is not None:
        return budget.summation / 4
    return 1.0 if budget.conditioned is None else budget.conditioned / (6 if fmt.narrow else 8)


def for_inputs(region: str, fmt: Format) -> float:
    """A 16-bit allowance has every step rounded to the type, which is room enough."""
    return 1 if region.startswith("ordinary") or fmt.narrow else HARD_FACTOR


def why(budget: Budget, fmt: Format) -> str:
    if is_raw(budget):
        return budget.why
    times = multiple(budget, fmt)
    derived = "what rounding each step of the op's formula can do"
    if times != 1:
        derived = f"{times:g} times {derived}"
    return derived if budget.rtol is None else f"{budget.limit}, or {derived}"


def score_derived(got: Array, estimate: Estimate, exact: Exact, fmt: Format, budget: Budget, times: float) -> Scores:
    """`times` multiplies the allowance, beside what the budget does."""
    if not fmt.inexact:
        return score_discrete(got, estimate.hi.astype(got.dtype), estimate.limit == 0)
    if is_raw(budget):
        return score(got, exact, fmt, budget.raw_ulp)
    times, magnitude = times * multiple(budget, fmt), np.abs(exact.hi)
    with np.errstate(all="ignore"):
        tolerance = np.nan_to_num((budget.atol + (budget.rtol or 0.0) * magnitude) / fmt.ulp(magnitude), posinf=0)
    limit = np.fmin(np.fmax(times * estimate.limit, tolerance), ERROR_CAP)
    scores = score(got, exact, fmt, limit)
    if budget.noise:
        scores.noise = times * estimate.deviation
    # A noise run had no value there, so the point is on the edge of the formula's domain.
    scores.leave_out(estimate.limit >= ERROR_CAP)
    if (over := scores.kind == KIND["accuracy"]).any():
        # Each size counts once, so that the fill value of a mask is not what is typical.
        sizes = np.unique(fmt.part.round(magnitude))
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        small = SMALL_PART * min(fmt.eps, FORMATS["float32"].eps) / 2 * (np.median(sizes) if sizes.size else 0.0)
        scores.label(over & (scores.distance <= small), "small_part", MINOR)
    return scores


def is_gross(scores: Scores) -> bool:
    far_out = np.count_nonzero(scores.failing & (scores.excess > _GROSS_EXCESS))
    return bool(far_out > _GROSS_SHARE * np.count_nonzero(scores.judged))


def is_doubtful(scores: Scores) -> bool:
    """Whether more noise runs could change a verdict."""
    if (scores.failing & np.isfinite(scores.distance)).any():
        return True
    if not (counted := scores.measured & (scores.noise > 0)).any():
        return False
    stray, lean = (column[counted] / scores.noise[counted] for column in (scores.error, scores.lean))
    return bool(np.sqrt(np.mean(np.fmin(stray, 3) ** 2)) > _DOUBTFUL_SPREAD or abs(lean.mean()) > _DOUBTFUL_BIAS)


def score_identity(residual: Array, unit: Array, limit: Array, fmt: Format, budget: Budget) -> Scores:
    """Its right side is often zero, so errors count in ULP of `unit`, a typical element of that side."""
    part = fmt.part
    unit = part.round(np.clip(unit, part.tiny, part.largest / 4))
    with np.errstate(all="ignore"):
        allowed = np.fmin(multiple(budget, fmt) * limit / part.ulp(unit) + 1, ERROR_CAP)
        scores = score(part.array(unit + residual), Exact.of(unit), part, allowed)
    scores.label(scores.failing, "property")
    return scores
