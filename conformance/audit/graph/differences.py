"""An entry's value and derivatives in mpmath. The derivatives are central differences of its definition."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from conformance.audit.graph.definitions import each, filled, mp
from conformance.audit.graph.entry import Entry
from conformance.formats import Array
from conformance.program.arrays.wide.base import Wide

STEP = mp.ldexp(1, -80)
# What a difference may be off by: of the order of the step, where the second derivative jumps.
UNCERTAINTY = 2.0**-72


def exactly(array: Any) -> Array:
    """As mpmath's numbers, or as Python's integers. A wide array gives 159 bits."""
    if isinstance(array, Wide):
        last = (array - array.nearest()).excess()
        return np.asarray(exactly(array.nearest()) + exactly(array.excess()) + exactly(last), object)
    array = np.asarray(array)

    def real(x: Any) -> Any:
        return mp.fdiv(*x.as_integer_ratio()) if np.isfinite(x) else mp.mpf(float(x))

    convert = {"f": real, "c": lambda z: mp.mpc(real(z.real), real(z.imag))}.get(array.dtype.kind, int)
    return each(convert, array)


@dataclass(frozen=True)
class Expected:
    value: Array
    terms: Array  # the sizes of what each element is a sum of, added up. Its rounding error grows with them

    def __add__(self, other: "Expected") -> "Expected":
        return Expected(np.asarray(self.value + other.value, object), np.asarray(self.terms + other.terms))


class EntryTruth:
    def __init__(self, entry: Entry, arguments: Sequence[Array], wrt: Sequence[int]) -> None:
        self._entry, self._arguments = entry, [exactly(argument) for argument in arguments]
        self.value = self._call(entry.define, self._arguments)
        # For each argument: an element, a direction in the complex plane, and the result's rate of change.
        self._rates = {
            at: [
                (place, unit, self._rate(at, place, unit))
                # A pointwise function lets all elements move at once.
                for place in ([...] if entry.is_pointwise else np.ndindex(*arguments[at].shape))
                for unit in ((1, 1j) if np.iscomplexobj(arguments[at]) else (1,))
            ]
            for at in wrt
        }

    def _call(self, define: Callable[..., Any], arguments: Sequence[Array]) -> Array:
        return each(define, *arguments) if self._entry.is_pointwise else np.asarray(define(*arguments), object)

    def _rate(self, at: int, place: Any, unit: complex) -> Array:
        def moved(step: Any) -> Array:
            arguments = [argument.copy() for argument in self._arguments]
            arguments[at][place] += step * unit
            return self._call(self._entry.differentiates_as or self._entry.define, arguments)

        return each(lambda above, below: (above - below) / (2 * STEP), moved(STEP), moved(-STEP))

    def result(self) -> Expected:
        terms = np.zeros(self.value.shape)
        for at, rates in self._rates.items():
            sizes = _sizes(self._arguments[at])
            terms += sum(_sizes(rate) * sizes[place] for place, unit, rate in rates if unit == 1)
        return Expected(self.value, terms)

    def pushed_forward(self, at: int, tangent: Array) -> Expected:
        total, terms = filled(self.value.shape, mp.zero), np.zeros(self.value.shape)
        for place, unit, rate in self._rates[at]:
            part = np.asarray((tangent.real if unit == 1 else tangent.imag)[place])
            total += rate * exactly(part)
            terms += self._size_of_slope(rate) * np.abs(part)
        return Expected(total, terms)

    def pulled_back(self, at: int, cotangent: Array) -> Expected:
        """The gradient of the real part of `conj(cotangent) * value`, summed."""
        shape, weights = self._arguments[at].shape, exactly(np.asarray(cotangent.conj()))
        gradient, terms = filled(shape, mp.zero), np.zeros(shape)
        for place, unit, rate in self._rates[at]:
            parts = each(lambda weight, change: mp.re(weight * change), weights, rate)
            sizes = self._size_of_slope(rate) * np.abs(cotangent)
            gradient[place] += (parts if self._entry.is_pointwise else mp.fsum(parts.flat)) * unit
            terms[place] += sizes if self._entry.is_pointwise else sizes.sum()
        return Expected(gradient, terms)

    def _size_of_slope(self, rate: Array) -> Array:
        """A function's slope is often written with its value, as `1 - f * f` is, and carries that value's rounding."""
        return _sizes(rate) + _sizes(self.value) if self._entry.is_pointwise else _sizes(rate)


def _sizes(array: Array) -> Array:
    return np.asarray(np.nan_to_num(np.abs(array.astype(complex)), posinf=0))
