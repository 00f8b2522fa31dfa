"""The values that casts are tried on: what is special to either format, and every rounding tie."""

import zlib
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from conformance.formats import FORMATS, Array, Format, join
from conformance.inputs.layouts import ODD_LENGTH
from conformance.inputs.recipes import Recipe, apply, random_stream
from conformance.inputs.scope import bounds, inside, into_scope
from conformance.results import Scope

PADDING = 1024
RANDOM_POINTS = 512
SHAPES = ((), (4,), (2, 3), (2, 0, 4))


def _stream(key: str) -> np.random.RandomState:
    return np.random.RandomState(zlib.crc32(key.encode()))


def random_bits(fmt: Format, count: int, key: str) -> Array:
    """Values with every bit drawn at random, so of every magnitude."""
    octets = _stream(key).randint(0, 2 ** min(fmt.bits, 8), count * fmt.dtype.itemsize, np.uint8)
    return (octets % 2 if fmt.kind == "bool" else octets).view(fmt.dtype)


def edges(fmt: Format) -> Array:
    """A format's extremes and a few ordinary values, the plainest first."""
    if not fmt.inexact:
        least, greatest = fmt.integer_range
        return fmt.array([1, 0, greatest, least, greatest - 1, least + 1, greatest // 2 + 1, max(least, -1)])
    part = fmt.part
    values = [1.5, 0.0, part.largest, -part.largest, -0.0, -1.0, part.tiny, part.least, -part.least, 0.1]
    if part.has_infinity:
        values += [np.inf, -np.inf]
    if part.has_nan:
        values.append(np.nan)
    if fmt.kind == "complex":
        return fmt.array(np.concatenate([join(values, 0.0), join(0.0, values), join(values, values[::-1])]))
    return fmt.array(values)


def _ties(target: Format) -> Array:
    """Midpoints between positive neighbours, up to overflow: all for 16 bits, or a few per binade."""
    last = int(target.ordinal(target.largest))
    if target.bits <= 16:
        ranks = np.arange(last + 1)
    else:
        binade = 2 ** (target.precision - 1)
        starts = np.concatenate([np.arange(0, last + 2, binade), 2 ** np.arange(target.precision)])
        ranks = np.clip(starts[:, None] + [-2, -1, 0, 1, binade // 3, binade // 3 + 1], 0, last).ravel()
    below = target.from_ordinal(ranks)
    return np.asarray(below + target.ulp(below) / 2)


def _floats(source: Format, target: Format) -> Array:
    marks = [np.ldexp(1.0, np.arange(-2, 66)), np.arange(0, 260, 0.5), 2.0 ** np.array([15, 16, 31, 32]) + [[-1], [1]]]
    marks.append(np.ldexp(1.0, np.arange(source.emin - source.precision + 1, source.emax + 1)))
    if target.inexact and target.precision < source.precision:
        marks.append(_ties(target))
    ranks = source.ordinal(np.concatenate(marks, axis=None))
    positive = source.from_ordinal(np.unique(ranks[:, None] + [-1, 0, 1]))
    return np.concatenate([np.concatenate([positive, -positive]).astype(source.dtype), _nans(source)])


def _nans(fmt: Format) -> Array:
    """The least and greatest payloads. Rounded as a number's bits, they give an infinity or a zero."""
    infinity, sign = int(fmt.ordinal(np.inf)), 2 ** (fmt.bits - 1)
    patterns = [infinity + 1, sign - 1, sign + infinity + 1, 2 * sign - 1]
    return np.array(patterns, f"u{fmt.dtype.itemsize}").view(fmt.dtype)


def _integers(source: Format, target: Format) -> Array:
    marks = {2**power for power in range(65)} | set(range(0, 260, 3))
    if target.inexact and target.precision == 53:
        marks |= {(2**53 + odd) << shift for shift in range(11) for odd in (1, 3, 2**53 - 1)}
    elif target.inexact:
        ties = _ties(target)
        marks |= set(map(int, ties[(ties >= 1) & (ties < 2.0**64)].tolist()))
    least, greatest = source.integer_range
    values = {sign * (mark + step) for mark in marks for step in (-1, 0, 1) for sign in (1, -1)}
    return source.array(sorted(value for value in values if least <= value <= greatest))


@lru_cache(maxsize=4)
def _fixed(source: Format, target: Format) -> Array:
    if source.kind == "bool":
        return np.array([False, True])
    if source.bits <= 16:
        return source.every_value()
    return (_floats if source.inexact else _integers)(source, target)


def cast_inputs(source: Format, target: Format, seed: int) -> Array:
    """A 1-d array, padded so that all of it takes the vector path."""
    part, key = source.part, f"{source.name} {target.name} {seed}"
    values = _fixed(part, target.part)
    if part.bits > 16:
        stream = _stream(key)
        if part.inexact:
            ordinary = np.ldexp(stream.uniform(-1, 1, RANDOM_POINTS), stream.randint(-8, 65, RANDOM_POINTS, np.int32))
        else:
            ordinary = random_bits(part, RANDOM_POINTS, f"{key} shifted") >> (
                np.arange(RANDOM_POINTS) % part.bits
            ).astype(part.dtype)
        values = np.concatenate([values, part.array(ordinary), random_bits(part, RANDOM_POINTS, key)])
    if source.kind == "complex":
        wide = part.widen(values)
        with np.errstate(invalid="ignore"):
            values = join(wide, np.roll(wide, len(wide) // 3)).astype(source.dtype)
    values = np.concatenate([edges(source), values])
    return np.resize(values, -(-len(values) // PADDING) * PADDING)


def in_scope(values: Array, fmt: Format, scope: Scope) -> tuple[Array, Array | None]:
    """`cast_inputs` with the scope's ends in front and the others moved into it, and which of them are new."""
    if not (allowed := bounds(scope, "x", fmt)):
        return values, None
    ends = np.array([allowed.low, allowed.high], float if fmt.inexact else fmt.dtype)
    front = np.resize(fmt.array(join(ends, ends) if fmt.kind == "complex" else ends), PADDING)
    added = np.concatenate([np.ones(PADDING, bool), ~inside(scope, ["x"], [values])])
    return np.concatenate([front, into_scope(scope, "x", values)]), added


def short_inputs(source: Format) -> Iterator[Array]:
    """Each shape, each edge in some shape, and a tail after whole registers."""
    values = edges(source)
    for shape in (*SHAPES, (ODD_LENGTH,)):
        size = int(np.prod(shape))
        for start in range(0, len(values), size) if shape == SHAPES[2] else [0]:
            yield np.resize(np.roll(values, -start), size).reshape(shape)


def cotangents(fmt: Format, seed: int) -> Array:
    """Values of `fmt` within the range of every float type of 16 bits or more."""
    stream = _stream(f"cotangents {seed}")
    parts = np.ldexp(stream.uniform(-1, 1, (2, PADDING)), stream.randint(-4, 8, (2, PADDING), np.int32))
    parts[:, 0] = 1, 0
    return fmt.array(join(*parts) if fmt.kind == "complex" else parts[0])


def mixed(fmt: Format, shape: tuple[int, ...], key: str) -> Array:
    """Edges and random bits, shuffled: for ops that must move values without touching them."""
    size = int(np.prod(shape))
    stream = _stream(key)
    special = stream.permutation(edges(fmt))[: size // 2]
    values = np.concatenate([special, random_bits(fmt, size - len(special), key)])
    if fmt.inexact:
        # NaN payloads cannot be written in a reproducer, and no op has to keep them.
        values = fmt.array(fmt.widen(values))
    return np.asarray(values[stream.permutation(size)].reshape(shape))


def permutation(fmt: Format, shape: tuple[int, ...], key: str) -> Array:
    return _stream(key).permutation(int(np.prod(shape))).astype(fmt.dtype).reshape(shape)


def bitcast_targets(source: Format) -> list[Format]:
    """Every other type of the same width, and a narrower and a wider one."""
    others = [f for f in FORMATS.values() if f != source and f.kind in ("int", "float")]
    same = [f for f in others if f.bits == source.bits and (f.kind == "int" or f.bits > 8)]
    return same + [f for f in others if f.name in ("int8", "float32") and f.bits != source.bits]


def quantization_inputs(seed: int) -> dict[str, Recipe]:
    """Arrays of one length. Without a given range, the first two have steps of 1/128 and 1/127."""
    stream = random_stream(zlib.crc32(f"quantize {seed}".encode()) % 10**6)
    return {
        "ties": apply(np.resize, apply(np.arange, -256, 254) / 256, 512),
        "uniform": apply(np.append, stream.then("uniform", -1, 1, 508), [1, -1, 0.5, -0.5]),
        "beyond the range": 40 * stream.then("uniform", -1, 1, 512),
        "positive": stream.then("uniform", 0, 1, 512) / 4,
        "negative": -3 * stream.then("uniform", 0, 1, 512),
    }
