"""The options that say what the user's code is for, checked and turned into a `Scope`."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from conformance.errors import UsageError
from conformance.formats import FLOAT64

KEYS = ("range", "range_of", "no_broadcasting", "contiguous_only", "finite_only", "shape")
MAX_ELEMENTS = 2**25
MAX_RANK = 8

Ends = tuple[float | str, float | str]
# One shape, or several.
Shapes = str | tuple[int | str | tuple[int, ...], ...]


def read_range(ends: Any, option: str = "--range") -> tuple[float, float]:
    """An infinite end leaves that side open. It becomes the largest float64, which JSON can hold."""
    try:
        if isinstance(ends, str):
            raise ValueError(ends)
        low, high = (float.fromhex(end) if isinstance(end, str) and "x" in end.lower() else float(end) for end in ends)
    except (TypeError, ValueError, OverflowError):
        raise UsageError(f"{option} takes two numbers, LO and HI, not {_as_given(ends)}") from None
    if not low <= high or low == math.inf or high == -math.inf:
        raise UsageError(f"{option} {low:g} {high:g} holds no finite number; give the lower end first")
    return max(low, -FLOAT64.largest) + 0.0, min(high, FLOAT64.largest) + 0.0


def read_ranges(by_argument: Any) -> dict[str, tuple[float, float]]:
    if not isinstance(by_argument, Mapping) or not all(isinstance(name, str) for name in by_argument):
        raise UsageError(f"range_of maps arguments' names to ranges, as in {{'x': (-1, 1)}}, not {by_argument!r:.100}")
    return {name: read_range(by_argument[name], f"--range-of {name[:100]}") for name in sorted(by_argument)}


def read_shapes(given: Any) -> tuple[tuple[int, ...], ...]:
    several = isinstance(given, list | tuple) and not any(isinstance(each, Integral) for each in given)
    return tuple(sorted(set(map(_shape, given if several else [given]))))


def _shape(given: Any) -> tuple[int, ...]:
    sizes = given
    if isinstance(given, str):
        texts = [text.strip() for text in given.strip("()[] ").removesuffix(",").split(",")]
        sizes = [] if texts == [""] else [int(text) if text.isdecimal() and len(text) < 20 else 0 for text in texts]
    if not isinstance(sizes, Sequence) or not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
        raise UsageError(f"--shape takes sizes of 1 or more, as in 4,128, or () for a scalar; not {given!r:.100}")
    shape = tuple(map(int, sizes))
    if len(shape) > MAX_RANK or math.prod(shape) > MAX_ELEMENTS:
        raise UsageError(f"--shape {_as_given(given)}: a shape may have {MAX_RANK} axes and {MAX_ELEMENTS:,} elements")
    return shape


def _as_given(value: object) -> str:
    return (" ".join(map(str, value)) if isinstance(value, list | tuple) else str(value))[:100]
