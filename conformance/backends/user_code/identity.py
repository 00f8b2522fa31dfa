"""Tells a function from others of its name, such as two lambdas or two classes called `Model`.

Baselines store the digest. So it must stay the same when a file is moved or reformatted, and under another seed,
Python or version of a library. It is made of what the user's code mentions, in the order of its source: operators,
literals, attributes, and the functions, objects and numbers that its names stand for. A library's function counts by
its name. Arrays are data, and do not count.
"""

import dis
import hashlib
import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, partial
from importlib import metadata
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from conformance.backends.user_code.distributions import nested
from conformance.backends.user_code.fingerprint import cell_contents
from conformance.backends.user_code.search_path import is_installed, is_library

_NAMES = ("LOAD_GLOBAL", "LOAD_DEREF")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_LITERALS = ("LOAD_CONST", "LOAD_SMALL_INT", "RETURN_CONST")
# What calling an object runs.
_ENTRIES = ("forward", "__call__")


def identity(function: Any, arguments: Iterable[Any], job: str) -> str:
    """Functions and modules among the `arguments` count too. `job` names the command that judges by it."""
    reader = _CodeReader()
    words = [job, *reader.value(function), *reader.callables(list(arguments))]
    return hashlib.sha256(ascii(words).encode()).hexdigest()[:8]


class _CodeReader:
    def __init__(self) -> None:
        self._seen: dict[int, Any] = {}

    def _is_new(self, value: Any) -> bool:
        is_new = id(value) not in self._seen
        self._seen[id(value)] = value
        return is_new

    def value(self, value: Any) -> Iterator[str]:
        # A string or a switch mostly describes the machine, as the name of a device does.
        yield from _numbers(value)
        yield from self.callables(value)

    def callables(self, value: Any) -> Iterator[str]:
        if isinstance(value, list | tuple | dict):
            if self._is_new(value):
                for member in list(value.values() if isinstance(value, dict) else value):
                    yield from self.callables(member)
        elif isinstance(value, partial):
            yield from self.callables(value.func)
            for setting in (*value.args, *value.keywords.values()):
                yield from [setting] if isinstance(setting, str) else self.value(setting)
        elif isinstance(value, MethodType) or _is_builtin_of_own_class(value):
            if value.__name__ not in _ENTRIES:
                yield value.__name__
            # A library's method, such as `apply`, leads to the user's `forward`.
            yield from self._object(value.__self__, dict.fromkeys([value.__name__, *_ENTRIES]))
        elif isinstance(value, staticmethod | classmethod):
            yield from self.callables(value.__func__)
        elif isinstance(value, property):
            yield from self.callables(value.fget)
        elif callable(value):
            yield from self._callable(value)

    def _callable(self, value: Any) -> Iterator[str]:
        if isinstance(value, FunctionType) and _is_own(value.__globals__.get("__name__")):
            yield value.__name__
            if self._is_new(value):
                yield from self._function(value)
        elif (wrapped := _attributes(value).get("__wrapped__")) is not None:
            yield from self.callables(wrapped)
        elif isinstance(value, type) or inspect.isroutine(value) or "__name__" in dir(value):
            yield str(value.__name__)
            if isinstance(value, type) and _is_own(value.__module__) and self._is_new(value):
                yield from self._members(value, _ENTRIES)
        else:
            yield from self._object(value, _ENTRIES)

    def _object(self, value: Any, entries: Iterable[str]) -> Iterator[str]:
        kind = value if isinstance(value, type) else type(value)
        yield kind.__name__
        if self._is_new(value):
            yield from self._members(kind, entries)
            own = _attributes(value)
            if _is_own(kind.__module__) and value is not kind:
                # Its integers are sizes and counters. Its private attributes are mostly those of a library's base.
                for setting in (own[name] for name in sorted(own) if not name.startswith("_")):
                    yield from self.value(setting) if isinstance(setting, float) else self.callables(setting)
            # PyTorch's layers. Those of a library's module vary with its version, unless it is a container.
            layers = own.get("_modules", {})
            if _is_own(kind.__module__) or hasattr(kind, "__len__") or "_orig_mod" in layers:
                yield from self.callables(layers)

    def _members(self, kind: type, entries: Iterable[str]) -> Iterator[str]:
        """The user's methods of these names, and whatever else of the class they mention."""
        names = list(entries)
        for name in names:
            for base in kind.__mro__:
                if name in vars(base) and _is_own(base.__module__):
                    yield from self.value(member := vars(base)[name])
                    if isinstance(member := inspect.unwrap(getattr(member, "__func__", member)), FunctionType):
                        mentioned = (each.argval for each in _steps(member.__code__) if each.opname in _ATTRIBUTES)
                        names += [each for each in dict.fromkeys(mentioned) if each not in names]

    def _function(self, function: FunctionType) -> Iterator[str]:
        code = function.__code__
        cells = {code.co_freevars[at]: value for at, value in cell_contents(function).items()}
        for default in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
            yield from self.value(default)
        named: Any = None  # what the last step stood for
        for step in _steps(code):
            owner, named = named, None
            if step.opname in _NAMES:
                scope = cells if step.opname == "LOAD_DEREF" else function.__globals__
                named = scope.get(step.argval)
                yield from self.value(named)
                if step.argval not in scope and step.opname == "LOAD_GLOBAL":
                    yield step.argval
            elif step.opname in _ATTRIBUTES:
                yield step.argval
                if _is_own(owner.__name__ if isinstance(owner, ModuleType) else _home(owner)):
                    named = inspect.getattr_static(owner, step.argval, None)
                    yield from self.value(named) if isinstance(owner, ModuleType) else self.callables(named)
            elif step.opname in _LITERALS:
                yield from [step.argval] if isinstance(step.argval, str) else _numbers(step.argval)
            elif step.opname in ("BINARY_OP", "COMPARE_OP") and step.argrepr != "[]":
                yield step.argval if step.opname == "COMPARE_OP" else step.argrepr
            elif step.opname in ("UNARY_NEGATIVE", "UNARY_INVERT"):
                yield step.opname


