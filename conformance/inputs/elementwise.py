"""The points at which an elementwise op is tried. They follow from the format and the op's formula."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from conformance.formats import Array, Format, join
from conformance.inputs import edges, parameters
from conformance.inputs.draws import Draws
from conformance.inputs.edges import both_signs
from conformance.inputs.landmarks import landmarks
from conformance.oracle.elementwise import Quantity
from conformance.results import Check

# Some point falls in every band 0.1 wide, up to where exp(-x) has left float64.
DENSE_STEP, DENSE_LIMIT = 0.095, 750
QUICK_SHARE = 8
FIXED_STREAM = 2**32  # the stream of the fill that no seed moves

Block = Sequence[ArrayLike]  # a column per argument


class _Moving(list[ArrayLike]):
    """A block that the seed moves."""


@dataclass(frozen=True)
class Sample:
    """Distinct points, by argument. The first `edges` are the format's own, and no seed moves the first `fixed`."""

    columns: tuple[Array, ...]
    edges: int
    fixed: int
    added: Array | None = None  # the points that a run without a range lacks

    def __len__(self) -> int:
        return len(self.columns[0])

    def take(self, index: Array) -> list[Array]:
        return [column[index] for column in self.columns]

    def where(self, keep: Array) -> "Sample":
        added = None if self.added is None else self.added[keep]
        return Sample(tuple(self.take(keep)), int(keep[: self.edges].sum()), int(keep[: self.fixed].sum()), added)

    @property
    def unmoved(self) -> "Sample":
        return self.where(np.arange(len(self)) < self.fixed)

    def thinned(self, share: int) -> "Sample":
        position = np.arange(len(self))
        return self.where((position < self.edges) | (position % share == 0))


def sample(quantity: Quantity, seed: int, *, cache: bool = True) -> Sample:
    """For a derivative, `quantity.wrt` is ignored: all of a check's derivatives share their points."""
    op, fmt = quantity.op, quantity.fmt
    formats = op.argument_formats(fmt)
    if (
        fmt.kind == "float"
        and fmt.bits * len(formats) <= 16
        and quantity.check == Check.FORWARD
        and not op.argument_dtypes
    ):
        values = fmt.every_value()
        blocks: list[Block] = [_cross([edges.core_edges(fmt)] * len(formats)), _cross([values] * len(formats))]
    elif not fmt.inexact:
        blocks = list(_discrete(formats, seed))
    else:
        # A costly formula has a quick filter only for the values of one argument in float32 and below.
        filtered = fmt.bits <= 32 and fmt.kind == "float" and len(formats) == 1 and quantity.check == Check.FORWARD
        blocks = list(_inexact(quantity, seed, 1 if filtered else op.thinning, cache))
    found = _distinct(blocks, formats)
    if op.within:
        found = found.where(replace(quantity, check=Check.FORWARD, wrt=()).holds(op.within, found.columns))
    return found


def _distinct(blocks: list[Block], formats: Sequence[Format]) -> Sample:
    blocks = sorted(blocks, key=lambda block: isinstance(block, _Moving))
    parts = [
        [f.array(f.widen(c) if f.inexact else c) for f, c in zip(formats, np.broadcast_arrays(*b), strict=True)]
        for b in blocks
    ]
    columns = [np.concatenate([np.ravel(part[i]) for part in parts]) for i in range(len(formats))]
    for column, fmt in zip(columns, formats, strict=True):
        if fmt.kind == "float" and fmt.has_nan:
            column[np.isnan(fmt.widen(column))] = np.nan
    first = first_occurrences(columns)
    fixed = sum(part[0].size for part, block in zip(parts, blocks, strict=True) if not isinstance(block, _Moving))
    return Sample(
        tuple(column[first] for column in columns), *np.searchsorted(first, [parts[0][0].size, fixed]).tolist()
    )


def first_occurrences(columns: Sequence[Array]) -> Array:
    """The positions of the points whose bits no earlier point has."""
    rows = np.hstack([column.view(np.uint8).reshape(len(column), column.itemsize) for column in columns])
    # As whole words, which sort several times as fast as rows of bytes.
    width = rows.shape[1]
    words = (rows.view(f"u{width}") if width in (1, 2, 4) else np.pad(rows, [(0, 0), (0, -width % 8)]).view("u8")).T
    order = np.lexsort(words)
    is_first = np.ones(len(order), bool)
    is_first[1:] = np.any([np.diff(word[order]) != 0 for word in words], axis=0)
    return np.sort(order[is_first])


def _cross(columns: Sequence[Array]) -> list[Array]:
    return [grid.ravel() for grid in np.meshgrid(*columns, indexing="ij")]


