"""Finds the kernel, the reference and the example in two files, which may be laid out as KernelBench's are."""

import os
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from conformance.backends.refusals import describe
from conformance.comparing.example import plain_name
from conformance.comparing.importing import import_libraries, imported, keep_apart
from conformance.comparing.named_sizes import sizes_of
from conformance.comparing.onnx_files import fitted, is_onnx, opened
from conformance.comparing.options import CompareOptions, FunctionPair
from conformance.comparing.sameness import SAME_CODE, is_same_code
from conformance.errors import UsageError, unknown
from conformance.formats import FORMATS, format_of
from conformance.libraries.choice import library_for
from conformance.tracing.trace import raising_line

_KERNEL_NAMES, _REFERENCE_NAMES = ("ModelNew", "kernel"), ("Model", "reference")
_HELPERS = ("get_inputs", "get_init_inputs", "main")


def split(target: str) -> tuple[Path, str]:
    """`FILE.py`, `FILE.py:NAME` or `FILE.onnx`"""
    place, _, name = target.rpartition(":")
    if not place.endswith(".py") or os.path.isfile(target):
        place, name = target, ""
    if not os.path.isfile(place):
        raise UsageError(f"{place}: {'it is a folder' if os.path.isdir(place) else 'no such file'}")
    if not place.endswith((".py", ".onnx")):
        raise UsageError(f"{place}: expected FILE.py or FILE.py:NAME, or FILE.onnx")
    return Path(place), name


def _not_imported() -> None:
    """Stands in for a kernel in Python, against an ONNX file."""


@dataclass(frozen=True)
class Files:
    kernel: str  # empty if there is none, as for `diagnose`
    reference: str
    dtype: str = ""
    device: str = ""
    options: CompareOptions = field(default_factory=CompareOptions)
    inputs: str = ""  # the file with `get_inputs`, if it is not the reference's

    def __post_init__(self) -> None:
        if self.inputs and not self.inputs.endswith(".py"):
            raise UsageError(f"--inputs {self.inputs}: expected FILE.py")
        if not self.imported_first:
            raise UsageError("an ONNX file has no example: give --inputs FILE.py, whose get_inputs() returns one")

    @property
    def imported_first(self) -> list[Path]:
        """The Python files that the reference and the example come from. The last has the example."""
        of_the_example = self.inputs or (self.kernel if is_onnx(self.reference) else "")
        return [split(each)[0] for each in (self.reference, of_the_example) if each and not is_onnx(each)]

    def __call__(self) -> tuple[FunctionPair, CompareOptions]:
        """The reference and the example. A kernel in Python is not built, and another function stands in for it."""
        return self._without_kernel()[:2]

    def in_two_steps(self) -> tuple[FunctionPair, Callable[[], FunctionPair]]:
        """The function adds the kernel, whose file may change whatever is imported or made after it."""
        subject, _, module = self._without_kernel()
        return subject, (lambda: subject) if is_onnx(self.kernel) else partial(self._with_kernel, subject, module)

    def _without_kernel(self) -> tuple[FunctionPair, CompareOptions, ModuleType]:
        """Also the first file that was imported."""
        import_libraries(paths := self.imported_first)
        modules = [self._seeded(f"{path} cannot be imported", imported, path, "_reference_") for path in paths]
        path, name = split(self.reference)
        name = name or ("" if is_onnx(path) else _default(modules[0], path, _REFERENCE_NAMES))
        if not callable(get_inputs := getattr(modules[-1], "get_inputs", None)):
            raise UsageError(f"{paths[-1]} needs a function get_inputs() that returns the example's arguments")
        if self.dtype == "float64" and (jax := sys.modules.get("jax")):
            jax.config.update("jax_enable_x64", True)

        def make_example(**sizes: int) -> Any:
            args = self._seeded("get_inputs raised", partial(get_inputs, **sizes))
            return self._converted(args if isinstance(args, tuple | list) else (args,))

        sizes, example = sizes_of(get_inputs), make_example()
        reference = self._built(modules[0], name, modules[0]) if name else opened(path)
        op = plain_name(name if name and name not in _REFERENCE_NAMES else path.stem)
        subject = FunctionPair(reference, reference, [example], {}, _shown(path, name), op, make_example, sizes)
        if is_onnx(self.kernel):
            subject = replace(subject, kernel=opened(self.kernel), kernel_name=_shown(Path(self.kernel), ""))
        elif self.kernel and is_onnx(path):
            subject = replace(subject, kernel=_not_imported)
        return *fitted(subject, self.options), modules[0]

    def _with_kernel(self, subject: FunctionPair, theirs: ModuleType) -> FunctionPair:
        (path, given), (reference_path, reference_name) = split(self.kernel), split(self.reference)
        module, first = theirs, self.imported_first[0]
        if not path.samefile(first):
            import_libraries([path])
            keep_apart(first, path)
            module = self._seeded(f"{path} cannot be imported", imported, path, "_kernel_")
        if is_onnx(reference_path):
            name = given or _default(module, path, (*_KERNEL_NAMES, *_REFERENCE_NAMES))
            return replace(subject, kernel=self._built(module, name, module), kernel_name=_shown(path, name))
        reference_name = reference_name or _default(theirs, reference_path, _REFERENCE_NAMES)
        name = given or _default_kernel(module, path, reference_path, reference_name)
        kernel = self._built(module, name, theirs)
        if not given and is_same_code(kernel, subject.reference):
            raise UsageError(
                f"{SAME_CODE}: {name} in {path} is {reference_name} of {reference_path}. "
                f"To judge only the library's rounding, give it by name, as in {path}:{name}"
            )
        return replace(subject, kernel=kernel, kernel_name=_shown(path, name))

    def _seeded(self, failure: str, function: Callable[..., Any], *args: Any) -> Any:
        random.seed(self.options.seed)
        np.random.seed(self.options.seed % 2**32)
        if torch := sys.modules.get("torch"):
            torch.manual_seed(self.options.seed % 2**64)
        # The files are loaded in two processes, which must draw the same weights.
        plain, seeds = np.random.default_rng, np.random.SeedSequence(self.options.seed % 2**64)
        np.random.default_rng = lambda seed=None: plain(seeds.spawn(1)[0] if seed is None else seed)
        try:
            return function(*args)
        except (Exception, SystemExit) as error:
            where = f" (at {source})" if (source := raising_line(error)).file else ""
            raise UsageError(f"{failure}: {describe(error)}{where}") from None
        finally:
            np.random.default_rng = plain

    def _built(self, module: ModuleType, name: str, reference: ModuleType) -> Any:
        if not hasattr(module, name):
            raise unknown(f"name in {module.__file__}:", name, _own_names(module))
        found = getattr(module, name)
        if isinstance(found, type):
            settings = self._seeded("get_init_inputs raised", getattr(reference, "get_init_inputs", list))
            if not isinstance(settings, tuple | list):
                raise UsageError(f"get_init_inputs must return a list of arguments, not {type(settings).__name__}")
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
            return value.astype(format_of(self.dtype).dtype) if self.dtype and is_float else value

        found, rebuild = library.flatten(tuple(args))
        return self._seeded("the example cannot be converted", lambda: rebuild([convert(value) for _, value in found]))


