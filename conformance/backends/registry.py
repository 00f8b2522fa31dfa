"""Finds backends by name. Only `preload` and `open_backend` import a library."""

import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from conformance.backends.adapter import Adapter
from conformance.backends.protocol import Target, Traits
from conformance.backends.user_code import search_path
from conformance.errors import UsageError, unknown

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

_STRIDED = Traits(has_strides=True)
_XLA = Traits(compiles_each_shape=True, compile_seconds=10)
_TRACED = Traits(compile_seconds=10)
_INDUCTOR = Traits(compiles_each_shape=True, has_strides=True, batches=True, compile_seconds=180)

_BUILTIN = {
    "numpy": Adapter("conformance.libraries.numpy.adapter:NumPy", ("numpy",), {"eager": _STRIDED}),
    "scipy": Adapter("conformance.libraries.scipy.adapter:SciPy", ("scipy",), {"eager": _STRIDED}),
    "torch": Adapter(
        {
            "eager": "conformance.libraries.torch.adapter.eager:Torch",
            "compile": "conformance.libraries.torch.adapter.compile:TorchCompile",
            "vmap": "conformance.libraries.torch.adapter.vmap:TorchVmap",
        },
        ("torch",),
        {"eager": _STRIDED, "compile": _INDUCTOR, "vmap": replace(_STRIDED, maps_batch=True)},
        {"TORCHINDUCTOR_COMPILE_THREADS": "1"},
        # The first runs on the CPU what MPS lacks, and the second turns TensorFloat-32 on over any setting.
        pins={"PYTORCH_ENABLE_MPS_FALLBACK": "0", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "0"},
        records=("PYTORCH_MPS_FAST_MATH", "NVIDIA_TF32_OVERRIDE", "TRITON_F32_DEFAULT"),
    ),
    "jax": Adapter(
        "conformance.libraries.jax.adapter:Jax",
        ("jax",),
        {"eager": _XLA, "jit": _XLA, "vmap": replace(_XLA, maps_batch=True)},
        {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_CPP_MIN_LOG_LEVEL": "3"},
        records=("XLA_FLAGS", "NVIDIA_TF32_OVERRIDE"),
    ),
    "tensorflow": Adapter(
        "conformance.libraries.tensorflow.adapter:TensorFlow",
        ("tensorflow",),
        {"eager": Traits(), "function": _TRACED, "xla": _XLA, "vmap": replace(_TRACED, maps_batch=True)},
        {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "TF_CPP_MIN_LOG_LEVEL": "3"},
        hides=("jax",),
        records=("XLA_FLAGS", "NVIDIA_TF32_OVERRIDE", "TF_ENABLE_ONEDNN_OPTS"),
    ),
    "onnxruntime": Adapter("conformance.libraries.onnxruntime.adapter:OnnxRuntime", ("onnxruntime", "onnx")),
    "mlx": Adapter(
        "conformance.libraries.mlx.adapter:Mlx", ("mlx",), {"eager": _STRIDED}, records=("MLX_ENABLE_TF32",)
    ),
}
BUILTIN = tuple(_BUILTIN)
# What a library imports when it is first used. PyTorch's first gradient takes this one, and SymPy with it.
_LATE_IMPORTS = {"torch": ("torch.fx.experimental.symbolic_shapes",)}

# The order of a parallel sum depends on the number of threads. BLAS reads these when NumPy is imported.
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_XLA_THREAD_COUNTS = ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "PJRT_NPROC")
ONE_THREAD = dict.fromkeys((*_THREAD_COUNTS, *_XLA_THREAD_COUNTS), "1")


def targets(
    specs: Sequence[str], *, device: str = "cpu", impl: str = "", function: bytes | None = None, tf32: bool = False,
    signature: str = "",
) -> list[Target]:  # fmt: skip
    """The targets that `NAME`, `NAME:MODE` and `NAME:all` stand for, each once."""
    if not specs:
        specs = ["numpy"] if impl or function else [name for name in names() if installed(name)]
    found = []
    for spec in specs:
        name, colon, mode = spec.partition(":")
        offered = modes(name)
        if colon and mode not in (*offered, "all"):
            raise unknown(f"mode of {name}:", mode, [*offered, "all"])
        if not installed(name):
            raise UsageError(_how_to_install(name))
        chosen = offered if mode == "all" else [mode or offered[0]]
        found += [Target(name, each, device, impl, function, tf32, signature) for each in chosen]
    return list(dict.fromkeys(found))


