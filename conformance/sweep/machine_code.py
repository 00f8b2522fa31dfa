"""Compiles `loops` with Numba, keeps the machine code on disk, and loads it.

Numba's own cache is not used. Reading it takes an import of Numba, which is a third of a short sweep, and it has no
checksum, so a damaged file could run as code. llvmlite, which Numba is built on, loads ours in a tenth of that time.
"""

import ctypes
import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar, get_args

import numpy as np

from conformance.errors import UsageError
from conformance.files import write_atomically
from conformance.oracle.cache import directory
from conformance.sweep import loops

Loop = TypeVar("Loop", bound=Callable[..., Any])
_SCALARS: dict[type, Any] = {int: ctypes.c_int64, float: ctypes.c_double, bool: ctypes.c_uint8}
_DIGEST_BYTES = 32


class MachineCode:
    """`code[loops.count_falls]` is called as that function would be."""

    def __init__(self, binding: Any, object_file: bytes) -> None:
        # The engine owns the code's memory.
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine(binding))
        self._engine.add_object_file(binding.ObjectFileRef.from_data(object_file))
        self._engine.finalize_object()
        self._functions = {loop: _callable(loop, self._engine.get_function_address(_name(loop))) for loop in loops.ALL}

    def __getitem__(self, loop: Loop) -> Loop:
        return self._functions[loop]  # type: ignore[no-any-return]


def load(*, use_cache: bool) -> MachineCode | None:
    """None without Numba, or if it is switched off or does not work. That costs only time."""
    if os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0"):
        return None
    return _load(directory().with_name("compiled") if use_cache else None)


@cache
def _load(folder: Path | None) -> MachineCode | None:
    try:
        numba = version("numba")
        from llvmlite import binding

        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        path = folder / _key(binding, numba) if folder else None
        if (object_file := _read(path) if path else None) is None:
            object_file = _compile(binding)
            with suppress(UsageError):
                if path:
                    write_atomically(path, _checksum(path, object_file) + object_file, durable=False)
        return MachineCode(binding, object_file)
    # Numba refuses a NumPy that is newer than itself, for one, and some systems let no process make code.
    except Exception:
        return None


def _key(binding: Any, numba: str) -> str:
    """All that the code depends on. Numba takes the constants that the loops name for fixed."""
    constants = {name: value for name, value in vars(loops).items() if name.isupper() and name != "ALL"}
    facts = [numba, version("llvmlite"), sys.version, binding.get_process_triple(), _processor(binding), constants]
    sources = [Path(file).read_bytes() for file in (loops.__file__, __file__)]
    return hashlib.sha256(b"\0".join([repr(facts).encode(), *sources])).hexdigest()[:40]


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _read(path: Path) -> bytes | None:
    with suppress(OSError):
        content = path.read_bytes()
        if content[:_DIGEST_BYTES] == _checksum(path, content[_DIGEST_BYTES:]):
            return content[_DIGEST_BYTES:]
    return None


def _processor(binding: Any) -> tuple[str, str]:
    return binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()


def _machine(binding: Any) -> Any:
    cpu, features = _processor(binding)
    target = binding.Target.from_triple(binding.get_process_triple())
    # As Numba chooses: on x86, code that is loaded this way must not be position-independent.
    relocation = "static" if target.name.startswith("x86") else "pic" if target.name.startswith("ppc") else "default"
    return target.create_target_machine(cpu, features, opt=3, reloc=relocation, codemodel="jitdefault", jit=True)


def _name(loop: Callable[..., Any]) -> str:
    return f"conformance_{loop.__name__}"


def _types(loop: Callable[..., Any]) -> tuple[Any, list[Any]]:
    """Of its result and its arguments: a type of ctypes, or for an array its dtype."""

    def read(annotation: Any) -> Any:
        return _SCALARS.get(annotation) or np.dtype(get_args(get_args(annotation)[1])[0])

    *arguments, result = loop.__annotations__.values()
    return result and read(result), list(map(read, arguments))


def _compile(binding: Any) -> bytes:
    import numba

    def convert(kind: Any) -> Any:
        is_array = isinstance(kind, np.dtype)
        return numba.types.CPointer(numba.from_dtype(kind)) if is_array else numba.from_dtype(np.dtype(kind))

    whole = binding.parse_assembly("")
    for loop in loops.ALL:
        result, arguments = _types(loop)
        signature = (convert(result) if result else numba.void)(*map(convert, arguments))
        compiled = numba.cfunc(signature, error_model="numpy", boundscheck=False)(loop)
        module = binding.parse_assembly(compiled.inspect_llvm())
        for function in module.functions:
            if function.name == compiled.native_name:
                function.name = _name(loop)
            elif not function.is_declaration:
                function.linkage = "internal"
        whole.link_in(module)
    # Seeing that no loop raises, LLVM drops the code that would report an exception to Python.
    machine = _machine(binding)
    builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=1))
    builder.getModulePassManager().run(whole, builder)
    # LLVM ends the process if it cannot find a function, and Numba's runtime will not be loaded.
    if needed := [each.name for each in whole.functions if each.is_declaration and not each.name.startswith("llvm.")]:
        raise RuntimeError(f"the loops need {needed}")
    return bytes(machine.emit_object(whole))


def _callable(loop: Callable[..., Any], address: int) -> Any:
    if not address:
        raise RuntimeError(f"{loop.__name__} is not in the machine code")
    result, kinds = _types(loop)
    dtypes = [(at, kind) for at, kind in enumerate(kinds) if isinstance(kind, np.dtype)]
    function = ctypes.CFUNCTYPE(result, *(ctypes.c_void_p if isinstance(k, np.dtype) else k for k in kinds))(address)

    def call(*arguments: Any) -> Any:
        passed = list(arguments)
        for at, dtype in dtypes:
            if (array := arguments[at]).dtype != dtype or not array.flags.c_contiguous:
                raise TypeError(f"argument {at} of {loop.__name__} must be a contiguous array of {dtype}")
            passed[at] = array.ctypes.data
        return function(*passed)

    return call
