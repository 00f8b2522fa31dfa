"""What must hold between points, or besides accuracy: monotonicity, a range, and tied shares that add up."""

from collections.abc import Sequence

import numpy as np

from conformance.formats import Array
from conformance.judge.elementwise import ElementwiseJudge, Points, Verdict, take
from conformance.judge.scores import score_real
from conformance.oracle.exact import Exact
from conformance.oracle.float64 import ieee
from conformance.program.formula import parse

# The points that break a property, and a sentence on each.
Broken = tuple[Array, Sequence[str]]


def has_ordered_results(judge: ElementwiseJudge) -> bool:
    return not judge.quantity.wrt and judge.fmt.kind == "float" and not judge.quantity.is_complex


def result_limits(judge: ElementwiseJudge) -> tuple[float, float] | None:
    if not (ends := judge.quantity.op.range) or not has_ordered_results(judge):
        return None
    low, high = (float(judge.fmt.round(ieee(parse(end, ()), {}, judge.fmt))[0]) for end in ends)
    return low, high


def direction(judge: ElementwiseJudge) -> int:
    """+1 or -1 if results must rise or fall with the input, and else 0."""
    op = judge.quantity.op
    ordered = has_ordered_results(judge) and len(op.argument_names) == 1
    return {"increasing": 1, "decreasing": -1, "no": 0}[op.monotonic] if ordered else 0


def outside_the_range(judge: ElementwiseJudge, got: Array, verdict: Verdict) -> Broken:
    if not (limits := result_limits(judge)):
        return np.zeros(0, int), []
    got = judge.fmt.widen(got)
    index = np.flatnonzero(verdict.scores.measured & ((got < limits[0]) | (got > limits[1])))
    return index, [f"outside the range [{', '.join(judge.quantity.op.range or ())}]"] * len(index)


def out_of_order(judge: ElementwiseJudge, points: Points, got: Array, verdict: Verdict) -> Broken:
    """The points whose result is on the wrong side of that of the next lower input."""
    if not direction(judge) or verdict.reference is None:
        return np.zeros(0, int), []
    fmt, exact, usable = judge.fmt, verdict.reference.exact, verdict.scores.measured
    x, got = fmt.widen(points[0]), fmt.widen(got)
    order = np.flatnonzero(usable)[np.argsort(x[usable], kind="stable")]
    rising = got[order] * direction(judge)
    with np.errstate(all="ignore"):
        fall = rising[:-1] - rising[1:]
        steps = np.flatnonzero(fall > (verdict.scores.budget * fmt.ulp(exact.hi))[order][1:])
        # One point may err upwards and the next downwards, each by its whole allowance.
        allowed = sum(
            judge.allowance(take(points, ends), exact[ends], conditioned=True).budget * fmt.ulp(exact.hi[ends])
            for ends in (order[steps], order[steps + 1])
        )
        steps = steps[fall[steps] > allowed]
    monotonic = judge.quantity.op.monotonic
    return order[steps + 1], [f"not {monotonic}: {got[i]!s} at the lower input {x[i]!s}" for i in order[steps]]


def unbalanced_ties(
    judge: ElementwiseJudge, cotangent: Array, shares: Sequence[Array], verdict: Verdict, tied: Array
) -> Broken:
    """Arguments that tie for the result must share the cotangent."""
    fmt = judge.fmt
    with np.errstate(all="ignore"):
        total = np.sum([fmt.widen(share) for share in shares], axis=0)
    balance = score_real(total, Exact.of(fmt.widen(cotangent)), fmt, max(judge.budgets[0].raw_ulp, 2.0))
    index = np.flatnonzero(tied & balance.failing & ~verdict.scores.failing)
    return index, [f"the tied arguments' shares add up to {total[i]!s}" for i in index]
