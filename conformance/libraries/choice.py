"""Picks the library that calls a kernel and a reference, by their arrays."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from conformance.errors import UsageError, require_known
from conformance.libraries.caller import KernelLibrary, Library
from conformance.libraries.reach import Named
from conformance.tracing.containers import leaves

BACKENDS = ("torch", "jax", "tensorflow", "mlx", "numpy")


def kernel_library(name: str) -> KernelLibrary:
    require_known("backend", [name], BACKENDS)
    try:
        library: KernelLibrary = import_module(f"conformance.libraries.{name}.caller").LIBRARY
    except ImportError as error:
        raise UsageError(f"the backend {name} cannot be imported: {error}") from None
    return library


def library_for(arguments: Any) -> Library:
    """That of the arrays. A library that the caller has not imported has none."""
    for name in ("torch", "jax", "numpy"):
        if name in sys.modules:
            library: Library = import_module(f"conformance.libraries.{name}.caller").LIBRARY
            flattened = library.flatten(arguments)[0] if name == "jax" else list(leaves(arguments))
            if any(library.is_array(leaf) for _, leaf in flattened):
                return library
    raise UsageError("the arguments have no array of PyTorch, JAX or NumPy")


@contextmanager
def guarding(roots: Sequence[Named]) -> Iterator[None]:
    """Around all of a kernel's calls. It may use PyTorch's modules and compiler, whichever arrays it takes."""
    if "torch" not in sys.modules:
        yield
        return
    from conformance.libraries.torch.modules.compiled import always_compiling
    from conformance.libraries.torch.modules.held import Holdings
    from conformance.libraries.torch.modules.saved import kept

    with kept(Holdings(roots)), always_compiling():
        yield
