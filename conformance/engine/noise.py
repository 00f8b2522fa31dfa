"""One run of a graph with random noise in the place of each rounding."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from conformance.engine.reach import size_behind_errors
from conformance.engine.sites import Sites
from conformance.engine.watched import WatchedValues
from conformance.formats import Array, Format
from conformance.judge.limits import AMPLIFIED, RECOMPUTED
from conformance.oracle.elementwise import CONDITION_CAP
from conformance.program.arrays.devices.array import DeviceArray, as_array, on_host
from conformance.program.arrays.evaluation import Place, Rounding
from conformance.program.arrays.node import Node
from conformance.program.arrays.schedule import BLOCK
from conformance.program.arrays.strides import within

_STARTS = 2**16
_HALF = _STARTS + BLOCK  # of a pool
_FAR = 1e308  # stands for an infinity that is being ordered

Key = tuple[int, ...]


@cache
def _pool(dtype: Any, scale: float, centre: float = 0.0) -> Array:
    """Normal values, and then their mirror images. Drawing them anew would cost more than all the rest."""
    values = np.random.Generator(np.random.PCG64(0)).standard_normal(_HALF)
    return np.concatenate([centre + scale * values, centre - scale * values]).astype(dtype)


def unit_of_sums(fmt: Format) -> float:
    """Sums are kept in float32 at least."""
    return min(fmt.eps / 2, 2.0**-24)


def sum_of_squares(node: Node, operands: Sequence[Array], value: Array) -> Array:
    """Of the terms of each element of a sum."""
    squared = [np.square(np.abs(x)) if x.dtype.kind in "fc" else x for x in operands]
    return as_array(node.compute(squared, node.shape, value.real.dtype).real)


class Noise(Rounding):
    """`mirrored` gives the opposite of the same seed's noise."""

    def __init__(self, sites: Sites, seed: Key, *, mirrored: bool = False) -> None:
        self.sites, self._seed, self._mirrored = sites, hash(seed), mirrored

    def _key(self, node: Node, purpose: int, place: Place) -> Key:
        return self._seed, self.sites.number[node], purpose, place.number

    def _draw(self, pool: Array, key: Key, like: Any) -> Any:
        if isinstance(like, DeviceArray):
            starts = [self._start(key, start) for start in range(0, like.size, BLOCK)]
            return like.stretches_of(pool, starts, min(like.size, BLOCK))[: like.size].reshape(like.shape)
        if (size := like.size) <= BLOCK:
            return self._stretch(pool, key, 0, size).reshape(like.shape)
        parts = [self._stretch(pool, key, start, min(size - start, BLOCK)) for start in range(0, size, BLOCK)]
        return np.concatenate(parts).reshape(like.shape)

    def _start(self, key: Key, start: int) -> int:
        """In the pool, of the draws for the elements from `start` on."""
        mixed = hash((*key, start)) >> 8
        return ((mixed ^ self._mirrored) & 1) * _HALF + (mixed >> 1) % _STARTS

    def _stretch(self, pool: Array, key: Key, start: int, length: int) -> Array:
        at = self._start(key, start)
        return pool[at : at + length]

    def _scaled_by(self, value: Array, pool: Array, key: Key) -> Array:
        """A model's weights take one pass, in the order of their memory."""
        if value.size <= BLOCK or not isinstance(value, np.ndarray):
            return as_array(value * self._draw(pool, key, value))
        if value.flags.f_contiguous and not value.flags.c_contiguous:
            return self._scaled_by(value.T, pool, key).T
        flat, noisy = value.reshape(-1), np.empty(value.size, value.dtype)
        for start in range(0, flat.size, BLOCK):
            part = flat[start : start + BLOCK]
            np.multiply(part, self._stretch(pool, key, start, part.size), out=noisy[start : start + BLOCK])
        return noisy.reshape(value.shape)

    def added(self, value: Array, deviation: Array | float, key: Key) -> Array:
        pool = _pool(value.real.dtype, AMPLIFIED)
        if value.dtype.kind == "c":
            noisy = np.array(value)
            noisy.real += deviation * self._draw(pool, key, value)
            noisy.imag += deviation * self._draw(pool, (*key, 1), value)
        else:
            noisy = as_array(value + deviation * self._draw(pool, key, value), value.dtype)
        return noisy if np.isfinite(noisy).all() else np.where(np.isfinite(value), noisy, value)

    def rounded(self, value: Array, unit: float, key: Key, underflows_in: Format | None = None) -> Array:
        if value.dtype.kind == "c":
            return self.added(value, unit * np.abs(value), key)
        noisy = self._scaled_by(value, _pool(value.real.dtype, AMPLIFIED * unit, 1.0), key)
        if underflows_in and underflows_in.emin > -100:
            noisy += np.sign(value) * self._draw(
                _pool(value.real.dtype, AMPLIFIED * underflows_in.least / 2), (*key, 2), value
            )
        return as_array(noisy)

    def _as_an_operand(self, value: Array, fmt: Format, key: Key, whole: Array | None = None) -> Array:
        """`whole` is the array that it is a part of, and shares its scale with."""
        precision = self.sites.precision
        step = precision.operand_step * _largest_finite(value if whole is None else whole)
        if not precision.operand_unit:
            return self.added(value, (value != 0) * step, key)
        size = np.abs(value)
        # A cut is a rounding and a drift toward zero. It moves a subnormal as far as it moves the least normal value.
        unit = precision.operand_unit / (2 if precision.truncates else 1)
        return self.added(value, np.where(size, np.fmax(unit * np.fmax(size, fmt.tiny), step), 0), key)

    def read(self, node: Node, position: int, value: Array, place: Place) -> Array:
        if self.sites.precision.narrows_operands and node.operation.is_product and node.rounds:
            value = self._as_an_operand(value, node.fmt, (*self._key(node, position, place), 4))
        if grain := self.sites.grain_of_reading(node, position):
            key = self._key(node, position, place)
            if node in self.sites.exponents:
                return self.added(value, np.fmin(np.abs(value), CONDITION_CAP) * (grain.eps / 2), key)
            return self.rounded(value, grain.eps / 2, key, grain if node.operation.is_product else None)
        if node.operation.orders and value.dtype.kind == "f":  # equal values may come in any order
            wide = np.clip(value.astype(float), -_FAR, _FAR)
            return self.added(wide, np.abs(wide) * 2.0**-44 + 2.0**-1000, self._key(node, position, place))
        return value

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        if node in self.sites.rounding:
            return value if node in self.sites.negligible else self._of_rounding(node, operands, value, place)
        key = self._key(node, -3, place)
        if node in self.sites.lookups:  # a row has the same errors each time that it is read
            table, index = operands
            rows, places = np.unique(within([index], table.shape)[0], return_inverse=True)
            return np.asarray(self._as_an_operand(table[rows], node.fmt, key, table)[places.reshape(index.shape)])
        if node.op == "kink" and operands[0].any():
            # A kernel takes the same side at every kink, so a part of the noise is common to them all.
            common = self.added(np.zeros(()), 1.0, self._key(node, -4, Place()))
            return self.added(value + operands[0] * common, operands[0], key)
        if node.op == "via_logarithm":
            # The logarithm rounds, and the peak that it is taken from again may have been summed in another order.
            roundings = 1 + RECOMPUTED * math.sqrt(self.sites.from_products.get(node.operands[1], 0) / 3)
            peak = np.fmin(np.abs(operands[1]), math.inf if node.operands[1] in self.sites.noisy else CONDITION_CAP)
            return self.added(value, np.abs(value) * peak * (roundings * unit_of_sums(node.fmt)), key)
        if node.op == "with_error" and value.size:
            size = _root_mean_square(value, node.params["axes"])
            return self.added(value, size * (node.params["roundings"] * node.fmt.eps / 2), key)
        if slack := node.params.get("slack"):
            return self.added(value, slack * np.abs(value), key)
        return value

    def _of_rounding(self, node: Node, operands: Sequence[Array], exact: Array, place: Place) -> Array:
        fmt, value, unit = node.fmt.part, exact, node.fmt.eps / 2
        if node.operation.terms:
            value = value if self._drowns_its_sum(node) else self.summed(node, operands, value, place)
        elif node.operation.errs_in_norm and value.size and not node.params.get("is_elementwise"):
            value = self.added(value, unit * _spread_over_the_whole(node, operands, value), self._key(node, -5, place))
        elif not fmt.narrow and not node.operation.is_correctly_rounded:
            unit *= 2  # libraries' functions are off by an ULP or two
        value = self.rounded(value, unit, self._key(node, -3, place), fmt)
        if node.params.get("sparse"):
            return np.where((operands[0] == 0) | (operands[1] == 0), exact, value)
        if node.op == "cast" and not node.operands[0].fmt.inexact:
            return np.where(np.abs(exact) <= 2**fmt.precision, exact, value)
        return value

    def _drowns_its_sum(self, node: Node) -> bool:
        """Whether adding its terms in float32 errs by under a sixteenth of its rounding to 16 bits."""
        grain = self.sites.grain.get(node.operands[0])
        if not (node.fmt.narrow and grain and grain.narrow) or node.operation.is_running:
            return False
        most = node.count_terms() if node.operation.is_product else node.operands[0].size
        return "repeats" not in node.params and bool(unit_of_sums(node.fmt) * math.sqrt(most / 3) < node.fmt.eps / 32)

    def summed(
        self, node: Node, operands: Sequence[Array], value: Array, place: Place, *, alone: bool = False
    ) -> Array:
        """With the noise of adding its terms in any order. `alone` says that the run has no other noise."""
        unit, size = unit_of_sums(node.fmt), np.abs(value)
        variance = size * size / 3
        grain = self.sites.grain.get(node.operands[0])
        # Noise of 16 bits in the terms dwarfs this part.
        if alone or not (grain and grain.narrow):
            variance = variance + sum_of_squares(node, operands, value) / 2
        value = self.added(value, unit * np.sqrt(node.count_terms(operands) * variance), self._key(node, -5, place))
        if node.operation.is_running:  # each running total inherits the errors of those before it
            steps = self.added(np.zeros_like(value), unit * np.nan_to_num(size, posinf=0), self._key(node, -6, place))
            value = value + steps.cumsum(node.params["axis"])
        return value


