"""The screen for points that no piece describes: pairs, steps, and whatever oscillates fast.

It needs a right value for each point, and settles those that pass by a clear margin.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from conformance.formats import Array
from conformance.judge.tally import NO_REFERENCE
from conformance.sweep.bins import CompiledRounded, Equal, Rounded, scale_of
from conformance.sweep.exact_queue import ExactQueue, select
from conformance.sweep.histogram import BOUNDS
from conformance.sweep.loops import IGNORED, NOISE, UNSURE
from conformance.sweep.screen import candidates
from conformance.sweep.subject import Results, Subject
from conformance.sweep.tiles import Tiles

# A whole row of 16-bit pairs, so that the first argument is one number.
TILE = 2**16
Scale = Equal | Rounded | CompiledRounded


def screen_pointwise(start: int, stop: int, members: Sequence[tuple[ExactQueue, Results]], tiles: Tiles) -> None:
    """Each member has the results from the point `start` on. They share the right values."""
    subject, domain = members[0][0].subject, members[0][0].domain
    row = len(domain.table) if domain.arity == 2 else 1
    for first, last in domain.cut(TILE - TILE % row, start, stop):
        scales = [scale_of(each, subject.fmt, tiles) for each in subject.estimates(domain, first, last)]
        for queue, outputs in members:
            _screen(queue, first, scales, select(outputs, slice(first - start, last - start)), last - first)


def _screen(queue: ExactQueue, start: int, scales: Sequence[Scale], outputs: Results, count: int) -> None:
    found = [_bins(scale, got, queue.subject) for scale, got in zip(scales, outputs, strict=True) if got is not None]
    unsure = np.flatnonzero(reduce(np.logical_or, (bins == UNSURE for bins, _ in found)))
    settled = 0
    for bins, error in found:
        bins[unsure], error[unsure] = UNSURE, -1
        histogram = [int(np.count_nonzero(bins == at)) for at in range(min(int(bins.max()) + 1, len(BOUNDS)))]
        queue.count_settled(histogram)
        settled += sum(histogram)
        if (worst := error[top := int(error.argmax())]) >= 0:
            index = candidates(error >= max(worst - NOISE, 0), top)
            queue.add(start + index, select(outputs, index), counted=True)
    queue.tally.leave_out((count - len(unsure)) * len(outputs) - settled, NO_REFERENCE)
    if unsure.size:
        queue.add(start + unsure, select(outputs, unsure))


def _bins(scale: Scale, got: Array, subject: Subject) -> tuple[Array, Array]:
    bins, error = scale.bins(got, min(budget.raw_ulp for budget in subject.budgets) if subject.fmt.inexact else 0.0)
    if subject.limits:
        wide = subject.fmt.widen(got)
        bins[(wide < subject.limits[0]) | (wide > subject.limits[1])] = UNSURE
    if (ignored := scale.estimate.ignored) is not None:
        bins[ignored], error[ignored] = IGNORED, -1
    return bins, error
