"""The formulas' primitives, comparisons and casts, on wide arrays."""

import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from flint import arb

from conformance.formats import Array, Format
from conformance.program.arrays import elementwise
from conformance.program.arrays.wide import elementary
from conformance.program.arrays.wide.base import Complex, Real, as_complex, lifted, pick, selected
from conformance.program.arrays.wide.doubled import Doubled
from conformance.program.arrays.wide.through_arb import in_float64, numbers, through_arb
from conformance.program.graph import COMPARISONS, PREDICATES
from conformance.program.primitives import Trait, has

# Their cuts lie on the imaginary axis.
_CUT_ACROSS = ("atan", "asinh")


def apply(name: str, *operands: Any) -> Any:
    if name in _OWN:
        return _OWN[name](*operands)
    if name in PREDICATES:
        return in_float64(name, operands)
    if isinstance(operands[0], Complex):
        return _of_complex(name, *operands)
    return _of_reals(name, *operands)


def _of_reals(name: str, *operands: Any) -> Any:
    if name in elementary.FUNCTIONS and isinstance(operands[0], Doubled):
        return _on_whole_arrays(name, elementary.FUNCTIONS[name], *operands)
    return through_arb(name, *operands)


def _on_whole_arrays(name: str, function: Callable[..., Any], *operands: Any) -> Any:
    """Float64 gives the values at infinities, and those at zeros that are whole numbers."""
    rough = in_float64(name, operands)
    is_special = np.isnan(rough)
    for x in operands:
        is_special = is_special | ~np.isfinite(x.saturated()) | ((x.saturated() == 0) & (rough == np.rint(rough)))
    if is_special.any():
        value = pick(is_special, rough, function(*(pick(is_special, 0.5, x) for x in operands)))
    else:
        value = function(*operands)
    if (is_open := np.asarray(np.isnan(value.saturated()) & ~is_special)).any():
        value[is_open] = through_arb(name, *(selected(x, is_open) for x in operands))
    return value


def _complex_exp(z: Any) -> Any:
    size = apply("exp", z.real)
    return Complex(size * apply("cos", z.imag), size * apply("sin", z.imag))


def _of_complex(name: str, z: Any, *others: Any) -> Any:
    if name == "exp":
        return _on_whole_arrays(name, _complex_exp, z)
    value = through_arb(name, z, *others)
    if not has(name, Trait.HAS_CUT):
        return value
    # Arb knows one side of a cut. The other is its mirror image, and float64 tells which the sign of the zero asks for.
    if name in _CUT_ACROSS:
        on_axis, mirrored = z.real == 0, -value.conj()
    else:
        on_axis, mirrored = z.imag == 0, through_arb(name, z, *(x.conj() for x in others)) if others else value
        mirrored = mirrored.conj()
    rough = in_float64(name, (z, *others))
    return pick(on_axis & (np.abs(mirrored.saturated() - rough) < np.abs(value.saturated() - rough)), mirrored, value)


@cache
def pi(arithmetic: type[Real]) -> Any:
    return numbers(arithmetic, lambda: [arb.pi()])[0]


def _atan2(y: Any, x: Any) -> Any:
    rough, ys, xs = in_float64("atan2", (y, x)), y.saturated(), x.saturated()
    is_special = (ys == 0) | (xs == 0) | np.isinf(ys) | np.isinf(xs)
    return pick(is_special, pi(y.arithmetic) * (np.rint(rough * (4 / np.pi)) / 4), _of_reals("atan2", y, x))


def _of_half_turns(name: str, x: Any) -> Any:
    if isinstance(x, Complex):
        return through_arb(name, x)
    whole = _to_whole(np.rint, x)
    part, is_odd = x - whole, np.abs(np.fmod(whole.saturated(), 2)) != np.abs(np.fmod(whole.excess(), 2))
    return apply("sin", pi(x.arithmetic) * (0.5 - abs(part) if name == "cospi" else part)) * np.where(is_odd, -1.0, 1.0)


def _to_whole(to_whole: np.ufunc, x: Any) -> Any:
    """The digits beyond float64 matter where it has a whole number, and at a tie."""
    if isinstance(x, Complex):
        return Complex(_to_whole(to_whole, x.real), _to_whole(to_whole, x.imag))
    rough, excess = x.saturated(), x.excess()
    whole = to_whole(rough)
    if to_whole is np.rint:
        whole = np.where((np.abs(whole - rough) == 0.5) & (excess != 0), np.rint(rough + np.sign(excess) / 4), whole)
    further = np.where(rough > 0, np.floor(excess), np.ceil(excess)) if to_whole is np.trunc else to_whole(excess)
    value = lifted(whole, x.arithmetic) - (0.0 - np.where(whole == rough, further, 0))
    return pick(np.isinf(x.nearest()), x, value)


def _extreme(wins: Callable[[Any, Any], Array], a: Any, b: Any) -> Any:
    return pick(wins(a, b) | np.isnan(a.saturated()), a, b)


_OWN: dict[str, Callable[..., Any]] = {
    **COMPARISONS,
    **{name: partial(_to_whole, getattr(np, name)) for name in ("floor", "ceil", "trunc", "rint")},
    **{name: partial(_of_half_turns, name) for name in ("sinpi", "cospi")},
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "neg": operator.neg,
    "abs": abs,
    "sign": np.sign,
    "sqrt": lambda x: _of_complex("sqrt", x) if isinstance(x, Complex) else x.sqrt(),
    "atan2": _atan2,
    "angle": lambda x: _atan2(x.imag, x.real),
    "real": lambda x: x.real,
    "imag": lambda x: x.imag,
    "conj": lambda x: x.conj(),
    "copysign": lambda x, y: x.with_sign_of(y.saturated()),
    "maximum": partial(_extreme, operator.gt),
    "minimum": partial(_extreme, operator.lt),
}


def cast(value: Any, fmt: Format, arithmetic: type[Real]) -> Any:
    """As `elementwise.cast`."""
    value = lifted(value, arithmetic)
    if fmt.kind == "int":
        whole = _to_whole(np.trunc, value)
        first = elementwise.cast(whole.saturated(), fmt).astype(fmt.dtype)
        further = np.where(first == whole.saturated(), whole.excess(), 0)
        return np.asarray(first + further.astype(np.int64).astype(fmt.dtype))
    if fmt.kind == "float" and fmt.bits <= 8:
        return lifted(elementwise.cast(value.saturated(), fmt).astype(float), arithmetic)
    return as_complex(value) if fmt.kind == "complex" else value