def _discrete(formats: Sequence[Format], seed: int) -> Iterator[Block]:
    fixed = [edges.integer_edges(fmt) for fmt in formats]
    yield _cross([column[:: len(formats) - 1] if len(formats) > 2 and len(column) > 2 else column for column in fixed])
    yield from _discrete_fill(formats, Draws(FIXED_STREAM, 7), 384)
    yield from map(_Moving, _discrete_fill(formats, Draws(seed), 128))


def _discrete_fill(formats: Sequence[Format], draws: Draws, count: int) -> Iterator[Block]:
    for small in ([], [1], [0, 1, 2]):
        yield [
            draws.integers(0, 1, count) if fmt.kind == "bool"
            else draws.integers(max(fmt.integer_range[0], -20), fmt.bits, count) if position in small
            else draws.patterns(fmt, count) >> draws.integers(0, fmt.bits - 1, count).astype(fmt.dtype) // 2
            for position, fmt in enumerate(formats)
        ]  # fmt: skip


def _inexact(quantity: Quantity, seed: int, thinning: int, cache: bool) -> Iterator[Block]:
    """The first block holds the edges."""
    op, fmt = quantity.op, quantity.fmt
    free = [position for (position,) in op.derivatives(Check.GRAD)]
    if fmt.kind == "complex":
        blocks = _complex_unary(fmt.part, seed) if len(free) == 1 else _complex_pairs(fmt.part, seed)
    else:
        blocks = _real([op.argument_names[at] in op.parameter_arguments for at in free], quantity, seed)
    draws = Draws(FIXED_STREAM, 0)
    for index, block in enumerate(blocks):
        columns = [np.ravel(column)[:: thinning if index else 1] for column in np.broadcast_arrays(*block)]
        whole = _with_discrete_arguments(quantity, columns, draws, every_choice=index == 0)
        yield _Moving(whole) if isinstance(block, _Moving) else whole
    if fmt.kind == "float":
        near = edges.approaches(op.points, fmt, 1 if len(free) == 1 else 4)
        for axis in range(len(free)):
            columns = [near if i == axis else draws.spread(-3, 6, len(near)) for i in range(len(free))]
            yield _with_discrete_arguments(quantity, columns, draws)
        if op.result_format(fmt).inexact and op.accuracy != "exact" and len(op.argument_names) < 3:
            yield from _around_landmarks(quantity, 1 if thinning == 1 and len(free) == 1 else 4, cache)


