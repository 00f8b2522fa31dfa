"""An elementwise op's points within a user's scope: those of the usual sample that lie in it, and more."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from conformance.formats import Array, Format, join
from conformance.inputs import edges
from conformance.inputs.draws import Draws
from conformance.inputs.elementwise import FIXED_STREAM, Sample, first_occurrences
from conformance.inputs.scope import Bounds, bounds, inside, is_empty
from conformance.oracle.elementwise import Quantity
from conformance.results import Check, Scope

# Points that are spread evenly over the range. The other kinds of fill have a part of this.
FILL = 4096
_SEEDED_SHARE = 8


@dataclass(frozen=True)
class _Argument:
    fmt: Format
    ranged: Bounds | None  # None if it takes no values but the usual ones
    usual: Array  # its values in the usual sample that the scope allows, and those near the range's ends

    def ends(self) -> Array:
        if not self.ranged:
            return self.usual[:1]
        ends = [self.ranged.low, self.ranged.high]
        return self.fmt.array(join(*zip(*product(ends, ends), strict=True)) if self.fmt.kind == "complex" else ends)

    def at(self, units: Array, *, by_rank: bool = False) -> Array:
        """The values this far along the range, by size or by rank among the format's. `units` has a row per part."""
        if not self.ranged:
            return np.asarray(self.usual[(units[0] * len(self.usual)).astype(np.intp)])
        fmt, (low, high) = self.fmt.part, self.ranged.window
        if by_rank and fmt.inexact:
            first, last = fmt.ordinal([self.ranged.low, self.ranged.high]).tolist()
            parts = fmt.from_ordinal(np.rint(first * (1 - units) + last * units))
        else:
            parts = low * (1 - units) + high * units
        if not fmt.inexact:
            return np.asarray(np.rint(parts[0]).astype(fmt.dtype))
        return self.fmt.array(join(*parts) if self.fmt.kind == "complex" else parts[0])


def in_scope(usual: Sample, quantity: Quantity, scope: Scope, seed: int) -> Sample:
    """`usual` is the sample that a run without a scope has."""
    op, names = quantity.op, quantity.op.argument_names
    formats = op.argument_formats(quantity.fmt)
    kept = usual.where(inside(scope, names, usual.columns))
    if not any(map(scope.range_of, names)) or is_empty(scope, names, formats):
        return kept
    arguments = [
        _argument(scope, name, fmt, column[: usual.fixed], listed=name in op.choices)
        for name, fmt, column in zip(names, formats, usual.columns, strict=True)
    ]
    if not all(len(argument.usual) for argument in arguments):
        return kept
    count = FILL // op.thinning // (4 if quantity.is_complex else 1)
    ends = [grid.ravel() for grid in np.meshgrid(*(argument.ends() for argument in arguments))]
    with np.errstate(all="ignore"):
        fixed = _joined([*_near_the_ends(arguments), *_fill(arguments, Draws(FIXED_STREAM, 8), count)])
        seeded = _joined(list(_fill(arguments, Draws(seed, 8), count // _SEEDED_SHARE)))
    whole = _merged(kept, ends, fixed, seeded)
    allowed = inside(scope, names, whole.columns)
    if op.within:
        allowed &= replace(quantity, check=Check.FORWARD, wrt=()).holds(op.within, whole.columns)
    return whole.where(allowed)


def _argument(scope: Scope, name: str, fmt: Format, column: Array, *, listed: bool) -> _Argument:
    argument = _Argument(fmt, None, column[inside(scope, [name], [column])])
    if listed or not scope.range_of(name) or not (allowed := bounds(scope, name, fmt)):
        return argument
    argument = replace(argument, ranged=allowed)
    return replace(argument, usual=np.concatenate([argument.ends(), argument.usual]))


def _near_the_ends(arguments: Sequence[_Argument]) -> Iterator[list[Array]]:
    draws = Draws(FIXED_STREAM, 9)
    for subject in arguments:
        if subject.ranged and subject.fmt.kind == "float":
            near = subject.fmt.array(edges.approaches([subject.ranged.low, subject.ranged.high], subject.fmt))
            yield [near if each is subject else each.at(_units(draws, len(near))) for each in arguments]


def _fill(arguments: Sequence[_Argument], draws: Draws, count: int) -> Iterator[list[Array]]:
    yield [argument.at(_units(draws, count)) for argument in arguments]
    yield [argument.at(_units(draws, count // 8), by_rank=True) for argument in arguments]
    if len(arguments) > 1:
        # Each argument's own special values, beside others that are anywhere in their range.
        for subject in arguments:
            yield [
                draws.choice(each.usual, count // 8) if each is subject else each.at(_units(draws, count // 8))
                for each in arguments
            ]
        # Equal and nearly equal arguments, where their ranges are the same.
        shared = _units(draws, count // 8)
        yield [each.at(shared * (1 - np.abs(draws.spread(-60, -4, count // 8)))) for each in arguments]


def _units(draws: Draws, count: int) -> Array:
    return draws.unit(2 * count).reshape(2, count)


def _joined(blocks: Sequence[Sequence[Array]]) -> list[Array]:
    return [np.concatenate(parts) for parts in zip(*blocks, strict=True)]


def _merged(kept: Sample, ends: list[Array], fixed: list[Array], seeded: list[Array]) -> Sample:
    """Each kind of new point follows the usual ones of its kind."""
    usual = [kept.take(index) for index in np.split(np.arange(len(kept)), [kept.edges, kept.fixed])]
    blocks = [block for pair in zip(usual, (ends, fixed, seeded), strict=True) for block in pair]
    sizes, columns = [len(block[0]) for block in blocks], _joined(blocks)
    whole = Sample(tuple(columns), sum(sizes[:2]), sum(sizes[:4]), np.repeat([False, True] * 3, sizes))
    return whole.where(np.isin(np.arange(len(whole)), first_occurrences(columns)))
