"""Tells an output's huge values, such as a mask's fill of -1e9, from the values that it is really about."""

import math

import numpy as np

from conformance.engine.allowance import Allowance
from conformance.formats import Array

# In powers of two.
_LEAST_GAP = 4


def _clear_sizes(allowance: Allowance, part: slice) -> Array:
    sizes = np.abs(allowance.value[part])
    return np.asarray(sizes[np.isfinite(sizes) & ~(sizes <= allowance.margins(part, sizes)[1])])


def _has_no_gap(allowance: Allowance) -> bool:
    """From 1 up to the largest value. A sample is enough to show that."""
    sizes = _clear_sizes(allowance, slice(None, None, allowance.value.size // 2**14 * 2 + 1))
    peak = np.abs(allowance.value).max(initial=1)
    if not (np.isfinite(peak) and sizes.size and sizes.min() < min(sizes.max(), 2)):
        return False
    exponents = np.unique(np.maximum(np.frexp(np.append(sizes, peak))[1], 1))
    return bool((np.diff(exponents) <= _LEAST_GAP).all())


def fill_threshold(allowance: Allowance) -> float:
    """The size from which a value is a fill, or infinity if none is.

    Fills are the largest values, if the gap that parts them from the rest is far wider than their own range, or vast.
    Gaps below 1 do not count, so the ones of a saturated softmax are no fill. Beside mere zeros, a fill has one value.
    """
    with np.errstate(all="ignore"):
        if _has_no_gap(allowance):
            return math.inf
        sizes = _clear_sizes(allowance, slice(None))
    if not sizes.size or sizes.max() < 2**_LEAST_GAP:
        return math.inf
    if sizes.min() == sizes.max() and sizes.size < allowance.value.size:
        return float(sizes.max())
    exponents = np.flatnonzero(np.bincount(np.maximum(np.frexp(sizes)[1], 1))).tolist()
    threshold, top = math.inf, exponents[-1]
    for upper, lower in zip(exponents[:0:-1], exponents[-2::-1], strict=True):
        if upper - lower > _LEAST_GAP + min(top - upper, 2 * _LEAST_GAP):
            threshold, top = math.ldexp(0.5, upper), lower
    return threshold
