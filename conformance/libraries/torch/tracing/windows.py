"""PyTorch's convolution and pooling as nodes. `operators` says what a rule is."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from conformance.libraries.torch.tracing.operators import Rule
from conformance.program.arrays import moving, reducing
from conformance.program.arrays.convolution import SIGNAL, Convolution
from conformance.program.arrays.elementwise import lowest
from conformance.program.arrays.formulas import widened
from conformance.program.arrays.node import INDEX, Node, constant

Sizes = Sequence[int]


def _each(sizes: Sizes, count: int) -> tuple[int, ...]:
    return tuple(sizes) * (count // len(sizes))


def _convolution(
    out: Node, x: Node, weight: Node, bias: Node | None, transposed: bool, groups: int, **sizes: Any
) -> Node:
    count = x.ndim - 2
    stride, padding, dilation = (_each(sizes[key], count) for key in ("stride", "padding", "dilation"))
    x, weight = widened(x), widened(weight)
    if transposed:
        space = [size + 2 * width for size, width in zip(out.shape[2:], padding, strict=True)]
        convolution = Convolution(((*out.shape[:2], *space), weight.shape, x.shape), stride, dilation, groups)
        whole = reducing.convolution_part(convolution, SIGNAL, weight, x)
        response = moving.pad(whole, [(-width, -width) for width in (0, 0, *padding)])
    else:
        response = reducing.convolve(x, weight, [(width, width) for width in padding], stride, dilation, groups)
    return response + moving.reshape(bias, (bias.size, *[1] * count)) if bias else response


def _windows(out: Node, x: Node, fill: float, count: int, sizes: dict[str, Any], *, padded: bool = False) -> Node:
    """The last axis runs through one window. With `padded`, x has its padding already."""
    window, padding = _each(sizes["kernel_size"], count), _each(sizes["padding"], count)
    stride, dilation = _each(sizes["stride"] or window, count), _each(sizes.get("dilation", [1]), count)
    widths = [(0, 0)] * (x.ndim - count)
    for axis in range(-count, 0):
        before = 0 if padded else padding[axis]
        needed = (out.shape[axis] - 1) * stride[axis] + (window[axis] - 1) * dilation[axis] + 1
        widths.append((before, needed - x.shape[axis] - before))
    ones = (1,) * (x.ndim - count)
    seen = moving.windows(moving.pad(x, widths, fill), ones + window, ones + stride, ones + dilation)
    return moving.reshape(seen, (*seen.shape[: x.ndim], math.prod(window)))


def _max_pool(out: Node, x: Node, name: str, **sizes: Any) -> list[Node]:
    count = int(name[len("max_pool")])
    seen = _windows(out, x, lowest(x.fmt), count, sizes)
    places = constant(np.arange(math.prod(x.shape[-count:])).reshape(x.shape[-count:]), INDEX)
    places = moving.broadcast(_windows(out, places, -1, count, sizes), seen.shape)
    chosen = moving.indices_along(reducing.argmax(seen, x.ndim), x.ndim)
    return [reducing.reduce("max", seen, [x.ndim]), moving.gather(places, chosen)]


def _average_pool(out: Node, x: Node, name: str, **sizes: Any) -> Node | None:
    count = int(name[len("avg_pool")])
    counted, padded = moving.full(x.shape[-count:], 1, INDEX), sizes["count_include_pad"]
    if padded:
        counted = moving.pad(counted, [(width, width) for width in _each(sizes["padding"], count)], 1)
    divisor = reducing.reduce("sum", _windows(out, counted, 0, count, sizes, padded=padded), [count])
    total = reducing.reduce("sum", _windows(out, widened(x), 0, count, sizes), [x.ndim])
    return total / (sizes["divisor_override"] or divisor) if x.fmt.inexact else None


RULES: dict[str, Rule] = {
    "convolution": _convolution,
    "_convolution": _convolution,
    **dict.fromkeys(("max_pool2d_with_indices", "max_pool3d_with_indices"), _max_pool),
    **dict.fromkeys(("avg_pool2d", "avg_pool3d"), _average_pool),
}
