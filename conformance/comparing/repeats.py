"""Calls the kernel many times on the example, since a race may spoil only one call in twenty."""

import math
import time
from collections.abc import Callable, Iterable, Mapping

from conformance.comparing.verdict import Answer
from conformance.judge.compared.scores import score
from conformance.oracle.rounding.runs import Runs

# They miss a fault of one call in twenty about once in 700 times. A slow kernel gets as many as fit in the time.
MOST_CALLS, MOST_SECONDS = 128, 1.0


def worst_of_repeats(call: Callable[[], Iterable[Answer]], runs: Runs, first: Mapping[int, bytes]) -> list[Answer]:
    """For each quantity, the worst answer that differs from the first. The runs so far are enough to rank them."""
    worst: dict[int, Answer] = {}
    quickest = math.inf  # of the calls, so that a busy machine makes as many
    for count in range(1, MOST_CALLS + 1):
        start = time.perf_counter()
        answers = list(call())
        for answer in answers:
            if answer.got.tobytes() != first.get(answer.quantity):
                answer.score = score(runs.truths[answer.quantity], answer.got)
                worst[answer.quantity] = max(worst.get(answer.quantity, answer), answer, key=_badness)
        quickest = min(quickest, time.perf_counter() - start)
        if not answers or count * quickest > MOST_SECONDS:
            break
    return list(worst.values())


def _badness(answer: Answer) -> tuple[bool, float]:
    return bool(answer.score.fault), answer.score.excess
