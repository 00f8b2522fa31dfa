"""Says in words, and as a map, where in an array the errors are."""

import math
from collections.abc import Iterable

import numpy as np

from conformance.formats import Array
from conformance.results import RATIO_EDGES, ErrorMap

MAP_ROWS, MAP_COLUMNS = 48, 96
_LISTED = 4
# An error is like the failing ones if it has this share of their median size, and this many times the others'.
_NEARLY, _STANDS_OUT = 0.5, 8


def whole_extent(failing: Array, measures: Iterable[Array]) -> Array:
    """With the neighbours that are off as the failing elements are, in any of the measures, but within their limits.

    A factor shows least where the truth is small, and an offset where it is large.
    """
    from scipy.ndimage import binary_propagation

    alike = failing.copy()
    for sizes in measures:
        inside, outside = (sizes[part & np.isfinite(sizes)] for part in (failing, ~failing))
        if inside.size and outside.size:
            alike |= np.isfinite(sizes) & (sizes > max(_NEARLY * np.median(inside), _STANDS_OUT * np.median(outside)))
    return np.asarray(binary_propagation(failing, mask=alike))


def places(failing: Array) -> str:
    """`the last 2 columns`, `rows from 32,768 on`"""
    count, long = int(failing.sum()), [axis for axis, size in enumerate(failing.shape) if size > 1]
    if count == failing.size:
        return "everywhere"
    if count <= 2:
        return "only at " + " and ".join(str(index) for index in np.argwhere(failing).tolist())
    phrases: list[str] = []
    nearly_whole: list[str] = []
    for axis in long:
        hit = np.flatnonzero(failing.any(tuple(other for other in range(failing.ndim) if other != axis)))
        if phrase := _along(hit, failing.shape[axis], count, _nouns(axis, failing.ndim)):
            (nearly_whole if len(hit) > 0.95 * failing.shape[axis] else phrases).append(phrase)
    if phrases or nearly_whole:
        return "only in " + ", and ".join(phrases or nearly_whole)
    share = count / failing.size
    return f"scattered over {100 * share:.2g}% of the array" if share < 0.995 else "nearly everywhere"


def _nouns(axis: int, ndim: int) -> tuple[str, str, str]:
    """One index, several, and what follows their numbers."""
    if ndim == 1 or axis >= ndim - 2:
        noun = "element" if ndim == 1 else "column" if axis == ndim - 1 else "row"
        return noun, f"{noun}s", ""
    return "index", "indices", f" of axis {axis}"


def _along(hit: Array, size: int, count: int, nouns: tuple[str, str, str]) -> str:
    """Empty unless the failures are confined in a way that chance would not explain."""
    one, many, suffix = nouns
    first, last = int(hit[0]), int(hit[-1])

    def is_telling(share: float) -> bool:
        return count * math.log(share) < math.log(1e-3)

    step = int(np.gcd.reduce(np.diff(hit))) if len(hit) > 3 else 1
    if step > 1:
        return f"one {one} in every {step:,}{suffix}, from {first:,} on"
    if len(hit) == 1:
        return f"the last {one}{suffix}" if last == size - 1 else f"{one} {first:,}{suffix}"
    if len(hit) > (last - first) / 2 and is_telling((last - first + 1) / size):
        if last < size - 1:
            return f"{many} {first:,} to {last:,}{suffix}" if first else f"the first {last + 1:,} {many}{suffix}"
        return f"the last {size - first:,} {many}{suffix} ({many} from {first:,} on)"
    if 2 * len(hit) > min(size, count):
        return ""
    listed = ", ".join(f"{index:,}" for index in hit[:_LISTED])
    if len(hit) > _LISTED:
        listed += ", ..."
    return f"{len(hit):,} of the {size:,} {many}{suffix} ({listed})"


def error_map(ratios: Array, shape: tuple[int, ...], inputs: str) -> ErrorMap:
    """Each cell has the worst of its elements."""
    table = ratios.reshape(-1, shape[-1] if shape else 1)
    for axis, most in ((1, MAP_COLUMNS), (0, MAP_ROWS)):
        size = table.shape[axis]
        table = np.fmax.reduceat(table, np.arange(min(most, size)) * size // min(most, size), axis)
    levels = np.where(np.isnan(table), ".", np.searchsorted(RATIO_EDGES, table).astype(str))
    at_most = [0, *(int(np.count_nonzero(ratios <= edge)) for edge in (*RATIO_EDGES, np.inf))]
    return ErrorMap(inputs, list(shape), list(map("".join, levels)), np.diff(at_most).tolist())
