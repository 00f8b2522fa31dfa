"""The arrays that a NumPy reference is given, and the call that traces it."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from conformance.formats import FORMATS, Array
from conformance.program.arrays.node import Node, cast, constant, made_at
from conformance.tracing import indexing
from conformance.tracing.containers import leaves
from conformance.tracing.numpy.recorder import (
    Holder,
    Recorded,
    as_node,
    as_operand,
    assign,
    format_in,
    fresh,
    real_values,
    record,
    recorded_in,
    split_key,
    unwritten,
)
from conformance.tracing.trace import LEAVES, RANDOM, Trace, Untraceable, callers_line, is_users, outputs_of

_FACTS = ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides", "flags", "device")
_VIEWS = ("T", "mT", "real", "imag")
_REDUCE = {
    "add": "sum",
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
    "logical_or": "any",
    "logical_and": "all",
}
# NumPy's functions that no array can take over. They are replaced for as long as a reference is being traced.
_MAKERS = ("zeros", "ones", "empty", "full", "eye")
_CONVERTERS = ("array", "asarray", "asanyarray", "ascontiguousarray")


def _at_callers_line(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def run(*args: Any, **kwargs: Any) -> Any:
        with made_at(callers_line(method.__name__)):
            return method(*args, **kwargs)

    return run


def _record(name: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    out = kwargs.pop("out", None)
    out = out[0] if isinstance(out, tuple) else out
    with made_at(callers_line(f"numpy.{name}")):
        mask = kwargs.pop("where") if out is not None and "where" in kwargs and isinstance(function, np.ufunc) else None
        result = (
            record(name, function, args, kwargs, Traced) if recorded_in((args, kwargs)) else function(*args, **kwargs)
        )
        if out is None:
            return result
        if not isinstance(out, Traced):
            raise Untraceable(
                "it writes into an array that was made outside the reference, or with a function imported by name"
            )
        out[...] = result if mask is None else np.where(mask, result, out)
        return out


class Traced(Holder, NDArrayOperatorsMixin):
    def __init__(self, recorded: Recorded) -> None:
        self.recorded = recorded

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For a reference that asserts what it is given."""
        return np.ndarray

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        name = ufunc.__name__
        if method == "at" and name == "add" and isinstance(args[0], Traced):
            with made_at(callers_line("numpy.add.at")):
                assign(args[0].recorded, *args[1:], accumulate=True)
            return ufunc.at(*real_values(args))
        if method == "at":
            raise Untraceable(f"numpy.{name}.at is not supported here", callers_line(name))
        if method in ("reduce", "accumulate") and name in _REDUCE:
            return _record(
                "cum" * (method == "accumulate") + _REDUCE[name], getattr(ufunc, method), args, {"axis": 0} | kwargs
            )
        if method == "__call__":
            return _record(name, ufunc, args, kwargs)
        return _record(f"{name}.{method}", getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.copyto and len(args) == 2 and not kwargs and isinstance(args[0], Traced):
            return args[0].__setitem__(..., args[1])
        if function in (np.copyto, np.put, np.place, np.putmask, np.put_along_axis, np.fill_diagonal):
            raise Untraceable(f"numpy.{function.__name__} is not supported; assign by index", callers_line(""))
        return _record(function.__name__, function, args, dict(kwargs))

    @_at_callers_line
    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        node = self.recorded.read()
        if node.is_variable and node.fmt.inexact:
            raise Untraceable(f"a function that is not NumPy's own, or a plain array that it is stored in, {LEAVES}")
        return np.array(self.recorded.known(), dtype)

    @_at_callers_line
    def __getitem__(self, key: Any) -> "Traced":
        real = self.recorded.value[real_values(key)]
        view, indices, apart = split_key(self.recorded, key)
        if not indices and isinstance(real, np.ndarray):
            return Traced(view)
        return Traced(
            fresh(real, indexing.picked(view.read(), indices, apart=apart) if indices else view.read(), view.trace)
        )

    @_at_callers_line
    def __setitem__(self, key: Any, value: Any) -> None:
        assign(self.recorded, key, value)
        self.recorded.value[real_values(key)] = real_values(value)

    def __getattr__(self, name: str) -> Any:
        if name in _FACTS:
            return getattr(self.recorded.value, name)
        if name in _VIEWS:
            return _record(name, lambda x: getattr(x, name), (self,), {})
        if name in ("item", "tolist"):
            return lambda *args: getattr(self._known(), name)(*args)
        if name == "fill":
            return partial(self.__setitem__, ...)
        if name == "sort":
            return lambda *args, **kwargs: self.__setitem__(..., np.sort(self, *args, **kwargs))
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        if name in ("flat", "data", "ctypes", "base", "tobytes", "put", "partition", "resize"):
            raise Untraceable(f"an array's .{name} is not supported", callers_line(name))
        if name in ("conj", "conjugate"):
            return partial(np.conjugate, self)
        known_as = "ravel" if name == "flatten" else name
        return lambda *args, **kwargs: _record(known_as, getattr(np.ndarray, name), (self, *args), kwargs)

    @_at_callers_line
    def _known(self) -> Any:
        return self.recorded.known()

    def __len__(self) -> int:
        return len(self.recorded.value)

    def __iter__(self) -> Iterator["Traced"]:
        return (self[at] for at in range(len(self)))

    def __bool__(self) -> bool:
        return bool((self if self.dtype == bool else self != 0)._known())

    def __float__(self) -> float:
        return float(self._known())

    def __int__(self) -> int:
        return int(self._known())

    def __index__(self) -> int:
        return int(self._known().__index__())

    def __repr__(self) -> str:
        return repr(self.recorded.value)

    def __format__(self, spec: str) -> str:
        return format(self.recorded.value, spec)


def _made(trace: Trace, name: str, plain: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    real = plain(*real_values(args), **real_values(kwargs))
    if name in _CONVERTERS:
        source = args[0] if args else None
        if not recorded_in(source):
            return real
        if isinstance(source, Traced) and real is source.recorded.value:
            return source
        node = as_operand(source)
    elif real.dtype.name not in FORMATS:
        return real
    elif name == "full":
        node = cast(as_operand(args[1] if args[1:] else kwargs["fill_value"]), format_in(real))
    else:
        node = unwritten(real) if name == "empty" else constant(real, format_in(real))
    return Traced(fresh(real, node, trace))


@contextmanager
def _replacing_makers(trace: Trace) -> Iterator[None]:
    thread, plain = threading.get_ident(), {name: getattr(np, name) for name in (*_MAKERS, *_CONVERTERS)}

    def replacement(name: str) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            file = sys._getframe(1).f_code.co_filename
            is_wanted = is_users(file) or (name in _CONVERTERS and "scipy" in file and recorded_in(args[:1]))
            if threading.get_ident() != thread or not is_wanted:
                return plain[name](*args, **kwargs)
            with made_at(callers_line(f"numpy.{name}")):
                return _made(trace, name, plain[name], *args, **kwargs)

        return call

    vars(np).update({name: replacement(name) for name in plain})
    try:
        yield
    finally:
        vars(np).update(plain)


def trace(call: Callable[..., Any], values: Sequence[Array], inputs: Sequence[Node]) -> Trace:
    """`call` takes an array for each input."""
    found, before = Trace(), np.random.get_state()
    arrays = [Traced(fresh(value, node, found)) for value, node in zip(values, inputs, strict=True)]
    with _replacing_makers(found), np.errstate(all="ignore"):
        returned = call(*arrays)
    if not all(np.array_equal(old, new) for old, new in zip(before, np.random.get_state(), strict=True)):
        raise Untraceable(f"it {RANDOM}")
    results = [
        (path, as_node(leaf) if isinstance(leaf, np.ndarray | np.generic) else leaf) for path, leaf in leaves(returned)
    ]
    outputs_of(found, results, inputs, list(map(as_node, arrays)))
    return found
