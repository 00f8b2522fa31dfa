"""Errors that fail the tests, but that another sound algorithm may have. They pass only if they are random."""

import copy
from dataclasses import dataclass

import numpy as np

from conformance.engine.allowance import Allowance
from conformance.engine.fills import fill_threshold
from conformance.engine.scores import Score, score
from conformance.formats import Array
from conformance.judge.limits import AS_IF_QUIET, JUMPS, LOUDEST, QUIET, RANDOM_ROUNDINGS, least_error


def _without_the_loudest(values: Array) -> float:
    """Their root mean square, unless a few make most of it. It does not overflow."""
    if not (peak := float(values.max(initial=0))):
        return 0.0
    return min(peak * float(np.sqrt(np.mean(np.square(values / peak)))), LOUDEST * float(np.median(values)))


def _typical(truth: Allowance) -> tuple[float, float]:
    """The deviation and the size of a typical element that the noise moved. Fills and jumps are not typical."""
    part = slice(None, None, truth.value.size // 2**16 * 2 + 1)
    with np.errstate(all="ignore"):
        sizes = np.abs(truth.value[part])
        deviations = truth.margins(part, sizes)[1]
        counted = np.isfinite(deviations) & (deviations > 2 * least_error(truth.fmt)) & (sizes < fill_threshold(truth))
    size = _without_the_loudest(sizes[counted])
    return _without_the_loudest(deviations[counted & (deviations < JUMPS * size)]), size


def typical_deviation(truth: Allowance) -> float:
    return _typical(truth)[0]


def quiet_deviations(truth: Allowance, at_least: float = 0.0) -> Array:
    """What each element is judged by if its own deviation is far below the typical one, and 0 for the others.

    A sum that is taken in another order leaves a residue where the truth is zero or tiny.
    """
    typical = max(typical_deviation(truth), at_least)
    with np.errstate(all="ignore"):
        is_quiet = truth.margins(slice(None), np.abs(truth.value))[1] < QUIET * typical
    return np.where(is_quiet, AS_IF_QUIET * typical, 0.0)


def tolerated_rounding(truth: Allowance) -> float:
    """The random error, relative to the truth's norm, that is tolerated whatever the noise runs say."""
    return 0.0 if truth.fmt.narrow else RANDOM_ROUNDINGS * truth.fmt.eps / 2


@dataclass(frozen=True)
class Leniency:
    quiet: Array  # as `quiet_deviations` gives them
    is_for_quiet_elements: bool  # they are all that fails. If not, the result has lost a few bits throughout

    @classmethod
    def that_passes(cls, truth: Allowance, got: Array, at_least: float = 0.0) -> "Leniency | None":
        quiet = quiet_deviations(truth, at_least)
        # Apart, or the room that the quiet ones get would hide errors of the others.
        if quiet.any() and not _part(truth, got, quiet == 0).fault and _is_within(truth, got, quiet, quiet > 0):
            return cls(quiet, True)
        if share := tolerated_rounding(truth):
            least = np.maximum(quiet, share * np.hypot(np.abs(truth.value), _typical(truth)[1]) / np.sqrt(2))
            if _is_within(truth, got, np.nan_to_num(least, posinf=0), np.ones(got.shape, bool)):
                return cls(quiet, False)
        return None


def _part(truth: Allowance, got: Array, chosen: Array, least: Array | None = None) -> Score:
    part = copy.copy(truth)
    part.left_out, part.least_deviation = ~chosen if truth.left_out is None else ~chosen | truth.left_out, least
    return score(part, got)


def _is_within(truth: Allowance, got: Array, least: Array, chosen: Array) -> bool:
    """Errors that lean one way are left to the test of whether they repeat."""
    found = _part(truth, got, chosen, least)
    return not found.failing and found.spread <= found.spread_limit
