"""Loads the user's code that stands in for a library's functions."""

import os
import pickle
import re
import sys
from dataclasses import dataclass
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from conformance.backends.protocol import OpName, Target
from conformance.backends.refusals import describe
from conformance.backends.spelling import is_name
from conformance.backends.user_code import search_path
from conformance.errors import UsageError, unknown


@dataclass(frozen=True)
class Impl:
    """`value` goes by the name `impl` in source text, and `loader` binds that name in a reproducer."""

    value: Any
    loader: str
    names: list[str] | None = None  # a whole module's functions
    native: bool = False
    modules: tuple[str, ...] = ()  # those that it is known to use

    def find(self, op: OpName) -> str | None:
        if self.names is None:
            return "impl"
        return next((f"impl.{name}" for name in (op.name, *op.aliases) if name in self.names), None)


def load_impl(target: Target) -> Impl | None:
    if target.function is not None:
        return _load_function(target.function, target.impl)
    if not target.impl:
        return None
    place, colon, symbol = target.impl.rpartition(":")
    if not colon or re.search(r"[/\\]", symbol):
        place, symbol = target.impl, ""
    if re.search(r"\.(so(\.\d+)*|dylib|dll)$", place):
        return _load_symbol(place, symbol, target.backend)
    module, loader = _load_module(place)
    if not symbol:
        return Impl(module, loader, _functions(module), modules=(module.__name__,))
    value: Any = module
    for part in symbol.split("."):
        if not is_name(part) or not hasattr(value, part):
            names = _functions(value)
            raise (unknown(f"function in {place}:", part, names) if names else UsageError(f"{place} has no {part}"))
        value = getattr(value, part)
    if not callable(value):
        raise UsageError(f"{target.impl} is not a function, but of type {type(value).__name__}")
    return Impl(value, f"{loader}\nimpl = impl.{symbol}", modules=(module.__name__,))


def _load_function(content: bytes, name: str) -> Impl:
    from conformance.backends.user_code.live import LiveFunction

    search_path.put_first()
    try:
        sent = pickle.loads(content)
        if not isinstance(sent, LiveFunction):
            return Impl(sent, loader="")
        function = sent.load()
    except (Exception, SystemExit) as error:
        reason = str(error) if isinstance(error, UsageError) else describe(error)
        raise UsageError(f"{name} cannot be loaded in a worker: {reason}") from None
    loaded = [each.module for each in sent.namespaces if each.module in sys.modules]
    return Impl(function, loader="", modules=(*sent.modules, *loaded))


def _functions(module: Any) -> list[str]:
    public = [name for name in dir(module) if is_name(name) and not name.startswith("_")]
    members = {name: getattr(module, name, None) for name in public}
    functions = {name: member for name, member in members.items() if callable(member) and not isinstance(member, type)}
    # `from math import sqrt` brings in a helper for constants, which takes no arrays.
    return [name for name, member in functions.items() if getattr(member, "__module__", "") not in ("math", "cmath")]


def _load_module(place: str) -> tuple[ModuleType, str]:
    is_file = place.endswith(".py")
    if is_file and not Path(place).is_file():
        raise UsageError(f"--impl {place}: no such file")
    if not is_file and not all(map(is_name, place.split("."))):
        raise UsageError(f"--impl {place}: expected FILE.py, a module, FILE.py:NAME, MODULE:NAME or LIB.so:NAME")
    # As for `python FILE.py` and `python -m MODULE`, so that the code can import its neighbours.
    folder = str(Path(place).resolve().parent) if is_file else os.getcwd()
    search_path.put_first(folder)
    # A folder without `__init__.py` has no origin, and hides nothing.
    local = None if is_file else PathFinder.find_spec(place.partition(".")[0], [folder])
    if local and local.origin and _is_taken(local.name, local.origin):
        raise UsageError(
            f"--impl {place}: {os.path.relpath(local.origin)} is named like a module that is already in use; "
            "rename it, or give the path of the file"
        )
    try:
        if not is_file:
            here = "import sys\nsys.path.insert(0, '.')\n" if local else ""
            return import_module(place), f"{here}import {place} as impl"
        return run_file(Path(place)), (
            f"import runpy, sys, types\nsys.path.insert(0, {str(Path(place).parent)!r})\n"
            f"impl = types.SimpleNamespace(**runpy.run_path({place!r}))"
        )
    except (Exception, SystemExit) as error:
        raise UsageError(f"--impl {place} cannot be imported: {describe(error)}") from None


def _is_taken(name: str, file: str) -> bool:
    return name in sys.modules and Path(getattr(sys.modules[name], "__file__", "") or "").resolve() != Path(file)


def run_file(path: Path, prefix: str = "_impl_") -> ModuleType:
    # Under a name of its own: the file may be called numpy.py.
    name = prefix + re.sub(r"\W", "_", path.stem)
    spec = spec_from_file_location(name, path.resolve())
    assert spec is not None
    module = sys.modules[name] = module_from_spec(spec)
    # Not through cached bytecode, which misses an edit that keeps the size within the same second.
    exec(compile(path.read_bytes(), str(path.resolve()), "exec"), vars(module))
    return module


def _load_symbol(library: str, symbol: str, backend: str) -> Impl:
    from conformance.backends.user_code.native import CFunction

    if not symbol:
        raise UsageError(f"--impl {library}: name a function, as in {library}:SYMBOL")
    if backend not in ("numpy", "scipy"):
        raise UsageError(f"a C function takes NumPy's arrays, not those of {backend}; use --backend numpy")
    function = CFunction(library, symbol)
    return Impl(function, function.loader, native=True)
