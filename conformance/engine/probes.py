"""Runs of a graph that answer one question each, when a kernel is in doubt."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from conformance.engine.noise import Key, Noise
from conformance.engine.sites import Sites, is_given
from conformance.formats import Array, Format
from conformance.program.arrays.evaluation import Place, Rounding
from conformance.program.arrays.node import Node

PROBE_BITS = 24


class RoundedAsWritten(Rounding):
    """Each step is really rounded to its dtype."""

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        return value.astype(node.fmt.dtype).astype(value.dtype) if node.rounds else value


class Overflowing(Rounding):
    """Exact, but with the range of each dtype as written. Does the reference itself overflow?"""

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        if node.op == "cast" and node.fmt.kind == "int" and operands[0].dtype.kind == "f":
            lowest, largest = node.fmt.integer_range
            fits = (operands[0] > lowest - 1) & (operands[0] < largest + 1)
            return np.where(fits, value, largest // 2).astype(value.dtype)
        if not node.rounds:
            return value
        return np.where(np.abs(value) > node.fmt.largest, value * np.inf, value)


class WithoutNewInfinities(Rounding):
    """Is an infinity meant, as that of a mask is? One that arises on the way may be an accident of float64."""

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        if not node.rounds or any(np.isinf(operand).any() for operand in operands):
            return value
        return np.where(np.isinf(value), np.nan, value)


class WithExactPoles(Rounding):
    """Keeps the infinities that come from exact zeros and infinities, as in the logarithm of a sum of masked terms.

    A zero from underflow or cancellation, and an infinity from overflow, may be an accident of float64, and become NaN.
    """

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        if not node.rounds or not (is_extreme := (value == 0) | np.isinf(value)).any():
            return value
        if node.operation.terms:
            sizes = node.compute([np.abs(x) if x.dtype.kind in "fc" else x for x in operands], node.shape)
            is_exact = (sizes == 0) | np.isinf(sizes)
        elif node.operation.is_elementwise:
            is_exact = reduce(np.logical_or, ((x == 0) | np.isinf(x) for x in operands))
        else:
            is_exact = np.False_
        return np.where(is_extreme & ~is_exact, np.nan, value)


def _on_a_grid(value: Array, fmt: Format, key: Key) -> Array:
    """Rounded to the format's precision, on a grid that the key moves."""
    if np.iscomplexobj(value):
        return value
    scale = 1 + (hash(key) >> 8) % 2**30 / 2**30
    fraction, exponent = np.frexp(value * scale)
    return np.asarray(np.ldexp(np.rint(fraction * 2.0**fmt.precision), exponent - fmt.precision) / scale)


class ShiftedGrid(Rounding):
    """Real rounding, to a grid that is moved at random. Unlike noise, it rounds equal values the same way."""

    def __init__(self, sites: Sites, seed: Key) -> None:
        self._sites, self._seed = sites, seed

    def _rounded(self, value: Array, fmt: Format, node: Node, purpose: int) -> Array:
        return _on_a_grid(value, fmt, (*self._seed, self._sites.number[node], purpose))

    def read(self, node: Node, position: int, value: Array, place: Place) -> Array:
        grain = self._sites.grain_of_reading(node, position)
        return self._rounded(value, grain, node, position) if grain else value

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        # The judge takes the last rounding out itself.
        if node in self._sites.rounding and node in self._sites.feeds_rounding:
            return self._rounded(value, node.fmt, node, -3)
        return value


class RoundedOnce(Noise):
    """Inputs and the factors of products are really rounded, and all other uses of a value see the same one."""

    def read(self, node: Node, position: int, value: Array, place: Place) -> Array:
        if node.operation.is_product and self.sites.precision.narrows_operands:
            return super().read(node, position, value, place)
        if node.operation.is_product and (grain := self.sites.grain_of_reading(node, position)):
            key = self._key(node, position, Place())
            return self.rounded(_on_a_grid(value, grain, key), 0.0, key, grain)
        return value if self.sites.grain_of_reading(node, position) else super().read(node, position, value, place)

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        if is_given(node) and node in self.sites.grain:
            return _on_a_grid(value, self.sites.grain[node], self._key(node, -3, Place()))
        return super().result(node, operands, value, place)


class SumsAlone(Noise):
    """What accumulators of `PROBE_BITS` bits would do, with nothing else rounded."""

    def read(self, node: Node, position: int, value: Array, place: Place) -> Array:
        return value

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        if not node.operation.terms or not node.rounds:
            return value
        scale = 2.0 ** max(node.fmt.precision - PROBE_BITS, 0)
        return np.asarray(value + scale * (self.summed(node, operands, value, place, alone=True) - value))


class OperandsAlone(Noise):
    """What rounding the factors of products to `PROBE_BITS` bits would do; or the inputs, if there is no product."""

    def read(self, node: Node, position: int, value: Array, place: Place) -> Array:
        if node.operation.is_product and node.rounds:
            return self.rounded(value, 2.0**-PROBE_BITS, self._key(node, position, place))
        return value

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        if node.op == "input" and node.fmt.inexact and not any(x.operation.is_product for x in self.sites.rounding):
            return self.rounded(value, 2.0**-PROBE_BITS, self._key(node, -3, place))
        return value
