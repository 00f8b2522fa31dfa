"""Digests of Python objects that two processes can compare, and the code and modules that an object reaches."""

import ctypes
import hashlib
import io
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial, reduce
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

from conformance.backends.foreign import as_numpy
from conformance.backends.user_code.distributions import imported_by, nested
from conformance.backends.user_code.search_path import is_library

# Their objects hold the state of a process, and none of a computation.
_PLUMBING = ("threading", "concurrent", "multiprocessing", "queue", "logging", "socket", "weakref", "_weakrefset")
C_FUNCTION: Any = vars(ctypes)["_CFuncPtr"]
_PLAIN = (type(None), bool, int, float, complex, str, bytes, bytearray, type(...))


def is_importable(value: Any) -> bool:
    """Whether another process finds this function or class by its name."""
    try:
        found = reduce(getattr, value.__qualname__.split("."), sys.modules[value.__module__])
    except (AttributeError, KeyError):
        return False
    return found is value and value.__module__ != "__main__"


def names_leading_to(value: Any) -> set[str]:
    """The attribute of its module through which a pickle may find it. None leads into another function's body."""
    qualname = str(getattr(value, "__qualname__", ""))
    return set() if "<locals>" in qualname else {qualname.partition(".")[0]}


def is_users(value: Any) -> bool:
    """Whether the code of a function, or of an object's class, is other than a library's."""
    if isinstance(value, FunctionType):
        return not is_library(value.__globals__.get("__name__") or "__main__")
    return not is_library((value if isinstance(value, type) else type(value)).__module__)


def class_attributes(kind: type) -> dict[str, Any]:
    """Without those that Python keeps for itself."""
    return {
        name: value
        for name, value in vars(kind).items()
        if isinstance(value, FunctionType) or not (name.startswith("__") or name == "_abc_impl")
    }


def cell_contents(function: FunctionType) -> dict[int, Any]:
    contents = {}
    for position, cell in enumerate(function.__closure__ or ()):
        with suppress(ValueError):  # not assigned yet
            contents[position] = cell.cell_contents
    return contents


def c_functions(library: ctypes.CDLL) -> dict[str, Any]:
    """Those that have been looked up so far."""
    return {name: value for name, value in vars(library).items() if isinstance(value, C_FUNCTION)}


def library_of(pointer: Any) -> ctypes.CDLL | None:
    """The shared library of a ctypes function."""
    owner = (pointer._objects or {}).get("0")
    return owner if isinstance(owner, ctypes.CDLL) else None


