"""How a kernel and a reference are called with each library's arrays."""

import sys
from importlib import import_module
from typing import Any

from conformance.comparing.libraries.base import Library
from conformance.errors import UsageError
from conformance.tracing.containers import leaves


def library_for(arguments: Any) -> Library:
    """That of the arrays. A library that the caller has not imported has none."""
    for name in ("torch", "jax", "numpy"):
        if name in sys.modules:
            library: Library = import_module(f"{__name__}.{name}").LIBRARY
            flattened = library.flatten(arguments)[0] if name == "jax" else list(leaves(arguments))
            if any(library.is_array(leaf) for _, leaf in flattened):
                return library
    raise UsageError("the arguments have no array of PyTorch, JAX or NumPy")
