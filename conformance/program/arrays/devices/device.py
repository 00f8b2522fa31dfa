"""A device, the way of arrays to it and back, and NumPy's check of what it computes."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from conformance.formats import Array

# Float32 is only stored. Nothing is computed in it, so neither TensorFloat-32 nor autocast can touch a result.
DTYPES = tuple(map(np.dtype, ("bool", "int32", "int64", "float32", "float64")))
_CHECKED = 256  # elements of a result, or so
# Libraries' functions and orders of summing differ by far less, and a rounding to float32 by far more.
_AGREES_WITHIN = 2.0**-40


class NotOnDevice(Exception):
    """NumPy has to do this step."""


class Device(ABC):
    """It stands where a float dtype would, and means float64. Its arrays must have views that can be written to."""

    def __init__(self, namespace: Any, name: Any) -> None:
        """`name` is the device, as the array API `namespace` names it."""
        self.xp, self.name = namespace, name
        self.is_trusted = True  # once it is not, nothing that it has computed may be used
        self.dtypes = {dtype: getattr(namespace, dtype.name) for dtype in DTYPES}
        self.tables: dict[int, tuple[Array, Any]] = {}  # by the `id` of the first, which is kept alive
        self._calls: Counter[Any] = Counter()

    @abstractmethod
    def download(self, data: Any) -> Array: ...

    def strided(self, flat: Any, shape: Sequence[int], steps: Sequence[int]) -> Any:
        """A view whose steps are in elements of `flat`. The standard has none."""
        raise NotOnDevice

    def upload(self, array: Array) -> Any:
        if array.dtype not in self.dtypes:
            raise NotOnDevice
        distinct = array[(*(slice(None) if step else slice(1) for step in array.strides), ...)]
        data = self.xp.asarray(np.require(distinct, requirements=["C", "W"]), device=self.name, copy=True)
        return self.xp.broadcast_to(data, array.shape) if distinct.size < array.size else data

    def check(
        self, name: str, in_numpy: Callable[..., Any], operands: Sequence[Any], result: Any,
        whole: Sequence[Collection[int]] = (), *, adds: bool = False,
    ) -> None:  # fmt: skip
        """NumPy repeats a part of the 1st, 2nd, 4th, 8th... call of each function with each set of shapes.

        `whole` has, for each operand, the axes that an element of the result needs all of. With `adds`, the result is
        a sum, whose error goes with the sizes of its terms.
        """
        key = (name, *((tuple(x.shape), x.dtype) for x in operands), *map(tuple, whole))
        self._calls[key] += 1
        if (count := self._calls[key]).bit_count() > 1:
            return
        whole = whole or [()] * len(operands)
        block = _spread_over(tuple(result.shape), count, set(whole[0]).intersection(*whole[1:]))
        parts = [self.download(x[_part(block, x.shape, axes)]) for x, axes in zip(operands, whole, strict=True)]
        got, want = self.download(result[(*block, ...)]), np.asarray(in_numpy(*parts))
        self.is_trusted &= agrees(got, want, in_numpy(*map(np.abs, parts)) if adds else want)


def agrees(got: Array, want: Array, size: Array | None = None) -> bool:
    """A device's values with NumPy's. By default, errors may go with the size of the average element too."""
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return False
    if want.dtype.kind == "f" and want.size:
        with np.errstate(all="ignore"):
            size = np.abs(want) + np.abs(want).mean() if size is None else np.abs(size)
            is_near = np.abs(got - want) <= _AGREES_WITHIN * size + np.finfo(float).tiny
        got = np.where(is_near & np.isfinite(size), want, got)
    return np.array_equal(got, want, equal_nan=True)


def _spread_over(shape: Sequence[int], count: int, whole: Collection[int]) -> tuple[slice, ...]:
    """Other elements for each `count`. The steps are odd, since sizes and tiles are mostly even."""
    per_axis = round(_CHECKED ** (1 / max(sum(size > 1 for size in shape), 1)))
    steps = [1 if axis in whole else size // per_axis | 1 for axis, size in enumerate(shape)]
    return tuple(slice((size - count) % step, size, step) for size, step in zip(shape, steps, strict=True))


def _part(block: Sequence[slice], shape: Sequence[int], whole: Collection[int]) -> tuple[Any, ...]:
    """Of an operand that broadcasts. Axes are counted as the result's are."""
    axes = enumerate(shape, len(block) - len(shape))
    return (*(slice(None) if size == 1 or axis in whole else block[axis] for axis, size in axes), ...)
