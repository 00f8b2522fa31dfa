"""An array on a device, with as much of NumPy's interface as the usual operations and their noise need.

So each of them is written once, for NumPy. Whatever else is asked of it raises, and the run then gives that step to
NumPy. It never turns into a NumPy array unasked, and NumPy's arrays join it on its device.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from conformance.formats import Array
from conformance.program.arrays.devices.device import Device, NotOnDevice
from conformance.program.arrays.devices.functions import in_namespace


def on_host(value: Any) -> Any:
    return value.device.download(value.data) if isinstance(value, DeviceArray) else value


def as_array(value: Any, dtype: Any = None) -> Array:
    """As `np.asarray`, but an array on a device stays there."""
    if not isinstance(value, DeviceArray):
        return np.asarray(value, dtype)
    stays: Any = value if dtype is None else value.astype(dtype, copy=False)
    return stays  # type: ignore[no-any-return]


class DeviceArray(NDArrayOperatorsMixin):
    def __init__(self, device: Device, data: Any) -> None:
        self.device, self.data, self.shape = device, data, tuple(data.shape)
        self.dtype = next(ours for ours, theirs in device.dtypes.items() if theirs == data.dtype)
        self.ndim, self.size, self._xp = len(self.shape), math.prod(self.shape), device.xp

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise NotOnDevice

    def __bool__(self) -> NoReturn:
        raise NotOnDevice

    def __len__(self) -> int:
        return int(self.shape[0])

    def _new(self, data: Any) -> "DeviceArray":
        return DeviceArray(self.device, data)

    def _joined(self, value: Any, dtype: Any) -> Any:
        """An array or a number, on this device and in this dtype."""
        if not isinstance(value, DeviceArray):
            given = np.asarray(value, value.dtype if isinstance(value, np.ndarray) else dtype)
            value = self._new(self.device.upload(given))
        return value.astype(dtype, copy=False).data

    @property
    def real(self) -> "DeviceArray":
        return self

    @property
    def flat(self) -> "DeviceArray":
        return self.reshape(-1)

    def astype(self, dtype: Any, *, copy: bool = True) -> "DeviceArray":
        if (dtype := np.dtype(dtype)) == self.dtype and not copy:
            return self
        # Libraries differ on values that an integer cannot hold.
        if dtype not in self.device.dtypes or not (dtype.kind == "f" or np.can_cast(self.dtype, dtype)):
            raise NotOnDevice
        return self._new(self._xp.astype(self.data, self.device.dtypes[dtype], copy=copy))

    def copy(self) -> "DeviceArray":
        (new := self._zeros_like(self))[...] = self  # so that it is dense, also if this one is broadcast
        return new

    def reshape(self, *shape: Any) -> "DeviceArray":
        return self._new(self._xp.reshape(self.data, shape[0] if isinstance(shape[0], tuple) else shape))

    def swapaxes(self, first: int, second: int) -> "DeviceArray":
        order = list(range(self.ndim))
        order[first], order[second] = order[second], order[first]
        return self._transpose(self, order)

    def strided(self, shape: Sequence[int], steps: Sequence[int]) -> "DeviceArray":
        return self._new(self.device.strided(self.data, shape, steps))

    def stretches_of(self, table: Array, starts: Sequence[int], length: int) -> "DeviceArray":
        """One after the other, on its device. The flat table never changes, so it travels only once."""
        xp, device = self._xp, self.device
        if id(table) not in device.tables:
            device.tables[id(table)] = table, device.upload(table)
        index = xp.reshape(device.upload(np.array(starts)[:, None]) + xp.arange(length, device=device.name), (-1,))
        device.check("take", table.take, [index], data := xp.take(device.tables[id(table)][1], index))
        return self._new(data)

    def _index(self, index: Any) -> tuple[Any, ...]:
        """Integers and rising slices, as the standard wants them: one for each axis, and within its bounds."""
        parts = list(index) if isinstance(index, tuple) else [index]
        if not all(part is ... or type(part) in (int, slice) for part in parts):
            raise NotOnDevice
        at = parts.index(...) if ... in parts else len(parts)
        parts[at : at + 1] = [slice(None)] * (self.ndim - len(parts) + (... in parts))
        pairs = zip(parts, self.shape, strict=True)
        parts = [slice(*part.indices(size)) if isinstance(part, slice) else part for part, size in pairs]
        if any(isinstance(part, slice) and part.step < 0 for part in parts):
            raise NotOnDevice
        return (*parts, ...)

    def __getitem__(self, index: Any) -> "DeviceArray":
        return self._new(self.data[self._index(index)])

    def __setitem__(self, index: Any, value: Any) -> None:
        self.data[self._index(index)] = self._joined(value, self.dtype)

    def any(self) -> bool:
        return bool(self._xp.any(self.data))

    def all(self) -> bool:
        return bool(self._xp.all(self.data))

    def max(self, axis: Any = None, *, keepdims: bool = False, initial: float | None = None) -> Any:
        found = self._reduced("max", axis, keepdims)
        return found if initial is None else np.maximum(found, initial)

    def min(self, axis: Any = None, *, keepdims: bool = False, initial: float | None = None) -> Any:
        found = self._reduced("min", axis, keepdims)
        return found if initial is None else np.minimum(found, initial)

    def sum(self, axis: Any, dtype: Any = np.float64, *, keepdims: bool = False) -> Any:
        if self.dtype != dtype:
            raise NotOnDevice
        return self._reduced("sum", axis, keepdims)

    def _reduced(self, name: str, axis: Any, keepdims: bool) -> Any:
        """That of all elements is a NumPy number."""
        _require_wide(self.dtype)
        function = getattr(self._xp, name)
        if axis is None:
            return self.device.download(function(self.data))[()]
        axes = tuple(int(each) % self.ndim for each in np.atleast_1d(axis))
        data = function(self.data, axis=axes, keepdims=True)
        self.device.check(
            name, lambda x: getattr(x, name)(axes, keepdims=True), [self.data], data, [axes], adds=name == "sum"
        )
        return self._new(data if keepdims else self._xp.squeeze(data, axes))

    def cumsum(self, axis: int, dtype: Any = np.float64) -> "DeviceArray":
        _require_wide(self.dtype)
        data = self._xp.cumulative_sum(self.astype(dtype, copy=False).data, axis=axis)
        self.device.check("cumsum", lambda x: x.cumsum(axis), [self.data], data, [[axis]], adds=True)
        return self._new(data)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *given: Any, out: Any = None, **options: Any) -> Any:
        if method != "__call__" or options or (out and not isinstance(out[0], DeviceArray)):
            raise NotOnDevice
        # NumPy's rules of promotion hold, and not the library's.
        kinds = [type(x) if type(x) in (int, float) else np.dtype(getattr(x, "dtype", type(x))) for x in given]
        *dtypes, _ = ufunc.resolve_dtypes((*kinds, None))
        operands = [self._joined(x, dtype) for x, dtype in zip(given, dtypes, strict=True)]
        if dtypes[0].kind == "f":
            _require_wide(dtypes[0])
        if ufunc is np.matmul:
            if dtypes[0].kind != "f" or min(x.ndim for x in operands) < 2:
                raise NotOnDevice
            data = self._xp.matmul(*operands)
            self.device.check("matmul", ufunc, operands, data, [[data.ndim - 1], [data.ndim - 2]], adds=True)
        else:
            data = in_namespace(self._xp, ufunc.__name__, dtypes[0].kind)(*operands)
            self.device.check(ufunc.__name__, ufunc, operands, data)
        if not out:
            return self._new(data)
        out[0][...] = self._new(data)
        return out[0]

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function not in _FUNCTIONS:
            raise NotOnDevice
        return _FUNCTIONS[function](self, *args, **options)

    def _alike(self, values: Sequence[Any]) -> list[Any]:
        dtype = np.result_type(*(getattr(value, "dtype", value) for value in values))
        return [self._joined(value, dtype) for value in values]

    def _where(self, condition: Any, *sides: Any) -> "DeviceArray":
        operands = [self._joined(condition if condition.dtype == bool else condition != 0, bool), *self._alike(sides)]
        self.device.check("where", np.where, operands, data := self._xp.where(*operands))
        return self._new(data)

    def _transpose(self, x: "DeviceArray", order: Sequence[int]) -> "DeviceArray":
        return self._new(self._xp.permute_dims(x.data, tuple(order)))

    def _zeros_like(self, x: "DeviceArray", *, order: str = "C", shape: Any = None) -> "DeviceArray":
        shape = x.shape if shape is None else shape
        return self._new(self._xp.zeros(shape, dtype=x.data.dtype, device=self.device.name))


def _require_wide(dtype: Any) -> None:
    if dtype not in (np.float64, np.int64):
        raise NotOnDevice


# Each takes the array that NumPy asked, and then the function's own arguments.
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: DeviceArray._where,
    np.transpose: DeviceArray._transpose,
    np.zeros_like: DeviceArray._zeros_like,
    np.broadcast_to: lambda self, x, shape: self._new(self._xp.broadcast_to(x.data, tuple(shape))),
    np.concatenate: lambda self, parts, axis=0: self._new(self._xp.concat(self._alike(parts), axis=axis)),
    np.stack: lambda self, parts, axis=0: self._new(self._xp.stack(self._alike(parts), axis=axis)),
    np.array_equal: lambda self, a, b: a.shape == b.shape and (a == b).all(),
}
