"""What must hold between points, or besides accuracy: monotonicity, a range, and tied shares that add up."""

from collections.abc import Iterator, Sequence

import numpy as np

from conformance.catalog.formula import parse
from conformance.formats import Array
from conformance.judge.elementwise import ElementwiseJudge, Points, Verdict, take
from conformance.judge.scores import KIND, PASS, Scores, score_real
from conformance.oracle.exact import Exact
from conformance.oracle.float64 import ieee

# The points that break a property, and a sentence on each.
Breach = tuple[Array, Sequence[str]]


def breaches(judge: ElementwiseJudge, points: Points, got: Array, verdict: Verdict) -> Iterator[Breach]:
    op, fmt = judge.quantity.op, judge.fmt
    if fmt.kind != "float" or judge.quantity.is_complex or verdict.reference is None:
        return
    got, scores = fmt.widen(got), verdict.scores
    usable = scores.judged & np.isfinite(scores.distance) & (scores.kind != KIND["flush"])
    if op.range:
        low, high = (fmt.round(ieee(parse(end, ()), {}, fmt))[0] for end in op.range)
        index = np.flatnonzero(usable & ((got < low) | (got > high)))
        yield index, [f"outside the range [{op.range[0]}, {op.range[1]}]"] * len(index)
    if op.monotonic != "no" and len(points) == 1:
        x = fmt.widen(points[0])
        order = np.flatnonzero(usable)[np.argsort(x[usable], kind="stable")]
        rising = got[order] * (1 if op.monotonic == "increasing" else -1)
        exact = verdict.reference.exact
        with np.errstate(all="ignore"):
            fall = rising[:-1] - rising[1:]
            steps = np.flatnonzero(fall > (scores.budget * fmt.ulp(exact.hi))[order][1:])
            # One point may err upwards and the next downwards, each by its whole allowance.
            allowed = sum(
                judge.allowance(take(points, ends), exact[ends], conditioned=True).budget * fmt.ulp(exact.hi[ends])
                for ends in (order[steps], order[steps + 1])
            )
            steps = steps[fall[steps] > allowed]
        before = order[steps]
        yield (order[steps + 1], [f"not {op.monotonic}: {got[i]!s} at the lower input {x[i]!s}" for i in before])


def unbalanced_ties(
    judge: ElementwiseJudge, seed: Array, shares: Sequence[Array], verdict: Verdict, tied: Array
) -> Breach:
    """Arguments that tie for the result must share the cotangent."""
    fmt = judge.fmt
    with np.errstate(all="ignore"):
        total = np.sum([fmt.widen(share) for share in shares], axis=0)
    balance = score_real(total, Exact.of(fmt.widen(seed)), fmt, max(judge.budgets[0].raw_ulp, 2.0))
    index = np.flatnonzero(tied & balance.failing & ~verdict.scores.failing)
    return index, [f"the tied arguments' shares add up to {total[i]!s}" for i in index]


def as_property(scores: Scores) -> Scores:
    """These points again, as failures that are not counted a second time."""
    scores.kind[:] = np.where(scores.judged, KIND["property"], PASS)
    return scores
