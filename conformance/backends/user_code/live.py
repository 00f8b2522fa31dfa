"""Sends a function to another process as it is now, and not as a fresh import would give it.

A pickle names a module and leaves the rest to an import. So the attributes that the function can reach, in the user's
modules and classes, travel beside it. Those that a fresh import gives otherwise are replaced. If one cannot be,
the function is refused.
"""

import ctypes
import io
import os
import pickle
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from importlib import import_module
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from conformance.backends.refusals import describe
from conformance.backends.user_code import search_path, stale_libraries
from conformance.backends.user_code.fingerprint import (
    C_FUNCTION,
    Fingerprints,
    c_functions,
    cell_contents,
    class_attributes,
    is_importable,
    is_users,
    library_of,
    names_leading_to,
)
from conformance.backends.user_code.search_path import is_library
from conformance.errors import UsageError

# Code that mentions one of these may read any attribute of a module.
_DYNAMIC = frozenset(("getattr", "globals", "vars", "eval", "exec", "__dict__", "import_module"))
_LOCKS = {type(threading.Lock()): threading.Lock, type(threading.RLock()): threading.RLock}


@dataclass(frozen=True)
class _Attribute:
    fingerprint: bytes
    content: bytes | str  # a pickle, or why there is none


@dataclass
class _Namespace:
    """A module, or a class in it."""

    module: str
    qualname: str = ""
    file: str | None = None
    attributes: dict[str, _Attribute] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.module}.{self.qualname}".removesuffix(".")


@dataclass(frozen=True)
class LiveFunction:
    function: bytes
    namespaces: list[_Namespace]
    lazy_imports: list[str]  # the user's modules that it imports when it is called
    modules: list[str]  # all that it is seen to use
    stale: list[str]  # the shared libraries that were replaced after the caller loaded them

    def load(self) -> Any:
        function = pickle.loads(self.function)
        for name in self.lazy_imports:
            import_module(name)
        # A module that nothing imports here, such as that of a lambda, has no bearing. Restoring one may import more.
        waiting, changed = list(self.namespaces), False
        while namespace := next((each for each in waiting if each.module in sys.modules), None):
            waiting.remove(namespace)
            changed |= _restore(namespace)
        function = pickle.loads(self.function) if changed else function
        stale_libraries.of_the_caller.update(self.stale)
        stale_libraries.require_none_loaded()
        return function


def pack(function: Any) -> bytes:
    """A pickle of a `LiveFunction`."""
    content = _dumps(function, _Pickler)
    seen, namespaces = Fingerprints(), dict[Any, _Namespace]()
    seen.of(function)
    # A library's wrapper, such as that of `lru_cache`, is pickled by its name.
    seen.names |= names_leading_to(function)
    while waiting := _not_yet_packed(seen, namespaces):
        for namespace, name, value in waiting:
            fingerprint = seen.of(value)
            try:
                namespace.attributes[name] = _Attribute(fingerprint, _dumps(value, _CodePickler))
            except Exception as error:
                namespace.attributes[name] = _Attribute(fingerprint, describe(error))
    lazy = sorted(name for name in seen.lazy_imports if name in sys.modules and not is_library(name))
    # What only a lambda's module imports, such as pytest, is not the function's.
    used = {name for name in seen.modules if is_library(name)} | seen.lazy_imports
    sent = [each for each in namespaces.values() if each.module != "__main__"]
    return pickle.dumps(LiveFunction(content, sent, lazy, sorted(used), stale_libraries.of_this_process()))


def unpack(content: bytes, name: str) -> tuple[Any, tuple[str, ...]]:
    """In a worker: what was packed, and the modules that it is known to use."""
    search_path.put_first()
    try:
        sent: LiveFunction = pickle.loads(content)
        function = sent.load()
    except (Exception, SystemExit) as error:
        reason = str(error) if isinstance(error, UsageError) else describe(error)
        raise UsageError(f"{name} cannot be loaded in a worker: {reason}") from None
    return function, (*sent.modules, *(each.module for each in sent.namespaces if each.module in sys.modules))


def _not_yet_packed(seen: Fingerprints, namespaces: dict[Any, _Namespace]) -> list[tuple[_Namespace, str, Any]]:
    found = []
    for name in sorted(seen.modules | seen.lazy_imports):
        if isinstance(module := sys.modules.get(name), ModuleType):
            file = None if is_library(name) else getattr(module, "__file__", None)
            found.append((namespaces.setdefault(name, _Namespace(name, file=file)), _reachable(name, module, seen)))
    for kind in sorted(seen.classes, key=lambda kind: kind.__qualname__):
        namespace = namespaces.setdefault(kind, _Namespace(kind.__module__, kind.__qualname__))
        found.append((namespace, class_attributes(kind)))
    return [
        (namespace, name, value)
        for namespace, values in found
        for name, value in values.items()
        if name not in namespace.attributes
    ]


