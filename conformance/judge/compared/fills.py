"""Tells an output's huge values, such as a mask's fill of -1e9, from the values that it is really about."""

import math

import numpy as np

from conformance.formats import Array

# In powers of two.
_LEAST_GAP = 4


def fill_threshold(values: Array) -> float:
    """The size from which a value is a fill, or infinity if none is.

    Fills are the largest values, if the gap that parts them from the rest is wider than their own range. Gaps below 1
    do not count, so the ones of a saturated softmax are no fill.
    """
    sizes = np.abs(values[np.isfinite(values)])
    exponents = np.flatnonzero(np.bincount(np.maximum(np.frexp(sizes)[1], 1))).tolist()
    threshold, top = math.inf, exponents[-1] if exponents else 0
    for upper, lower in zip(exponents[:0:-1], exponents[-2::-1], strict=True):
        if upper - lower > max(_LEAST_GAP, top - upper):
            threshold, top = math.ldexp(0.5, upper), lower
    return threshold
