"""What the graph's operations mean, as plain loops over arrays of mpmath's numbers. Nothing here uses the graph."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import mpmath
import numpy as np

from conformance.formats import Array

# A context of its own leaves mpmath's global precision alone.
mp = mpmath.MPContext()
mp.prec = 192


def tabulate(shape: Sequence[int], element: Callable[..., Any]) -> Array:
    result = np.empty(shape, object)
    for at in np.ndindex(*shape):
        result[at] = element(*at)
    return result


def each(function: Callable[..., Any], *arrays: Array) -> Array:
    columns = np.broadcast_arrays(*arrays)
    return tabulate(columns[0].shape, lambda *at: function(*(column[at] for column in columns)))


def reduced(function: Callable[[list[Any]], Any], x: Array, *axes: int) -> Array:
    """The axes stay, with a length of 1."""

    def element(*at: int) -> Any:
        return function(list(x[tuple(slice(None) if axis in axes else i for axis, i in enumerate(at))].flat))

    return tabulate([1 if axis in axes else size for axis, size in enumerate(x.shape)], element)


def along(function: Callable[[list[Any], int], Any], x: Array, axis: int, length: int | None = None) -> Array:
    """`function` takes the elements of x along the axis, and the position on it of the result that is wanted."""
    shape = [length if at == axis and length is not None else size for at, size in enumerate(x.shape)]
    return tabulate(shape, lambda *at: function(list(x[(*at[:axis], slice(None), *at[axis + 1 :])]), at[axis]))


def running(function: Callable[[list[Any]], Any], x: Array, axis: int) -> Array:
    return along(lambda values, at: function(values[: at + 1]), x, axis)


def ranking(values: list[Any], *, descending: bool = False) -> list[int]:
    """Equal values keep their order."""
    return sorted(range(len(values)), key=values.__getitem__, reverse=descending)


def variance(values: list[Any], correction: int) -> Any:
    mean = mp.fsum(values) / len(values)
    return mp.fsum(abs(value - mean) ** 2 for value in values) / (len(values) - correction)


def log_sum_exp(values: Sequence[Any]) -> Any:
    return mp.log(mp.fsum(map(mp.exp, values)))


def einstein(subscripts: str, a: Array, b: Array) -> Array:
    """As `np.einsum`. An axis of length 1 broadcasts."""
    left, right, kept = subscripts.replace("->", ",").split(",")
    labelled = list(zip(left + right, a.shape + b.shape, strict=True))
    sizes = dict.fromkeys(left + right, 1) | {label: size for label, size in labelled if size != 1}
    summed = [label for label in sizes if label not in kept]

    def term(*at: int) -> Any:
        place = dict(zip([*kept, *summed], at, strict=True))
        first, second = (
            x[tuple(place[label] % size for label, size in zip(labels, x.shape, strict=True))]
            for x, labels in ((a, left), (b, right))
        )
        return first * second

    inner = list(np.ndindex(*(sizes[label] for label in summed)))
    return tabulate([sizes[label] for label in kept], lambda *at: sum(term(*at, *rest) for rest in inner))


def convolution(
    signal: Array, weights: Array, padding: Sequence[Sequence[int]], stride: Sequence[int], dilation: Sequence[int],
    groups: int,
) -> Array:  # fmt: skip
    """As neural networks have it, with the filter not flipped."""
    signal = padded(signal, [(0, 0), (0, 0), *padding], 0)
    outs, channels, *window = weights.shape
    axes = zip(signal.shape[2:], window, stride, dilation, strict=True)
    space = [len(range(0, size - (width - 1) * gap, hop)) for size, width, hop, gap in axes]

    def element(batch: int, out: int, *at: int) -> Any:
        first_channel, total = out // (outs // groups) * channels, 0
        for channel, *tap in np.ndindex(channels, *window):
            place = [i * hop + t * gap for i, hop, t, gap in zip(at, stride, tap, dilation, strict=True)]
            total += signal[(batch, first_channel + channel, *place)] * weights[(out, channel, *tap)]
        return total

    return tabulate([len(signal), outs, *space], element)


def fourier(x: Array, axis: int, sign: int) -> Array:
    size = x.shape[axis]
    roots = [mp.expjpi(mp.mpf(2 * sign * k) / size) for k in range(size)]
    return along(lambda values, k: sum(value * roots[j * k % size] for j, value in enumerate(values)), x, axis)


def real_signal(half: Array, axis: int, length: int) -> Array:
    """Each frequency stands for its mirror image too, unless it is its own."""

    def element(values: list[Any], at: int) -> Any:
        waves = (value * mp.expjpi(mp.mpf(2 * k * at) / length) for k, value in enumerate(values[: length // 2 + 1]))
        return sum(mp.re(wave) * (1 if 2 * k in (0, length) else 2) for k, wave in enumerate(waves))

    return along(element, half, axis, length)


def padded(x: Array, widths: Sequence[Sequence[int]], value: Any) -> Array:
    """Each axis has a width before, after, and optionally between its elements."""
    sources = []
    for size, (before, after, *between) in zip(x.shape, widths, strict=True):
        spaced = {at * (sum(between) + 1): at for at in range(size)}
        sources.append([spaced.get(at) for at in range(-before, max(spaced, default=-1) + 1 + after)])

    def element(*at: int) -> Any:
        source: tuple[Any, ...] = tuple(axis[i] for axis, i in zip(sources, at, strict=True))
        return value if None in source else x[source]

    return tabulate([len(axis) for axis in sources], element)


def view(flat: Array, shape: Sequence[int], steps: Sequence[int], offset: int) -> Array:
    return tabulate(shape, lambda *at: flat[offset + sum(i * step for i, step in zip(at, steps, strict=True))])


def scattered(combine: Callable[[Any, Any], Any], start: Array, indices: Sequence[Array], values: Array) -> Array:
    """Each value in turn is combined with what is at its index."""
    result, columns = start.copy(), np.broadcast_arrays(*indices)
    values = np.broadcast_to(values, columns[0].shape + start.shape[len(indices) :])
    for at in np.ndindex(*values.shape):
        outer, inner = at[: columns[0].ndim], at[columns[0].ndim :]
        place = (*(column[outer] for column in columns), *inner)
        result[place] = combine(result[place], values[at])
    return result


def written(x: Array, indices: Sequence[Array], values: Array) -> Array:
    return scattered(lambda old, new: new, x, indices, values)


def filled(shape: Sequence[int], value: Any) -> Array:
    return tabulate(shape, lambda *at: value)


def truncated(x: Any) -> Any:
    return mp.sign(x) * mp.floor(abs(x))


def rounded(x: Any, precision: int, emin: int) -> Any:
    """To the nearest number with this many bits, or subnormal below 2**emin. Ties go to the even one."""
    spacing = mp.ldexp(1, max(mp.frexp(x)[1] - 1, emin) + 1 - precision)
    return mp.nint(x / spacing) * spacing


def wrapped(whole: Any, bits: int) -> int:
    """As a signed integer of this width holds it."""
    return int((int(whole) + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1))


def float32_of_bits(bits: int) -> Any:
    """A normal one."""
    return (-1 if bits < 0 else 1) * mp.ldexp(2**23 + bits % 2**23, (bits >> 23) % 256 - 150)


def bessel_k(order: int, x: Any) -> Any:
    """By its power series, since mpmath's own takes a slow limit at whole orders."""
    term, total, k = (x / 2) ** order / math.factorial(order), mp.zero, 0
    digammas = 2 * -mp.euler + order
    while abs(term) > mp.eps:
        total += term * (mp.log(x / 2) - digammas / 2)
        k += 1
        term *= x * x / (4 * k * (k + order))
        digammas += mp.one / k + mp.one / (k + order)
    return 1 / x + total if order else -total
