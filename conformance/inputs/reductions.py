"""The shapes and axes that reductions are tried on. They are few, because compilers pay for each."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from conformance.catalog.array_ops import Reduction
from conformance.formats import Array, Format
from conformance.inputs.fills import FILLS, INTEGER_FILLS, ONE_SIGNED_INTEGERS, fill
from conformance.inputs.recipes import Recipe, full
from conformance.inputs.shapes import Shapes
from conformance.results import Check, Params

# No standard says what these give in complex sums and products.
REAL_ONLY = ("infinities", "zero and nan")
CONSTANTS = ("ones", "tenths")
PLAIN = ("uniform", "near one", "ties", "small integers")
LONG = (*PLAIN, "positive", "nan last", "greatest last", "least last", "padded", *CONSTANTS)


@dataclass(frozen=True)
class Layout:
    """An array seen as lanes: one for each index of the axes that are kept."""

    size_class: str
    shape: tuple[int, ...]
    axis: int | tuple[int, ...] | None
    keepdims: bool = False
    correction: int = 0
    fills: tuple[str, ...] | None = None  # all of the op's, if None
    values: Shapes = Shapes.ALL  # the smallest set of shapes that includes it
    derivatives: Shapes | None = None
    strided: bool = False
    fused: bool = False  # the call makes it from its transpose, in a step that a compiler merges with the op
    same_tangents: bool = False  # for `jvp2`. Along two unrelated ones the terms have both signs, and cancel

    @property
    def reduced(self) -> tuple[int, ...]:
        if self.axis is None:
            return tuple(range(len(self.shape)))
        return tuple(a % len(self.shape) for a in ((self.axis,) if isinstance(self.axis, int) else self.axis))

    @property
    def order(self) -> tuple[int, ...]:
        return (*(a for a in range(len(self.shape)) if a not in self.reduced), *self.reduced)

    @property
    def n(self) -> int:
        return math.prod(self.shape[a] for a in self.reduced)

    @property
    def lanes(self) -> int:
        return math.prod(self.result_shape)

    @property
    def result_shape(self) -> tuple[int, ...]:
        sizes = [(1 if self.keepdims else None) if a in self.reduced else s for a, s in enumerate(self.shape)]
        return tuple(size for size in sizes if size is not None)

    def as_lanes(self, array: Array) -> Array:
        return array.transpose(self.order).reshape(self.lanes, self.n)

    def from_lanes(self, lanes: Array) -> Array:
        return lanes.reshape([self.shape[axis] for axis in self.order]).transpose(np.argsort(self.order))

    def source(self, name: str, fmt: Format, key: str) -> Recipe:
        if name in FILLS and FILLS[name].constant:
            return full(self.shape, FILLS[name].value(fmt), fmt)
        source = fill(name, fmt, self.lanes, self.n, key)
        moved = tuple(self.shape[a] for a in self.order)
        if moved != (self.lanes, self.n):
            source = source.then("reshape", moved)
        if self.order != tuple(sorted(self.order)):
            source = source.then("transpose", np.argsort(self.order).tolist()).then("copy")
        return source

    def params(self, op: Reduction) -> Params:
        if op.over == "everything":
            return {}
        if op.over == "batch":
            return {"data_format": "NCHW" if len(self.shape) - 1 in self.reduced else "NHWC"}
        params: Params = {"axis": list(self.axis) if isinstance(self.axis, tuple) else self.axis}
        if op.over != "lane":
            params["keepdims"] = self.keepdims
        return params | ({"correction": self.correction} if "correction" in op.signature.defaults else {})


SHORT = Layout("short", (16, 5), -1, values=Shapes.PLAINEST, derivatives=Shapes.PLAINEST)
LAYOUTS = (
    SHORT,
    Layout("columns", (521, 3), 0, keepdims=True, correction=1, values=Shapes.COMMON, derivatives=Shapes.ALL),
    Layout("long", (70_001,), None, fills=LONG, values=Shapes.LONG, derivatives=Shapes.ALL),
    Layout("tall", (500_000, 2), 0, fills=CONSTANTS, values=Shapes.LONGEST),
    Layout("rows", (2, 259), 1, keepdims=True),
    Layout("axes", (3, 4, 5), (0, -1), correction=1, fills=PLAIN, values=Shapes.COMMON, derivatives=Shapes.COMMON),
    Layout("axes", (3, 4, 5), None, keepdims=True, fills=PLAIN),
    Layout("axes", (3, 37, 2), -2, fills=PLAIN, derivatives=Shapes.ALL, strided=True),
    Layout("axes", (3, 4, 5), (1, 2), keepdims=True, fills=PLAIN, derivatives=Shapes.ALL),
    Layout("axes", (3, 4, 5), None, correction=1, fills=PLAIN, derivatives=Shapes.ALL),
    Layout("axes", (3, 4, 5), -1, correction=1, fills=PLAIN),
    # A mistaken axis still fits a square.
    Layout("axes", (5, 5), 0, fills=PLAIN, derivatives=Shapes.ALL),
    Layout("scalar", (), None, fills=PLAIN),
    Layout("empty", (3, 0), 1, fills=PLAIN, values=Shapes.COMMON),
)
# Past a vector register, and past where a serial sum drifts, each with a remainder. They get every kind of values.
EVERY_FILL = (
    Layout("vector", (4, 67), -1, values=Shapes.PLAINEST),
    Layout("long rows", (2, 20_011), -1, values=Shapes.LONGEST),
)
FUSED = tuple(
    Layout("fused transpose", (19, 19), axis, fills=PLAIN, values=Shapes.COMMON, fused=True) for axis in (None, 0)
)
BATCH_LAYOUTS = (
    Layout("short", (1, 2, 3, 16), (0, 1, 2), values=Shapes.PLAINEST, derivatives=Shapes.PLAINEST),
    Layout("short NCHW", (2, 16, 1, 3), (0, 2, 3), values=Shapes.LONG, derivatives=Shapes.COMMON),
    Layout("columns", (521, 3), 0, derivatives=Shapes.ALL),
    Layout("tall", (20, 59, 60, 2), (0, 1, 2), fills=CONSTANTS, values=Shapes.LONG),
    Layout("tall NCHW", (20, 2, 59, 60), (0, 2, 3), fills=CONSTANTS),
    Layout("empty", (0, 3), 0, fills=PLAIN),
)
# The elements of a lane share errors, so a slight factor shows only over many lanes. Second derivatives cancel least
# in long ones, and the high powers of a norm lose least in short ones.
MANY_ROWS = Layout("many rows", (64, 64), -1, same_tangents=True)
MANY_SHORT_ROWS = Layout("many short rows", (128, 3), -1)
LONGEST = Layout("past 2^24", (2**24 + 2**20,), None, values=Shapes.LONGEST)
# References for 64-bit floats cost microseconds a term, and no count overflows in them.
LONG_IN_FLOAT64, LONG_ROWS_IN_FLOAT64 = (4099,), (2, 523)
# Past where a 16-bit total stalls or overflows, and short of where the float32 one that is asked for drifts.
TALL_IN_16_BITS = (70_001, 2)


def _fitted(layout: Layout, op: Reduction, fmt: Format) -> Layout:
    """The nearest layout that the op takes."""
    if layout.size_class == "long" and fmt.inexact and fmt.precision > 24:
        layout = replace(layout, shape=LONG_IN_FLOAT64)
    if layout.size_class == "long rows" and fmt.inexact and fmt.precision > 24:
        layout = replace(layout, shape=LONG_ROWS_IN_FLOAT64)
    if layout.size_class == "tall" and fmt.narrow and op.over != "batch":
        layout = replace(layout, shape=TALL_IN_16_BITS)
    if op.over == "everything":
        return replace(layout, axis=None, keepdims=False, shape=(5,) if layout is SHORT else layout.shape)
    if op.over == "lane" and not layout.shape:
        return replace(layout, shape=(1,), axis=0)
    several = isinstance(layout.axis, tuple)
    if (op.over == "axis" and several) or (op.over == "lane" and not isinstance(layout.axis, int)):
        return replace(layout, axis=int(several))
    return layout


def _fills(op: Reduction, fmt: Format, check: Check) -> tuple[str, ...]:
    names: tuple[str, ...] = op.fills if fmt.inexact else INTEGER_FILLS
    if check != Check.FORWARD:
        names = tuple(name for name in names if FILLS[name].finite and name != "subnormal")
    return tuple(name for name in names if name not in REAL_ONLY or fmt.kind != "complex")


def _further_fills(op: Reduction, fmt: Format) -> tuple[str, ...]:
    if not fmt.inexact:
        return ONE_SIGNED_INTEGERS
    uneven = ("uneven mean",) if "large mean" in op.fills else ()
    return uneven + op.more_fills


def _own_layouts(op: Reduction, shapes: Sequence[tuple[int, ...]]) -> list[Layout]:
    """The user's shapes, reduced along their last axis, or along all but that for a bias."""
    return [
        Layout(
            "x".join(map(str, shape)) or "scalar", shape, tuple(range(len(shape) - 1)) if op.over == "batch" else -1,
            values=Shapes.PLAINEST, derivatives=Shapes.PLAINEST,
        )
        for shape in shapes
        if len(shape) > (op.over == "batch")
    ]  # fmt: skip


