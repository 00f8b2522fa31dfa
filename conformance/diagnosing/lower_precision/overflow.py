"""Finds the first value whose overflow in a lower precision spoils the result, and the layers that cure it."""

from dataclasses import dataclass

from conformance.diagnosing.lower_precision.rounding import every, largest_of, none
from conformance.diagnosing.lower_precision.runs import LowerRun, LowerRuns
from conformance.diagnosing.lower_precision.stores import layer_of
from conformance.judge.limits import SPOILT_BY_OVERFLOW
from conformance.program.arrays.node import Node

# Each of either takes a run.
_MOST_SUSPECTS, _MOST_KEPT = 32, 64


@dataclass(frozen=True)
class Spill:
    store: Node
    limit: float  # an error above it is not that of rounding alone


def _beyond_the_range(runs: LowerRuns) -> list[Node]:
    largest = largest_of(runs.precision)
    return [store for store, peak in runs.peaks.items() if largest and peak > largest]


def first_spill(runs: LowerRuns) -> Spill | None:
    """One that leaves the result right, as in `1 / (1 + exp(x))`, does not count."""
    if not (beyond := _beyond_the_range(runs)):
        return None
    limit = SPOILT_BY_OVERFLOW * max(runs.emulated(every, none).error, runs.precision.unit)
    for store in beyond[:_MOST_SUSPECTS] if runs.plain.error > limit else ():
        if runs.emulated(every, {store}.__contains__).error > limit:
            return Spill(store, limit)
    return None


def cure(runs: LowerRuns, spill: Spill) -> tuple[list[str], LowerRun] | None:
    """A kept layer's float32 result widens the sums after it, so only those that are still narrow are added."""
    kept, beyond = [layer_of(spill.store.source)], _beyond_the_range(runs)
    later = [store.source for store in beyond[beyond.index(spill.store) :]]
    while (run := runs.keeping(kept)).error > spill.limit:
        left = [layer_of(each) for each in later if layer_of(each) not in kept and any(run.widths.get(each, [True]))]
        if not left or len(kept) == _MOST_KEPT:
            return None
        kept.append(left[0])
    return kept, run
