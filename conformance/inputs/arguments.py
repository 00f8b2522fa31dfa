"""The arguments of an array formula: values by lane, matrices, indices and masks."""

import math
import zlib
from collections.abc import Callable

import numpy as np

from conformance.catalog.fill_names import DISCRETE_FILLS, MATRIX_FILLS
from conformance.formats import FLOAT64, FORMATS, Format
from conformance.inputs.fills import INTEGER_FILLS, Draw, shaped
from conformance.inputs.recipes import Recipe, apply, let, literal, power_of_two, random_stream, where

Shape = tuple[int, ...]
IGNORED = -100


def argument(name: str, fmt: Format, shape: Shape, key: str, *, below: int = 1, hermitian: bool = False) -> Recipe:
    if name in DISCRETE_FILLS:
        return _discrete(name, shape, key, below).then("astype", fmt).then("reshape", shape)
    if not fmt.inexact and name not in INTEGER_FILLS:
        name = INTEGER_FILLS[0]
    is_matrix = name in MATRIX_FILLS and len(shape) > 1
    values = _matrix(name, fmt, shape, key).rounded(fmt) if is_matrix else shaped(_by_lane(name), fmt, shape, key)
    return let(values, lambda a: _hermitian(a).then("astype", fmt)) if hermitian else values


def _by_lane(name: str) -> str:
    return "uniform" if name in MATRIX_FILLS else name


def _hermitian(a: Recipe) -> Recipe:
    below = apply(np.tril, a, -1)
    return below + below.then("conj").then("swapaxes", -1, -2) + apply(np.real, apply(np.tril, apply(np.triu, a)))


def _discrete(name: str, shape: Shape, key: str, below: int) -> Recipe:
    d = Draw(FLOAT64, math.prod(shape[:-1]), shape[-1] if shape else 1, f"{name} {shape} {key}")
    if name == "group sizes":
        # Every third group is empty, and the last takes what is left.
        sizes = d.integers(1, max(below // max(d.n, 1), 1)).build() * (np.arange(d.n) % 3 != 1)
        ends = np.minimum(sizes.cumsum(axis=1), below)
        ends[:, -1:] = below
        return literal(np.diff(ends, prepend=0).astype(np.int64))
    makers: dict[str, Callable[[], Recipe]] = {
        "indices": lambda: d.integers(0, max(below - 1, 0)),
        "one index": lambda: apply(np.full, d.shape, below // 2),
        "ignored": lambda: where((d.position % 3).equals(1), IGNORED, d.integers(0, max(below - 1, 0))),
        # The first element is always kept, so that a causal mask on top leaves no row empty.
        "mask": lambda: (d.unit() < 0.6) | d.position.equals(0),
        "empty rows": lambda: ((d.unit() < 0.6) | d.position.equals(0)) & (d.lane % 3 < 2),
    }
    return makers[name]()


def _matrix(name: str, fmt: Format, shape: Shape, key: str) -> Recipe:
    """Sums here are exact, so they are the same on every machine."""
    (m, n), stream = shape[-2:], random_stream(zlib.crc32(f"{name} {shape} {key}".encode()) % 10**6)
    eye, wide = apply(np.eye, m, n), FORMATS["complex128"] if fmt.kind == "complex" else FLOAT64
    if name == "singular":
        whole = stream.then("randint", -4, 5, shape)
        # The last row and column repeat the first, twice as large.
        rows, columns = (np.arange(size) % max(size - 1, 1) for size in (m, n))
        twice = [apply(np.array, [1] * (size - 1) + [2 * (size > 1)]) for size in (m, n)]
        repeated = whole.then("take", rows.tolist(), -2).then("take", columns.tolist(), -1)
        return repeated * twice[0].as_column() * twice[1]
    if name == "graded":
        return _graded(fmt, shape, stream)
    noise = shaped("uniform", wide, shape, f"{name} {key}")
    if name == "skew":
        # Their exponentials are rotations, of size 1 at any norm. The norms fill seven binades.
        sizes = apply(np.ldexp, 1.0, apply(np.arange, math.prod(shape[:-2])) % 7).then("reshape", (*shape[:-2], 1, 1))
        return let(noise, lambda u: (u - u.then("conj").then("swapaxes", -1, -2) if m == n else u) * sizes)
    if name == "well conditioned":
        # Off the diagonal, so that elimination must pivot.
        return noise + 2 * math.ceil(math.sqrt(n)) * apply(np.roll, eye, 1, 0)
    return noise + (2 * n * eye if name == "definite" else -2 * eye)


def _graded(fmt: Format, shape: Shape, stream: Recipe) -> Recipe:
    """`H D H` for a multiple H of a reflection. The condition number is 2 to the power of half the precision."""
    size, (m, n) = max(shape[-2:]), shape[-2:]
    bits = [-(at * (fmt.part.precision // 2) // max(size - 1, 1)) for at in range(size)]

    def of_vector(v: Recipe) -> Recipe:
        length = (v * v).then("sum", -2).then("reshape", (*shape[:-2], 1, 1))
        reflection = length * apply(np.eye, size) - 2 * v * v.then("swapaxes", -1, -2)
        return let(reflection, lambda h: apply(np.matmul, h * apply(np.ldexp, 1.0, bits), h))

    square = let(stream.then("randint", 1, 4, (*shape[:-2], size, 1)), of_vector)
    # The factor fills every bit. With few bits, even an unstable algorithm would be exact.
    square = square * (0.7 * power_of_two(-2 * size.bit_length() - 4))
    return square if m == n else square.then("take", list(range(m)), -2).then("take", list(range(n)), -1)
