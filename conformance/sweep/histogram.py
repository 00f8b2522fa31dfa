"""The bins that a sweep counts errors in."""

import numpy as np

from conformance.formats import Array
from conformance.results import ERROR_CAP

# Their upper bounds. The first bin holds the correctly rounded results, and no others.
BOUNDS = (0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 1024.0, 2.0**20, ERROR_CAP)
# Errors are binned as if rounded to three decimals. Millions of them may be a whole number to within 1e-30.
EDGES = tuple(bound + 0.0005 for bound in BOUNDS[1:-1])


def bins_of(errors: Array, rounded: Array) -> Array:
    return np.where(rounded, 0, np.minimum(1 + np.searchsorted(EDGES, errors), len(BOUNDS) - 1))
