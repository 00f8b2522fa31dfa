"""Turns Triton's interpreter on: at once, or when the user's code turns out to need it."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from functools import cache, wraps
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from conformance.backends.refusals import describe
from conformance.backends.user_code.search_path import is_library
from conformance.errors import UsageError

OLDEST = (3, 9)
_INSTALL = 'install it with `pip install "op-conformance[triton]"`'


@cache
def triton_on_cpu() -> None:
    """From now on, this process runs Triton's kernels on CPU tensors, with a GPU's dtypes and roundings.

    Call it before a kernel is defined. docs/guides/triton.md says what it changes, and what only a GPU can show.
    """
    try:
        version = import_module("triton").__version__
        import_module("torch")
    except ImportError as error:
        raise UsageError(f"running Triton on a CPU needs {error.name or 'triton'}; {_INSTALL}") from None
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST:
        raise UsageError(f"running Triton on a CPU needs {OLDEST[0]}.{OLDEST[1]} or later, not {version}; {_INSTALL}")
    os.environ["TRITON_INTERPRET"] = "1"
    try:
        for part in ("arithmetic", "bounds", "language", "launch", "device"):
            import_module(f"{__package__}.{part}").install()
    except (ImportError, AttributeError) as error:
        raise UsageError(f"the interpreter of Triton {version} is not one that we know: {describe(error)}") from None


@cache
def on_cpu_when_needed() -> None:
    """Calls `triton_on_cpu` if the user's code comes to use Triton, and there is no GPU. It imports nothing."""
    if triton := sys.modules.get("triton"):
        _watch(triton)
    else:
        sys.meta_path.insert(0, _TritonFinder)


def _watch(triton: ModuleType) -> None:
    """An import is no sign of use, since PyTorch imports Triton wherever it is installed."""

    def watched(function: Callable[..., Any], afterwards: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            frame = sys._getframe(1)
            while frame.f_back and frame.f_globals.get("__name__") == "triton.runtime.driver":
                frame = frame.f_back
            if is_library(frame.f_globals.get("__name__")) or not _needs_the_interpreter():
                return function(*args, **kwargs)
            triton_on_cpu()
            return afterwards(*args, **kwargs)

        return call

    if jit := getattr(triton, "jit", None):
        vars(triton)["jit"] = watched(jit, jit)
    # A file may ask for the device before it defines its first kernel.
    if (drivers := sys.modules.get("triton.runtime.driver")) and hasattr(drivers, "_create_driver"):
        vars(drivers)["_create_driver"] = watched(drivers._create_driver, lambda: drivers.driver.active)


@cache
def _needs_the_interpreter() -> bool:
    backends = import_module("triton.backends").backends.values()
    return os.environ.get("TRITON_INTERPRET") == "1" or not any(backend.driver.is_active() for backend in backends)


class _TritonFinder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "triton":
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not _TritonFinder)
        if (spec := next(filter(None, others), None)) and spec.loader:
            load = spec.loader.exec_module

            def load_and_watch(module: ModuleType) -> None:
                load(module)
                _watch(module)

            vars(spec.loader)["exec_module"] = load_and_watch
        return spec
