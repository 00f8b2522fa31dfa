"""Checks each load and store against the memory of the launch's arguments."""

import linecache
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from traceback import walk_stack
from typing import Any

import numpy as np
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle

from conformance.backends.user_code.search_path import is_library
from conformance.errors import InterpreterGap
from conformance.libraries.triton import launches
from conformance.libraries.triton.patching import wrap


class StrayAccess(IndexError):
    """Where no comparison is there to note it."""


@dataclass(frozen=True)
class _Storage:
    name: str
    start: int
    end: int


# Of the launch that is running. It is emptied once the kernel makes a pointer of an integer, which may lead anywhere.
_storages: list[_Storage] = []


def _tensors_in(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, tuple):
        for at, part in enumerate(value):
            yield from _tensors_in(f"{name}[{at}]", part)
    elif hasattr(value, "untyped_storage"):
        yield name, value
    elif (base := getattr(value, "base", None)) is not None:  # a descriptor, or a tensor of another dtype
        yield from _tensors_in(name, base)


@contextmanager
def within(arguments: Mapping[str, Any]) -> Iterator[None]:
    """A view's kernel may read all of its storage."""
    usable = watched.usable() if (watched := launches.current.get()) else {}
    for name, tensor in (each for pair in arguments.items() for each in _tensors_in(*pair)):
        start = (storage := tensor.untyped_storage()).data_ptr()
        _storages.append(_Storage(name, start, start + usable.get(start, storage.nbytes())))
    try:
        yield
    finally:
        _storages.clear()


def _inside(verb: str, pointers: Any, mask: Any) -> Any:
    """The mask, without the lanes that stray."""
    if watched := launches.current.get():
        watched.accesses += 1
        if watched.accesses > watched.most_accesses:
            raise InterpreterGap("the call would take too long")
    used = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool, copy=False)]
    if not (used.size and _storages):
        return mask
    low, high = int(used.min()), int(used.max())
    if any(each.start <= low and high < each.end for each in _storages):
        return mask
    is_inside = np.any([(each.start <= pointers.data) & (pointers.data < each.end) for each in _storages], axis=0)
    if (strays := pointers.data[mask.data.astype(bool) & ~is_inside]).size:
        _report(verb, int(strays.min()), max(pointers.get_element_ty().primitive_bitwidth // 8, 1))
    return TensorHandle(mask.data.astype(bool) & is_inside, mask.dtype)


def _report(verb: str, address: int, width: int) -> None:
    near = min(_storages, key=lambda each: max(each.start - address, address - each.end))
    distance = max(near.start - address, address - near.end + width) // width
    side = "before the start" if address < near.start else "past the end"
    frames = walk_stack(sys._getframe())
    file, line = next((x.f_code.co_filename, line) for x, line in frames if not is_library(x.f_globals.get("__name__")))
    sentence = f"{file}:{line} {verb} outside the kernel's arguments"
    said = f"{sentence}, {distance:,} element(s) {side} of {near.name}\n  {linecache.getline(file, line).strip()}"
    if not (watched := launches.current.get()):
        raise StrayAccess(said)
    if not any(each.startswith(sentence) for each in watched.strays):
        watched.strays[said] = None


def _load(plain: Any, builder: Any, pointers: Any, mask: Any, *rest: Any, **hints: Any) -> Any:
    return plain(builder, pointers, _inside("loads", pointers, mask), *rest, **hints)


def _store(plain: Any, builder: Any, pointers: Any, values: Any, mask: Any, *hints: Any) -> Any:
    return plain(builder, pointers, values, _inside("stores", pointers, mask), *hints)


def _atomic(plain: Any, builder: Any, operation: Any, pointers: Any, values: Any, mask: Any, *order: Any) -> Any:
    return plain(builder, operation, pointers, values, _inside("stores", pointers, mask), *order)


def _from_an_integer(plain: Any, *args: Any) -> Any:
    _storages.clear()
    return plain(*args)


def install() -> None:
    wrap(
        interpreter.InterpreterBuilder, create_masked_load=_load, create_masked_store=_store,
        create_atomic_rmw=_atomic, create_int_to_ptr=_from_an_integer,
    )  # fmt: skip
