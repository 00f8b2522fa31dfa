"""The ways that the same points are laid out in memory. Libraries take a different path for each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from conformance.formats import Array
from conformance.inputs.elementwise import first_occurrences

BROADCAST_SHAPE = (2, 3)
# Which argument is shared, and its shape.
BROADCASTS = {
    "broadcast": (-1, (2, 1)),
    "broadcast-first": (0, (2, 1)),
    "broadcast-row": (-1, (3,)),
    "broadcast-row-first": (0, (1, 3)),
    "broadcast-0-d": (-1, ()),
    "broadcast-0-d-first": (0, ()),
}
LAYOUTS = ("vector", "short", "odd", "strided", "transposed", "0-d", "scalar-operand", *BROADCASTS, "empty")
# Shorter than any SIMD register, so all of it is the scalar tail.
SHORT_LENGTH = 3
# Whole registers, then the longest tail that registers of up to 64 elements can leave.
ODD_LENGTH = 191
VECTOR_LENGTH = 1024
OPERAND_ROW = 64
TRANSPOSED_SHAPE = (5, 19)
# For a loop that the user wrote: lengths at and beside those of registers, and of a few registers together.
LOOP_LENGTHS = (2, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 65, 127, 129, 257)
# The layouts that a user's own shape can have.
IN_ANY_SHAPE = ("vector", "strided", "transposed", "0-d")
# So many calls carry a case's points at most, which thins them where the user's shapes are all small.
MOST_CALLS = 512
_MOST_COPIES = 4096

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Arrangement:
    """Arguments and a cotangent as one call takes them. With `rows`, the first axis counts separate calls."""

    layout: str
    args: tuple[Array, ...]
    cotangent: Array | None
    rows: bool = False
    count: int | None = None  # of points before the padding
    own_shape: Shape | None = None  # the user's, which every call then has
    # The padding repeats the points, and its results count too. That checks all of a large array at little cost.
    every_copy: bool = False

    @property
    def variant(self) -> str:
        """What its findings go under. Empty for the usual layout."""
        name = "" if self.layout == "vector" else self.layout
        if self.own_shape is None or not self.every_copy:
            return name
        return f"{name} {'x'.join(map(str, self.own_shape)) or '0-d'}".strip()

    def _aligned(self, array: Array) -> Array:
        rank = max(arg.ndim for arg in self.args)
        return np.expand_dims(array, tuple(range(1, 1 + rank - array.ndim))) if self.rows else array

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*(self._aligned(arg).shape for arg in self.args))

    @property
    def length(self) -> int | None:
        if self.own_shape is not None:
            return None
        return self.shape[-1] if self.layout in ("vector", "short", "odd", "strided", "scalar-operand") else None

    def flatten(self, array: Array) -> Array:
        """An argument or an output, with one entry per point."""
        flat = np.broadcast_to(self._aligned(array), self.shape).ravel()
        if self.own_shape and self.layout == "0-d":
            return flat[:: math.prod(self.own_shape)]
        return flat[: self.count]

    def differing_copies(self, output: Array) -> Array:
        """Positions in the padding whose result is not that of the point which they repeat, one for each result."""
        if not self.every_copy or not self.count:
            return np.arange(0)
        flat = output.ravel()
        bits = flat.view(f"u{min(flat.itemsize, 8)}").reshape(len(flat), -1)
        index = np.flatnonzero((bits != np.resize(bits[: self.count], bits.shape)).any(axis=1))
        index = index[first_occurrences([index % self.count, flat[index]])]
        return index[:: len(index) // _MOST_COPIES + 1]

    @property
    def points(self) -> list[Array]:
        return [self.flatten(array) for array in (*self.args, self.cotangent) if array is not None]

    def attributable(self, gradient: Array) -> Array:
        """The points whose own derivative an entry of `gradient` is.

        A broadcast argument's gradient sums over the points that share it. Cotangents are one-hot, so the sum is
        the hot point's derivative, or zero like that of each point if none of them is hot.
        """
        if self.cotangent is None or gradient.shape == self.shape:
            return np.arange(len(self.flatten(gradient)))
        hot = self.cotangent != 0
        shared = tuple(axis for axis, size in enumerate(self._aligned(gradient).shape) if size == 1)
        return np.flatnonzero(hot | ~hot.any(axis=shared, keepdims=True))


def resized(values: Array, shape: tuple[int, ...]) -> Array:
    """As `np.resize`, which is slow for a few values."""
    if not values.size:
        return np.zeros(shape, values.dtype)
    size = math.prod(shape)
    return np.tile(values.ravel(), -(-size // values.size))[:size].reshape(shape)


def arrange(layout: str, args: Sequence[Array], cotangent: Array | None, length: int | None = None) -> Arrangement:
    """Lays out points. Where a layout shares an operand between points, the first of them gives it."""
    count = len(args[0])

    def shaped(shape: tuple[int, ...], *, rows: bool = False, judged: int | None = None) -> Arrangement:
        arrays = [None if array is None else resized(array, shape) for array in (*args, cotangent)]
        return Arrangement(layout, tuple(a for a in arrays[:-1] if a is not None), arrays[-1], rows, judged)

    if layout in ("vector", "strided"):
        # One length for many cases spares a compiler work, and a power of two leaves no tail.
        padded = max(VECTOR_LENGTH, 1 << (count - 1).bit_length())
        return shaped((length or padded,), judged=None if length else count)
    if layout == "short":
        return shaped((-(-count // (length or SHORT_LENGTH)), length or SHORT_LENGTH), rows=True)
    if layout == "odd":
        return shaped((length or ODD_LENGTH,))
    if layout == "transposed":
        return shaped(TRANSPOSED_SHAPE)
    if layout == "0-d":
        return shaped((count,), rows=True)
    if layout == "empty":
        return shaped((0, 3))
    if layout == "scalar-operand":
        full = shaped((-(-count // (length or OPERAND_ROW)), length or OPERAND_ROW), rows=True)
        return Arrangement(
            layout, (full.args[0], *(arg[:, 0].copy() for arg in full.args[1:])), full.cotangent, rows=True
        )
    size = int(np.prod(BROADCAST_SHAPE))
    full = shaped((1 if cotangent is None else size, *BROADCAST_SHAPE), rows=True)
    (shared, shape), operands = BROADCASTS[layout], list(full.args)
    height, width = (1, 1, *shape)[-2:]
    operands[shared] = operands[shared][:, :height, :width].reshape(-1, *shape).copy()
    hot = np.eye(size, dtype=bool).reshape(size, *BROADCAST_SHAPE)
    one_hot = None if full.cotangent is None else np.where(hot, full.cotangent, np.zeros_like(full.cotangent))
    return Arrangement(layout, tuple(operands), one_hot, rows=True)


def in_shape(layout: str, args: Sequence[Array], cotangent: Array | None, shape: Shape) -> Arrangement:
    """As many calls of the user's shape as the points need. For `0-d`, each point fills a call of its own."""
    count, size = len(args[0]), math.prod(shape)

    def laid_out(column: Array) -> Array:
        if layout == "0-d":
            return np.repeat(column, size).reshape(count, *shape)
        return np.resize(column, (-(-count // size), *shape))

    return Arrangement(
        layout, tuple(map(laid_out, args)), None if cotangent is None else laid_out(cotangent), rows=True,
        count=None if layout == "0-d" else count, own_shape=shape,
    )  # fmt: skip


def main_shape(shapes: Sequence[Shape]) -> Shape:
    """The one that carries all of a case's points: the smallest that is as long as a vector, or else the largest."""
    by_size = sorted(shapes, key=math.prod)
    return next((shape for shape in by_size if math.prod(shape) >= VECTOR_LENGTH), by_size[-1])


def replacing_barred(barred: Array, row: int) -> Array:
    """An index in which a good point of its row stands for each barred one. Rows that have none are dropped."""
    rows = barred.reshape(-1, row)
    index = np.where(rows, np.argmin(rows, axis=1)[:, None], np.arange(row)) + row * np.arange(len(rows))[:, None]
    return np.asarray(index[~rows.all(axis=1)].ravel())
