"""Values so near to an array's that a wrong formula makes the same error on them, and rounding another."""

import numpy as np

from conformance.formats import Array, format_of
from conformance.inputs.harder import inner_bounds


def moved(values: Array, size: float, key: tuple[int, ...], bounds: tuple[float, float] | None = None) -> Array:
    """Each element moves by about this share of itself. So does the whole array, or its sums would hardly move."""
    fmt = format_of(values.dtype)
    if fmt.bits <= 8:
        return values
    stream = np.random.default_rng([abs(part) for part in key])
    x = values.astype(np.float32) if fmt.narrow else values
    factors = stream.random(values.shape, np.float32) + (np.float32(stream.random()) - 1)
    with np.errstate(all="ignore"):
        new = x * (1 + (3 * size) * factors)
        new = (np.clip(new, *inner_bounds(bounds, fmt)) if bounds else new).astype(values.dtype)
        is_finite = np.isfinite(new)
    return np.asarray(new if is_finite.all() else np.where(is_finite, new, values))
