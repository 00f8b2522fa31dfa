"""Calls the kernel many times on the example, since a race may spoil only one call in twenty."""

import math
import time
from collections.abc import Callable, Collection, Iterable

from conformance.comparing.replies import KernelAnswer
from conformance.engine.sampler import Sampler
from conformance.engine.scores import score
from conformance.judge.limits import STEADY

# They miss a fault of one call in twenty about once in 700 times. A slow kernel gets as many as fit in the time.
MOST_CALLS, MOST_SECONDS = 128, 1.0


def worst_of_repeats(
    differing: Callable[[], Iterable[KernelAnswer]], has_failed: Callable[[], bool], sampler: Sampler,
    quantities: Collection[int],
) -> list[KernelAnswer]:  # fmt: skip
    """For each of the quantities, the worst answer that differs from the first."""
    worst: dict[int, KernelAnswer] = {}
    quickest = math.inf  # of the calls, so that a busy machine makes as many
    for count in range(1, MOST_CALLS + 1):
        start = time.perf_counter()
        answers = list(differing())
        quickest = min(quickest, time.perf_counter() - start)
        for answer in answers:
            sampler.extend(STEADY, quantities)
            answer.score = score(sampler.truths[answer.quantity], answer.got)
            worst[answer.quantity] = max(worst.get(answer.quantity, answer), answer, key=_badness)
        if has_failed() or count * quickest > MOST_SECONDS:
            break
    return list(worst.values())


def _badness(answer: KernelAnswer) -> tuple[bool, float]:
    return bool(answer.score.fault), answer.score.excess
