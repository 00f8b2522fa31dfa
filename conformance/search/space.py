"""Where a search may go. A point is a row of float64: one for each argument, or two if it is complex."""

import math
from collections.abc import Iterator, Sequence
from decimal import ROUND_DOWN, ROUND_UP, Context
from functools import lru_cache

import numpy as np
from hypothesis import strategies as st

from conformance.catalog.elementwise import Elementwise
from conformance.formats import FLOAT64, Array, Format, decimal, join
from conformance.inputs.draws import Draws
from conformance.inputs.scope import Bounds, bounds, inside
from conformance.oracle.elementwise import Quantity
from conformance.results import Scalar, Scope


class Space:
    def __init__(self, op: Elementwise, fmt: Format, scope: Scope | None = None) -> None:
        self._scope = scope or Scope()
        self.op, self.fmt, self.formats = op, fmt.part, op.argument_formats(fmt)
        self._value = Quantity(op, fmt)
        # For each coordinate, the values that it may take; None for a float.
        self._choices: list[Array | None] = []
        self._ranges: list[Bounds | None] = []
        reach = self.fmt.emax - self.fmt.emin + self.fmt.precision + 1
        for name, own in zip(op.argument_names, self.formats, strict=True):
            listed = op.choices.get(name) or ((0, 1) if own.kind == "bool" else range(-reach, reach + 1))
            allowed = bounds(self._scope, name, own) if self._scope.range_of(name) else None
            parts, values = 1 + (own.kind == "complex"), np.unique(listed)
            if allowed and not own.inexact:
                values = values[allowed.hold(values)] if allowed.hold(values).any() else np.array([allowed.low])
            self._choices += [None] * parts if own.inexact else [values]
            self._ranges += [allowed] * parts

    def rows(self, arguments: Sequence[Array]) -> Array:
        parts = []
        for fmt, column in zip(self.formats, arguments, strict=True):
            wide = fmt.widen(column)
            parts += [wide.real, wide.imag] if fmt.kind == "complex" else [wide]
        return np.stack(parts, axis=1).astype(np.float64)

    def arguments(self, rows: Array) -> list[Array]:
        parts = iter(rows.T)
        return [
            fmt.array(join(next(parts), next(parts)) if fmt.kind == "complex" else next(parts)) for fmt in self.formats
        ]

    def decode(self, points: Sequence[Sequence[Scalar]]) -> Array:
        columns = [
            np.array([fmt.decode(point[at]) for point in points], fmt.dtype) for at, fmt in enumerate(self.formats)
        ]
        return self.rows(columns)

    def encode(self, row: Array) -> list[Scalar]:
        return [fmt.encode(column[0]) for fmt, column in zip(self.formats, self.arguments(row[None]), strict=True)]

    def describe(self, row: Array) -> str:
        pairs = zip(self.op.argument_names, self.arguments(row[None]), strict=True)
        return ", ".join(f"{name} = {decimal(column[0])}" for name, column in pairs)

    def admits(self, rows: Array) -> Array:
        """False at the points that the table or the scope leaves out, or at which libraries take very long."""
        keep = np.isfinite(rows).all(axis=1) | self.fmt.has_infinity
        keep &= inside(self._scope, self.op.argument_names, self.arguments(rows))
        if self.op.within:
            keep &= self._value.holds(self.op.within, self.arguments(rows))
        if self.op.slow and self._value.fmt.kind == "float":
            keep &= ~self._value.holds(self.op.slow, self.arguments(rows))
        return np.asarray(keep)

    def admitted(self, rows: Array) -> Array:
        return np.asarray(rows[self.admits(rows)])

    def centres(self) -> st.SearchStrategy[tuple[float, ...]]:
        fmt = self.fmt
        exponents = st.integers(-12, 10) | st.integers(fmt.emin - fmt.precision + 1, fmt.emax)
        # In parts that Hypothesis can steer one at a time, and as the floats that it knows to be troublesome.
        floats = st.builds(_assembled, st.booleans(), exponents, st.integers(0, 1023)) | st.floats(
            -fmt.largest, fmt.largest
        )
        return st.tuples(
            *(
                _one_of(choices) if choices is not None else _between(allowed) if allowed else floats
                for choices, allowed in zip(self._choices, self._ranges, strict=True)
            )
        )

    def around(self, centre: Array, reach: int, count: int, draws: Draws) -> Array:
        """The centre, and points up to 2**reach floats away in some of its coordinates."""
        shape = count, len(centre)
        steps = np.ceil(draws.unit(math.prod(shape)) * 2.0**reach) * draws.signs(math.prod(shape))
        moving = draws.integers(0, 3, math.prod(shape)).reshape(shape) >= min(len(centre) - 1, 1)
        moving[0] = False
        return self._moved(centre, (steps.reshape(shape) * moving).astype(np.int64))

    def neighbours(self, centre: Array, count: int) -> Array:
        """The floats next to the centre, along one coordinate at a time."""
        lengths = np.arange(1, max(count // (2 * len(centre)), 1) + 1)
        steps = np.multiply.outer(np.append(lengths, -lengths), np.eye(len(centre), dtype=np.int64))
        return self._moved(centre, steps.reshape(-1, len(centre)))

    def _moved(self, centre: Array, steps: Array) -> Array:
        rows = np.empty(steps.shape)
        last = self.fmt.ordinal(self.fmt.largest)
        for at, (value, choices) in enumerate(zip(centre, self._choices, strict=True)):
            if choices is None:
                ranks = np.clip(self.fmt.ordinal(value) + steps[:, at], -last, last)
                if allowed := self._ranges[at]:
                    ranks = _kept_within(ranks, allowed)
                # Ranks know no -0, so a coordinate that stays is copied.
                rows[:, at] = np.where(steps[:, at] == 0, self.fmt.round(value), self.fmt.from_ordinal(ranks))
            else:
                index = np.searchsorted(choices, value) + np.sign(steps[:, at]) * (steps[:, at] % 2)
                rows[:, at] = choices[index.clip(0, len(choices) - 1)]
        return rows

    def complexity(self, row: Array) -> tuple[int, int, int]:
        """As a reader sees it: significant digits, then powers of ten away from 1, then minus signs."""
        formats = (self.fmt if choices is None else FLOAT64 for choices in self._choices)
        digits, powers = map(sum, zip(*map(_digits_and_power, row.tolist(), formats), strict=True))
        return digits, powers, int(np.signbit(row).sum())

    def simpler(self, row: Array) -> Array:
        """Candidates that differ from the point in one coordinate, or in all floats by the same change."""
        options = np.array([[*_simpler_numbers(value)] for value in row]).T
        for at, choices in enumerate(self._choices):
            if choices is None:
                options[:, at] = self.fmt.round(options[:, at])
            else:
                options[:, at] = np.where(np.isin(options[:, at], choices), options[:, at], row[at])
        masks = [*np.eye(len(row), dtype=bool), [choices is None for choices in self._choices]]
        return np.vstack([np.where(mask, options, row) for mask in masks])


@lru_cache(4096)
def _digits_and_power(value: float, fmt: Format) -> tuple[int, int]:
    if not value or not math.isfinite(value):
        return 0, 0 if value == 0 else 1000
    number = Context().create_decimal(decimal(fmt.array(value)[()])).normalize()
    return len(number.as_tuple().digits), abs(number.adjusted())


def _assembled(negative: bool, exponent: int, fraction: int) -> float:
    return math.ldexp((1 + fraction / 1024) * (-1 if negative else 1), exponent)


def _between(allowed: Bounds) -> st.SearchStrategy[float]:
    """Evenly by size, evenly by rank, and the floats that Hypothesis knows to be troublesome."""
    (low, high), (first, last) = allowed.window, allowed.fmt.ordinal([allowed.low, allowed.high]).tolist()
    by_size = st.integers(0, 1023).map(lambda step: low * (1 - step / 1023) + high * (step / 1023))
    by_rank = st.integers(0, 1023).map(
        lambda step: float(allowed.fmt.from_ordinal(first + (last - first) * step // 1023))
    )
    return by_size | by_rank | st.floats(allowed.low, allowed.high)


def _kept_within(ranks: Array, allowed: Bounds) -> Array:
    first, last = allowed.fmt.ordinal([allowed.low, allowed.high]).tolist()
    # Most steps are longer than a narrow range, and would all end at its ends.
    if last - first < 2**allowed.fmt.precision:
        return np.asarray(first + (ranks - first) % (last - first + 1))
    return np.asarray(np.clip(ranks, first, last))


def _one_of(choices: Array) -> st.SearchStrategy[float]:
    return st.integers(0, len(choices) - 1).map(lambda at: float(choices[at]))


def _simpler_numbers(value: float) -> Iterator[float]:
    """Equally many for every value, so that coordinates can take the same change together."""
    sign = math.copysign(1, value)
    size = abs(value) if math.isfinite(value) and value else 1.0
    yield from (0.0, abs(value), *(sign * small for small in (0, 0.5, 1, 2, 3, 5)))
    for digits in range(1, 17):
        for rounding in (ROUND_DOWN, ROUND_UP):
            yield sign * float(Context(digits, rounding).create_decimal(size))
    exponent = math.floor(math.log10(size))
    for share in np.arange(17) / 16:
        for step in (0, 1):
            nearer = int(exponent * share) - step * int(math.copysign(1, exponent))
            yield from (sign * float(f"{digit}e{nearer}") for digit in (1, 9))
