"""Harder inputs, made from a user's example so that its shapes and structure stay."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from conformance.formats import Array, Format, format_of
from conformance.inputs.draws import Draws

EXAMPLE, ONE_SIGN, ZERO_ROWS = "the example", "all of one sign", "some rows zero"

Change = Callable[[Array, Format, Draws], Array]


@dataclass(frozen=True)
class Variant:
    label: str
    # A kernel may lose some accuracy on a hard input, as long as the result is still of use.
    is_hard: bool = False
    changed: Mapping[int, Array] = field(default_factory=dict)  # by the array's position


@dataclass(frozen=True)
class Varied:
    position: int
    name: str
    values: Array
    bounds: tuple[float, float] | None = None


def _deviation(x: Array) -> float:
    finite = x[np.isfinite(x)]
    return (
        (float(finite.std(dtype=np.result_type(x, float)).real) or float(np.abs(finite).max())) or 1.0
        if finite.size
        else 1.0
    )


def _times(factor: float) -> Change:
    return lambda x, fmt, draws: x * factor


def _with_mean(deviations: float) -> Change:
    return lambda x, fmt, draws: x + x.dtype.type(deviations * _deviation(x) - np.mean(x, where=np.isfinite(x)))


def _one_sign(x: Array, fmt: Format, draws: Draws) -> Array:
    return np.abs(x).astype(x.dtype) if fmt.kind == "float" else x


def _zero_rows(x: Array, fmt: Format, draws: Draws) -> Array:
    rows = x.reshape(-1, x.shape[-1] if x.ndim > 1 else 1).copy()
    if len(rows) > 1:
        rows[min(3, len(rows) - 1) :: 7] = 0
    return rows.reshape(x.shape)


def _ramp(x: Array, fmt: Format, draws: Draws) -> Array:
    if not x.ndim or x.shape[-1] == 1:
        return x
    # The square of a line: it spends more of the row at the small end, and is the same on every machine.
    return np.asarray(x * np.square(np.linspace(2, 0.2, x.shape[-1])).astype(x.dtype))


def _outliers(x: Array, fmt: Format, draws: Draws) -> Array:
    flat = x.flatten()
    flat[draws.integers(0, x.size - 1, max(x.size // 100, 1))] *= 30
    return flat.reshape(x.shape)


def _uneven(x: Array, fmt: Format, draws: Draws) -> Array:
    """Weights that start as ones or zeros would hide a wrong index."""
    if x.size < 2 or np.any(x != x.flat[0]):
        return x
    steps = draws.uniform(-0.5, 0.5, x.size).reshape(x.shape).astype(x.dtype)
    return np.asarray(x * (1 + steps) if x.flat[0] else steps)


def _both_signs(x: Array, fmt: Format, draws: Draws) -> Array:
    return _with_mean(0)(x, fmt, draws) if fmt.kind == "float" and x.min() >= 0 and x.min() < x.max() else x


_TOGETHER: dict[str, tuple[Change, bool]] = {
    ONE_SIGN: (_one_sign, False),
    ZERO_ROWS: (_zero_rows, False),
    "a ramp along the last axis": (_ramp, False),
    "constant arrays made uneven": (_uneven, False),
    "positive arrays centred": (_both_signs, True),
    "1% of outliers": (_outliers, True),
}


def _one_at_a_time(fmt: Format) -> dict[str, tuple[Change, bool]]:
    large = 16 if fmt.narrow else 1024
    return {
        "times 2^-10": (_times(2.0**-10), False),
        "times 32": (_times(32), True),
        "times 256": (_times(256), True),
        f"with a mean of {large} deviations": (_with_mean(large), True),
        "with a mean of -128 deviations": (_with_mean(-128), True),
    }


def _changed(label: str, change: Change, arrays: Sequence[Varied], seed: int) -> dict[int, Array]:
    """Without the arrays that stay the same, or that would overflow."""
    found = {}
    for array in arrays:
        fmt = format_of(array.values.dtype)
        x = array.values.astype(np.float32) if fmt.narrow else array.values
        with np.errstate(all="ignore"):
            new = change(x, fmt, Draws(seed, array.position, *label.encode())) if x.size else x
            if new is x:
                continue
            new = np.clip(new, *inner_bounds(array.bounds, fmt)) if array.bounds else new
            finite = np.isfinite(x)
            if np.all(np.abs(new) <= fmt.largest, where=finite):
                new = (new if finite.all() else np.where(finite, new, x)).astype(fmt.dtype)
                if new.tobytes() != array.values.tobytes():
                    found[array.position] = np.asarray(new)
    return found


def inner_bounds(bounds: tuple[float, float], fmt: Format) -> tuple[float, float]:
    """The dtype's outermost values between them."""
    low, high = (float(np.clip(end, -fmt.largest, fmt.largest)) for end in bounds)
    steps = int(fmt.round(low) < low), -int(fmt.round(high) > high)
    inner = (float(fmt.from_ordinal(fmt.ordinal(end) + step)) for end, step in zip((low, high), steps, strict=True))
    return next(inner), next(inner)


def variants(arrays: Sequence[Varied], seed: int, *, has_cotangents: bool) -> Iterator[Variant]:
    """The ordinary ones come first."""
    plans = [(label, change, is_hard, arrays) for label, (change, is_hard) in _TOGETHER.items()]
    for array in arrays:
        changes = _one_at_a_time(format_of(array.values.dtype)).items()
        plans += [(f"{array.name} {label}", change, is_hard, [array]) for label, (change, is_hard) in changes]
    for label, change, is_hard, chosen in sorted(plans, key=lambda plan: plan[2]):
        changed = _changed(label, change, chosen, seed)
        if changed or (label == ONE_SIGN and has_cotangents and arrays):
            yield Variant(label, is_hard, changed)


def slightly_scaled(values: Array, bounds: tuple[float, float] | None = None) -> Array:
    """Much the same values, which round in other ways."""
    return _changed("", _times(0.84), [Varied(0, "", values, bounds)], 0).get(0, values)


def cotangent(shape: tuple[int, ...], fmt: Format, seed: int, position: int) -> Array:
    """Of either sign, and never near zero, where it would hide an error."""
    draws, size = Draws(seed, position), int(np.prod(shape))
    real, *imag = (draws.uniform(-1.5, 1.5, size) for _ in range(1 + (fmt.kind == "complex")))
    real += np.copysign(0.25, real)
    return np.asarray(real + 1j * imag[0] if imag else real).astype(fmt.dtype).reshape(shape)
