"""Arithmetic on whole arrays that is far more precise than the format under test.

A formula is written once, with NumPy's operators, and runs on float64 arrays or on object arrays of Arb or
mpmath numbers. Formulas avoid any cancellation that their `scale` does not show, so their error is a few
units of this arithmetic, per term, times that scale: some 2**-20 of a budget in float64, and under 2**-200
in the other two.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, cast

import numpy as np
from flint import acb, arb

from conformance.formats import FLOAT64, Array, Format, join
from conformance.oracle.cache import cached
from conformance.oracle.exact import Exact, Origin
from conformance.program.in_arb import precision

PRECISION = 320
# Up to this many input elements, a float64 value that cancellation has blurred is computed again.
RECHECK_LIMIT = 512
CACHE_FROM = 1024

Name = Literal["float64", "arb", "mpmath"]


@dataclass(frozen=True)
class WideNumbers:
    lift: Callable[[Array], Array]
    exp: Callable[[Array], Array]
    log1p: Callable[[Array], Array]
    sqrt: Callable[[Array], Array]


@dataclass
class Terms:
    """A value and what its error may be measured against. All fields broadcast to the value's shape."""

    value: Any
    # The sum of the terms' magnitudes; for ops that are judged by condition, `sum(min(|x|, 1024) * |df/dx|)`.
    scale: Any
    count: Any  # of terms
    centring: Any = 0.0  # what one rounding of each `x - mean` can do, per eps
    drift: Any = 0.0  # the mean's relative error times this, squared, enters a variance
    slack: Any = 0.0  # at a kink, how far a subgradient may lie from the value
    # What shifting or scaling a lane by its greatest element, as is usual, adds to that element's scale.
    shifted: Any = 0.0
    # What the rounding of a value that a whole lane shares, such as the log of its total, can do, per eps.
    shared: Any = 0.0
    norm: Any = None  # the root of the sum of the terms' squares, where that is less than `scale`

    def __post_init__(self) -> None:
        if self.norm is None:
            self.norm = self.scale


class ArrayReference(Terms):
    """Flat and in float64."""

    @property
    def exact(self) -> Exact:
        return cast(Exact, self.value)


@dataclass(frozen=True)
class Method:
    """How references are to be computed."""

    mpmath_only: bool = False
    cache: bool = True
    to_the_last_bit: bool = False  # the budget does not grow with the scale, so float64 is not enough


@contextmanager
def arithmetic(name: Name) -> Iterator[WideNumbers]:
    if name == "float64":
        with np.errstate(all="ignore"):
            yield WideNumbers(np.asarray, np.exp, np.log1p, np.sqrt)
    elif name == "arb":
        with precision(PRECISION), np.errstate(all="ignore"):
            yield _of_objects(arb, acb, arb.exp, arb.log1p, arb.sqrt)
    else:
        from mpmath import mp

        with mp.workprec(PRECISION), np.errstate(all="ignore"):
            yield _of_objects(mp.mpf, mp.mpc, mp.exp, mp.log1p, mp.sqrt)


def _of_objects(real: Any, complex_: Any, *functions: Any) -> WideNumbers:
    def lift(values: Array) -> Array:
        return np.asarray(np.frompyfunc(complex_ if np.iscomplexobj(values) else real, 1, 1)(values))

    return WideNumbers(lift, *(np.frompyfunc(function, 1, 1) for function in functions))


def _split(values: Array) -> tuple[Array, Array]:
    hi = values.astype(np.float64)
    finite = np.isfinite(hi)
    lo = ((values - np.where(finite, hi, 0.0)) / FLOAT64.ulp(hi)).astype(np.float64)
    return hi, np.where(finite, lo, 0.0)


def _columns(formula: Callable[[WideNumbers], Terms], name: Name, is_complex: bool) -> list[Array]:
    with arithmetic(name) as numbers:
        terms = formula(numbers)
        value = np.asarray(terms.value)
        if value.dtype != object:
            hi, lo = value, np.zeros_like(value)
        elif is_complex:
            parts = np.frompyfunc(lambda z: (z.real, z.imag), 1, 2)(value)
            hi, lo = map(join, *map(_split, parts))
        else:
            hi, lo = _split(value)
        rest = [np.asarray(field).astype(np.float64) for field in list(vars(terms).values())[1:]]
    return [hi, lo, *rest]


def evaluate(
    formula: Callable[[WideNumbers], Terms], fmt: Format, method: Method, key: Sequence[str | Array]
) -> ArrayReference:
    """`key` holds whatever the formula depends on."""
    size = sum(part.size for part in key if not isinstance(part, str))
    is_complex = fmt.kind == "complex"
    if fmt.precision <= 24 and not (method.mpmath_only or method.to_the_last_bit):
        reference = _reference(_columns(formula, "float64", is_complex), Origin.FILTER)
        if size > RECHECK_LIMIT or not (reference.scale > 2.0**14 * np.abs(reference.exact.hi)).any():
            return reference
    name: Name = "mpmath" if method.mpmath_only else "arb"
    enabled = method.cache and size >= CACHE_FROM
    return _reference(cached([name, *key], lambda: _columns(formula, name, is_complex), enabled=enabled))


def _reference(columns: list[Array], origin: int = Origin.FORMULA) -> ArrayReference:
    hi, lo, *rest = columns
    exact = Exact.of(hi.copy(), lo.copy(), origin)
    return ArrayReference(exact, *(np.broadcast_to(column, hi.shape).ravel() for column in rest))
