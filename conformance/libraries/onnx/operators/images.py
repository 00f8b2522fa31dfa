"""Convolutions and pools. An image has the axes (batch, channel, *space)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from conformance.libraries.onnx.operators.layers import by_channel
from conformance.libraries.onnx.step import output_count
from conformance.program.arrays import formulas, moving, reducing, spatial
from conformance.program.arrays.elementwise import lowest
from conformance.program.arrays.formulas import widened
from conformance.program.arrays.node import INDEX, Node, Operand, apply, cast, constant

Ints = Sequence[int]


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    less, more = total // 2, total - total // 2
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


@dataclass(frozen=True)
class _Sliding:
    """How a window goes over an image. Each field has an entry for each axis of space."""

    window: Ints
    strides: Ints
    dilations: Ints
    pads: Sequence[tuple[int, int]]

    @classmethod
    def over(cls, x: Node, window: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str) -> "_Sliding":
        count = x.ndim - 2
        strides, dilations, pads = strides or [1] * count, dilations or [1] * count, pads or [0] * 2 * count
        ends = list(zip(pads[:count], pads[count:], strict=True))
        if auto_pad.startswith("SAME"):
            axes = zip(x.shape[2:], window, strides, dilations, strict=True)
            totals = [(-(-size // hop) - 1) * hop + (width - 1) * gap + 1 - size for size, width, hop, gap in axes]
            ends = [_halves(max(total, 0), auto_pad) for total in totals]
        return cls(window, strides, dilations, ends)

    def windows(self, x: Node, fill: Operand, beyond: Operand, ceil_mode: int) -> Node:
        """One more axis, the last, runs through each. With `ceil_mode`, a window may overhang, into `beyond`."""
        padded = moving.pad(x, [(0, 0), (0, 0), *self.pads], fill)
        if ceil_mode:
            axes = zip(x.shape[2:], self.window, self.strides, self.dilations, self.pads, strict=True)
            padded = moving.pad(padded, [(0, 0), (0, 0), *((0, _overhang(*axis)) for axis in axes)], beyond)
        seen = moving.windows(padded, *((1, 1, *each) for each in (self.window, self.strides, self.dilations)))
        return moving.reshape(seen, (*seen.shape[: x.ndim], math.prod(self.window)))


def _overhang(size: int, width: int, hop: int, gap: int, ends: tuple[int, int]) -> int:
    """It is negative where the last window would start past the image."""
    room = size + sum(ends) - (width - 1) * gap - 1
    last = -(-room // hop) * hop
    return (last if last < size + ends[0] else last - hop) - room


def convolution(
    x: Node, weight: Node, bias: Node | None = None, auto_pad: str = "", dilations: Ints = (), group: int = 1,
    kernel_shape: Ints = (), pads: Ints = (), strides: Ints = (),
) -> Node:  # fmt: skip
    if x.shape[1] != weight.shape[1] * group:
        raise ValueError(f"it takes {weight.shape[1] * group} channels, not {x.shape[1]}")
    way = _Sliding.over(x, weight.shape[2:], strides, dilations, pads, auto_pad)
    y = reducing.convolve(widened(x), widened(weight), way.pads, way.strides, way.dilations, group)
    if 0 in y.shape[2:]:
        raise ValueError("the image is smaller than the window")
    return y + by_channel(bias, y) if bias else y


def _transposed_convolution(
    x: Node, weight: Node, bias: Node | None = None, auto_pad: str = "", dilations: Ints = (), group: int = 1,
    kernel_shape: Ints = (), output_padding: Ints = (), output_shape: Ints = (), pads: Ints = (), strides: Ints = (),
) -> Node:  # fmt: skip
    way = _Sliding.over(x, weight.shape[2:], strides, dilations, pads, "")
    y = spatial.convolve_transposed(widened(x), widened(weight), way.strides, 0, way.dilations, group)
    y, cuts = moving.pad(y, [(0, more) for more in (0, 0, *(output_padding or [0] * (x.ndim - 2)))]), way.pads
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[2 - x.ndim :] or [size * hop for size, hop in zip(x.shape[2:], way.strides, strict=True)]
        totals = [size - length for size, length in zip(y.shape[2:], wanted, strict=True)]
        cuts = [_halves(total, auto_pad) if total > 0 else (0, total) for total in totals]
    y = moving.pad(y, [(0, 0), (0, 0), *((-before, -after) for before, after in cuts)])
    return y + by_channel(bias, y) if bias else y


def _pooled(op: str, windows: Node) -> Node:
    return moving.reshape(reducing.reduce(op, windows, [windows.ndim - 1]), windows.shape[:-1])


def _max_pool(
    x: Node, kernel_shape: Ints, auto_pad: str = "", ceil_mode: int = 0, dilations: Ints = (), pads: Ints = (),
    storage_order: int = 0, strides: Ints = (),
) -> tuple[Node, ...]:  # fmt: skip
    way = _Sliding.over(x, kernel_shape, strides, dilations, pads, auto_pad)
    windows = way.windows(x, lowest(x.fmt), lowest(x.fmt), ceil_mode)
    if output_count() == 1:
        return (_pooled("max", windows),)
    within = np.arange(math.prod(x.shape[2:])).reshape(x.shape[2:], order="F" if storage_order else "C")
    starts = np.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * within.ndim) * within.size
    places = way.windows(constant(starts + within, INDEX), -1, -1, ceil_mode)
    chosen = moving.gather(places, moving.indices_along(reducing.argmax(windows, x.ndim), x.ndim))
    return _pooled("max", windows), moving.reshape(chosen, windows.shape[:-1])


def _average_pool(
    x: Node, kernel_shape: Ints, auto_pad: str = "", ceil_mode: int = 0, count_include_pad: int = 0,
    dilations: Ints = (), pads: Ints = (), strides: Ints = (),
) -> Node:  # fmt: skip
    way, x = _Sliding.over(x, kernel_shape, strides, dilations, pads, auto_pad), widened(x)
    counts = _pooled("sum", way.windows(moving.full((1, 1, *x.shape[2:]), 1, INDEX), count_include_pad, 0, ceil_mode))
    return _pooled("sum", way.windows(x, 0, 0, ceil_mode)) / cast(counts, x.fmt)


def _lp_pool(
    x: Node, kernel_shape: Ints, auto_pad: str = "", ceil_mode: int = 0, dilations: Ints = (), p: int = 2,
    pads: Ints = (), strides: Ints = (),
) -> Node:  # fmt: skip
    way = _Sliding.over(x, kernel_shape, strides, dilations, pads, auto_pad)
    powers = formulas.power(apply("abs", widened(x)), p)
    return formulas.power(_pooled("sum", way.windows(powers, 0, 0, ceil_mode)), 1 / p)


RULES: dict[str, Callable[..., Any]] = {
    "Conv": convolution,
    "ConvTranspose": _transposed_convolution,
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "LpPool": _lp_pool,
    "GlobalAveragePool": lambda x: formulas.mean(x, range(2, x.ndim)),
    "GlobalMaxPool": lambda x: reducing.reduce("max", x, range(2, x.ndim)),
}
