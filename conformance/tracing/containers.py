"""Takes nested tuples, lists, dicts and dataclasses apart, and puts them together again."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from conformance.errors import UsageError

_DEEPEST = 64


def _children(value: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, tuple | list):
        return list(enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(each.name, getattr(value, each.name)) for each in dataclasses.fields(value)]
    return None


def leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each with the keys that lead to it."""
    if len(path) > _DEEPEST:
        raise UsageError(f"a {type(value).__name__} holds itself, or is nested over {_DEEPEST} deep")
    if (children := _children(value)) is None:
        yield path, value
    for key, child in children or ():
        yield from leaves(child, (*path, str(key)))


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """A copy with each leaf replaced, in the order of `leaves`. A container in which nothing changes is kept."""
    if (children := _children(value)) is None:
        return function(value)
    new = {key: mapped(function, child) for key, child in children}
    if all(new[key] is child for key, child in children):
        return value
    if isinstance(value, tuple):
        return type(value)(*new.values()) if hasattr(value, "_fields") else type(value)(new.values())
    changed = copy.copy(value) if isinstance(value, dict | list) or not isinstance(value, Mapping) else dict(value)
    for key, child in new.items():
        changed.__setitem__(key, child) if isinstance(changed, dict | list) else object.__setattr__(changed, key, child)
    return changed
