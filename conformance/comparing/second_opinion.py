"""Judges the values whose allowance is too wide to say much, by what real rounding does to them.

Noise is tripled, and differs between the uses of one value. On attention scores of 10^4 it therefore gives anything at
all, NaN included. Real rounding gives another average of the values, and never zeros.
"""

from dataclasses import dataclass

import numpy as np

from conformance.engine.allowance import Allowance
from conformance.engine.probes import RoundedOnce
from conformance.engine.sampler import Sampler
from conformance.engine.scores import Score
from conformance.formats import Array, Format
from conformance.judge.limits import FAR, INDEPENDENT_RUNS, LARGE_ERROR, least_error

# A shorter row may be all but zero by chance, and fewer rows may all jump by chance.
_SHORTEST_ROW, _FEWEST_ROWS = 4, 8
# Fewer values may all have few digits by chance.
_FEWEST_VALUES, _MOST_LOOKED_AT = 8, 4096


@dataclass(frozen=True)
class Objection:
    score: Score
    index: int  # of the worst element
    message: str
    is_of_rounding: bool = False


def is_doubtful(found: Score, size: int) -> bool:
    """Whether a verdict that does not fail leaves room for a large error."""
    return found.judged < size or found.zeros_would_pass or found.in_norm(found.error_squares) > LARGE_ERROR


def agrees_with_neither(truth: Allowance, got: Array, as_written: Array) -> bool:
    """Whether, where the reference overflows, the kernel has a finite value that is neither its own nor the truth."""
    if truth.left_out is None:
        return False
    with np.errstate(all="ignore"):
        exact, given, own = (x[truth.left_out].astype(truth.value.dtype) for x in (truth.value, got, as_written))
        exact = np.clip(exact.real, -truth.fmt.largest, truth.fmt.largest) if np.isrealobj(exact) else exact
        limit = truth.margins(truth.left_out, np.abs(exact))[0]
        return bool((np.isfinite(given) & (np.abs(given - exact) > limit) & ~(np.abs(given - own) <= limit)).any())


def kept_narrow(truth: Allowance, got: Array, as_written: Array, narrow: Format) -> Objection | None:
    """For a wide output beside a narrow one, such as a recurrence's state, if it has only the narrow dtype's digits.

    Its errors are no larger than those that narrow operands would give it, but those leave all its digits in use.
    """

    def fits(values: Array) -> bool:
        return np.array_equal(values, values.astype(narrow.dtype).astype(values.dtype), equal_nan=True)

    with np.errstate(all="ignore"):
        if len(np.unique(got[:_MOST_LOOKED_AT])) < _FEWEST_VALUES or not fits(got) or fits(as_written):
            return None
        ulps = np.nan_to_num(np.abs(got - truth.value) / truth.fmt.ulp(truth.value), posinf=0)
    found = Score(got.size, int(np.count_nonzero(ulps > 1)), worst=truth.fmt.precision - narrow.precision)
    found.max_ulp = float(ulps.max())
    message = f"too coarse a rounding: every value has been rounded to {narrow.name}, and the reference keeps more"
    return Objection(found, int(ulps.argmax()), message, is_of_rounding=True) if found.failing else None


def objection(sampler: Sampler, quantity: int, got: Array, as_written: Array) -> Objection | None:
    truth = sampler.truths[quantity]
    if not isinstance(truth, Allowance) or not got.size:
        return None
    length = truth.shape[-1] if truth.shape and truth.shape[-1] >= _SHORTEST_ROW else 1
    with np.errstate(all="ignore"):
        exact, given, own = (x.astype(truth.value.dtype).reshape(-1, length) for x in (truth.value, got, as_written))
        size, error, own_error = _norms(exact), _norms(given - exact), _norms(own - exact)
        is_clear = np.isfinite(size) & (size > 2**10 * least_error(truth.fmt)) & (own_error * FAR <= size)
        if not (is_clear & ~(error <= np.maximum(LARGE_ERROR * size, FAR * own_error))).any():
            return None
        least, most, farthest = np.full(size.shape, np.inf), np.zeros(size.shape), own_error
        for run in range(INDEPENDENT_RUNS):
            values = sampler.run(RoundedOnce(sampler.model.sites, (*sampler.seed, run)))[quantity].reshape(-1, length)
            least, most = np.minimum(least, _norms(values)), np.maximum(most, _norms(values))
            farthest = np.maximum(farthest, _norms(values - exact))
        # Rounding moves these rows' values about, but keeps their size.
        keeps_size = is_clear & (least * 4 >= size) & (most <= 4 * size)
        failing = keeps_size & ~(_norms(given) <= FAR * most)
        if length > 1:
            is_large = size * 16 >= np.sqrt(np.mean(size[is_clear] ** 2))
            failing |= keeps_size & is_large & (_norms(given) * FAR**2 <= least)
        far = is_clear & (error > np.maximum(LARGE_ERROR * size, FAR * farthest))
        if far.sum() >= max(_FEWEST_ROWS, is_clear.sum() / 2):
            failing |= far
        return _objection(truth, failing, given, exact, own) if failing.any() else None


def _norms(rows: Array) -> Array:
    return np.asarray(np.sqrt(np.square(np.abs(rows)).sum(-1)))


def _objection(truth: Allowance, failing: Array, given: Array, exact: Array, own: Array) -> Objection:
    distance = np.where(failing[:, None], np.nan_to_num(np.abs(given - exact), nan=np.inf, posinf=np.inf), 0).ravel()
    index, nonfinite = int(distance.argmax()), int(np.isinf(distance).sum())
    error, own_error = (np.linalg.norm((x - exact)[failing]) / np.linalg.norm(exact[failing]) for x in (given, own))
    how = "NaN or infinite" if nonfinite else f"off by {error:.0%}" if given[failing].any() else "all zero"
    message = (
        f"in {failing.sum():,} of {failing.size:,} rows the values are {how}, "
        f"where the reference as written is off by {own_error:.2g}\n"
        "rounding can move the result far on these inputs, but not in that way"
    )
    found = Score(
        judged=distance.size, failing=int(failing.sum()) * exact.shape[1], nonfinite=nonfinite,
        worst=np.inf if nonfinite else float(error / LARGE_ERROR),
        max_ulp=float(distance[index] / truth.fmt.ulp(abs(truth.value[index]))),
    )  # fmt: skip
    return Objection(found, index, message)