def _reachable(name: str, module: ModuleType, seen: Fingerprints) -> dict[str, Any]:
    values = {key: value for key, value in list(vars(module).items()) if not key.startswith("__")}
    mentioned = {key: value for key, value in values.items() if key in seen.names}
    if is_library(name):
        return {key: value for key, value in mentioned.items() if _may_be_patched(name, key, value)}
    return values if seen.names & _DYNAMIC and name != "__main__" else mentioned


def _may_be_patched(module: str, name: str, value: Any) -> bool:
    """Of a library's attributes: its submodules, and the functions that seem to stand in for its own."""
    if isinstance(value, ModuleType):
        return value.__name__.startswith(f"{module}.")
    if isinstance(value, np.ufunc | BuiltinFunctionType):
        return value.__name__ != name
    return callable(value) and (is_users(value) or type(value).__module__ == "unittest.mock")


def _restore(namespace: _Namespace) -> bool:
    """Says whether anything had to be replaced."""
    module = sys.modules[namespace.module]
    file = getattr(module, "__file__", None)
    if namespace.file and os.path.realpath(namespace.file) != os.path.realpath(file or ""):
        raise UsageError(f"{namespace} is {namespace.file} in the caller, but a fresh import gives {file}")
    owner = reduce(getattr, namespace.qualname.split("."), module) if namespace.qualname else module
    changed = False
    if isinstance(owner, type):
        for name in class_attributes(owner).keys() - namespace.attributes.keys():
            delattr(owner, name)
            changed = True
    for name, attribute in namespace.attributes.items():
        if name in vars(owner) and Fingerprints().of(vars(owner)[name]) == attribute.fingerprint:
            continue
        problem = attribute.content if isinstance(attribute.content, str) else "a copy of it differs too"
        if isinstance(attribute.content, bytes):
            try:
                setattr(owner, name, value := pickle.loads(attribute.content))
                if Fingerprints().of(value) == attribute.fingerprint:
                    changed = True
                    continue
            except Exception as error:
                problem = describe(error)
        raise UsageError(
            f"{namespace}.{name} is not what a fresh import gives, and cannot be sent ({problem}). "
            "Set it in the module's file or inside the function; if the file was edited, reload the module"
        )
    return changed


def _dumps(value: Any, pickler: type["_Pickler"]) -> bytes:
    with io.BytesIO() as file:
        pickler(file).dump(value)
        return file.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Makes locks and shared libraries anew."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) in _LOCKS:
            return _LOCKS[type(value)], ()
        if isinstance(value, ctypes.CDLL):
            return type(value), (value._name,), c_functions(value)
        if isinstance(value, C_FUNCTION) and (library := library_of(value)):
            signature = value.restype, value.argtypes, value.errcheck
            return _c_function, (type(library), library._name, value.__name__, *signature)
        return super().reducer_override(value)


class _CodePickler(_Pickler):
    """Sends the code of the user's functions too, since their file may have changed."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FunctionType) and is_users(value) and is_importable(value):
            with suppress(KeyError):
                if vars(home := sys.modules[value.__globals__["__name__"]]) is value.__globals__:
                    keys = ("__name__", "__qualname__", "__module__", "__defaults__", "__kwdefaults__", "__dict__")
                    state = {key: getattr(value, key) for key in keys}, cell_contents(value)
                    return _empty_function, (value.__code__, home), state, None, None, _fill_function
        if type(value) is object and (place := _place_of(value)):
            # A sentinel is nothing but its identity.
            return getattr, place
        return super().reducer_override(value)


def _place_of(sentinel: object) -> tuple[ModuleType, str] | None:
    for name, module in list(sys.modules.items()):
        if isinstance(module, ModuleType) and name != "__main__" and not is_library(name):
            for key, value in list(vars(module).items()):
                if value is sentinel:
                    return module, key
    return None


def _c_function(kind: type[ctypes.CDLL], library: str, name: str, restype: Any, argtypes: Any, errcheck: Any) -> Any:
    function = kind(library)[name]
    function.restype, function.argtypes = restype, argtypes
    if errcheck:
        function.errcheck = errcheck
    return function


def _empty_function(code: CodeType, module: ModuleType) -> FunctionType:
    return FunctionType(code, vars(module), closure=tuple(CellType() for _ in code.co_freevars))


def _fill_function(function: FunctionType, state: tuple[dict[str, Any], dict[int, Any]]) -> None:
    for key, value in state[0].items():
        setattr(function, key, value)
    for position, value in state[1].items():
        (function.__closure__ or ())[position].cell_contents = value