def samples(
    op: Reduction,
    fmt: Format,
    check: Check,
    extent: Shapes,
    *,
    quick: bool = False,
    fused: bool = False,
    shapes: Sequence[tuple[int, ...]] = (),
) -> Iterator[tuple[Layout, str]]:
    """Each layout with each of its fills, the plainest first. `shapes` are the user's, in the place of ours."""
    layouts = list(BATCH_LAYOUTS if op.over == "batch" else LAYOUTS)
    if op.term:
        layouts = layouts[:2]
    elif op.over != "batch" and not quick:
        layouts += EVERY_FILL
        if fused:
            layouts += FUSED
    if fmt.name == "float32" and not op.term:
        layouts.append(replace(LONGEST, fills=op.longest))
    for layout in _own_layouts(op, shapes) if shapes else layouts:
        needs = layout.values if check == Check.FORWARD else layout.derivatives
        if needs is not None and needs <= extent:
            fitted = _fitted(layout, op, fmt)
            names = _fills(op, fmt, check)
            if layout in EVERY_FILL:
                names += _further_fills(op, fmt)
            yield from ((fitted, name) for name in names if layout.fills is None or name in layout.fills)


def few_samples(
    op: Reduction, fmt: Format, check: Check, extent: Shapes, shapes: Sequence[tuple[int, ...]] = ()
) -> Iterator[tuple[Layout, str]]:
    """For second derivatives, and for a norm's other orders."""
    if op.over == "batch":
        layouts = [BATCH_LAYOUTS[0]]
    elif extent >= Shapes.LONGEST:
        layouts = [SHORT, LAYOUTS[1]]
        if op.over != "everything":
            layouts.append(MANY_ROWS if check.is_second_order else MANY_SHORT_ROWS)
    else:
        layouts = [SHORT]
    names = _fills(op, fmt, check)
    if op.orders:
        names += ("spread",)
    # A norm has no derivative at zero.
    names = tuple(name for name in names if check == Check.FORWARD or name != "zeros")
    for number, layout in enumerate(_own_layouts(op, shapes) if shapes else layouts):
        yield from ((_fitted(layout, op, fmt), name) for name in names[: 1 if number else None])
