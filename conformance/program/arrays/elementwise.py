"""The formulas' primitives, comparisons and casts, on NumPy arrays.

Floats all have one dtype, usually float64, whatever the reference is written in. Integers keep their dtype, and wrap.
"""

import math
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from flint import acb

from conformance.formats import Array, Format
from conformance.program.arrays.devices.array import as_array
from conformance.program.graph import COMPARISONS, PREDICATES
from conformance.program.in_arb import precision
from conformance.program.in_float64 import special as in_scipy
from conformance.program.primitives import in_numpy

# A cast to a format with no infinity saturates up to here, so that noise at its largest value does no harm.
_SATURATES_UP_TO = 1.25
# Arb's precision is the whole process's, and blocks are computed in threads.
ARB_IN_USE = threading.Lock()


def join(real: Array, imag: Array) -> Array:
    joined = np.empty(np.broadcast(real, imag).shape, np.result_type(real, 1j))
    joined.real, joined.imag = real, imag
    return joined


def _of_half_turns(x: Array, *, is_cosine: bool) -> Array:
    """The sine or cosine of pi times x, real or complex, with all the digits of pi that its dtype holds."""
    whole, pi = np.rint(x.real), np.arccos(x.real.dtype.type(-1))
    part = x - whole
    if is_cosine:
        part = 0.5 - np.where(part.real < 0, -part, part)
    return np.asarray(np.sin(pi * part) * (1 - 2 * np.abs(np.fmod(whole, 2))))


def _polygamma(n: Array, x: Array) -> Array:
    if not np.iscomplexobj(x):
        return np.asarray(in_scipy("polygamma")(n.astype(int), x))
    # SciPy has none for complex values.
    with ARB_IN_USE, precision(160):
        return np.asarray(np.vectorize(lambda n, z: complex(acb(z).polygamma(acb(n))), [x.dtype])(n, x))


_OWN: dict[str, Callable[..., Any]] = {
    **COMPARISONS,
    **{name: getattr(np, name) for name in PREDICATES},
    "//": np.floor_divide,
    "%": np.remainder,
    "<<": np.left_shift,
    ">>": np.right_shift,
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    "^": np.bitwise_xor,
    "~": np.invert,
    "popcount": lambda x: np.bitwise_count(x.view(f"u{x.itemsize}")).astype(x.dtype),
    "pow": lambda x, y: np.power(x, y) if x.dtype.kind in "fc" else _integer_power(x, y),
    "polygamma": _polygamma,
    "sinpi": partial(_of_half_turns, is_cosine=False),
    "cospi": partial(_of_half_turns, is_cosine=True),
    **{name: in_scipy(name) for name in ("zeta", "gammainc", "gammaincc")},
}


def _integer_power(x: Array, y: Array) -> Array:
    return np.where((y < 0) & (np.abs(x) != 1), 0, np.power(x, np.abs(y))).astype(x.dtype)


def function(name: str) -> Callable[..., Any]:
    return _OWN.get(name) or in_numpy(name)


def wide_dtype(fmt: Format, real: Any = np.float64) -> Any:
    """What holds a format's values while a graph runs with this float dtype."""
    return np.promote_types(real, np.complex64) if fmt.kind == "complex" else real if fmt.inexact else fmt.dtype


def lowest(fmt: Format) -> float:
    return -math.inf if fmt.inexact else fmt.integer_range[0]


def in_float64(value: Array) -> Array:
    return value.astype({"f": float, "c": complex}.get(value.dtype.kind, value.dtype), copy=False)


def cast(value: Array, fmt: Format) -> Array:
    """Only the roundings that are part of the maths: those to an integer, and to 8 bits or fewer."""
    if fmt.kind == "int" and value.dtype.kind == "f":
        lowest, largest = fmt.integer_range
        value = np.clip(
            np.nan_to_num(value.astype(np.promote_types(value.dtype, float))),
            lowest,
            largest if fmt.bits < 64 else np.nextafter(float(largest), 0),
        )
    elif fmt.kind == "float" and fmt.bits <= 8:
        if not fmt.has_infinity:
            beyond = fmt.has_nan & (np.abs(value) > _SATURATES_UP_TO * fmt.largest)
            value = np.where(beyond, np.nan, np.clip(value, -fmt.largest, fmt.largest))
        value = fmt.round(value)
    return as_array(value)