def names() -> list[str]:
    """The built-in backends, then the registered ones."""
    return list(dict.fromkeys([*BUILTIN, *sorted(_plugins())]))


def modes(name: str) -> tuple[str, ...]:
    """The default comes first."""
    return tuple(_adapter(name).modes)


def traits(target: Target) -> Traits:
    return _adapter(target.backend).modes[target.mode]


def installed(name: str) -> bool:
    try:
        return all(map(_importable, _adapter(name).requires))
    except UsageError:
        return False


def variables(target: Target) -> dict[str, str]:
    """The environment variables of this process that change the library's results."""
    adapter = _adapter(target.backend)
    return {name: os.environ[name] for name in (*adapter.pins, *adapter.records) if name in os.environ}


def thread_counts(target: Target) -> dict[str, str]:
    """The part of `ONE_THREAD` that can matter to this library, or to the user's code beside it."""
    may_use_xla = target.impl or target.backend in ("jax", "tensorflow") or target.backend not in BUILTIN
    return ONE_THREAD if may_use_xla else dict.fromkeys(_THREAD_COUNTS, "1")


def preload(target: Target) -> None:
    """Imports the library and computes nothing, so that the process may still fork."""
    adapter = _adapter(target.backend)
    os.environ.update({**adapter.environment, **os.environ, **adapter.pins, **ONE_THREAD})
    hidden = [name for name in adapter.hides if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None makes an import fail
    try:
        # Any other library may be the user's own, of which the caller has a working copy.
        with nullcontext() if target.backend in BUILTIN else search_path.as_the_caller():
            for module in adapter.requires:
                import_module(module)
            resolve_name(adapter.class_for(target.mode))
    except Exception as error:
        raise UsageError(f"{target.backend} cannot be imported: {type(error).__name__}: {error}") from None
    finally:
        for name in hidden:
            del sys.modules[name]


def late_imports(target: Target) -> tuple[str, ...]:
    """Importing them computes nothing, and changes no result."""
    return _LATE_IMPORTS.get(target.backend, ())


def open_backend(target: Target) -> Any:
    """An instance of the adapter's subclass of `Backend`."""
    preload(target)
    return resolve_name(_adapter(target.backend).class_for(target.mode))(target)


@cache
def _plugins() -> dict[str, "EntryPoint"]:
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group="conformance.backends")}


def _adapter(name: str) -> Adapter:
    if name in _BUILTIN:
        return _BUILTIN[name]
    if name in _plugins():
        entry = _plugins()[name]
        try:
            adapter = entry.load()
        except Exception as error:
            raise UsageError(f"the plug-in {name} cannot be loaded: {type(error).__name__}: {error}") from None
        if not isinstance(adapter, Adapter):
            raise UsageError(f"the plug-in {name} is broken: {entry.value} is not an Adapter")
        return adapter
    # Looking for a submodule would import its parent, so that is left to `preload`.
    package = name.partition(".")[0]
    if all(part.isidentifier() for part in name.split(".")) and _importable(package):
        return Adapter("conformance.libraries.array_api.adapter:ArrayApi", (name,), {"eager": _STRIDED})
    raise unknown("backend", name, names())


def _importable(module: str) -> bool:
    try:
        return find_spec(module.partition(".")[0]) is not None
    except (ImportError, ValueError):
        return False


def _how_to_install(name: str) -> str:
    libraries = " ".join("'mlx[cpu]'" if module == "mlx" else module for module in _adapter(name).requires)
    extra = f'`pip install ".[{name}]"` in a checkout of this project, or ' if name in BUILTIN else ""
    return f"{name} is not installed; run {extra}`pip install {libraries}`"
