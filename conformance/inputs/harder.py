"""Harder inputs, made from a user's example so that its shapes and structure stay."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

import numpy as np

from conformance.formats import Array, Format, format_of
from conformance.inputs.draws import Draws

EXAMPLE, ONE_SIGN = "the example", "all of one sign"
ONE_NAN = "with one NaN"
# How to leave a kind of call out. Each ends a sentence.
VALUES, LAYOUTS = "with vary= or ranges= (--vary, --range)", "with layouts=False (--no-layouts)"
SHAPES = "with shapes=False (--no-shapes)"

Option = bool | int | float | str  # an argument that is no array
Change = Callable[[Array, Format, Draws], Array]


class Cotangents(Enum):
    """By the label of the inputs that have them."""

    USUAL = EXAMPLE
    POSITIVE = ONE_SIGN  # errors no longer cancel in their sums
    # A loss has only one, whose sign is left to chance, and a masked token's is zero.
    OTHER = "cotangents of the other sign, with some rows zero"
    EXPANDED = "cotangents that are expanded from one value"  # as `sum().backward()` gives them

    def of(self, usual: Array) -> Array:
        fmt = format_of(usual.dtype)
        if self is Cotangents.EXPANDED:
            return np.ones_like(usual)
        if self is Cotangents.OTHER and usual.size:
            return fmt.array(_zero_rows(-fmt.widen(usual), fmt, Draws(0)))
        return np.abs(usual).astype(usual.dtype) if self is Cotangents.POSITIVE else usual


@dataclass(frozen=True)
class Variant:
    """One set of inputs, as a change of the example. Its label is for people, and for a baseline's regions."""

    label: str
    # A kernel may lose some accuracy on a hard input, as long as the result is still of use.
    is_hard: bool = False
    changed: Mapping[int, Array] = field(default_factory=dict)  # by the array's position
    spreads: bool = False  # it moves values apart, which saturates functions such as `softmax`
    # The same change by a share of its strength, if it has one.
    milder: "Callable[[float], Variant] | None" = None
    cotangents: Cotangents = Cotangents.USUAL
    is_example: bool = False
    has_ties: bool = False  # some rows are all zeros
    shrinks: bool = False  # it is hard because its values are small
    breaks: str = ""  # a property that the example plainly has and it lacks, as in "g is negative"
    leaves: str = ""  # a range that the example may have by chance
    since: int = 1  # the revision that first tried it
    settings: Mapping[str, Option] = field(default_factory=dict)  # other arguments than arrays, by name
    may_be_refused: bool = False  # by raising
    has_nan: bool = False  # it is judged by where that comes out
    has_usual_values: bool = False  # it has other sizes, options or integers, and floats like the example's
    is_local: bool = False  # it matters which elements have which values, so it cannot be cut into tiles
    leave_out: str = VALUES

    @property
    def is_resized(self) -> bool:
        return self.leave_out == SHAPES

    @classmethod
    def saved(cls, label: str, is_hard: bool, changed: Mapping[int, Array], **traits: Any) -> "Variant":
        """A file of saved inputs tells the rest only by its label."""
        cotangents = next((each for each in Cotangents if each.value == label), Cotangents.USUAL)
        traits |= {"is_example": label == EXAMPLE, "has_nan": label.endswith(ONE_NAN)}
        return cls(label, is_hard, changed, cotangents=cotangents, **traits)


THE_EXAMPLE = Variant(EXAMPLE, is_example=True)


@dataclass(frozen=True)
class Varied:
    position: int
    name: str
    values: Array
    bounds: tuple[float, float] | None = None


Generator = Callable[[Sequence[Varied], int], Iterable[Variant]]  # of the arrays to vary, and the seed


def _deviation(x: Array) -> float:
    finite = x[np.isfinite(x)]
    return (
        (float(finite.std(dtype=np.result_type(x, float)).real) or float(np.abs(finite).max())) or 1.0
        if finite.size
        else 1.0
    )


def _mean(x: Array) -> complex:
    finite = x[np.isfinite(x)]
    return finite.mean().item() if finite.size else 0.0


