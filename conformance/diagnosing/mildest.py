"""Shrinks a failing input toward the example."""

from functools import cache

import hypothesis
from hypothesis import strategies

from conformance.diagnosing.attempt import Attempt
from conformance.diagnosing.conditioning import ConditioningVerdict
from conformance.errors import UsageError
from conformance.inputs.harder import Variant
from conformance.program.arrays.node import NoValue

STEPS = 16


def mildest(failed: Attempt, at: int) -> Attempt:
    """On the way from the example to these inputs, the nearest at which the quantity fails in the same way."""
    if not (milder := failed.variant.milder):
        return failed
    found = {STEPS: failed}

    @cache
    def fails(step: int) -> bool:
        if step < STEPS and (attempt := _failing(failed, milder(step / STEPS), at)) and step < min(found):
            found.clear()  # each holds the truth of every output and gradient
            found[step] = attempt
        return step >= min(found)

    settings = hypothesis.settings(
        database=None, derandomize=True, deadline=None, verbosity=hypothesis.Verbosity.quiet,
        suppress_health_check=list(hypothesis.HealthCheck),
    )  # fmt: skip
    hypothesis.find(strategies.integers(1, STEPS), lambda step: step >= min(found) or fails(step), settings=settings)
    return found[min(found)]


def _failing(failed: Attempt, variant: Variant, at: int) -> Attempt | None:
    try:
        attempt = Attempt(failed.subject, variant)
        verdict = attempt.verdicts[at]
    except (UsageError, NoValue):
        return None
    return attempt if verdict.fails and _way(verdict) == _way(failed.verdicts[at]) else None


def _way(verdict: ConditioningVerdict) -> tuple[bool, bool]:
    return bool(verdict.nonfinite), bool(verdict.small_values)
