"""An example's array in another shape, with values of the same kind."""

from collections.abc import Sequence

import numpy as np

from conformance.formats import Array, format_of
from conformance.inputs.draws import Draws

# After so many, the values come round again. It is a prime, which no likely wrong index is off by.
_MOST_DRAWN = 131_071


def stretched(values: Array, shape: Sequence[int]) -> Array:
    """It keeps the first elements of an axis that shrinks, and repeats each of one that grows."""
    changes = enumerate(zip(values.shape, shape, strict=True))
    for axis, (old, new) in sorted(changes, key=lambda change: change[1][1] > change[1][0]):  # shrinking comes first
        if new != old:
            values = values.take(np.arange(new) * min(old, new) // new, axis)
    return values


def redrawn(values: Array, shape: Sequence[int], draws: Draws) -> Array:
    """Repeated elements would hide a wrong index, so an array that grows gets new ones, from the range of its own."""
    fmt, new = format_of(values.dtype), stretched(values, shape)
    if all(after <= before for before, after in zip(values.shape, shape, strict=True)) or fmt.bits <= 8:
        return new
    own = fmt.widen(values.reshape(-1)[:: values.size // _MOST_DRAWN * 2 + 1])
    if not (own := own[np.isfinite(own)]).size:
        return new
    count = min(new.size, _MOST_DRAWN)
    drawn = draws.choice(own, count) * draws.uniform(0.875, 1.125, count)
    drawn = np.clip(drawn, own.min(), own.max()) if fmt.kind == "float" else drawn
    return np.where(np.isfinite(new), np.resize(fmt.array(drawn), new.shape), new)
