"""Builds the nodes that slide over images. An image has the axes (batch, channel, *space)."""

import math
from collections.abc import Sequence

import numpy as np

from conformance.errors import require_known
from conformance.program.arrays import moving, reducing
from conformance.program.arrays.convolution import SIGNAL, Convolution
from conformance.program.arrays.formulas import clip, widened
from conformance.program.arrays.node import BOOL, INDEX, Node, apply, cast, constant, where

Sizes = int | Sequence[int]
# An axis may also have one width for each of its ends.
Padding = int | Sequence[Sizes]
# The slope of each cubic kernel at 1.
_CUBICS = {"cubic": -0.75, "keys": -0.5}


def _each(sizes: Sizes, x: Node) -> tuple[int, ...]:
    return (sizes,) * (x.ndim - 2) if isinstance(sizes, int) else tuple(sizes)


def convolve(x: Node, weight: Node, stride: Sizes, padding: Padding, dilation: Sizes, groups: int) -> Node:
    by_axis = _each(padding, x) if isinstance(padding, int) else padding
    widths = [(width, width) if isinstance(width, int) else width for width in by_axis]
    return reducing.convolve(x, weight, widths, _each(stride, x), _each(dilation, x), groups)


def convolve_transposed(x: Node, weight: Node, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int) -> Node:
    axes = zip(x.shape[2:], weight.shape[2:], _each(stride, x), _each(dilation, x), strict=True)
    space = [(size - 1) * hop + (width - 1) * gap + 1 for size, width, hop, gap in axes]
    shapes = (x.shape[0], weight.shape[1] * groups, *space), weight.shape, x.shape
    convolution = Convolution(shapes, _each(stride, x), _each(dilation, x), groups)
    whole = reducing.convolution_part(convolution, SIGNAL, weight, x)
    return moving.pad(whole, [(-width, -width) for width in (0, 0, *_each(padding, x))])


def windows(
    x: Node, window: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, fill: float, beyond: float | None = None
) -> Node:
    """One more axis, the last, runs through each window. With `beyond`, the last one may overhang, and sees that."""
    padded = moving.pad(x, [(width, width) for width in (0, 0, *_each(padding, x))], fill)
    if beyond is not None:
        axes = zip(x.shape[2:], *(_each(sizes, x) for sizes in (window, stride, padding, dilation)), strict=True)
        padded = moving.pad(padded, [(0, 0), (0, 0), *((0, _overhang(*axis)) for axis in axes)], beyond)
    seen = moving.windows(padded, *((1, 1, *_each(sizes, x)) for sizes in (window, stride, dilation)))
    return moving.reshape(seen, (*seen.shape[: x.ndim], math.prod(_each(window, x))))


def _overhang(size: int, width: int, hop: int, padding: int, gap: int) -> int:
    """No window starts past the image."""
    room = size + 2 * padding - (width - 1) * gap - 1
    return -room % hop if room + -room % hop < size + padding else 0


def resample(x: Node, size: Sizes, method: str, align_corners: bool = False) -> Node:
    """docs/reference/op-tables.md defines each method."""
    require_known("method", method, ("area", "nearest", "linear", *_CUBICS))
    for axis, length in enumerate(_each(size, x), start=2):
        last = moving.move_axes(x, [axis], x.ndim - 1)
        if method == "area":
            last = _averaged(last, length)
        elif method == "nearest":
            last = _taken(last, constant((2 * np.arange(length) + 1) * x.shape[axis] // (2 * length), INDEX))
        else:
            last = _interpolated(last, length, method, align_corners)
        x = moving.move_axes(last, [x.ndim - 1], axis)
    return x


def _taken(x: Node, index: Node) -> Node:
    return moving.move_axes(moving.gather(moving.move_axes(x, [x.ndim - 1], 0), [index]), [0], x.ndim - 1)


def _averaged(x: Node, length: int) -> Node:
    n, cell = x.shape[-1], np.arange(length)
    starts, ends, at = cell * n // length, -(-(cell + 1) * n // length), np.arange(n)[:, None]
    return reducing.matmul(x, constant((starts <= at) & (at < ends), BOOL)) / constant(ends - starts, INDEX)


def _interpolated(x: Node, length: int, method: str, align_corners: bool) -> Node:
    """Positions are computed in float32 at least."""
    n, fmt = x.shape[-1], widened(x).fmt
    steps = constant(np.arange(length), fmt)
    if align_corners:
        position = steps * (cast(n - 1, fmt) / max(length - 1, 1))
    else:
        position = (steps + 0.5) * (cast(n, fmt) / length) - 0.5
    before = cast(apply("floor", position), INDEX)
    taps = [before + step for step in ((0, 1) if method == "linear" else (-1, 0, 1, 2))]
    weights = [_kernel(apply("abs", position - cast(tap, fmt)), method) for tap in taps]
    if method == "keys":
        weights = [where((tap > -1) & (tap < n), weight, 0) for tap, weight in zip(taps, weights, strict=True)]
        weights = [weight / sum(weights[1:], weights[0]) for weight in weights]
    parts = [_taken(x, clip(tap, 0, n - 1)) * cast(weight, x.fmt) for tap, weight in zip(taps, weights, strict=True)]
    return sum(parts[1:], parts[0])


def _kernel(distance: Node, method: str) -> Node:
    if method == "linear":
        return 1 - distance
    a, d = _CUBICS[method], distance
    return where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
