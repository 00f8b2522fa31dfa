"""One adapter per library: arrays in and out, call, differentiate.

The names here are those that a third party's adapter may rely on; docs/contributing/adapters.md shows how.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from conformance.backends.adapter import Adapter
    from conformance.backends.base import Backend
    from conformance.backends.protocol import Traits
    from conformance.backends.refusals import Refusals
    from conformance.backends.spelling import Unsupported, Vocabulary

__all__ = ["Adapter", "Backend", "Refusals", "Traits", "Unsupported", "Vocabulary"]
_HOMES = dict(zip(__all__, ("adapter", "base", "refusals", "protocol", "spelling", "spelling"), strict=True))


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
