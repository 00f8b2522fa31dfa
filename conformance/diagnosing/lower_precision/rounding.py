"""Rounds the values that a graph stores to a lower precision."""

from collections.abc import Callable, Sequence

import numpy as np

from conformance.diagnosing.emulation import rounded
from conformance.diagnosing.lower_precision.stores import is_store
from conformance.diagnosing.range_guards import TOP_OF_THE_RANGE
from conformance.engine.precision import TF32, Precision
from conformance.formats import FORMATS, Array
from conformance.program.arrays.evaluation import Place, Rounding
from conformance.program.arrays.node import FLOAT32, Node

# A larger value is a mask that is written as `finfo(dtype).min`, and follows the dtype.
END_OF_THE_RANGE = FLOAT32.largest**TOP_OF_THE_RANGE
_INT8_STEPS, _TF32_BITS = 127, 11

Picks = Callable[[Node], bool]


def every(store: Node) -> bool:
    return True


def none(store: Node) -> bool:
    return False


def largest_of(precision: Precision) -> float | None:
    """None for scaled operands, which cannot overflow."""
    return precision.works_in.largest if precision.works_in else FLOAT32.largest if precision is TF32 else None


def _to_bits(value: Array, bits: int) -> Array:
    """With no end to the range."""
    digits, powers = np.frexp(value)
    return np.asarray(np.ldexp(np.rint(digits * 2**bits), powers - bits))


def _as_an_operand(value: Array, precision: Precision) -> Array:
    if precision is TF32:
        return _to_bits(value, _TF32_BITS)
    fmt, peak = FORMATS[precision.name], np.abs(value).max(initial=0, where=np.isfinite(value)) or 1.0
    scale = peak / (fmt.largest if fmt.inexact else _INT8_STEPS)
    return np.asarray(scale * (rounded(value / scale, fmt) if fmt.inexact else np.rint(value / scale)))


class InPrecision(Rounding):
    """The stores that `rounds` picks round, and those that `overflows` picks also have the precision's range."""

    replaces = True

    def __init__(self, precision: Precision, rounds: Picks = every, overflows: Picks = none) -> None:
        self._precision, self._rounds, self._overflows = precision, rounds, overflows
        self.changed: set[Node] = set()  # the other stores got values that were rounded already

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        if not (is_store(node) and self._rounds(node)):
            return value
        if not np.array_equal(stored := self._stored(node, value), value, equal_nan=True):
            self.changed.add(node)
        return stored

    def _stored(self, store: Node, value: Array) -> Array:
        if not (fmt := self._precision.works_in):
            return _as_an_operand(value, self._precision)
        stored = rounded(value, fmt)
        if not (beyond := np.isinf(stored) & np.isfinite(value)).any():
            return stored
        is_mask = np.abs(value) > END_OF_THE_RANGE
        stored = np.where(beyond & is_mask, np.sign(value) * fmt.largest, stored)
        return stored if self._overflows(store) else np.where(beyond & ~is_mask, _to_bits(value, fmt.precision), stored)
