"""Looks into plain objects, such as a model's cache, that a function is given or returns."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from conformance.libraries.reach import Named, is_record, joined
from conformance.tracing.containers import leaves

_NUMBERS = (int, float, complex)
_MUTABLE = (dict, list, deque, set)


def is_array(value: Any) -> bool:
    return hasattr(type(value), "__array__") or hasattr(type(value), "shape")


def _slots(value: Any) -> dict[str, Any]:
    names = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
    return {name: getattr(value, name) for name in names if not name.startswith("__") and hasattr(value, name)}


def _members(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple | list | deque):
        return dict(enumerate(value))
    return {} if is_array(value) or callable(value) else {**getattr(value, "__dict__", {}), **_slots(value)}


def _walk(path: str, value: Any, seen: set[int], *, only_the_users: bool) -> Iterator[Named]:
    """A container or an object comes once, and before its members."""
    is_closed = only_the_users and not (is_record(value) or isinstance(value, (*_MUTABLE, tuple, Mapping)))
    if is_closed or not (members := _members(value)):
        yield path, value
    elif id(value) not in seen:
        seen.add(id(value))
        yield path, value
        for key, member in members.items():
            yield from _walk(joined(path, key), member, seen, only_the_users=only_the_users)


def results_in(returned: Any) -> Iterator[Named]:
    """Its arrays and numbers. In an object, a number counts only beside an array, since settings are no results."""
    for keys, leaf in leaves(returned):
        if is_array(leaf) or isinstance(leaf, _NUMBERS):
            yield ".".join(keys), leaf
            continue
        for path, value in _walk(".".join(keys), leaf, set(), only_the_users=False):
            if any(map(is_array, (members := _members(value)).values())):
                yield from ((joined(path, k), x) for k, x in members.items() if is_array(x) or isinstance(x, _NUMBERS))


def all_in(arguments: Sequence[Named]) -> list[Named]:
    seen: set[int] = set()
    return [each for name, value in arguments for each in _walk(name, value, seen, only_the_users=True)]


def values_in(arguments: Sequence[Named]) -> dict[str, Any]:
    """The arrays and numbers in them, by path."""
    return {path: x for path, x in all_in(arguments) if is_array(x) or isinstance(x, _NUMBERS)}


def changed(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    """What has been added, or put in the place of something else."""
    return {
        path: x
        for path, x in after.items()
        if x is not (old := before.get(path)) and (is_array(x) or is_array(old) or x != old)
    }


@contextmanager
def put_back(arguments: Sequence[Named], copies: Sequence[Any]) -> Iterator[None]:
    """Undoes what a call does to the containers, objects and NumPy arrays in its arguments, but for `copies`."""
    values = [x for _, x in all_in(arguments) if not any(x is copy for copy in copies)]
    objects = [x for x in values if is_record(x) and not callable(x) and not is_array(x)]
    containers = [x for x in (*values, *(getattr(x, "__dict__", None) for x in objects)) if isinstance(x, _MUTABLE)]
    contents = [(x, dict(x) if isinstance(x, dict) else list(x)) for x in containers]
    slots = [(x, _slots(x)) for x in objects]
    arrays = [(x, x.copy()) for x in values if isinstance(x, np.ndarray) and x.flags.writeable]
    try:
        yield
    finally:
        for container, saved in contents:
            _refill(container, saved)
        for owner, attributes in slots:
            for name, value in attributes.items():
                object.__setattr__(owner, name, value)
        for array, copy in arrays:
            array[...] = copy


def _refill(container: Any, saved: Any) -> None:
    """Some dicts refuse to be changed, so one that is as it was is left alone."""
    now, then = ([*x, *x.values()] if isinstance(x, dict) else list(x) for x in (container, saved))
    if len(now) != len(then) or any(a is not b for a, b in zip(now, then, strict=True)):
        container.clear()
        container.update(saved) if isinstance(container, dict | set) else container.extend(saved)