def _times(factor: float) -> Change:
    return lambda x, fmt, draws: x * factor


def _plus(offset: float) -> Change:
    return lambda x, fmt, draws: x + x.dtype.type(offset)


def _with_mean(deviations: float) -> Change:
    return lambda x, fmt, draws: x + x.dtype.type(deviations * _deviation(x) - _mean(x))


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


def _ramp_down(x: Array, fmt: Format, draws: Draws) -> Array:
    """Rows that are all alike would hide one row's statistics being used for another."""
    if x.ndim < 2 or x.size == x.shape[-1]:
        return x
    return _ramp(x.reshape(-1, x.shape[-1]).T, fmt, draws).T.reshape(x.shape)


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


def _scaled(array: Varied, factor: float, seed: int) -> Variant:
    label = "times 2^-10" if factor == 2.0**-10 else f"times {factor:g}"
    return Variant(
        f"{array.name} {label}", factor > 1, _changed(label, _times(factor), [array], seed), factor > 1,
        lambda share: _scaled(array, float(f"{factor**share:.2g}"), seed),
    )  # fmt: skip


def _shifted(arrays: Sequence[Varied], deviations: float, seed: int) -> Variant:
    label = f"{' and '.join(array.name for array in arrays)} with a mean of {deviations:g} deviations"
    change = _with_mean(deviations)
    if len(arrays) > 1:
        mean = deviations * min(_deviation(format_of(x.values.dtype).widen(x.values)) for x in arrays)
        change = _plus(mean)
    return Variant(
        label, True, _changed(label, change, arrays, seed), False,
        lambda share: _shifted(arrays, math.copysign(float(f"{abs(deviations) ** share:.2g}"), deviations), seed),
    )  # fmt: skip


def _large_mean(array: Varied) -> int:
    return 16 if format_of(array.values.dtype).narrow else 1024


def _together(label: str, change: Change, **traits: Any) -> Generator:
    """One change, to all the arrays at once."""

    def generator(arrays: Sequence[Varied], seed: int) -> Iterator[Variant]:
        if arrays:
            yield Variant(label, changed=_changed(label, change, arrays, seed), **traits)

    return generator


def _each_small(arrays: Sequence[Varied], seed: int) -> Iterator[Variant]:
    return (_scaled(array, 2.0**-10, seed) for array in arrays)


def _each_large(arrays: Sequence[Varied], seed: int) -> Iterator[Variant]:
    for array in arrays:
        yield from (_scaled(array, factor, seed) for factor in (32, 256))
        yield from (_shifted([array], deviations, seed) for deviations in (_large_mean(array), -128))


def _all_small(arrays: Sequence[Varied], seed: int) -> Iterator[Variant]:
    """A sum of arrays is small only if all are. It counts as hard, as their products may underflow."""
    if len(changed := _changed(label := "every array times 2^-10", _times(2.0**-10), arrays, seed)) > 1:
        yield Variant(label, True, changed, shrinks=True)


def _opposed(arrays: Sequence[Varied], seed: int) -> Iterator[Variant]:
    """Their products are then all very negative, as attention's scores may be."""
    if len(pair := [x for x in arrays if x.values.ndim > 1][:2]) == 2:
        label = f"{pair[0].name} and {pair[1].name} large in opposite directions"
        up, down = (_changed(label, _with_mean(mean), [x], seed) for x, mean in zip(pair, (64, -64), strict=True))
        yield Variant(label, True, up | down if up and down else {}, since=4)


def _all_zero(arrays: Sequence[Varied], seed: int) -> Iterator[Variant]:
    """Where no array has several rows, this is the only way to have a row of zeros."""
    if not any(x.values.ndim > 1 and x.values.size > x.values.shape[-1] for x in arrays):
        changed = _changed(label := "every array zero", lambda x, fmt, draws: np.zeros_like(x), arrays, seed)
        yield Variant(label, True, changed, has_ties=True, shrinks=True, since=4)


