"""The commonest functions in double-double arithmetic, on whole arrays. Arb would take ten times as long.

They need only be right for finite operands other than zero. A NaN leaves the element to Arb.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from flint import arb

from conformance.formats import Array
from conformance.program.arrays.wide.base import MAX_EXPONENT, pick
from conformance.program.arrays.wide.doubled import Doubled
from conformance.program.arrays.wide.through_arb import numbers

# The tables have this many entries, for a doubling and for half a turn.
_STEPS = 1024


@cache
def _log(base: int) -> Any:
    return numbers(Doubled, lambda: [arb(base).log()])[0]


@cache
def _inverse_factorial(n: int) -> Any:
    return Doubled.of(1.0) / math.factorial(n)


@cache
def _powers_of_two() -> Any:
    return numbers(Doubled, lambda: [2 ** (arb(step) / _STEPS) for step in range(_STEPS)])


@cache
def _sines() -> tuple[Any, Any]:
    """Of a whole turn, and the step between them."""
    table = numbers(Doubled, lambda: [(arb(step) / _STEPS).sin_pi() for step in range(2 * _STEPS)])
    return table, numbers(Doubled, lambda: [arb.pi() / _STEPS])[0]


def _series(x: Any, leading: Sequence[int], trailing: Sequence[int]) -> Any:
    """The powers of x over these factorials. Float64 will do for the trailing terms."""
    total = np.polyval([1 / math.factorial(n) for n in reversed(trailing)], x.nearest())
    for n in reversed(leading):
        total = x * total + _inverse_factorial(n)
    return total


def _exponential(x: Any) -> tuple[Any, Any, Array]:
    """`exp(x)`; and `expm1` of what is left of x after so many steps of the table."""
    x = pick(np.abs(x.saturated()) < MAX_EXPONENT, x, np.sign(x.hi) * MAX_EXPONENT)
    steps = np.rint(x.nearest() * (_STEPS / math.log(2)))
    rest = x - _log(2) * (steps / _STEPS)
    small = rest * _series(rest, (1, 2, 3), (4, 5, 6, 7, 8))
    doublings, place = np.divmod(steps.astype(np.int64), _STEPS)
    entry = _powers_of_two()[place]
    value = entry + entry * small
    return Doubled.scaled(value.hi, value.lo, doublings), small, steps


def _exp(x: Any) -> Any:
    return _exponential(x)[0]


def _expm1(x: Any) -> Any:
    value, small, steps = _exponential(x)
    return pick(steps == 0, small, value - 1.0)


def _logarithm(x: Any, less_one: Any) -> Any:
    """One step of Newton's method from float64, on the part of x that lies around 1."""
    hi, lo, exponent = x.apart()
    is_low = hi < math.sqrt(0.5)
    exponent, factor = exponent - is_low, np.where(is_low, 2.0, 1.0)
    rest = pick(exponent == 0, less_one, Doubled(hi * factor, lo * factor) - 1.0)
    first = np.log1p(rest.nearest())
    back = _expm1(Doubled.of(first))
    return (rest - back) / (1 + back.nearest()) + first + _log(2) * exponent.astype(float)


def _ln(x: Any) -> Any:
    return _logarithm(x, x - 1.0)


def _log1p(x: Any) -> Any:
    return _logarithm(x + 1.0, x)


def _sine(x: Any, quarter_turns: int) -> Any:
    table, step = _sines()
    steps = np.rint(x.nearest() * (_STEPS / math.pi))
    rest = x - step * steps
    square, place = -(rest * rest), steps.astype(np.int64) + quarter_turns * _STEPS // 2
    sine, cosine = rest * _series(square, (1, 3), (5, 7, 9)), _series(square, (0, 2, 4), (6, 8))
    value = table[place % len(table)] * cosine + table[(place + _STEPS // 2) % len(table)] * sine
    # The error goes with x, which is too much beside a zero and far out.
    return pick(np.abs(value.nearest()) > 2.0**-16 * np.abs(x.nearest()), value, np.nan)


def _atan2(y: Any, x: Any) -> Any:
    """Turned back by the angle in float64, the point has an angle so small that it is its own tangent."""
    first = Doubled.of(np.arctan2(y.saturated(), x.saturated()))
    sine, cosine = _sine(first, 0), _sine(first, 1)
    rest = (y * cosine - x * sine) / (x * cosine + y * sine)
    return pick(np.abs(rest.nearest()) < 2.0**-40, first + rest, np.nan)


def _other_leg(x: Any) -> Any:
    return ((1.0 - x) * (1.0 + x)).sqrt()


def _tanh(x: Any) -> Any:
    shrunk = _expm1(abs(x) * -2.0)
    return (shrunk / (shrunk + 2.0)).with_sign_of(x.hi)


def _cosh(x: Any) -> Any:
    grown = _exp(abs(x))
    return (grown + 1.0 / grown) * 0.5


def _sinh(x: Any) -> Any:
    grown = _expm1(abs(x))
    return ((grown + grown / (grown + 1.0)) * 0.5).with_sign_of(x.hi)


def _snapped(value: Any) -> Any:
    """`log2(8)` and `pow(3, 2)` are exact, and `floor` would see the least error in them."""
    return Doubled(value.hi, np.where(np.abs(value.lo) < 2.0**-90 * np.abs(value.hi), 0, value.lo), value.scale)


def _power(x: Any, y: Any) -> Any:
    size = _exp(y * _ln(abs(x)))
    size = pick((x.lo == 0) & (y.lo == 0) & (size.hi != 1), _snapped(size), size)
    sign = np.where((x.hi > 0) | (y.lo == 0), np.power(np.sign(x.hi), y.saturated()), np.nan)
    return size * sign


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "exp": _exp,
    "exp2": lambda x: _power(Doubled.of(2.0), x),
    "expm1": _expm1,
    "log": _ln,
    "log1p": _log1p,
    "log2": lambda x: _snapped(_ln(x) / _log(2)),
    "log10": lambda x: _snapped(_ln(x) / _log(10)),
    "pow": _power,
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 1),
    "tan": lambda x: _sine(x, 0) / _sine(x, 1),
    "atan2": _atan2,
    "atan": lambda x: _atan2(x, Doubled.of(1.0)),
    "asin": lambda x: _atan2(x, _other_leg(x)),
    "acos": lambda x: _atan2(_other_leg(x), x),
    "asinh": lambda x: _log1p(abs(x) + x * x / ((x * x + 1.0).sqrt() + 1.0)).with_sign_of(x.hi),
    "acosh": lambda x: _log1p(x - 1.0 + ((x - 1.0) * (x + 1.0)).sqrt()),
    "atanh": lambda x: (_log1p(2.0 * abs(x) / (1.0 - abs(x))) * 0.5).with_sign_of(x.hi),
    "cbrt": lambda x: _snapped(_exp(_ln(abs(x)) / 3.0)).with_sign_of(x.hi),
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sech": lambda x: 1.0 / _cosh(x),
}