def _steps(code: CodeType) -> list[dis.Instruction]:
    """In the order of the source, since Pythons differ in how they lay out and repeat branches."""
    steps = [step for part in nested(code) for step in dis.get_instructions(part)]
    places = [(step, step.positions or dis.Positions()) for step in steps]
    # pytest rewrites an `assert` into code that holds its text, and a class may hold the number of its line.
    unsteady = {at.lineno for step, at in places if "@py" in step.argrepr or step.argrepr == "__qualname__"}
    once = {(at, step.opname, step.argrepr): (step, at) for step, at in places if at.lineno not in unsteady}
    ordered = sorted(once.values(), key=lambda pair: (pair[1].end_lineno or 0, pair[1].end_col_offset or 0))
    return [step for step, _ in ordered]


def _numbers(value: Any) -> Iterator[str]:
    if isinstance(value, tuple | slice):
        for part in value if isinstance(value, tuple) else (value.start, value.stop, value.step):
            yield from _numbers(part)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        # The last digits of a computed constant depend on the machine.
        yield f"{value:.12g}" if isinstance(value, float) else hex(value)


def _is_builtin_of_own_class(value: Any) -> bool:
    return inspect.isbuiltin(value) and isinstance(value.__self__, type) and _is_own(value.__self__.__module__)


def _attributes(value: Any) -> Mapping[str, Any]:
    own = getattr(value, "__dict__", None)
    return own if isinstance(own, Mapping) else {}


def _home(value: Any) -> str:
    return (value if isinstance(value, type) else type(value)).__module__


def _is_own(module: object) -> bool:
    """Whether a module is the user's. Their package is, even where it has been installed from their files."""
    if not isinstance(module, str):
        return True  # code that was given to `exec`
    file = getattr(sys.modules.get(module), "__file__", None)
    is_foreign = file and is_installed(file) and not _was_installed_from_files(module.partition(".")[0])
    return not (is_library(module) or is_foreign)


@cache
def _was_installed_from_files(package: str) -> bool:
    return any(each.read_text("direct_url.json") for each in metadata.distributions(name=package))
