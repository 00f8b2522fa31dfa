"""Builds the nodes that combine elements: reductions, scans, sorts, contractions and convolutions."""

import math
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from conformance.program.arrays.convolution import RESPONSE, Convolution
from conformance.program.arrays.moving import (
    along,
    broadcast,
    concatenate,
    full,
    move_axes,
    pad,
    reshape,
    transpose,
)
from conformance.program.arrays.node import INDEX, Node, apply, cast, make, promoted, stop_gradient
from conformance.program.arrays.strides import Shape

Combine = Callable[[Node, Node], Node]


def _kept(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def reduce(op: str, x: Node, axes: Sequence[int]) -> Node:
    """`sum`, `max` or `min`. The axes stay, with a length of 1."""
    long = tuple(sorted(axis for axis in axes if x.shape[axis] != 1))
    if not x.size:
        return full(_kept(x.shape, long), op == "min", x.fmt)
    if not long:
        return x
    total = make(op, [x], _kept(x.shape, long), x.fmt, axes=long)
    if op == "sum" and x.op == "exp" and x.operands[0].op == "-":
        peak = x.operands[0].operands[1]
        if np.broadcast_shapes(peak.shape, total.shape) == total.shape:
            return via_logarithm(total, peak)
    return total


def via_logarithm(total: Node, peak: Node) -> Node:
    """A sum of `exp(x - peak)`, unchanged. Kernels keep it as `peak + log(total)`, and noise runs allow for that."""
    return make("via_logarithm", [total, stop_gradient(peak)], total.shape, total.fmt)


def with_error(x: Node, roundings: float, axes: Sequence[int] = ()) -> Node:
    """x, unchanged. Noise runs add this many roundings of its root mean square along these axes."""
    return make("with_error", [x], x.shape, x.fmt, roundings=roundings, axes=tuple(axes)) if x.is_variable else x


def sum_to(x: Node, shape: Shape) -> Node:
    """Undoes a broadcast."""
    padded = (1,) * (x.ndim - len(shape)) + shape
    return reshape(reduce("sum", x, [axis for axis, size in enumerate(padded) if size == 1]), shape)


def fold(combine: Combine, x: Node, axes: Sequence[int], empty: float) -> Node:
    """Any other reduction, pair by pair."""
    shape = _kept(x.shape, axes)
    if not x.size:
        return full(shape, empty, x.fmt)
    x = reshape(move_axes(x, axes, 0), (x.size // math.prod(shape), math.prod(shape)))
    while half := x.shape[0] // 2:
        x = concatenate([combine(along(x, 0, 0, half), along(x, 0, half, 2 * half)), along(x, 0, 2 * half, None)], 0)
    return reshape(x, shape)


def cumsum(x: Node, axis: int) -> Node:
    return make("cumsum", [x], x.shape, x.fmt, axis=axis)


def scan(combine: Combine, x: Node, axis: int) -> Node:
    """Any other running total, in steps that double."""
    reach = 1
    while reach < x.shape[axis]:
        combined = combine(along(x, axis, None, -reach), along(x, axis, reach, None))
        x, reach = concatenate([along(x, axis, None, reach), combined], axis), 2 * reach
    return x


def reversed_order(x: Node) -> Node:
    return -x if x.fmt.inexact else ~x


def argmax(x: Node, axis: int) -> Node:
    return make("argmax", [x], _kept(x.shape, [axis]), INDEX, axis=axis)


def sort(x: Node, axis: int, *, descending: bool = False) -> tuple[Node, Node]:
    """The values and their indices."""
    key = reversed_order(x) if descending else x
    values = make("sort", [key], x.shape, x.fmt, axis=axis)
    return reversed_order(values) if descending else values, make("argsort", [key], x.shape, INDEX, axis=axis)


def matmul(a: Node, b: Node) -> Node:
    """Of two stacks of matrices."""
    fmt, batch = promoted(a, b), np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return make("matmul", [cast(a, fmt), cast(b, fmt)], (*batch, a.shape[-2], b.shape[-1]), fmt)


def contract(
    a: Node, a_axes: Sequence[Hashable], b: Node, b_axes: Sequence[Hashable], axes: Sequence[Hashable]
) -> Node:
    """Einstein's sum of two arrays, whose axes have labels. Each label is on two of the three arrays, or on all."""
    sizes = dict(zip(a_axes, a.shape, strict=True))
    sizes |= {label: size for label, size in zip(b_axes, b.shape, strict=True) if sizes.get(label, 1) == 1}
    batch, summed = ([label for label in a_axes if label in b_axes and (label in axes) == kept] for kept in (1, 0))
    rows, columns = (
        [label for label in a_axes if label not in b_axes],
        [label for label in b_axes if label not in a_axes],
    )

    def as_matrices(x: Node, labels: Sequence[Hashable], *groups: list[Hashable]) -> Node:
        x = broadcast(x, [sizes[label] for label in labels])
        x = transpose(x, [labels.index(label) for group in groups for label in group])
        return reshape(x, [math.prod(sizes[label] for label in group) for group in groups])

    product = matmul(as_matrices(a, a_axes, batch, rows, summed), as_matrices(b, b_axes, batch, summed, columns))
    labels = [*batch, *rows, *columns]
    return transpose(reshape(product, [sizes[label] for label in labels]), [labels.index(label) for label in axes])


def convolution_part(convolution: Convolution, wanted: int, first: Node, second: Node) -> Node:
    fmt = promoted(first, second)
    operands = cast(first, fmt), cast(second, fmt)
    return make("convolve", operands, convolution.shapes[wanted], fmt, convolution=convolution, wanted=wanted)


def convolve(
    signal: Node, weights: Node, padding: Sequence[Sequence[int]], stride: Sequence[int], dilation: Sequence[int],
    groups: int,
) -> Node:  # fmt: skip
    signal = pad(signal, [(0, 0), (0, 0), *padding])
    axes = zip(signal.shape[2:], weights.shape[2:], stride, dilation, strict=True)
    space = [max((size - (width - 1) * gap - 1) // hop + 1, 0) for size, width, hop, gap in axes]
    shapes = signal.shape, weights.shape, (signal.shape[0], weights.shape[0], *space)
    return convolution_part(Convolution(shapes, tuple(stride), tuple(dilation), groups), RESPONSE, signal, weights)


def fourier(x: Node, axis: int, *, inverse: bool) -> Node:
    """The discrete Fourier transform, with no scaling either way."""
    fmt = promoted(x, 1j)
    return make("fourier", [cast(x, fmt)], x.shape, fmt, axis=axis, inverse=inverse)


def real_from_half_spectrum(x: Node, axis: int, length: int) -> Node:
    """The inverse transform of a real signal's first `length // 2 + 1` frequencies, with no scaling."""
    widths = [(0, length // 2 + 1 - size if at == axis else 0) for at, size in enumerate(x.shape)]
    half = pad(x, widths)
    parts = [half, apply("conj", along(half, axis, (length - 1) // 2, 0, -1))]
    return apply("real", fourier(concatenate(parts, axis), axis, inverse=True))
