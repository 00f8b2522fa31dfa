"""Finds the calls whose roundings make an error, by letting only some of them round."""

import heapq
from collections.abc import Collection, Sequence
from functools import partial

import numpy as np

from conformance.diagnosing.attempt import Attempt
from conformance.diagnosing.conditioning import distances, norm
from conformance.diagnosing.emulation import may_round
from conformance.formats import Array
from conformance.program.arrays.node import Source

MOST_BLAMED = 5
LEAST_SHARE = 0.03


def error_size(attempt: Attempt, at: int, values: Array) -> float:
    """At the elements that really fail. If those are not finite, it is measured by how many are not finite here."""
    truth, verdict = attempt.conditioning.truths[at], attempt.verdicts[at]
    with np.errstate(all="ignore"):
        if verdict.nonfinite:
            return float(np.sqrt(np.count_nonzero(~np.isfinite(values[verdict.failing].astype(truth.fmt.dtype)))))
        distance = distances(truth, values)[verdict.failing]
        return norm(np.where(np.isfinite(distance), distance, np.abs(truth.value[verdict.failing])))


class Suspects:
    """The calls behind one failing quantity."""

    def __init__(self, attempt: Attempt, at: int, *, with_sums: bool = False) -> None:
        self._attempt, self._program = attempt, attempt.program(at)
        self._size = partial(error_size, attempt, at)
        self._sites = attempt.reference.model.sites if with_sums else None
        self.calls = list(dict.fromkeys(node.source for node in self._program.nodes if may_round(node)))
        self.real_error = self._size(attempt.got[at])

    def error_with(self, active: Collection[Source] | None) -> float:
        return self._size(self._attempt.run(self._program, self._attempt.emulation(active, sites=self._sites))[0])

    def shares(self) -> dict[Source, float]:
        """The largest first. Halving the list of calls takes a few runs for each, however many there are."""
        found: dict[Source, float] = {}
        waiting: list[tuple[float, int, Sequence[Source]]] = [(-1.0, 0, self.calls)]
        while waiting and len(found) < MOST_BLAMED:
            if -waiting[0][0] <= LEAST_SHARE * sum(found.values()):
                break
            squares, start, calls = heapq.heappop(waiting)
            while len(calls) > 1:
                middle = len(calls) // 2
                halves = ((start, calls[:middle]), (start + middle, calls[middle:]))
                larger, smaller = sorted((-self._squares(half), first, half) for first, half in halves)
                heapq.heappush(waiting, smaller)
                squares, start, calls = larger
            if squares and calls:
                found[calls[0]] = -squares
        total = sum(found.values()) - sum(squares for squares, _, _ in waiting)
        ranked = sorted(found.items(), key=lambda item: -item[1])
        return {
            call: size / total for rank, (call, size) in enumerate(ranked) if size > LEAST_SHARE * total or not rank
        }

    def without_followers(self, shares: dict[Source, float]) -> dict[Source, float]:
        """After one call has overflowed, the next would too. It is left out if it spoils no further element."""
        kept: list[Source] = []
        for call in sorted(shares, key=self.calls.index):
            if not kept or self.error_with({*kept, call}) > self.error_with(kept):
                kept.append(call)
        total = sum(shares[call] for call in kept) / sum(shares.values())
        return {call: share / total for call, share in shares.items() if call in kept}

    def _squares(self, active: Sequence[Source]) -> float:
        """Independent errors add up as squares."""
        return min(self.error_with(set(active)) / self.real_error, 1e100) ** 2
