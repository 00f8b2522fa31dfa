"""Which values lie in a user's scope, and how to bring others into it.

A range holds finite values only. It applies to floats, to integers and to both parts of a complex value.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from conformance.formats import FLOAT64, Array, Format, format_of
from conformance.inputs.recipes import Recipe, apply, where
from conformance.results import MOVED, Scope

# How far an open side of a range reaches, for the values that are brought into it.
_OPEN_SIDE = 16


@dataclass(frozen=True)
class Bounds:
    """The least and the greatest value of a real format that an argument may take."""

    fmt: Format
    low: float
    high: float

    @property
    def is_empty(self) -> bool:
        return self.low > self.high

    def hold(self, values: Array) -> Array:
        wide = format_of(values.dtype).widen(values)
        parts = (wide.real, wide.imag) if np.iscomplexobj(wide) else (wide,)
        return np.asarray(np.all([(part >= self.low) & (part <= self.high) for part in parts], axis=0))

    @property
    def window(self) -> tuple[float, float]:
        """The bounds, with an ordinary size for a side that is open."""
        limit = self.fmt.largest if self.fmt.inexact else 2**31 - 1
        nearest = min(max(self.low, 0), self.high)
        reach = _OPEN_SIDE * max(abs(nearest), 1)
        return (
            max(self.low, nearest - reach) if self.low <= -limit else self.low,
            min(self.high, nearest + reach) if self.high >= limit else self.high,
        )


def bounds(scope: Scope, argument: str, fmt: Format) -> Bounds | None:
    """None if every value of the format is allowed. The ends of a range are rounded inwards."""
    ends, part = scope.range_of(argument), fmt.part
    if fmt.kind == "bool" or not (ends or (scope.finite_only and fmt.inexact)):
        return None
    low, high = ends or (-FLOAT64.largest, FLOAT64.largest)
    if not fmt.inexact:
        return Bounds(part, max(math.ceil(low), fmt.integer_range[0]), min(math.floor(high), fmt.integer_range[1]))
    return Bounds(part, _at_least(low, part), 0.0 - _at_least(-high, part))


def _at_least(end: float, fmt: Format) -> float:
    if end > fmt.largest:
        return math.inf
    nearest = float(fmt.round(max(end, -fmt.largest)))
    return nearest + 0.0 if nearest >= end else float(fmt.from_ordinal(fmt.ordinal(nearest) + 1))


def changes_the_points(scope: Scope) -> bool:
    """Whether a run tries inputs that one without a scope does not, or tries them in other places of an array."""
    return bool(scope.range or scope.argument_ranges or scope.finite_only or scope.shapes)


def as_options(scope: Scope) -> list[str]:
    """The words that give this scope on the command line."""

    def written(ends: tuple[float, float]) -> list[str]:
        return [repr(end * math.inf if abs(end) == FLOAT64.largest else end).removesuffix(".0") for end in ends]

    words = ["--range", *written(scope.range)] if scope.range else []
    for argument, ends in scope.argument_ranges.items():
        words += ["--range-of", argument, *written(ends)]
    if scope.no_broadcasting:
        words.append("--no-broadcasting")
    if scope.contiguous_only:
        words.append("--contiguous-only")
    if scope.finite_only:
        words.append("--finite-only")
    return words + [word for shape in scope.shapes for word in ("--shape", ",".join(map(str, shape)) or "()")]


def is_empty(scope: Scope, arguments: Sequence[str], formats: Sequence[Format]) -> bool:
    """Whether some argument's range holds no value of its format. Such a case has no trial."""
    found = (bounds(scope, name, fmt) for name, fmt in zip(arguments, formats, strict=False))
    return any(each and each.is_empty for each in found)


def inside(scope: Scope, arguments: Sequence[str], columns: Sequence[Array]) -> Array:
    """Which points lie in the scope. A column after the arguments', such as a cotangent, is free."""
    keep = np.ones(columns[0].shape, bool)
    for name, column in zip(arguments, columns, strict=False):
        if allowed := bounds(scope, name, format_of(column.dtype)):
            keep &= allowed.hold(column)
    return keep


def into_scope(scope: Scope, argument: str, values: Array) -> Array:
    """Values inside the scope stay, and the others are spread over it by their leading digits."""
    return recipe_into_scope(scope, argument, Recipe("", lambda: values), format_of(values.dtype)).build()


def recipe_into_scope(scope: Scope, argument: str, source: Recipe, fmt: Format) -> Recipe:
    """`into_scope` for a recipe whose array has this format. Without a restriction, it is `source` itself."""
    if not (allowed := bounds(scope, argument, fmt)):
        return source

    def moved(values: Array | None) -> Recipe:
        x = Recipe("x", lambda: values)
        if fmt.kind != "complex":
            return _moved(x, allowed)
        parts = _moved(apply(np.ravel, x).then("view", fmt.part), allowed)
        return parts.then("view", fmt).then("reshape", apply(np.shape, x))

    return Recipe(f"(lambda x: {moved(None).text})({source.text})", lambda: moved(source.build()).build())


def named_in_scope(scope: Scope, generator: str) -> str:
    """So that a report does not call an array all zeros once they have been moved."""
    return generator + MOVED * bool(scope.range or scope.argument_ranges or scope.finite_only)


def _moved(x: Recipe, allowed: Bounds) -> Recipe:
    fmt, (low, high) = allowed.fmt, allowed.window
    wide = x.then("astype", FLOAT64)
    parts = apply(np.frexp, apply(np.nan_to_num, wide))
    digits = Recipe(f"{parts.text}[0]", lambda: parts.compute()[0])
    spread = (low / 2 + high / 2) + (high / 2 - low / 2) * (2 * digits - apply(np.sign, digits))
    if fmt.inexact:
        other, own = apply(np.clip, spread, low, high).rounded(fmt), wide
    else:
        other, own = apply(np.clip, apply(np.rint, spread).then("astype", fmt), low, high), x
    return where(apply(np.clip, own, allowed.low, allowed.high).equals(own), x, other)