def _shown(path: Path, name: str) -> str:
    """A file's name need not be UTF-8, and results.json must be."""
    return f"{path.as_posix()}:{name}".removesuffix(":").encode(errors="backslashreplace").decode()


def _own_names(module: ModuleType) -> list[str]:
    public = {name: value for name, value in vars(module).items() if not name.startswith("_") and name not in _HELPERS}
    return [
        name
        for name, value in public.items()
        if callable(value) and getattr(value, "__module__", "") == module.__name__
    ]


def _default_kernel(module: ModuleType, path: Path, reference_path: Path, reference_name: str) -> str:
    """It may have the reference's name. It is never the reference itself, which would pass whatever the kernel does."""
    namesake = getattr(module, reference_name, None)
    home = sys.modules.get(getattr(namesake, "__module__", None) or "")
    file = getattr(home, "__file__", None) or ""
    if getattr(home, reference_name, None) is namesake and Path(file).resolve() == reference_path.resolve():
        return _default(module, path, _KERNEL_NAMES, but=reference_name)
    return _default(module, path, (*_KERNEL_NAMES, reference_name))


def _default(module: ModuleType, path: Path, usual: tuple[str, ...], but: str = "") -> str:
    own = [name for name in _own_names(module) if name != but]
    candidates = sorted(usual, key=lambda name: name not in own)  # a name that it has only imported comes last
    if name := next(
        (name for name in candidates if callable(getattr(module, name, None))), own[0] if len(own) == 1 else ""
    ):
        return name
    found = f"; it has {', '.join(own)}" if own else ""
    raise UsageError(f"{path} has no {' or '.join(usual[:2])}, so name the function, as in {path}:NAME{found}")
