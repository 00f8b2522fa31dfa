"""Noise for values near or beyond the ends of float64's range, whose squares the noise itself cannot hold."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from conformance.engine.noise import Noise
from conformance.formats import Array
from conformance.program.arrays.evaluation import InFloat64, Place, Rounding
from conformance.program.arrays.node import Node
from conformance.program.arrays.wide.base import Complex, Wide
from conformance.program.arrays.wide.doubled import Doubled

_MODERATE = 240  # as a power of two. The square of a product of two such values fits float64


class RangeWatch(Rounding):
    """Notes whether some array is huge, or tiny throughout."""

    is_extreme = False

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        if node.fmt.inexact and not self.is_extreme:
            largest = np.abs(value).max(initial=0, where=np.isfinite(value))
            self.is_extreme = bool(largest) and not 2.0**-_MODERATE < largest < 2.0**_MODERATE
        return value


class Rescaled(InFloat64):
    """Shows the noise such values times a power of two, in a run in double-double arithmetic."""

    def __init__(self, noise: Noise) -> None:
        super().__init__(noise)
        self._sites = noise.sites

    def read(self, node: Node, position: int, value: Any, place: Place) -> Any:
        # A value that is computed anew is compared with the exact run's, and an exponent with a fixed size.
        is_absolute = (node, position) in self._sites.recomputing or node in self._sites.exponents
        shift = 0 if is_absolute else _shift(value, of_each=True)
        return _times(super().read(node, position, _times(value, -shift), place), shift)

    def result(self, node: Node, operands: Sequence[Any], value: Any, place: Place) -> Any:
        if node.operation.terms:
            shifts = [_shift(x, of_each=False) for x in operands]
            operands = [_times(x, -shift) for x, shift in zip(operands, shifts, strict=True)]
            shift = sum(shifts) if node.operation.is_product else shifts[0]
        else:
            shift = _shift(value, of_each=not (node.operation.errs_in_norm or node.op == "with_error"))
        return _times(super().result(node, operands, _times(value, -shift), place), shift)


def _shift(value: Any, *, of_each: bool) -> Any:
    """The exponent of each element, or of the largest; but 0 for a moderate one."""
    if not isinstance(value, Wide) or not value.size:
        return 0
    parts = (value.real, value.imag) if isinstance(value, Complex) else (value,)
    exponents = np.max([part.apart()[2] for part in parts if isinstance(part, Doubled)], axis=0)
    is_zero = value.saturated() == 0
    if not of_each:
        exponents, is_zero = exponents.max(), is_zero.all()
    return np.where((np.abs(exponents) > _MODERATE) & ~is_zero, exponents, 0)


def _times(value: Any, shift: Any) -> Any:
    if not np.any(shift):
        return value
    if isinstance(value, Complex):
        return Complex(_times(value.real, shift), _times(value.imag, shift))
    return Doubled.scaled(value.hi, value.lo, value.scale + shift)
