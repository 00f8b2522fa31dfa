"""Finds what a function can get at beside its arguments: through closures, globals, attributes and containers."""

import dis
import inspect
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

from conformance.backends.user_code.fingerprint import cell_contents
from conformance.backends.user_code.search_path import is_installed, is_library

Named = tuple[str, Any]

_ENTRIES = ("forward", "backward", "__call__", "__wrapped__")
# Code that mentions one of these may read any attribute.
_DYNAMIC = frozenset(("getattr", "vars", "__dict__"))
_PLAIN = (str, bytes, int, float, complex, type(None))
_RECORDS = ("types", "argparse")
# A function may mention a whole data set.
_MOST_OBJECTS = 200_000


def reached(roots: Iterable[Named], parts: Callable[[Any], Iterable[Named]]) -> Iterator[Named]:
    """Each object once, with a path such as `self.norm`. `parts` gives those that always come with an object.

    Any other attribute is followed only if code that was reached mentions its name.
    """
    waiting, seen = deque(roots), dict[int, Any]()
    mentioned, attributes = set(_ENTRIES), list[tuple[str, Named]]()
    while waiting and len(seen) < _MOST_OBJECTS:
        path, value = waiting.popleft()
        if not isinstance(value, _PLAIN) and id(value) not in seen:
            seen[id(value)] = value
            yield path, value
            if isinstance(value, FunctionType) and not _is_library_code(value):
                mentioned.update(_mentions(value.__code__))
            waiting.extend(_contents(path, value))
            waiting.extend((joined(path, key), part) for key, part in parts(value))
            attributes += [(key, (joined(path, key), part)) for key, part in _attributes(value)]
        if not waiting:
            follows_all = not mentioned.isdisjoint(_DYNAMIC)
            waiting.extend(named for key, named in attributes if follows_all or key in mentioned)
            attributes = [] if follows_all else [each for each in attributes if each[0] not in mentioned]


def joined(path: str, key: object) -> str:
    return f"{path}.{key}" if path and key != "" else path or str(key)


def is_record(value: Any) -> bool:
    """Whether its attributes are the user's, and not the inner workings of a library."""
    return type(value).__module__ in _RECORDS or not is_library(type(value).__module__)


def _contents(path: str, value: Any) -> list[Named]:
    if isinstance(value, dict):
        return [(joined(path, key), member) for key, member in list(value.items())]
    if isinstance(value, list | tuple | deque):
        return [(joined(path, at), member) for at, member in enumerate(list(value)) if not isinstance(member, _PLAIN)]
    if isinstance(value, partial):
        given = [(f"arg{at}", arg) for at, arg in enumerate(value.args)]
        return [(path, value.func), *given, *value.keywords.items()]
    if isinstance(value, staticmethod | classmethod):
        return [(path, value.__func__)]
    if isinstance(value, property):
        return [(path, value.fget)]
    if inspect.ismethod(value) or inspect.isbuiltin(value):
        return [(path, value.__self__), (path, getattr(value, "__func__", None))]
    if isinstance(value, FunctionType):
        return _variables(path, value)
    return [(path, base) for base in value.__bases__] if isinstance(value, type) else [(path, type(value))]


def _variables(path: str, function: FunctionType) -> list[Named]:
    """In the order of their first use."""
    code = function.__code__
    cells = {code.co_freevars[at]: value for at, value in cell_contents(function).items()}
    if _is_library_code(function):  # a decorator's wrapper, which stands for what it wraps
        return [(path, value) for value in (vars(function).get("__wrapped__"), *cells.values()) if callable(value)]
    defaults = dict(zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False))
    own = cells | defaults | (function.__kwdefaults__ or {})
    outer = {} if _is_installed(code.co_filename) else function.__globals__
    return [
        (name, own[name] if name in own else outer[name]) for name in _mentions(code) if name in own or name in outer
    ]


def _attributes(value: Any) -> list[Named]:
    if isinstance(value, ModuleType | type):
        home = value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)
        file = vars(home).get("__file__") if home else None
        name = value.__name__ if isinstance(value, ModuleType) else value.__module__
        return [] if is_library(name) or (file and _is_installed(file)) else list(vars(value).items())
    if not is_record(value):
        return [("__wrapped__", inspect.getattr_static(value, "__wrapped__", None))]
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    return [*getattr(value, "__dict__", {}).items(), *((name, getattr(value, name, None)) for name in slots)]


def _is_library_code(function: FunctionType) -> bool:
    return is_library(function.__globals__.get("__name__", "__main__"))


_is_installed = cache(is_installed)


def _mentions(code: CodeType) -> list[str]:
    names: list[str] = []
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            names += _mentions(step.argval)
        elif step.opname.startswith("LOAD"):
            words = step.argval if isinstance(step.argval, tuple) else [step.argval]
            names += [word for word in words if isinstance(word, str)]
    return list(dict.fromkeys(names))