def _turned(x: Array, fmt: Format, draws: Draws) -> Array:
    """Complex values that are all real would hide a missing conjugate."""
    if fmt.kind != "complex" or x.imag.any():
        return x
    return np.asarray(x * (1 + 1j * draws.uniform(-1, 1, x.size).reshape(x.shape))).astype(x.dtype)


def _each_in_the_tail(arrays: Sequence[Varied], seed: int) -> Iterator[Variant]:
    """Where a function such as `softplus` is tiny, but has not yet underflowed."""
    return (replace(_shifted([array], -16, seed), since=4) for array in arrays)


def _further_shifts(arrays: Sequence[Varied], seed: int) -> Iterator[Variant]:
    """Into the tails of functions such as `sigmoid`, and all arrays by the same amount."""
    shifts = [([x], mean) for x in arrays if not format_of(x.values.dtype).narrow for mean in (6, -6, 16)]
    shifts += [(list(arrays), min(map(_large_mean, arrays)))] if len(arrays) > 1 else []
    return (_shifted(chosen, mean, seed) for chosen, mean in shifts)


# The ordinary ones come first. A variant that changes nothing is left out.
_FOR_BOTH: tuple[Generator, ...] = (
    _together(ONE_SIGN, _one_sign, cotangents=Cotangents.POSITIVE),
    _together("some rows zero", _zero_rows, has_ties=True),
    _together("a ramp along the last axis", _ramp, spreads=True),
    _together("a ramp down the rows", _ramp_down, spreads=True),
    _together("constant arrays made uneven", _uneven, is_local=True),
    _each_small,
    _together("positive arrays centred", _both_signs, is_hard=True),
    _together("1% of outliers", _outliers, is_hard=True, spreads=True),
    _each_large,
    _each_in_the_tail,
    _all_zero,
)
FOR_COMPARE: tuple[Generator, ...] = (
    *_FOR_BOTH,
    _all_small,
    _opposed,
    _together("imaginary parts added", _turned, since=4),
    lambda arrays, seed: [Variant(Cotangents.OTHER.value, cotangents=Cotangents.OTHER, since=4)],
)
FOR_DIAGNOSE = (*_FOR_BOTH, _further_shifts)


def is_mask(values: Array) -> bool:
    """Zeros, and either ones or one very negative value."""
    if len(set(values.flat[:8].tolist())) > 2:  # which spares a pass over a model's weights
        return False
    flat = format_of(values.dtype).widen(values.reshape(-1))
    others = flat[flat != 0]
    is_one_value = 0 < others.size < flat.size and bool((others == others[0]).all())
    return is_one_value and not np.iscomplexobj(flat) and (others[0] == 1 or others[0] <= -1e4)


def is_trivial(values: Array) -> bool:
    """All ones or all zeros, as weights and statistics begin."""
    return values.size > 1 and values.flat[0] in (0, 1) and bool((values == values.flat[0]).all())


def is_constant(values: Array) -> bool:
    """Several equal values, which hide a wrong index; or one 0 or 1, which hides whether it is used at all."""
    return bool((values == values.flat[0]).all()) if values.size > 1 else values.size == 1 and values.flat[0] in (0, 1)


def made_uneven(arrays: Sequence[Varied], seed: int) -> Variant:
    def change(x: Array, fmt: Format, draws: Draws) -> Array:
        # One number may count steps, so it stays whole.
        return np.asarray(x + 1) if x.size == 1 else _uneven(x, fmt, draws)

    return Variant("constant parameters made uneven", changed=_changed("", change, arrays, seed), is_local=True)


def cotangent(shape: tuple[int, ...], fmt: Format, seed: int, position: int) -> Array:
    """Of either sign, and never near zero, where it would hide an error."""
    draws, size = Draws(seed, position), int(np.prod(shape))
    real, *imag = (draws.uniform(-1.5, 1.5, size) for _ in range(1 + (fmt.kind == "complex")))
    real += np.copysign(0.25, real)
    return np.asarray(real + 1j * imag[0] if imag else real).astype(fmt.dtype).reshape(shape)
