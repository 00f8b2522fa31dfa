"""Pairs a file's inputs with the example's arguments."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from conformance.backends.foreign import as_numpy
from conformance.errors import UsageError
from conformance.formats import Array, format_of
from conformance.libraries.onnx.file import FileInput, OnnxFile


@dataclass(frozen=True)
class ExamplePart:
    """An array among the arguments, or something else there, such as a number."""

    name: str
    shape: tuple[int, ...] | None = None  # of an array
    value: Any = None  # of a number or a string
    is_keyword: bool = False


def as_identifier(name: str) -> str:
    """Exporters make names such as `input.1`."""
    return re.sub(r"\W+", "_", name).strip("_")


def paired(file: OnnxFile, parts: Sequence[ExamplePart]) -> list[int]:
    """For each input of the file, its position in `parts`: by name, and the rest by order."""
    found = {each.name: at for each in file.inputs if (at := _named(each.name, parts)) is not None}
    waiting = [each.name for each in file.inputs if each.name not in found]
    # Where some names match, a keyword that matches none means something else.
    left = [
        at
        for at, part in enumerate(parts)
        if part.shape is not None and at not in found.values() and not (found and part.is_keyword)
    ]
    if waiting and len(left) != len(waiting):
        has = ", ".join(part.name for part in parts if part.shape is not None)
        if len(left) < len(waiting):
            missing = ", ".join(waiting[len(left) :])
            raise UsageError(f"{file.label} takes {missing}, which the example lacks; it has {has}")
        raise UsageError(
            f"{file.label} takes only {', '.join(each.name for each in file.inputs)}, and the example has {has}; "
            "give the arguments the names of the file's inputs, so that they can be paired"
        )
    found |= zip(waiting, left, strict=False)
    return [found[each.name] for each in file.inputs]


def _named(name: str, parts: Sequence[ExamplePart]) -> int | None:
    """An array in a dict goes by its whole path, or by its key."""
    usable = {at: x.name for at, x in enumerate(parts) if x.shape is not None or isinstance(x.value, int | float)}
    for names in ({at: path.rpartition(".")[2] for at, path in usable.items()}, usable):
        if len(same := [at for at, each in names.items() if as_identifier(each) == as_identifier(name)]) == 1:
            return same[0]
    return None


def as_input(value: Any, wanted: FileInput) -> Array:
    """In the file's dtype. Only a float may change its value on the way."""
    x = as_numpy(value)
    if not wanted.takes(x.shape):
        raise ValueError(f"it takes {wanted}, not {list(x.shape)}")
    with np.errstate(all="ignore"):
        converted = x.astype(wanted.fmt.dtype, copy=False)
    if not (wanted.fmt.inexact and format_of(x.dtype).inexact) and not np.array_equal(converted, x):
        raise ValueError(f"it takes {wanted.name} as {wanted.fmt.name}, which does not hold these values")
    return converted
