"""Checks the values and gradients of math ops against exact references."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from conformance.api import assert_conforms, assert_matches, check, compare, diagnose, reference
    from conformance.errors import UsageError
    from conformance.libraries.triton.prepare import triton_on_cpu

__all__ = [
    "UsageError",
    "assert_conforms",
    "assert_matches",
    "check",
    "compare",
    "diagnose",
    "reference",
    "triton_on_cpu",
]
_HOMES = {"UsageError": "errors", "triton_on_cpu": "libraries.triton.prepare"}


def __getattr__(name: str) -> object:
    # Lazy, because pytest imports this package in every project that has it installed.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"conformance.{_HOMES.get(name, 'api')}"), name)
