"""Loads the user's code that stands in for a library's functions."""

import os
import re
import sys
from dataclasses import dataclass
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from conformance.backends.protocol import SHARED_LIBRARY, OpName, Target
from conformance.backends.refusals import describe
from conformance.backends.spelling import is_name
from conformance.backends.user_code import search_path
from conformance.backends.user_code.c_signature import read_signature
from conformance.errors import UsageError, unknown

_MODEL_FILES = (".onnx", ".pt", ".pt2", ".pth", ".safetensors", ".pb", ".tflite", ".keras", ".h5")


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

    def declared_inputs(self, op: OpName) -> list[tuple[str, ...]]:
        """If the function for this op is a ufunc, the dtypes of the arguments of each of its loops."""
        _, _, name = (self.find(op) or "").partition(".")
        function = getattr(self.value, name) if name else self.value
        return loops_of(function)


def loops_of(function: object) -> list[tuple[str, ...]]:
    loops = function.types if isinstance(function, np.ufunc) else []
    return [tuple(np.dtype(code).name for code in loop.partition("->")[0]) for loop in loops]


def load_impl(target: Target) -> Impl | None:
    if target.function is not None:
        from conformance.backends.user_code.live import unpack

        function, modules = unpack(target.function, target.impl)
        return Impl(function, loader="", modules=modules)
    if not target.impl:
        return None
    place, colon, symbol = target.impl.rpartition(":")
    if not colon or re.search(r"[/\\]", symbol):
        place, symbol = target.impl, ""
    if SHARED_LIBRARY.search(place):
        return _load_symbol(place, symbol, target)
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
    is_dotted = all(map(is_name, place.split(".")))
    if place.endswith(_MODEL_FILES) and (Path(place).is_file() or not is_dotted):
        raise _not_an_op(place)
    if not is_file and not is_dotted:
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
        if (
            place.endswith(_MODEL_FILES)
            and isinstance(error, ModuleNotFoundError)
            and place.startswith(error.name or "?")
        ):
            raise _not_an_op(place) from None
        raise UsageError(f"--impl {place} cannot be imported: {describe(error)}") from None


def _not_an_op(place: str) -> UsageError:
    return UsageError(
        f"--impl {place} names a saved model, and --impl takes the code of single ops. To check a model against a "
        "reference, call it from a Python file and use `conformance compare KERNEL.py REFERENCE.py`"
    )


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


def _load_symbol(library: str, symbol: str, target: Target) -> Impl:
    from conformance.backends.user_code.native import CArrayFunction, CFunction

    if not symbol:
        raise UsageError(f"--impl {library}: name a function, as in {library}:SYMBOL")
    if target.backend not in ("numpy", "scipy"):
        raise UsageError(f"a C function takes NumPy's arrays, not those of {target.backend}; use --backend numpy")
    declared = target.signature and read_signature(target.signature)
    function = CArrayFunction(library, symbol, declared) if declared else CFunction(library, symbol)
    return Impl(function, function.loader, native=True)
