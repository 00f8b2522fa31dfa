"""Which inputs are ordinary, and how far from that the others lie."""

from collections.abc import Sequence

import numpy as np

from conformance.formats import Array, format_of
from conformance.judge.regions import Axis, is_of_the_grid, least_in

# An ordinary value is zero, or has a magnitude between these.
LEAST, MOST = 1e-6, 20.0
MOST_INTEGER = 2.0**16
# How the label of a whole array of such values begins.
LABEL = "ordinary"
# How the labels of arrays begin whose values are chosen to be hard. The first ones are hard only by their size.
_LARGE_LABELS = ("huge", "mixed magnitudes")
EXTREME_LABELS = (
    *_LARGE_LABELS,
    *("tiny", "non-finite", "large mean", "cancelling", "ill-conditioned", "singular"),
    *("huge arguments", "results that the standards leave open"),
)
# Beyond that of any finite number.
_OF_INFINITY, _OF_NAN = 1e3, 2e3


def _most(axis: Axis) -> float:
    return MOST_INTEGER if axis.of == "integer" else MOST


def is_ordinary(where: Sequence[Axis] | str) -> Array | bool:
    """For each point, or for all the points of a label."""
    if isinstance(where, str):
        return where.startswith(LABEL)
    sizes = ((np.abs(axis.values), _most(axis)) for axis in where)
    return np.asarray(np.all([(size <= most) & ((size >= LEAST) | (size == 0)) for size, most in sizes], axis=0))


def may_be_ordinary(cell: str) -> bool:
    """Of a cell of the grid, or of a label."""
    return least_in(cell) <= MOST if is_of_the_grid(cell) else cell.partition(", ")[0] not in EXTREME_LABELS


def is_milder_than_its_label(where: Sequence[Axis] | str, arrays: Sequence[Array]) -> bool:
    """Some fills of a large kind stay among the ordinary values, and a narrow range moves any of them there."""
    if not isinstance(where, str) or where.partition(", ")[0] not in _LARGE_LABELS:
        return False
    return all(np.abs(array).max(initial=0) <= MOST for array in arrays if format_of(array.dtype).inexact)


def remoteness(axes: Sequence[Axis], index: Array) -> Array:
    """A row for each axis: 0 at a magnitude of 1, and 1 at either end of the ordinary ones, on a log scale.

    Zero counts as such an end, since any other ordinary input says more about a fault.
    """
    rows = []
    for axis in axes:
        size = np.abs(axis.values[index])
        log = np.log(np.where(size == 0, LEAST, size))
        row = np.fmin(log / np.where(log > 0, np.log(_most(axis)), np.log(LEAST)), _OF_INFINITY)
        rows.append(np.where(np.isnan(size), _OF_NAN, np.abs(row)))
    return np.array(rows)


def least_magnitude(axes: Sequence[Axis], index: Array) -> float:
    """The least M for which one of these points has all its arguments in [-M, M]. Integers count only if all are."""
    chosen = [axis for axis in axes if axis.of != "integer"] or axes
    sizes = np.max([np.abs(axis.values[index]) for axis in chosen], axis=0)
    return float(np.fmin.reduce(sizes, initial=np.inf))
