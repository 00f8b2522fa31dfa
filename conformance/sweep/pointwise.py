"""The screen for points that no piece describes: pairs, steps, and whatever oscillates fast.

It needs a right value for each point, and settles those that pass by a clear margin.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from conformance.formats import Array, Format
from conformance.judge.scores import CORRECTLY_ROUNDED
from conformance.judge.tally import NO_REFERENCE
from conformance.oracle.settle import FILTER_ULP
from conformance.sweep.exact_queue import ExactQueue, select
from conformance.sweep.histogram import BOUNDS, EDGES
from conformance.sweep.screen import EXPONENT, bits_of, candidates
from conformance.sweep.subject import Estimate, Results, Subject

TILE = 2**14
UNSURE, IGNORED = -1, -2
# Errors closer than this, in ULP, may be in either order by float64's own rounding.
_NOISE = 2.0**-24


def screen_pointwise(start: int, stop: int, members: Sequence[tuple[ExactQueue, Results]]) -> None:
    """Each member has the results from the point `start` on. They share the right values."""
    subject, domain = members[0][0].subject, members[0][0].domain
    for first, last in domain.cut(TILE, start, stop):
        estimates = subject.estimates(domain.between(first, last))
        scales = [_Equal(each) if each.radius is None else _Rounded(each, subject.fmt) for each in estimates]
        for queue, outputs in members:
            _screen(queue, first, scales, select(outputs, slice(first - start, last - start)), last - first)


def _screen(queue: ExactQueue, start: int, scales: "Sequence[_Equal | _Rounded]", outputs: Results, count: int) -> None:
    found = [scale.bins(got, queue.subject) for scale, got in zip(scales, outputs, strict=True) if got is not None]
    unsure = np.flatnonzero(np.any([bins == UNSURE for bins, _ in found], axis=0))
    settled = 0
    for bins, error in found:
        bins[unsure], error[unsure] = UNSURE, -1
        histogram = [int(np.count_nonzero(bins == at)) for at in range(min(int(bins.max()) + 1, len(BOUNDS)))]
        queue.count_settled(histogram)
        settled += sum(histogram)
        if (worst := error[top := int(error.argmax())]) >= 0:
            index = candidates(error >= max(worst - _NOISE, 0), top)
            queue.add(start + index, select(outputs, index), counted=True)
    queue.tally.leave_out((count - len(unsure)) * len(outputs) - settled, NO_REFERENCE)
    queue.add(start + unsure, select(outputs, unsure))


@dataclass
class _Equal:
    """Only the very bits will do."""

    estimate: Estimate

    def bins(self, got: Array, subject: Subject) -> tuple[Array, Array]:
        want = self.estimate.value
        if np.iscomplexobj(got):
            same = (bits_of(got.real) == bits_of(want.real)) & (got.imag == 0)
        else:
            same = bits_of(got) == bits_of(want)
        if subject.fmt.inexact:
            same |= np.isnan(got.real) & np.isnan(want.real) & (got.imag == 0)
        bins = same.view(np.int8) - 1
        bins[self.estimate.ignored] = IGNORED
        return bins, np.where((bins == 0) & np.isfinite(want), 0.0, -1.0)


class _Rounded:
    """The right values in ULP of their format, and their roundings."""

    def __init__(self, estimate: Estimate, fmt: Format) -> None:
        value, radius, self.estimate = estimate.value, estimate.radius, estimate
        assert radius is not None
        binade = (value.view(np.uint64) & EXPONENT).view(np.float64)
        self.unit = np.clip(binade, fmt.tiny, 2.0**fmt.emax) * fmt.eps
        self.steps = value / self.unit
        self.doubt = radius / self.unit
        nearest = np.rint(self.steps)
        self.error = np.abs(self.steps - nearest)
        self.want = nearest * self.unit
        self.sure = (self.doubt == 0) | ((self.doubt < FILTER_ULP) & (self.error + self.doubt < 0.5 - _NOISE))
        beyond = ~(np.abs(self.want) <= fmt.largest)
        self.sure |= np.abs(value) - radius > 2.0 ** (fmt.emax + 1)
        self.sure |= beyond & (radius == 0)
        if estimate.signs_matter:
            self.sure &= ~(np.abs(value) <= radius) | estimate.listed
        if estimate.finite_only or not fmt.has_infinity:
            self.sure &= ~beyond
        self.want[beyond] *= np.inf
        self.error[beyond] = -1
        self.finite = ~beyond
        self.want_nan = np.isnan(value)

    def bins(self, got: Array, subject: Subject) -> tuple[Array, Array]:
        fmt, wide = subject.fmt, subject.fmt.widen(got)
        same = (bits_of(wide) == bits_of(self.want)) if self.estimate.signs_matter else wide == self.want
        same |= self.want_nan & np.isnan(wide)
        same &= self.sure
        bins, error = same.view(np.int8) - 1, self.error.copy()
        passing = min(budget.raw_ulp for budget in subject.budgets)
        if passing > CORRECTLY_ROUNDED and (index := np.flatnonzero(~same & self.sure & self.finite)).size:
            steps = self.steps[index]
            off = np.abs(wide[index] / self.unit[index] - steps)
            below, above = (np.searchsorted(EDGES, off + margin) for margin in (-2 * FILTER_ULP, 2 * FILTER_ULP))
            # Beside a power of two, the ULP itself is in doubt.
            inside = np.abs(np.abs(np.abs(steps) * fmt.eps - 1.5) - 0.5) > 2 * FILTER_ULP * fmt.eps
            clear = (off < passing - 2 * FILTER_ULP) & (below == above) & inside & (wide[index] != self.want[index])
            bins[index[clear]], error[index] = 1 + below[clear], off
        if subject.limits:
            bins[(wide < subject.limits[0]) | (wide > subject.limits[1])] = UNSURE
        bins[self.estimate.ignored], error[self.estimate.ignored] = IGNORED, -1
        return bins, error
