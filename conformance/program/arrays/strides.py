"""Places in an array: indices, and the views of a flat array that stand for slices, diagonals and windows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from conformance.formats import Array
from conformance.program.arrays.devices.array import DeviceArray

Shape = tuple[int, ...]


def within(indices: Sequence[Array], shape: Shape) -> tuple[Array, ...]:
    """Negative indices count from the end. Noise may push one out of range."""
    return tuple(
        np.clip(index.astype(np.intp), -size, size - 1) % max(size, 1)
        for index, size in zip(indices, shape, strict=False)
    )


@dataclass(frozen=True)
class Strides:
    """Element `i` of the view is element `offset + dot(i, steps)` of the flat array."""

    shape: Shape
    steps: tuple[int, ...]
    offset: int = 0

    @classmethod
    def dense(cls, shape: Shape) -> "Strides":
        return cls(shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    def of(self, flat: Any) -> Any:
        if not math.prod(self.shape):
            return np.empty(self.shape, flat.dtype)
        if isinstance(flat, DeviceArray):
            return flat[self.offset :].strided(self.shape, self.steps)
        steps = [step * flat.strides[0] for step in self.steps]
        if flat.flags.c_contiguous and flat.dtype.kind in "biufc":  # ten times as quick
            return np.ndarray(self.shape, flat.dtype, flat, self.offset * flat.itemsize, steps)
        return np.asarray(as_strided(flat[self.offset :], self.shape, steps))

    def sliced(self, slices: tuple[slice, ...]) -> "Strides":
        ranges = [range(*part.indices(size)) for part, size in zip(slices, self.shape, strict=True)]
        pairs = list(zip(ranges, self.steps, strict=True))
        offset = self.offset + sum(kept.start * step for kept, step in pairs)
        return Strides(tuple(map(len, ranges)), tuple(kept.step * step for kept, step in pairs), offset)

    @property
    def slowest_first(self) -> tuple[int, ...]:
        """The axes in the order of memory."""
        return tuple(sorted(range(len(self.shape)), key=lambda axis: -abs(self.steps[axis])))

    def covers(self, size: int) -> bool:
        """Whether it is a reshaping and a transposition of the whole flat array."""
        order = [axis for axis in self.slowest_first if self.shape[axis] != 1]
        dense = Strides.dense(tuple(self.shape[axis] for axis in order))
        return math.prod(self.shape) == size and dense.steps == tuple(self.steps[axis] for axis in order)

    def lies_within(self, size: int) -> bool:
        reaches = [step * (length - 1) for length, step in zip(self.shape, self.steps, strict=True)]
        first, last = (self.offset + sum(end(reach, 0) for reach in reaches) for end in (min, max))
        return 0 in self.shape or (first >= 0 and last < size)

    @property
    def may_overlap(self) -> bool:
        reach = 0
        for axis in reversed(self.slowest_first):
            if self.shape[axis] > 1 and abs(self.steps[axis]) <= reach:
                return True
            reach += abs(self.steps[axis]) * (self.shape[axis] - 1)
        return False


def side_by_side(views: Sequence[Strides]) -> tuple[int, int, Strides]:
    """Of views that differ only in their offsets, the first few that lie evenly spaced, and apart.

    Gives their number, the axis that joins them, and the joined view. That axis had a length of 1, or is a new one.
    """
    first, count = views[0], 1
    spacing = views[1].offset - first.offset if len(views) > 1 else 0
    axis = first.shape.index(1) if 1 in first.shape else 0
    rest = axis + 1 if 1 in first.shape else 0

    def joined(count: int) -> Strides:
        shape = (*first.shape[:axis], count, *first.shape[rest:])
        return Strides(shape, (*first.steps[:axis], spacing, *first.steps[rest:]), first.offset)

    while count < len(views) and views[count].offset == first.offset + count * spacing:
        if joined(count + 1).may_overlap:
            break
        count += 1
    return count, axis, joined(count) if count > 1 else first
