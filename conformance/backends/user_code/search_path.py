"""Lets the user's code import what its caller would, while a user's own `random.py` cannot break ours.

Our processes start with a path that holds none of the user's folders. Only the one that loads the user's code
puts them first, and only once the library is imported.
"""

import os
import site
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from types import FrameType

# These are taken as they are installed: their state is not compared, and what they import is not the user's doing.
LIBRARIES = frozenset(
    """conformance numpy scipy ml_dtypes torch functorch jax jaxlib tensorflow keras mlx onnx onnxruntime numba llvmlite
    triton cupy cffi mpmath sympy flint msgspec cloudpickle pytest _pytest""".split()  # noqa: SIM905
)

# These import on behalf of the user.
_LOADERS = ("conformance.backends.user_code.impl", "conformance.backends.user_code.live")

_own: list[str] = []
_callers: list[str] = []
# The top-level modules that code other than a library's was the first to import.
imported_by_user: set[str] = set()


def callers() -> list[str]:
    """The path of the process that the user started, in its order."""
    return [entry for entry in _callers or sys.path if isinstance(entry, str)]


def inherit(path: Sequence[str]) -> None:
    """In a child process. The caller's folders come last, where they hide nothing."""
    _own[:], _callers[:] = sys.path, path
    sys.path += [entry for entry in (*path, os.getcwd()) if entry not in sys.path]


def put_first(*folders: str) -> None:
    """From now on, modules are found in these folders, and then as the caller finds them."""
    _own[:] = _own or sys.path
    sys.path[:] = dict.fromkeys([*folders, *callers(), *sys.path])
    if _Guard not in sys.meta_path:
        _installed_folders()  # the guard needs them, and finding them imports a module, which would ask the guard
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Guard)


@contextmanager
def as_the_caller() -> Iterator[None]:
    before, finders, imported = list(sys.path), list(sys.meta_path), set(imported_by_user)
    put_first()
    try:
        yield
    finally:
        sys.path[:] = dict.fromkeys([*before, *sys.path])
        imported_by_user.intersection_update(imported)
        if _Guard not in finders:
            sys.meta_path.remove(_Guard)


def is_installed(file: str) -> bool:
    return os.path.realpath(file).startswith(_installed_folders())


def is_library(module: object) -> bool:
    """Whether a module's name is that of the standard library or of one of `LIBRARIES`."""
    # The types that Cython makes have no text for their module.
    package = module.partition(".")[0] if isinstance(module, str) else "builtins"
    if package not in sys.stdlib_module_names:
        return package in LIBRARIES
    file = getattr(sys.modules.get(package), "__file__", None)
    return not file or is_installed(file)


@cache
def _installed_folders() -> tuple[str, ...]:
    folders = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    return tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)


class _Guard:
    """When a library imports another, or a standard module, it gets the installed one."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if path is not None:
            return None
        importer = _importer(sys._getframe(1))
        if importer in _LOADERS or not is_library(importer):
            imported_by_user.add(name)
            return None
        return PathFinder.find_spec(name, _own) if name in sys.stdlib_module_names or name in LIBRARIES else None


def _importer(frame: FrameType | None) -> str:
    while frame:
        spec = frame.f_globals.get("__spec__")
        # The name of a module that was started with -m is in its spec.
        name = str(frame.f_globals.get("__name__") or "__main__")
        name = spec.name if spec and name == "__main__" else name
        if not name.startswith(("importlib", "_frozen_importlib")):
            return name
        frame = frame.f_back
    return "builtins"
