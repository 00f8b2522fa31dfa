"""Judges gradients at kinks and ties, where the allowance is wide because more than one slope is right."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np

from conformance.comparing.second_opinion import Objection
from conformance.engine.allowance import Allowance
from conformance.engine.kinks import Kinks, Slopes, by_the_chain_rule
from conformance.engine.sampler import Sampler
from conformance.engine.scores import Score, small_part
from conformance.formats import Array
from conformance.judge.limits import INDEPENDENT_RUNS, WORST_FACTOR, least_error

# Values of float64 that differ by less than this share of their size are the same.
_SAME = 1e-11
_NO_VALUE = "the gradient is NaN or infinite at a kink, where that of the reference as written is finite"
_NO_SLOPE = "at a kink, the slope lies well outside those of the two sides"
_NOT_SHARED = "at a tie, the gradients of the equal elements do not add up to the gradient that they share"

Gradients = Mapping[int, Array]  # flat, by quantity
AsWritten = Callable[[], Sequence[Array | None]]


def objections_at_kinks(
    sampler: Sampler, got: Gradients, as_written: AsWritten, *, is_example: bool
) -> dict[int, Objection]:
    truths = {
        at: truth for at in got if isinstance(truth := sampler.truths[at], Allowance) and truth.fmt.kind == "float"
    }
    with np.errstate(all="ignore"):
        found = {}
        if is_example and not any(np.isnan(x).any() for x in sampler.inputs.values()):
            found = _without_a_value(truths, got, as_written)
        if truths and (kinks := Kinks(sampler)).met:
            found = _AtKinks(kinks, truths, sampler.seed).objections(got, as_written) | found
    return found


def excuse_norms_of_zeros(sampler: Sampler, got: Gradients) -> None:
    """A norm has no derivative at zero. So a NaN there is left out, if we made the input and the user did not."""
    undefined = {at: is_nan for at, values in got.items() if (is_nan := np.isnan(values)).any()}
    if undefined and (plain := by_the_chain_rule(sampler)):
        for at, is_nan in undefined.items():
            sampler.truths[at].value = np.where(is_nan & np.isnan(plain[at]), np.nan, sampler.truths[at].value)


def _objection(truth: Allowance, got: Array, failing: Array, message: str) -> Objection:
    """`failing` are indices."""
    distance = np.abs(got[failing].astype(float) - truth.value[failing])
    ulps = np.nan_to_num(distance / truth.fmt.ulp(np.abs(truth.value[failing])), nan=np.inf, posinf=np.inf)
    nonfinite = int(np.count_nonzero(~np.isfinite(distance)))
    found = Score(got.size, failing.size, nonfinite, worst=np.inf, max_ulp=float(ulps.max()))
    return Objection(found, int(failing[distance.argmax()]), message)


def _without_a_value(truths: Mapping[int, Allowance], got: Gradients, as_written: AsWritten) -> dict[int, Objection]:
    """The chain rule gives 0/0 for a norm of zeros, and some libraries define that gradient all the same."""
    found = {}
    for at, truth in truths.items():
        suspects = np.flatnonzero(np.isnan(truth.value) & ~np.isfinite(got[at]))
        if suspects.size and (own := as_written()[at]) is not None:
            failing = suspects[np.isfinite(own[suspects])]
            if failing.size:
                found[at] = _objection(truth, got[at], failing, _NO_VALUE)
    return found


class _AtKinks:
    """Its arrays hold the elements, of all the gradients, that depend on a slope at a kink."""

    def __init__(self, kinks: Kinks, truths: Mapping[int, Allowance], seed: tuple[int, ...]) -> None:
        self._kinks, self._truths, self._seed = kinks, truths, seed
        first, second = (kinks.exact(kinks.all_alike(way, way)) for way in (0, 1))
        self._index = {}
        for at, truth in truths.items():
            is_judged = np.isfinite(first[at] - second[at]) & (np.abs(truth.value) <= truth.fmt.largest)
            if truth.left_out is not None:
                is_judged &= ~truth.left_out
            self._index[at] = np.flatnonzero(is_judged & (first[at] != second[at]))
        first_side, second_side = self._taken(first), self._taken(second)
        self._middle, self._gap = (first_side + second_side) / 2, np.abs(first_side - second_side)
        self._truth = self._taken({at: truth.value for at, truth in truths.items()})
        self._floor = self._floors(np.maximum(np.abs(first_side), np.abs(second_side)))
        self._farthest = np.zeros(self._truth.shape)  # that rounding took a run, with the slopes held
        self._has_one_kink = np.ones(self._truth.shape, bool)

    def _taken(self, arrays: Sequence[Array] | Gradients) -> Array:
        return np.concatenate([arrays[at][index].astype(float) for at, index in self._index.items()])

    def _floors(self, size: Array) -> Array:
        counts, truths = [index.size for index in self._index.values()], self._truths.values()
        units = np.repeat([truth.fmt.eps / 2 for truth in truths], counts)
        least = np.repeat([least_error(truth.fmt) + small_part(truth) for truth in truths], counts)
        return np.asarray(size * units + least)

    @property
    def _limit(self) -> Array:
        return WORST_FACTOR * (self._farthest + self._floor)

    @cached_property
    def _moves(self) -> Array:
        """From the truth to another subgradient."""
        return self._taken(self._kinks.exact(self._kinks.shared_unevenly())) - self._truth

    def _add_run(self, slopes: Slopes, run: int, from_middle: Array | float) -> None:
        """An element with one kink has a value that is known: this far from the middle."""
        exact, noisy = (
            self._taken(self._kinks.exact(slopes)),
            self._taken(self._kinks.noisy(slopes, (*self._seed, run))),
        )
        np.maximum(self._farthest, np.abs(noisy - exact), out=self._farthest)
        self._has_one_kink &= np.abs(np.abs(exact - self._middle) - from_middle) <= _SAME * self._gap

    def _outside(self, got: Array) -> Array:
        """The gap is doubled, since autograd adds up the slopes of a function that is written as two halves."""
        is_clear = self._has_one_kink & (self._gap > self._limit)
        return np.asarray(is_clear & (np.abs(got - self._middle) > self._gap + self._limit))

    def _not_shared(self, got: Array) -> Array:
        """If no subgradient changes the sum of these elements, or of their sizes, then the kernel's must not."""
        is_clear = self._gap > self._limit
        errors, limit = (got - self._truth)[is_clear], self._limit[is_clear]
        for weights in (np.ones(errors.shape), np.sign(self._truth[is_clear])):
            if abs((weights * errors).sum()) > limit.sum():
                moves = weights * self._moves[is_clear]
                if abs(moves.sum()) < _SAME * np.abs(moves).sum():
                    return np.asarray(is_clear & (np.abs(got - self._truth) > self._limit))
        return np.zeros(got.shape, bool)

    def _fault(self, got: Array) -> tuple[Array, str] | None:
        for test, message in ((self._outside, _NO_SLOPE), (self._not_shared, _NOT_SHARED)):
            if (failing := test(got)).any():
                return failing, message
        return None

    def objections(self, got: Gradients, as_written: AsWritten) -> dict[int, Objection]:
        given = self._taken(got)
        if not self._fault(given):
            return {}
        self._add_run(self._kinks.all_alike(0.5, 2), 2, 0.0)
        for run in range(3, 3 + 2 * INDEPENDENT_RUNS):
            if not self._fault(given):
                return {}
            self._add_run(self._kinks.at_random(run), run, self._gap / 2)
        if not (fault := self._fault(given)):
            return {}
        # A library's own convention, such as no gradient for either side of a clamp, is no fault of the kernel.
        own = {at: x for at in self._truths if (x := as_written()[at]) is not None}
        if len(own) == len(self._truths) and self._fault(self._taken(own)):
            return {}
        parts = np.split(fault[0], np.cumsum([index.size for index in self._index.values()]))
        return {
            at: _objection(self._truths[at], got[at], index[failing], fault[1])
            for (at, index), failing in zip(self._index.items(), parts, strict=False)
            if failing.any()
        }
