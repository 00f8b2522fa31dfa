"""Exact conversions between dtypes."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from conformance.formats import FLOAT64, Array, Format, format_of, join
from conformance.oracle.exact import Exact

LEAST_CODE, GREATEST_CODE = -128, 127


def exact_value(x: Array) -> Exact:
    """The values of a real, integer or boolean array, flat, with the signs of their zeros."""
    with np.errstate(invalid="ignore"):
        hi = x.astype(np.float64).ravel()
    exact = Exact.of(hi)
    if x.dtype.kind in "iu" and x.dtype.itemsize == 8:
        # Both halves are exact in float64, and so is what their sum lost.
        upper, lower = ((x.ravel() >> 32).astype(np.float64) * 2.0**32, (x.ravel() & 0xFFFFFFFF).astype(np.float64))
        exact.lo = ((upper - hi) + lower) / FLOAT64.ulp(hi)
    exact.signed[:] = 1
    return exact


def is_open(x: Array, target: Format) -> Array:
    """Where the standards give no result: a float beyond an integer type, or a NaN for a type without."""
    source = format_of(x.dtype)
    if source.inexact and target.kind == "int":
        least, greatest = target.integer_range
        with np.errstate(invalid="ignore"):
            whole = np.trunc(source.widen(x).real)
        return np.asarray(~((whole >= float(least)) & (whole < float(greatest + 1))))
    if source.inexact and target.kind == "float" and not target.has_nan:
        return np.asarray(np.isnan(source.widen(x).real))
    return np.zeros(x.shape, bool)


def reference(x: Array, dtype_name: str) -> Array:
    """`x` in that dtype, rounded once.

    A float is truncated to an integer, an integer wraps, and a real type gets the real part.
    Overflow gives an infinity, or else a NaN, or else the largest value. Where `is_open`, the result is zero.
    """
    source, target = format_of(x.dtype), format_of(dtype_name)
    wide = source.widen(x)
    with np.errstate(all="ignore"):
        if target.kind == "bool":
            return np.asarray(wide != 0)
        if target.kind == "int":
            if source.inexact:
                wide = np.where(is_open(x, target), 0.0, np.trunc(wide.real))
            return wide.astype(target.dtype)
        exact = exact_value(wide.real)
        rounded = target.round(exact.hi, exact.lo).reshape(x.shape)
        if target.kind == "complex":
            return join(rounded, target.round(wide.imag)).astype(target.dtype)
        if not target.has_nan:
            rounded = np.where(np.isnan(rounded), 0.0, np.clip(rounded, -target.largest, target.largest))
        elif not target.has_infinity:
            rounded = np.where(np.isinf(rounded), np.nan, rounded)
        return rounded.astype(target.dtype)


def bitcast(x: Array, target: Format) -> Array:
    """A narrower type adds a last axis, and a wider one takes the last axis up."""
    ratio = x.dtype.itemsize / target.dtype.itemsize
    shape = (*x.shape, int(ratio)) if ratio > 1 else x.shape[:-1] if ratio < 1 else x.shape
    return x.ravel().view(target.dtype).reshape(shape)


def to_bool(x: Array) -> Array:
    return reference(x, "bool") if x.ndim == 0 else np.asarray(x.size > 0)


def quantized(
    x: Array, fmt: Format, limits: Sequence[float] | None, round_mode: str, doubt: float
) -> tuple[Exact, Exact]:
    """The least and greatest right value for each finite float64 `x`, on a grid of signed 8-bit codes.

    They differ where `x / step` cannot be had exactly in `fmt` and is within `doubt`, relatively, of a tie.
    """
    low, high = map(Fraction, limits or (float(x.min()), float(x.max())))
    step = max(low / LEAST_CODE, high / GREATEST_CODE)

    def representable(value: Fraction) -> bool:
        return Fraction(float(fmt.round(float(value)))) == value

    def code(steps: Fraction) -> int:
        nearest = math.floor(steps + Fraction(1, 2)) if round_mode == "half_up" else round(steps)
        return min(max(nearest, LEAST_CODE), GREATEST_CODE)

    exact_scale = representable(1 / step)
    codes = []
    for value in x.ravel().tolist():
        steps = Fraction(value) / step
        near_tie = abs(float(steps) % 1 - 0.5) <= 2 * doubt * abs(float(steps))
        margin = abs(steps) * Fraction(doubt) if near_tie and not (exact_scale and representable(steps)) else 0
        codes.append((code(steps - margin), code(steps + margin)))
    grid = Exact.of_fractions(step * k for k in range(LEAST_CODE, GREATEST_CODE + 1))
    least, greatest = np.array(codes).T - LEAST_CODE
    return grid[least], grid[greatest]
