"""Finds the kernel, the reference and the example in two files, which may be laid out as KernelBench's are."""

import random
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from conformance.backends.refusals import describe
from conformance.backends.user_code import search_path
from conformance.backends.user_code.impl import run_file
from conformance.comparing.example import plain_name
from conformance.comparing.libraries import library_for
from conformance.comparing.options import Subject
from conformance.errors import UsageError, unknown
from conformance.formats import FORMATS, format_of

_KERNEL_NAMES, _REFERENCE_NAMES = ("ModelNew", "kernel"), ("Model", "reference")
_HELPERS = ("get_inputs", "get_init_inputs", "main")


def split(target: str) -> tuple[Path, str]:
    """`FILE.py` or `FILE.py:NAME`"""
    place, _, name = target.rpartition(":") if ".py:" in target else (target, "", "")
    if not Path(place).is_file():
        raise UsageError(f"{place}: no such file")
    return Path(place), name


@dataclass(frozen=True)
class Files:
    kernel: str
    reference: str
    dtype: str = ""
    device: str = ""
    seed: int = 0

    def __call__(self) -> Subject:
        (kernel_path, kernel_name), (reference_path, reference_name) = split(self.kernel), split(self.reference)
        theirs = self._seeded(f"{reference_path} cannot be imported", _imported, reference_path)
        same_file = kernel_path.samefile(reference_path)
        ours = theirs if same_file else self._seeded(f"{kernel_path} cannot be imported", _imported, kernel_path)
        reference_name = reference_name or _default(theirs, reference_path, _REFERENCE_NAMES)
        kernel_name = kernel_name or _default(
            ours, kernel_path, _KERNEL_NAMES if same_file else (*_KERNEL_NAMES, reference_name)
        )
        if not callable(get_inputs := getattr(theirs, "get_inputs", None)):
            raise UsageError(f"{reference_path} needs a function get_inputs() that returns the example's arguments")
        args = self._seeded("get_inputs raised", get_inputs)
        kernel, reference = self._built(ours, kernel_name, theirs), self._built(theirs, reference_name, theirs)
        op = reference_path.stem if reference_name in _REFERENCE_NAMES else reference_name
        example = self._converted(args if isinstance(args, tuple | list) else (args,))
        return Subject(kernel, reference, [example], {}, f"{kernel_path.as_posix()}:{kernel_name}", plain_name(op))

    def _seeded(self, failure: str, function: Callable[..., Any], *args: Any) -> Any:
        random.seed(self.seed)
        np.random.seed(self.seed % 2**32)
        if torch := sys.modules.get("torch"):
            torch.manual_seed(self.seed)
        try:
            return function(*args)
        except (Exception, SystemExit) as error:
            raise UsageError(f"{failure}: {describe(error)}") from None

    def _built(self, module: ModuleType, name: str, reference: ModuleType) -> Any:
        if not hasattr(module, name):
            raise unknown(f"name in {module.__file__}:", name, _own_names(module))
        found = getattr(module, name)
        if isinstance(found, type):
            settings = self._seeded("get_init_inputs raised", getattr(reference, "get_init_inputs", list))
            found = self._seeded(f"{name} cannot be built", found, *settings)
        if (torch := sys.modules.get("torch")) and isinstance(found, torch.nn.Module):
            found = self._seeded(f"{name} cannot be converted", lambda: found.to(**self._for_torch(floats=True)))
        return found

    def _for_torch(self, *, floats: bool) -> dict[str, Any]:
        dtype = {"dtype": getattr(sys.modules["torch"], self.dtype)} if self.dtype and floats else {}
        return dtype | ({"device": self.device} if self.device else {})

    def _converted(self, args: Any) -> Any:
        library = library_for(args)
        if self.device and library.name != "torch":
            raise UsageError("--device moves PyTorch's tensors; put other arrays on their device in get_inputs")

        def convert(value: Any) -> Any:
            if not library.is_array(value):
                return value
            is_float = (fmt := FORMATS.get(str(value.dtype).removeprefix("torch."))) is not None and fmt.kind == "float"
            if library.name == "torch":
                return value.detach().to(**self._for_torch(floats=is_float)).requires_grad_(value.requires_grad)
            if self.dtype == "float64" and library.name == "jax":
                sys.modules["jax"].config.update("jax_enable_x64", True)
            return value.astype(format_of(self.dtype).dtype) if self.dtype and is_float else value

        found, rebuild = library.flatten(tuple(args))
        return self._seeded("the example cannot be converted", lambda: rebuild([convert(value) for _, value in found]))


def _imported(path: Path) -> ModuleType:
    search_path.put_first(str(path.resolve().parent))
    return run_file(path)


def _own_names(module: ModuleType) -> list[str]:
    public = {name: value for name, value in vars(module).items() if not name.startswith("_") and name not in _HELPERS}
    return [
        name
        for name, value in public.items()
        if callable(value) and getattr(value, "__module__", "") == module.__name__
    ]


def _default(module: ModuleType, path: Path, usual: tuple[str, ...]) -> str:
    own = _own_names(module)
    if name := next((name for name in usual if callable(getattr(module, name, None))), own[0] if len(own) == 1 else ""):
        return name
    found = f"; it has {', '.join(own)}" * bool(own)
    raise UsageError(f"{path} has no {' or '.join(usual[:2])}, so name the function, as in {path}:NAME{found}")
