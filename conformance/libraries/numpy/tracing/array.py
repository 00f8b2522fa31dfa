"""The arrays that a NumPy reference is given."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from conformance.formats import Array
from conformance.libraries.numpy.tracing.composed import REPLACED
from conformance.libraries.numpy.tracing.recorder import (
    Holder,
    Recorded,
    assign,
    at_callers_line,
    fresh,
    real_values,
    record,
    recorded_in,
    split_key,
)
from conformance.tracing import indexing
from conformance.tracing.trace import LEAVES, Untraceable

_FACTS = ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides", "flags", "device")
_VIEWS = ("T", "mT", "real", "imag")
_RAW = ("flat", "data", "ctypes", "base", "tobytes", "tofile", "byteswap", "getfield", "setfield", "dump", "dumps")
_WRITERS = ("put", "place", "putmask", "partition", "resize")
_REDUCE = {
    "add": "sum",
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
    "logical_or": "any",
    "logical_and": "all",
}


def refuse(reason: str) -> NoReturn:
    with at_callers_line(""):
        raise Untraceable(reason)


def traced_call(name: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """`name` starts with that of the function's module."""
    out = kwargs.pop("out", None)
    if isinstance(out, tuple):
        out = out[0] if len(out) == 1 else refuse(f"{name} is supported only without `out`")
    with at_callers_line(name):
        mask = kwargs.pop("where", None) if out is not None and isinstance(function, np.ufunc) else None
        result = (
            record(name, function, args, kwargs, Traced) if recorded_in((args, kwargs)) else function(*args, **kwargs)
        )
        if out is None or (isinstance(out, Traced) and out.recorded.is_scalar):  # `s += 1` makes a new scalar
            return result
        if not isinstance(out, Traced):
            refuse("it writes into an array that is not traced; make that array inside the reference, with np.zeros")
        out[...] = result if mask is None else np.where(mask, result, out)
        return out


class Traced(Holder, NDArrayOperatorsMixin):
    def __init__(self, recorded: Recorded) -> None:
        vars(self)["recorded"] = recorded

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For a reference that asserts what it is given."""
        return self.dtype.type if self.recorded.is_scalar else np.ndarray

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        name, function = ufunc.__name__, getattr(ufunc, method)
        module = "numpy" if getattr(np, name, None) is ufunc else "scipy.special"
        if method == "__call__":
            return traced_call(f"{module}.{name}", ufunc, args, kwargs)
        if method == "at":
            if name not in ("add", "subtract") or not isinstance(args[0], Traced):
                refuse(f"{module}.{name}.at is not supported here; assign by index")
            with at_callers_line(f"numpy.{name}.at"):
                assign(args[0].recorded, args[1], args[2] if name == "add" else np.negative(args[2]), accumulate=True)
            return ufunc.at(*real_values(args))
        if method == "outer" and not kwargs:
            return ufunc(np.reshape(args[0], np.shape(args[0]) + (1,) * np.ndim(args[1])), args[1])
        if method in ("reduce", "accumulate") and name in _REDUCE:
            known_as = _REDUCE[name] if method == "reduce" else f"cum{_REDUCE[name]}"
            return traced_call(f"numpy.{known_as}", function, args, {"axis": 0} | kwargs)
        return traced_call(f"{module}.{name}.{method}", function, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = f"{function.__module__}.{function.__name__}"
        if function in REPLACED:
            return REPLACED[function](*args, **kwargs)
        if function in (np.put, np.place, np.putmask):
            refuse(f"{name} is not supported; assign by index")
        if function is np.nan_to_num and not kwargs.get("copy", args[1] if args[1:] else True):
            kwargs, args = {**kwargs, "copy": True, "out": args[0]}, args[:1]
        return traced_call(name, function, args, dict(kwargs))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        with at_callers_line("__array__"):
            node = self.recorded.read()
            if node.is_variable and node.fmt.inexact:
                refuse(f"a function that cannot be followed, or a plain array that it is stored in, {LEAVES}")
            array = np.array(self.recorded.known(), dtype)
        array.flags.writeable = bool(copy)  # a write would not reach the traced array
        return array

    def __getitem__(self, key: Any) -> "Traced":
        with at_callers_line("__getitem__"):
            real = self.recorded.value[real_values(key)]
            view, indices, apart = split_key(self.recorded, key, may_be_view=isinstance(real, np.ndarray))
            if not indices and isinstance(real, np.ndarray):
                return Traced(view)
            node = indexing.picked(view.read(), indices, apart=apart) if indices else view.read()
            return Traced(fresh(real, node, view.trace))

    def __setitem__(self, key: Any, value: Any) -> None:
        with at_callers_line("__setitem__"):
            assign(self.recorded, key, value)
        self.recorded.value[real_values(key)] = real_values(value)

    def __getattr__(self, name: str) -> Any:
        if name in _FACTS:
            return getattr(self.recorded.value, name)
        if name in _VIEWS:
            return traced_call(f"numpy.{name}", lambda x: getattr(x, name), (self,), {})
        if name in ("item", "tolist"):
            return partial(self._in_python, name)
        if name == "fill":
            return partial(self.__setitem__, ...)
        if name == "sort":
            return lambda *args, **kwargs: self.__setitem__(..., np.sort(self, *args, **kwargs))
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        if name in (*_RAW, *_WRITERS):
            refuse(f"an array's .{name} is not supported")
        if name in ("conj", "conjugate"):
            return partial(np.conjugate, self)

        def method(x: Any, *args: Any, **kwargs: Any) -> Any:
            return getattr(x, name)(*args, **kwargs)

        known_as = "ravel" if name == "flatten" else name
        return lambda *args, **kwargs: traced_call(f"numpy.{known_as}", method, (self, *args), kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("real", "imag"):
            getattr(self, name)[...] = value
        elif name == "shape":
            vars(self)["recorded"] = self.reshape(value).recorded
        else:
            refuse(f"setting an array's .{name} is not supported")

    def _in_python(self, method: str, *args: Any) -> Any:
        with at_callers_line(method):
            value = getattr(self.recorded.known(), method)(*args)
            if isinstance(value, float) and self.recorded.value.size == 1:
                self.recorded.trace.floats[id(value)] = value, self.recorded.read()
            return value

    def __len__(self) -> int:
        return len(self.recorded.value)

    def __iter__(self) -> Iterator["Traced"]:
        return (self[at] for at in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __bool__(self) -> bool:
        return bool((self if self.dtype == bool else self != 0)._in_python("item"))

    def __float__(self) -> float:
        return float(self._in_python("item"))

    def __complex__(self) -> complex:
        return complex(self._in_python("item"))

    def __int__(self) -> int:
        # Only the whole part leaves the array, and that seldom depends on rounding.
        return int((self if self.dtype.kind in "iub" else self.astype(np.int64))._in_python("item"))

    def __index__(self) -> int:
        return int(self._in_python("__index__"))

    def __hash__(self) -> int:
        return hash(self._in_python("item") if self.recorded.is_scalar else self.recorded.value)

    def __round__(self, digits: int | None = None) -> Any:
        return int(np.rint(self)) if digits is None else np.round(self, digits)

    def __copy__(self, memo: Any = None) -> Any:
        return self.copy()

    __deepcopy__ = __copy__

    def __reduce__(self) -> NoReturn:
        refuse(f"pickling {LEAVES}")

    def __repr__(self) -> str:
        return repr(real_values(self))

    def __format__(self, spec: str) -> str:
        return format(real_values(self), spec)
