"""The ways that the same points are laid out in memory. Libraries take a different path for each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from conformance.formats import Array

LAYOUTS = ("vector", "short", "strided", "0-d", "scalar-operand", "broadcast", "broadcast-first", "empty")
# Shorter than any SIMD register, so all of it is the scalar tail.
SHORT_LENGTH = 3
VECTOR_LENGTH = 1024
OPERAND_ROW = 64
BROADCAST_SHAPE = (2, 3)


@dataclass(frozen=True)
class Arrangement:
    """Arguments and a seed as one call takes them. With `rows`, the first axis counts separate calls."""

    layout: str
    args: tuple[Array, ...]
    seed: Array | None
    rows: bool = False
    count: int | None = None  # of points before the padding

    def _aligned(self, array: Array) -> Array:
        rank = max(arg.ndim for arg in self.args)
        return array.reshape(array.shape + (1,) * (rank - array.ndim)) if self.rows else array

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*(self._aligned(arg).shape for arg in self.args))

    @property
    def length(self) -> int | None:
        return self.shape[-1] if self.layout in ("vector", "short", "strided", "scalar-operand") else None

    def flatten(self, array: Array) -> Array:
        """An argument or an output, with one entry per point."""
        return np.broadcast_to(self._aligned(array), self.shape).ravel()[: self.count]

    @property
    def points(self) -> list[Array]:
        return [self.flatten(array) for array in (*self.args, self.seed) if array is not None]

    def attributable(self, gradient: Array) -> Array:
        """The points whose own derivative an entry of `gradient` is.

        A broadcast argument's gradient sums over a row. Cotangents are one-hot there, so the sum is the hot
        point's derivative, or zero like each point of a row that has none.
        """
        if self.seed is None or gradient.shape == self.shape:
            return np.arange(len(self.flatten(gradient)))
        hot = self.seed != 0
        return np.flatnonzero(hot | ~hot.any(axis=-1, keepdims=True))


def arrange(layout: str, args: Sequence[Array], seed: Array | None, length: int | None = None) -> Arrangement:
    """Lays out points. Where a layout shares an operand along a row, the row's first point gives it."""
    count = len(args[0])

    def shaped(shape: tuple[int, ...], *, rows: bool = False, judged: int | None = None) -> Arrangement:
        arrays = [None if array is None else np.resize(array, shape) for array in (*args, seed)]
        return Arrangement(layout, tuple(a for a in arrays[:-1] if a is not None), arrays[-1], rows, judged)

    if layout in ("vector", "strided"):
        # One length for many cases spares a compiler work, and a power of two leaves no tail.
        padded = max(VECTOR_LENGTH, 1 << (count - 1).bit_length())
        return shaped((length or padded,), judged=None if length else count)
    if layout == "short":
        return shaped((-(-count // (length or SHORT_LENGTH)), length or SHORT_LENGTH), rows=True)
    if layout == "0-d":
        return shaped((count,), rows=True)
    if layout == "empty":
        return shaped((0, 3))
    if layout == "scalar-operand":
        full = shaped((-(-count // (length or OPERAND_ROW)), length or OPERAND_ROW), rows=True)
        return Arrangement(layout, (full.args[0], *(arg[:, 0].copy() for arg in full.args[1:])), full.seed, rows=True)
    size = int(np.prod(BROADCAST_SHAPE))
    full = shaped((1 if seed is None else size, *BROADCAST_SHAPE), rows=True)
    shared = 0 if layout == "broadcast-first" else len(args) - 1
    operands = tuple(arg[..., :1].copy() if i == shared else arg for i, arg in enumerate(full.args))
    hot = np.eye(size, dtype=bool).reshape(size, *BROADCAST_SHAPE)
    one_hot = None if full.seed is None else np.where(hot, full.seed, np.zeros_like(full.seed))
    return Arrangement(layout, operands, one_hot, rows=True)