def _largest_finite(value: Array) -> Any:
    """A model's weights are large, and mostly two passes over them will do."""
    if value.dtype.kind == "f" and np.isfinite(peak := np.maximum(value.max(initial=0), -value.min(initial=0))):
        return peak
    return np.abs(value).max(initial=0, where=np.isfinite(value))


def _root_mean_square(value: Array, axes: tuple[int, ...]) -> Array:
    size = np.nan_to_num(np.abs(value), posinf=0)
    return np.asarray(np.sqrt(np.square(size).mean(axes, keepdims=True))) if axes else size


def _spread_over_the_whole(node: Node, operands: Sequence[Array], value: Array) -> Array:
    """The errors of a transform or a factorisation go with the size of the whole result, not of each element."""
    squares = np.square(np.nan_to_num(np.abs(value), posinf=0))
    if node.operation.is_transform:
        axis = node.params["axis"]
        return np.asarray(np.sqrt(squares.mean(axis, keepdims=True) * math.log2(2 * node.shape[axis])))
    longest = max((size for operand in node.operands for size in operand.shape), default=1)
    # Huge values, as of a mask, widen the allowance only of the elements that their errors reach.
    shared = np.minimum(squares.mean(), np.square(size_behind_errors(node, operands)))
    return np.asarray(np.sqrt((squares + shared) * (1 if node.fmt.narrow else 16 * longest)))