class Fingerprints:
    """Modules and importable classes count by name. They are gathered, for the caller to look into."""

    def __init__(self) -> None:
        self.names: set[str] = set()  # all that the user's code mentions
        self.modules: set[str] = set()
        self.lazy_imports: set[str] = set()
        self.classes: set[type] = set()
        self._done: dict[int, tuple[Any, bytes]] = {}

    def of(self, value: Any) -> bytes:
        # Where objects form a circle, a digest depends on where the circle was entered.
        self._done = {}
        return self._digest(value)

    def _digest(self, value: Any) -> bytes:
        if type(value) in _PLAIN:
            return hashlib.sha256(value if type(value) is bytes else ascii(value).encode()).digest()
        # Under pytest, the standard streams are of other types.
        if isinstance(value, io.IOBase):
            return b"stream"
        if id(value) not in self._done:
            self._done[id(value)] = value, b"circle"
            parts = [self._digest(type(value).__qualname__), *map(self._digest, self._parts(value))]
            self._done[id(value)] = value, hashlib.sha256(b"".join(parts)).digest()
        return self._done[id(value)][1]

    def _parts(self, value: Any) -> list[Any]:
        kind = type(value)
        if kind in (list, tuple):
            return list(value)
        if kind in (dict, MappingProxyType):
            return [part for pair in list(value.items()) for part in pair]
        if kind in (set, frozenset):
            return sorted(map(self._digest, value))
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            return [value.__name__]
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, CodeType):
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable]
        if isinstance(value, FunctionType) and is_users(value):
            return self._function(value)
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, ctypes.CDLL):
            # Merely calling a function adds it to the handle.
            typed = {name: f for name, f in c_functions(value).items() if f.argtypes or f.restype is not ctypes.c_int}
            return [value._name, sorted(typed.items())]
        if isinstance(value, C_FUNCTION):
            library = library_of(value)
            return [library and library._name, getattr(value, "__name__", ""), value.restype, [*(value.argtypes or ())]]
        return self._object(value)

    def _class(self, kind: type) -> list[Any]:
        self.modules.add(_module_of(kind))
        if not is_users(kind):
            return [_module_of(kind), kind.__qualname__]
        if not is_importable(kind):
            return [kind.__name__, kind.__bases__, sorted(class_attributes(kind).items())]
        self.classes.add(kind)
        return [kind.__module__, kind.__qualname__, kind.__bases__]

    def _function(self, function: FunctionType) -> list[Any]:
        scope, code = function.__globals__, function.__code__
        names = {name for part in nested(code) for name in (*part.co_names, *part.co_consts) if isinstance(name, str)}
        self.names |= {*names, *names_leading_to(function)}
        self.modules |= {scope.get("__name__") or "__main__", function.__module__ or "__main__"}
        self.lazy_imports.update(imported_by(code, scope.get("__package__")))
        if getattr(sys.modules.get(scope.get("__name__", "")), "__dict__", None) is not scope:
            # No module holds its globals, so they are looked into here. They travel with the function.
            for name in sorted(names & scope.keys()):
                self._look_into(scope[name])
        return [code, function.__defaults__, function.__kwdefaults__, cell_contents(function), vars(function)]

    def _look_into(self, value: Any) -> None:
        if id(value) not in self._done:
            done = dict(self._done)
            self._digest(value)
            self._done = done

    def _object(self, value: Any) -> list[Any]:
        kind = type(value)
        if _module_of(kind).partition(".")[0] in _PLUMBING:
            return []
        if hasattr(kind, "__array__") and not is_users(value) and not isinstance(value, np.ma.MaskedArray):
            with suppress(Exception):  # It may hold no values that NumPy can read.
                if not (array := as_numpy(value)).dtype.hasobject:
                    return [str(array.dtype), array.shape, array.tobytes()]
        if callable(value) and not (is_users(value) or isinstance(value, partial) or hasattr(kind, "state_dict")):
            # A compiled function is what it was made from. Its caches differ between processes.
            name, wrapped = getattr(value, "__name__", None), list(_wrapped(value))
            if isinstance(name, str) or wrapped:
                self.modules.add(_module_of(value))
                return [name if isinstance(name, str) else "", *wrapped]
        try:
            recipe = value.__reduce_ex__(4)
        except Exception:
            return [kind, getattr(value, "__dict__", None)]
        if isinstance(recipe, str):
            return [kind, recipe, getattr(value, "__dict__", None) if is_users(value) else None]
        return [kind, *(list(part) if isinstance(part, Iterator) else part for part in recipe)]


def _module_of(value: Any) -> str:
    name = getattr(value, "__module__", None)
    return name if isinstance(name, str) else "builtins"


def _wrapped(wrapper: Any) -> Iterator[Any]:
    """The user's functions and objects in a library's callable, such as the result of `jax.jit`."""
    attributes = getattr(wrapper, "__dict__", {})
    if "__wrapped__" in attributes:
        yield attributes["__wrapped__"]
    if not isinstance(owner := getattr(wrapper, "__self__", None), ModuleType | None):
        yield owner
    held = [attributes[name] for name in sorted(attributes)]
    held += cell_contents(wrapper).values() if isinstance(wrapper, FunctionType) else ()
    yield from (value for value in held if callable(value) and is_users(value))
