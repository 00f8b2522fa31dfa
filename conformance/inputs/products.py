"""The operands that products are tried on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from conformance.catalog.array_ops import Product
from conformance.formats import Format
from conformance.inputs.fills import shaped
from conformance.inputs.recipes import Recipe
from conformance.inputs.shapes import Shapes
from conformance.results import Check, Params, Scope

Shape = tuple[int, ...]

# The fills of the rows of the left operand and of the columns of the right one.
PAIRS = {
    "uniform": ("uniform", "uniform"),
    "positive": ("positive", "positive"),
    "cancelling": ("cancelling", "ones"),
    "wide": ("wide", "wide"),
    "large": ("large", "large"),
    "small": ("small", "small"),
    "huge by tiny": ("huge", "tiny"),
    "subnormal": ("subnormal", "large"),
    "ones": ("ones", "ones"),
    "tenths": ("tenths", "ones"),
    "nan": ("nan last", "ties"),  # a kernel that skips zeros loses a NaN
    "nan right": ("ties", "nan last"),
}
INTEGER_PAIRS = {name: (name, name) for name in ("small integers", "any bits", "limits")}
FORWARD_ONLY = ("subnormal", "nan", "nan right", "ones", "tenths")
PLAIN = ("uniform", "positive", "small integers")


@dataclass(frozen=True)
class Sizes:
    """A product of `m` by `k` matrices with `k` by `n` ones."""

    size_class: str
    m: int
    k: int
    n: int
    batches: tuple[Shape, Shape] = ((2,), (2,))
    pairs: tuple[str, ...] | None = None  # all, if None
    values: Shapes | None = Shapes.ALL  # the smallest set of shapes that includes it
    derivatives: Shapes | None = None
    strided: bool = False
    axis: int = -1  # of vectors


SINGLE = ((1,), (1,))
SIZES = (
    Sizes("short", 9, 4, 8, values=Shapes.PLAINEST, derivatives=Shapes.PLAINEST),
    Sizes("long", 2, 4096, 2, SINGLE, (*PLAIN, "ones", "tenths"), Shapes.LONG),
    Sizes("odd", 5, 67, 3, ((2, 1), (3,)), (*PLAIN, "nan"), Shapes.COMMON, Shapes.COMMON),
    # Large enough for the blocked kernels, which are the ones that round their operands.
    Sizes("blocked", 136, 128, 130, SINGLE, PLAIN, Shapes.COMMON, axis=-2),
    # Blocks, with a remainder along each axis.
    Sizes("odd", 35, 67, 33, SINGLE, ("uniform", "small integers")),
    Sizes("long", 1, 2, 1031, SINGLE, PLAIN, None, Shapes.ALL),
    Sizes("odd", 1, 259, 1, pairs=PLAIN, strided=True),
    Sizes("empty", 2, 0, 3, pairs=PLAIN),
    Sizes("empty", 0, 3, 2, pairs=PLAIN),
)


@dataclass(frozen=True)
class Operand:
    """A stack of matrices, and the form in which the op takes it."""

    shape: Shape
    transposed: bool = False
    conjugated: bool = False
    dropped: tuple[int, ...] = ()  # axes of size 1 that an op on vectors does not see
    axis: int = -1  # where such an op wants the vectors' elements

    def stored_source(self, matrices: Recipe) -> Recipe:
        stored = matrices.then("swapaxes", -1, -2) if self.transposed else matrices
        stored = stored.then("squeeze", self.dropped) if self.dropped else stored
        stored = stored.then("conj") if self.conjugated else stored
        return (stored if self.axis == -1 else stored.then("swapaxes", -1, self.axis)).then("copy")

    @property
    def stored_shape(self) -> Shape:
        matrices = np.empty(self.shape, bool)
        array = (matrices.swapaxes(-1, -2) if self.transposed else matrices).squeeze(self.dropped)
        return array.swapaxes(-1, self.axis).shape


def result(a: Operand, b: Operand) -> Operand:
    batches = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return Operand((*batches, a.shape[-2], b.shape[-1]), dropped=a.dropped + b.dropped)


def operands(
    op: Product, sizes: Sizes, fmt: Format, params: Params, *, broadcasts: bool = True
) -> tuple[Operand, Operand]:
    m, k, n, is_complex = sizes.m, sizes.k, sizes.n, fmt.kind == "complex"
    left: Shape
    right: Shape
    if op.operands == "vectors":
        # Each row meets each column by broadcasting, except in the plainest call.
        left, right = ((m, n), (m, n)) if sizes is SIZES[0] or not broadcasts else ((m, 1), (1, n))
        return (
            Operand((*left, 1, k), conjugated=is_complex, dropped=(-2,), axis=sizes.axis),
            Operand((*right, k, 1), dropped=(-1,), axis=sizes.axis),
        )
    left, right = sizes.batches if op.operands == "batches" else ((), ())
    if not broadcasts:
        left = right = np.broadcast_shapes(left, right)
    a, b = (bool(params.get(f"{op.form}_{name}")) for name in "ab")
    conjugates = is_complex and op.form == "adjoint"
    return Operand((*left, m, k), a, a and conjugates), Operand((*right, k, n), b, b and conjugates)


def matrices(pair: str, fmt: Format, a: Operand, b: Operand, key: str) -> tuple[Recipe, Recipe]:
    left, right = (PAIRS | INTEGER_PAIRS)[pair]
    columns = shaped(right, fmt, (*b.shape[:-2], b.shape[-1], b.shape[-2]), f"b {key}")
    return shaped(left, fmt, a.shape, f"a {key}"), columns.then("swapaxes", -1, -2)


def _own_sizes(shape: Shape) -> Sizes:
    """The user's shape is the left operand's. The right one has few columns, since every element costs a reference."""
    m, k = (1, 1, *shape)[-2:]
    batches = shape[:-2] or (1,)
    return Sizes(
        "x".join(map(str, shape)) or "scalar", m, k, 3, (batches, batches), None, Shapes.PLAINEST, Shapes.PLAINEST
    )


def samples(op: Product, fmt: Format, check: Check, shapes: Shapes, scope: Scope) -> Iterator[tuple[Sizes, str]]:
    pairs = PAIRS if fmt.inexact else INTEGER_PAIRS
    names = [name for name in pairs if check == Check.FORWARD or name not in FORWARD_ONLY]
    for sizes in list(map(_own_sizes, scope.shapes)) or SIZES:
        needs = sizes.values if check == Check.FORWARD else sizes.derivatives
        if needs is None or needs > shapes:
            continue
        # References for 64-bit floats cost microseconds a term, and vectors have no blocks.
        if sizes.size_class == "blocked" and (op.operands == "vectors" or fmt.part.name == "float64"):
            sizes = replace(sizes, m=18, k=8, n=33)
        yield from ((sizes, name) for name in names if sizes.pairs is None or name in sizes.pairs)
