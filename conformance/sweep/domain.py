"""The inputs of a sweep, numbered in rising order. This module is also imported beside the backend."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from conformance.errors import UsageError
from conformance.formats import Array, Format

SIGN = 2**31
# Inputs that share a sign and an exponent, in float32.
BINADE = 2**23


@dataclass(frozen=True)
class Domain:
    """The points numbered from `start` up to `stop`.

    A float32 has its rank for a number: NaNs, -inf, ..., -0, +0, ..., +inf, NaNs. In a narrower format,
    the digits of a point's number, in base `len(table)`, are its arguments' places in `table`.
    """

    fmt: Format
    arity: int
    start: int
    stop: int
    ends: tuple[str, str] | None = None  # of --range, as results hold them

    def __len__(self) -> int:
        return self.stop - self.start

    @property
    def is_float32(self) -> bool:
        return self.fmt.bits == 32

    @property
    def table(self) -> Array:
        return _table(self.fmt, self.arity, self.ends)

    def at(self, numbers: Array) -> list[Array]:
        """One array per argument."""
        if self.is_float32:
            return [np.where(numbers < SIGN, 2 * SIGN - 1 - numbers, numbers - SIGN).astype(np.uint32).view("f4")]
        table = self.table
        return [table[numbers]] if self.arity == 1 else [table[digit] for digit in divmod(numbers, len(table))]

    def between(self, start: int, stop: int, length: int | None = None) -> list[Array]:
        """These points, repeated to fill `length`."""
        if self.is_float32 and not start < SIGN < stop:
            columns = [np.empty(stop - start, np.float32)]
            self.fill(columns[0], start, stop)
        elif self.arity == 1:
            columns = self.at(np.arange(start, stop))
        else:
            table = self.table
            firsts = table[start // len(table) : -(-stop // len(table))]
            pairs = np.repeat(firsts, len(table)), np.tile(table, len(firsts))
            columns = [column[start % len(table) :][: stop - start] for column in pairs]
        return columns if length is None else [_repeated(column, length) for column in columns]

    def fill(self, buffer: Array, start: int, stop: int) -> None:
        """`between`, in place, for float32 points of one sign."""
        count, bits = stop - start, buffer.view(np.uint32)
        ramp = _ramp(1 << (len(buffer) - 1).bit_length())[:count]
        if start < SIGN:
            np.subtract(np.uint32(2 * SIGN - 1 - start), ramp, out=bits[:count])
        else:
            np.add(np.uint32(start - SIGN), ramp, out=bits[:count])
        if count < len(bits):
            bits[:] = _repeated(bits[:count], len(bits))

    def cut(self, size: int, start: int | None = None, stop: int | None = None) -> list[tuple[int, int]]:
        """Its numbers, or some of them, in stretches that end at the multiples of `size`."""
        start, stop = self.start if start is None else start, self.stop if stop is None else stop
        return [(max(at, start), min(at + size, stop)) for at in range(start - start % size, stop, size)]


def can_sweep(fmt: Format, arity: int) -> bool:
    return (fmt.name == "float32" and arity == 1) or (fmt.kind != "complex" and fmt.bits <= 16 and arity <= 2)


def domain_of(fmt: Format, arity: int, typed: tuple[str, str] | None = None) -> Domain:
    """Arguments lie within `typed`, whose ends are rounded to `fmt`. A range with 0 has both zeros."""
    ends = None
    if typed:
        low, high = map(fmt.parse, typed)
        if not fmt.widen(low) <= fmt.widen(high):
            raise UsageError(f"--range takes two numbers, the lower first, not {typed[0]} and {typed[1]}")
        ends = str(fmt.encode(low)), str(fmt.encode(high))
    if fmt.bits < 32:
        return Domain(fmt, arity, 0, len(_table(fmt, arity, ends)) ** arity, ends)
    if not ends:
        return Domain(fmt, arity, 0, 2 * SIGN)
    first, last = int(fmt.ordinal(low)), int(fmt.ordinal(high))
    return Domain(fmt, arity, SIGN + first - (first <= 0), SIGN + last + (last >= 0), ends)


def _repeated(values: Array, length: int) -> Array:
    # np.resize is slow for a few values.
    return values if len(values) == length else np.tile(values, -(-length // len(values)))[:length]


@cache
def _ramp(length: int) -> Array:
    return np.arange(length, dtype=np.uint32)


@cache
def _table(fmt: Format, arity: int, ends: tuple[str, str] | None) -> Array:
    if fmt.inexact:
        values = fmt.every_value()
    else:
        values = np.arange(fmt.integer_range[0], fmt.integer_range[1] + 1).astype(fmt.dtype)
    wide = fmt.widen(values).astype(np.float64)
    if arity > 1 and fmt.inexact and fmt.bits == 16:
        # pow(nan, 0) and hypot(nan, inf) are specified for quiet NaNs only.
        values.view(np.uint16)[np.isnan(wide)] |= 1 << (fmt.precision - 2)
    order = np.lexsort((~np.signbit(wide), wide))
    if ends:
        low, high = (float(fmt.decode(end)) for end in ends)
        order = order[(wide[order] >= low) & (wide[order] <= high)]
    return np.asarray(values[order])