class WatchedNoise(Noise):
    """Knows the exact run's values of the sites' `decisions` and `recomputed` nodes.

    It notes whether a decision differs from the one there. If `held`, every decision is made as it was there.
    """

    def __init__(
        self, sites: Sites, seed: Key, exact: WatchedValues, *, mirrored: bool = False, held: bool = False
    ) -> None:
        super().__init__(sites, seed, mirrored=mirrored)
        self._exact, self._decisions, self._held = exact, set(sites.decisions), held
        self.jumped = False
        self.keys: dict[Node, Array] = {}  # what each ordering read, if its exact value is known

    def read(self, node: Node, position: int, value: Array, place: Place) -> Array:
        if node.operation.orders and node.operands[0] in self._exact.whole:
            self.keys[node] = on_host(value)
        if (node, position) in self.sites.recomputing:
            error = np.abs(value - self._exact.at(node.operands[position], place, value)) * (RECOMPUTED / AMPLIFIED)
            error = error if np.isfinite(error).all() else np.nan_to_num(error, posinf=0)
            value = self.added(value, error, (*self._key(node, position, place), 3))
        return super().read(node, position, value, place)

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        if node not in self._decisions:
            return super().result(node, operands, value, place)
        exact = self._exact.at(node, place, value)
        if self._held:
            return exact.astype(value.dtype, copy=False)
        if not np.array_equal(value, exact):
            self.jumped = True
        return value