def _real(is_parameter: Sequence[bool], quantity: Quantity, seed: int) -> list[Block]:
    fmt, arity, fixed = quantity.fmt, len(is_parameter), Draws(FIXED_STREAM, 10)
    if arity < 3:
        blocks = (_real_unary if arity == 1 else _real_pairs)(fmt, seed)
    else:
        blocks = (
            [parameters.edges_in_turn(is_parameter, fmt, fixed)]
            if any(is_parameter)
            else _real_tuples(arity, fmt, seed)
        )
    if not any(is_parameter):
        return blocks
    # A slope by a parameter is a difference, and so is its slope by each of the others.
    count = 512 if quantity.check == Check.FORWARD or arity < 3 else 128
    moved = map(_Moving, parameters.fill(is_parameter, fmt, Draws(seed, 10), count // 8))
    return [*blocks, *parameters.fill(is_parameter, fmt, fixed, count), *moved]


def _around_landmarks(quantity: Quantity, stride: int, cache: bool) -> Iterator[Block]:
    op, fmt = quantity.op, quantity.fmt
    subjects = [Quantity(op, fmt)]
    if quantity.check != Check.FORWARD and len(op.argument_names) == 1:
        # Forward and reverse mode share their formula, and so their references.
        check = Check.GRAD2 if len(quantity.wrt) == 2 else Check.GRAD
        subjects += [Quantity(op, fmt, check, wrt) for wrt in op.derivatives(check)]
    for subject in subjects:
        *columns, axes = landmarks(subject, cache=cache)
        for *point, axis in zip(*columns, axes, strict=True):
            yield [edges.approaches(value, fmt, stride) if i == axis else value for i, value in enumerate(point)]


def _with_discrete_arguments(
    quantity: Quantity, columns: list[Array], draws: Draws, *, every_choice: bool = False
) -> Block:
    op, fmt = quantity.op, quantity.fmt
    for position, name in enumerate(op.argument_names):
        if name not in op.argument_dtypes:
            continue
        # An integer beside a float is an exponent, unless the table lists its values.
        reach = fmt.emax - fmt.emin + fmt.precision
        exponents = [0, 1, fmt.precision, fmt.emax, fmt.emax + 1, fmt.precision - fmt.emin, reach, 2**31 - 1]
        listed = op.choices.get(name) or ((0, 1) if op.argument_dtypes[name] == "bool" else ())
        count = len(columns[0])
        if every_choice:
            values = np.array(listed or [*both_signs(exponents), -(2**31)])
            columns, chosen = [np.tile(column, len(values)) for column in columns], np.repeat(values, count)
        elif listed:
            chosen = draws.choice(listed, count)
        else:
            chosen = draws.integers(-reach, reach, count) // draws.choice([1, 1, 8], count)
        columns.insert(position, chosen)
    return columns


@lru_cache(8)
def _real_unary(fmt: Format, seed: int) -> list[Block]:
    fixed, moving = Draws(FIXED_STREAM, 1), Draws(seed)
    binades = np.arange(fmt.emin - fmt.precision + 1, fmt.emax + 1)
    central = binades[np.abs(binades) <= 70]
    wide = fmt.precision == 53
    exponents = np.concatenate([binades[::3] if wide else np.repeat(binades, 3), np.repeat(central, 3)])
    columns = [
        edges.float_edges(fmt),
        edges.approaches(both_signs([1.0]), fmt, 2),
        edges.neighbours(edges.float_edges(fmt)[:-1], fmt),
        edges.rounding_ties(fmt),
        edges.quarter_turns(fmt),
        both_signs(np.ldexp(1.0, central)),
        fixed.within(exponents),
        -fixed.within(exponents),
        (np.arange(-DENSE_LIMIT / DENSE_STEP, DENSE_LIMIT / DENSE_STEP + 1) + 0.6180339887) * DENSE_STEP,
        fixed.uniform(-1, 1, 512),
        fixed.uniform(-10, 10, 1024),
    ]
    moved = [
        moving.uniform(-1, 1, 512),
        moving.uniform(-20, 20, 512),
        moving.spread(-12, 12, 512),
        moving.anywhere(fmt, 256),
    ]
    return [*([column] for column in columns), *(_Moving([column]) for column in moved)]


def _pair_fill(fmt: Format, draws: Draws, count: int) -> Iterator[Block]:
    def sizes() -> Array:
        return np.where(draws.integers(0, 1, count), draws.anywhere(fmt, count), draws.spread(-12, 12, count))

    yield draws.anywhere(fmt, count), draws.anywhere(fmt, count)
    yield draws.spread(-14, 14, 2 * count), draws.spread(-14, 14, 2 * count)
    yield draws.uniform(-10, 10, count), draws.uniform(-10, 10, count)
    yield draws.uniform(0, 4, count), draws.uniform(0, 4, count)
    x = sizes()
    yield x, x * draws.spread(-3, 2, count)
    # Near-equal and opposite pairs.
    x, closeness = (
        fmt.round(sizes()),
        draws.spread(-fmt.precision - 1, -1, count) * draws.integers(0, 7, count).clip(0, 1),
    )
    yield x, x * (1 + closeness) * draws.signs(count)
    # One is about the other's last digit, which makes sums tie.
    x = fmt.round(sizes())
    yield x, fmt.ulp(x) * draws.choice(both_signs([0.25, 0.5, 0.5 + fmt.eps, 0.5 - fmt.eps / 2, 1.5]), count)
    # Quotients at and beside integers.
    y = fmt.round(draws.spread(-8, 8, count))
    yield y * np.rint(draws.spread(0, fmt.precision + 1, count) / draws.choice([1, 64, 4096], count)), y
    x, y = draws.uniform(-DENSE_LIMIT, DENSE_LIMIT, count), draws.uniform(-DENSE_LIMIT, DENSE_LIMIT, count)
    yield x, np.where(draws.integers(0, 1, count), y, x + y / 20)
    for other in (sizes(), draws.uniform(-2, 2, count)):
        whole, swap = draws.integers(-24, 24, count) / 2, draws.integers(0, 3, count) == 0
        yield np.where(swap, whole, other), np.where(swap, other, whole)
    # A first argument near 1 leaves room for a huge second one.
    offset = draws.spread(-fmt.precision, -2, count // 2)
    yield 1 + offset, draws.spread(-4, 5, count // 2) / offset


@lru_cache(8)
def _real_pairs(fmt: Format, seed: int) -> list[Block]:
    with np.errstate(all="ignore"):
        fills = [*_pair_fill(fmt, Draws(FIXED_STREAM, 2), 384), *map(_Moving, _pair_fill(fmt, Draws(seed), 96))]
    return [_cross([edges.float_edges(fmt)] * 2), *fills]


@lru_cache(8)
def _real_tuples(arity: int, fmt: Format, seed: int) -> list[Block]:
    fixed, moving = Draws(FIXED_STREAM, 3), Draws(seed)
    return [
        _cross([edges.core_edges(fmt)] * arity),
        [fixed.anywhere(fmt, 512) for _ in range(arity)],
        [fixed.integers(-4, 4, 512) / 2 for _ in range(arity)],
        [fixed.uniform(-10, 10, 512) for _ in range(arity)],
        _Moving(moving.uniform(-10, 10, 512) for _ in range(arity)),
    ]


def _complex_fill(fmt: Format, draws: Draws, count: int) -> Iterator[Array]:
    def either_way(a: Array, b: Array) -> Array:
        swap = draws.integers(0, 1, len(a))
        return join(np.where(swap, b, a), np.where(swap, a, b))

    yield join(draws.uniform(-4, 4, 2 * count), draws.uniform(-4, 4, 2 * count))
    yield join(draws.spread(-12, 12, count), draws.spread(-12, 12, count))
    yield join(draws.anywhere(fmt, count), draws.anywhere(fmt, count))
    for size in (draws.anywhere(fmt, count), draws.spread(max(-80, fmt.emin), 0, count)):
        yield join(size, size * draws.spread(-3, 1, count))
    yield either_way(
        draws.uniform(-DENSE_LIMIT, DENSE_LIMIT, count) / draws.choice([1, 8], count), draws.uniform(-4, 4, count)
    )
    # Both sides of any cut along an axis: on it by a signed zero, and just off it.
    along = np.concatenate([draws.spread(-4, 4, count), draws.anywhere(fmt, count // 4)])
    yield either_way(along, 0.0 * draws.signs(len(along)))
    yield either_way(along, along * draws.spread(-3 * fmt.precision, -6, len(along)))
    # The unit circle, and the same around -1.
    t = draws.spread(-fmt.precision, 6, count) * draws.choice([1.0, 2.0 ** (fmt.precision - 6)], count)
    yield join((1 - t * t) / (1 + t * t), 2 * t / (1 + t * t))
    yield join(-2 * t * t / (1 + t * t), 2 * t / (1 + t * t))[: count // 2]
    # Branch points and poles lie at 1, at multiples of pi/2, or at these times i.
    centre = draws.choice(both_signs([1.0, 1.0, 1.0, np.pi / 2, np.pi]), count)
    offsets = [draws.spread(-fmt.precision - 4, -1, count) for _ in range(2)]
    yield either_way(centre + offsets[0], offsets[1])


@lru_cache(4)
def _complex_unary(fmt: Format, seed: int) -> list[Block]:
    sizes = [0.0, fmt.least, np.sqrt(fmt.tiny), 0.5, 1.0, 2.0, np.sqrt(fmt.largest), fmt.largest, np.inf]
    # Where exp overflows, though the halves in sinh and cosh or a small cosine may yet bring it back.
    overflow = (fmt.emax + 1) * 0.6931471805599453 + np.array([-0.3, 0.2, 0.6, 1.5])
    with np.errstate(all="ignore"):
        fills = list(_complex_fill(fmt, Draws(FIXED_STREAM, 4), 192))
        moved = [_Moving([z]) for z in _complex_fill(fmt, Draws(seed), 48)]
    a, b = _cross([both_signs(overflow), np.array([0.0, 0.8, -1.5, 3.0])])
    corners = join(*_cross([np.append(both_signs(sizes), np.nan)] * 2))
    return [*([z] for z in (corners, join(a, b), join(b, a), *fills)), *moved]


@lru_cache(4)
def _complex_pairs(fmt: Format, seed: int) -> list[Block]:
    corners = np.array(
        [0, 1, -1, 2, 0.5, 1j, complex(-1, -0.0), 1 + 1j, -2 + 3j, complex(np.inf, 1), complex(1, np.nan)]
    )
    extremes = np.outer([fmt.least, np.sqrt(fmt.tiny) / 4, np.sqrt(fmt.largest), fmt.largest], [1, 1 - 0.5j]).ravel()
    blocks: list[Block] = [_cross([np.concatenate([corners, extremes])] * 2)]
    for kind, draws, count in ((list, Draws(FIXED_STREAM, 5), 64), (_Moving, Draws(seed), 16)):
        with np.errstate(all="ignore"):
            z = np.concatenate([*_complex_fill(fmt, draws, count)])
            ordinary = [join(draws.uniform(-4, 4, len(z)), draws.uniform(-4, 4, len(z))) for _ in range(2)]
            pairs = [(z, ordinary[0]), (ordinary[1][::2], z[::2]), (z[::2], draws.choice(z, len(z))[::2])]
            pairs += [(z[::4], np.conj(z[::4])), (z[1::4], draws.integers(-8, 8, len(z[1::4])) / 2)]
            blocks += map(kind, pairs)
    return blocks


def cotangents(fmt: Format, count: int) -> Array:
    """Of either sign and never 1, so that one that is ignored, squared or not conjugated shows."""
    draws = Draws(FIXED_STREAM, 6)
    real, imag = draws.spread(-1, 0, count), draws.spread(-1, 0, count)
    return fmt.array(join(real, imag) if fmt.kind == "complex" else real)
