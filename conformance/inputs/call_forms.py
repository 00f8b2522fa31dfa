"""The inputs of an elementwise op's other forms of call. They are few, and no seed moves them."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from conformance.formats import Array, Format
from conformance.inputs import edges
from conformance.inputs.draws import Draws

# A whole number of the widest registers, and then a tail for the scalar code.
LENGTH = 67
# Libraries have shortcuts for these, and some have other ones for an `int` than for a `float`.
SCALARS = (0, 1, -1, 2, -2, 3, 0.5, -0.5)
WHOLE_FLOATS = (0.0, 1.0, -1.0, 2.0, 3.0)
FEW_SCALARS = (0, 3, 0.5)

Scalars = tuple[float, ...]  # one for each argument that is not an array


def column(fmt: Format, position: int) -> Array:
    """The format's edges, then ordinary values. Each argument has them in an order of its own."""
    draws = Draws(0, position)
    if fmt.kind == "bool":
        return fmt.array(draws.integers(0, 1, LENGTH))
    if fmt.inexact:
        fixed = edges.float_edges(fmt)
        # Eighths are ties for rounding, and meet the scalars exactly.
        blocks = [draws.integers(-24, 24, LENGTH) / 8, draws.uniform(-10, 10, LENGTH), draws.spread(-8, 11, LENGTH)]
        blocks.append(draws.uniform(0, 1, LENGTH))
    else:
        fixed, (lowest, largest) = edges.integer_edges(fmt), fmt.integer_range
        blocks = [draws.integers(max(lowest, -reach), min(largest, reach), LENGTH) for reach in (8, 2**15)]
    if position:
        fixed = fixed[np.argsort(draws.unit(len(fixed)))]
    return fmt.array(np.concatenate([fixed, np.stack(blocks, axis=1).ravel()])[:LENGTH])


def column_of_digits(fmt: Format, position: int) -> Array:
    """Integers of every decimal length, ties for rounding to tens and to thousands, and numbers next to those."""
    draws, (lowest, largest) = Draws(0, position), fmt.integer_range
    digits = "".join(map(str, draws.integers(1, 9, len(str(largest)))))
    any_length = [int(digits[:length]) for length in range(1, len(digits) + 1)]
    large = largest // 4000 * 2000
    ties = [start + half for start in (0, large) for half in (5, 15, 500, 1500)]
    magnitudes = [0, *ties, *any_length, *(tie + step for tie in ties for step in (-1, 1))]
    values = [sign * size for size in magnitudes for sign in (1, -1) if lowest <= sign * size <= largest]
    return np.resize(np.array(values, fmt.dtype), LENGTH)


def held_by(formats: Sequence[Format], values: Sequence[float]) -> list[Scalars]:
    """Each value that the first format holds. For two formats, each with the next larger one, as bounds are."""
    usable = [value for value in values if all(_holds(fmt, value) for fmt in formats)]
    usable = sorted(usable) if len(formats) > 1 else usable
    return list(zip(*(usable[at:] for at in range(len(formats))), strict=False))


def outside(formats: Sequence[Format], *, few: bool) -> list[Scalars]:
    """Integers that a narrow format does not hold: just past its ends, far past them, and past 32 bits."""
    lowest, largest = formats[0].integer_range
    far = 3 * 2 ** (formats[0].bits - 1) + 5
    values = [-far, far] if few else [-far, lowest - 1, largest + 1, far, 2**32 + 5]
    if len(formats) == 1:
        return [(value,) for value in values]
    return [pair for pair in product([-far, 2, far], repeat=2) if pair[0] < pair[1]]


def bounds(fmt: Format) -> list[tuple[Scalars, int | None]]:
    """A lower and an upper bound, and the position of the one that is left out, if any.

    A library that refuses a bound far outside the dtype may still let one that is just outside wrap around.
    """
    lowest, largest = fmt.integer_range
    far = 2 ** (fmt.bits + 1) + 5
    lower_only = [((low, largest), 2) for low in (2, lowest - 1, lowest - 5, -far)]
    upper_only = [((lowest, high), 1) for high in (2, largest + 1, largest + 5, far)]
    both = [((lowest - 1, 7), None), ((2, largest + 1), None), ((lowest - 1, largest + 1), None)]
    return [*lower_only, *upper_only, *both]


def _holds(fmt: Format, value: float) -> bool:
    return fmt.inexact or (isinstance(value, int) and fmt.integer_range[0] <= value <= fmt.integer_range[1])
