"""Imports the kernel's file and the reference's, each with its own neighbours."""

import ast
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import chdir, contextmanager, redirect_stdout, suppress
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from conformance.backends.user_code import search_path
from conformance.backends.user_code.impl import run_file


def import_libraries(paths: Iterable[Path]) -> None:
    """PyTorch can be seeded only once it is imported, and a file may draw its weights as soon as it runs."""
    if any("torch" in _imports(path) for path in paths):
        with suppress(Exception):  # the file's own import will say what is wrong
            import_module("torch")


def imported(path: Path, prefix: str) -> ModuleType:
    """As `python FILE.py` would run it, but not as `__main__`. `prefix` keeps two files of one name apart."""
    search_path.put_first(str(path.resolve().parent))
    sys.argv[:] = [str(path)]
    return run_file(path, prefix)


def keep_apart(first: Path, second: Path) -> None:
    """Before the second is imported. If each has a `utils.py` beside it, it must not get that of the first."""
    here, there = (str(path.resolve().parent) for path in (first, second))
    if here == there:
        return

    def is_in_both(name: str) -> bool:
        return all(PathFinder.find_spec(name, [folder]) for folder in (here, there))

    for name in [name for name in list(sys.modules) if _is_from(here, name)]:
        if is_in_both(name.partition(".")[0]):
            del sys.modules[name]


@contextmanager
def imports_undone(paths: Iterable[Path]) -> Iterator[None]:
    """For files that are imported by the process that gives the verdict. What they print stays out of that."""
    folders, before, arguments = {str(path.resolve().parent) for path in paths}, set(sys.modules), list(sys.argv)
    with search_path.as_the_caller(), chdir(os.getcwd()), redirect_stdout(sys.stderr):
        try:
            yield
        finally:
            sys.argv[:] = arguments
            for name in [name for name in set(sys.modules) - before if any(_is_from(x, name) for x in folders)]:
                del sys.modules[name]
    sys.path[:] = [entry for entry in sys.path if entry not in folders]


def _is_from(folder: str, name: str) -> bool:
    """Whether the module of this name was found in the folder itself, and not in an environment inside it."""
    if search_path.is_library(name) or not (spec := getattr(sys.modules[name], "__spec__", None)):
        return False
    places = [spec.origin] if spec.origin else spec.submodule_search_locations or []
    return any(place.startswith(str(Path(folder, name.partition(".")[0]))) for place in places)


def _imports(path: Path) -> set[str]:
    """The top-level modules that this file names. If it cannot be read, importing it will report that."""
    names = set()
    with suppress(OSError, SyntaxError, ValueError):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.add(node.module)
    return {name.partition(".")[0] for name in names}
