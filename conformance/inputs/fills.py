"""Whole arrays as inputs.

They use only frozen random streams and correctly rounded arithmetic, so every machine gets the same bits.
"""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from conformance.formats import FORMATS, Format
from conformance.inputs.recipes import INFINITY, NAN, Recipe, apply, constant, power_of_two, random_stream, where


class Draw:
    """The parts of an array of `lanes` rows of `n` values. Each part has its own random stream."""

    def __init__(self, fmt: Format, lanes: int, n: int, key: str) -> None:
        self.fmt, self.lanes, self.n = fmt.part, lanes, n
        self.shape = (lanes, n)
        self.lane = apply(np.arange, lanes).as_column()
        self.position = apply(np.arange, n)
        self._state = zlib.crc32(key.encode()) % 10**6

    def stream(self) -> Recipe:
        self._state += 1
        return random_stream(self._state)

    def signed(self) -> Recipe:
        return self.stream().then("uniform", -1, 1, self.shape)

    def unit(self) -> Recipe:
        return self.stream().then("uniform", 0, 1, self.shape)

    def integers(self, low: int, high: int, *, per_lane: bool = False) -> Recipe:
        """From `low` to `high`, both included."""
        return self.stream().then(
            "randint", low, high + 1, (self.lanes, 1) if per_lane else self.shape, FORMATS["int32"]
        )

    def sign(self) -> Recipe:
        return 2 * self.integers(0, 1) - 1

    def one_per_lane(self) -> Recipe:
        return self.position.equals(self.integers(0, max(self.n - 1, 0), per_lane=True))

    def scaled(self, exponent: float) -> Recipe:
        return self.signed() * power_of_two(exponent)

    def nan_at(self, position: int) -> Recipe:
        # Odd lanes stay clean, to show a NaN that leaks into a neighbour.
        return where(self.position.equals(position) & (self.lane % 2).equals(0), NAN, self.signed())

    def near_zero(self) -> Recipe:
        return self.signed() * round(0.9 / math.sqrt(max(self.n, 1)), 4)

    def near_one(self) -> Recipe:
        """Factors whose product stays near 1 in magnitude, in whatever order it is taken."""
        return self.sign() * (1 + self.near_zero())


@dataclass(frozen=True)
class Fill:
    make: Callable[[Draw], Recipe] | float  # a number for a constant fill
    imaginary: Callable[[Draw], Recipe] | None = None  # if it is not drawn like the real part
    finite: bool = True
    is_mask: bool = False  # its infinities leave every derivative finite

    @property
    def has_derivatives(self) -> bool:
        return self.finite or self.is_mask

    @property
    def constant(self) -> bool:
        return not callable(self.make)

    def value(self, fmt: Format) -> complex:
        """Of a constant fill. A complex zero is negative in both parts."""
        assert not callable(self.make)
        return (complex(self.make, -self.make) or -0j) if fmt.kind == "complex" else self.make


def _cancelling(d: Draw) -> Recipe:
    big = d.scaled(d.fmt.precision // 2)
    return big - apply(np.fliplr, big) + d.signed()


def _large_mean(d: Draw) -> Recipe:
    exponent = d.integers(d.fmt.precision // 2, d.fmt.precision - 4, per_lane=True)
    return apply(np.ldexp, 1.0, exponent) + d.signed()


def _uneven_mean(d: Draw) -> Recipe:
    """Unlike a power of two, it rounds each time that it is added to a long sum."""
    return d.integers(1100, 1900, per_lane=True) * power_of_two(d.fmt.precision - 4) / 1000 + 8 * d.unit()


def _powers(d: Draw, values: Recipe, reach: int) -> Recipe:
    return apply(np.ldexp, values, d.integers(-reach, reach))


def _dominant(d: Draw, exponent: float) -> Recipe:
    return where(d.one_per_lane(), (1 + d.unit()) * power_of_two(exponent), d.signed())


def _infinities(d: Draw) -> Recipe:
    # Later lanes hold more of them, up to nothing else.
    return where(3 * d.unit() < d.lane // 2 + 1, where(d.lane % 2, INFINITY, -INFINITY), d.signed())


def _padded(d: Draw, mask: Recipe | float = -INFINITY) -> Recipe:
    """Most of a lane is masked in one run, from either end, so that whole blocks hold nothing else."""
    from_its_end = where(d.lane % 2, d.n - 1 - d.position, d.position)
    return where(from_its_end < 3 * d.n // 4, mask, d.signed())


def _zero_and_nan(d: Draw) -> Recipe:
    """In both orders."""
    end = d.lane % 2 * (d.n - 1)
    return where(d.position.equals(end), 0.0, where(d.position.equals(d.n - 1 - end), NAN, d.near_one()))


FILLS = {
    "uniform": Fill(Draw.signed),
    "positive": Fill(Draw.unit),
    "negative": Fill(lambda d: -d.unit()),
    "cancelling": Fill(_cancelling),
    "large mean": Fill(_large_mean),
    "uneven mean": Fill(_uneven_mean),
    "negative mean": Fill(lambda d: 4 * d.signed() - 1000),
    "spread": Fill(lambda d: 20 * d.signed()),
    "wide": Fill(lambda d: _powers(d, d.signed(), min(20, d.fmt.emax // 3))),
    "dominant": Fill(lambda d: _dominant(d, d.fmt.precision + 2)),
    # The squares of huge and tiny values leave the format; those of large and small ones do not.
    "one huge": Fill(lambda d: _dominant(d, 0.75 * d.fmt.emax)),
    "huge": Fill(lambda d: d.scaled(0.75 * d.fmt.emax)),
    "tiny": Fill(lambda d: d.scaled(0.75 * d.fmt.emin)),
    "large": Fill(lambda d: d.scaled(0.4 * d.fmt.emax)),
    "small": Fill(lambda d: d.scaled(0.35 * d.fmt.emin)),
    "extremes": Fill(lambda d: (d.lane % 2 - 0.5) * (1 + d.unit()) * d.fmt.largest),
    "subnormal": Fill(lambda d: d.unit() * power_of_two(d.fmt.emin - 1)),
    "ties": Fill(lambda d: d.integers(-1, 1) * 1.5),
    "peaked": Fill(lambda d: where(d.one_per_lane(), 0.0, -2 - 40 * d.unit())),
    "greatest last": Fill(lambda d: where(d.position.equals(d.n - 1), 2.0, d.signed())),
    "least last": Fill(lambda d: where(d.position.equals(d.n - 1), -2.0, d.signed())),
    "zeros": Fill(0.0),
    "ones": Fill(1.0),
    "tenths": Fill(0.1),
    "near one": Fill(Draw.near_one, Draw.near_zero),
    "factors": Fill(lambda d: _powers(d, d.near_one(), d.fmt.emax // (2 * d.n + 2)), Draw.near_zero),
    "some zeros": Fill(lambda d: d.near_one() * (d.integers(0, d.n) > 0), lambda d: constant(0)),
    "nan first": Fill(lambda d: d.nan_at(0), Draw.signed, finite=False),
    "nan last": Fill(lambda d: d.nan_at(d.n - 1), Draw.signed, finite=False),
    "infinities": Fill(_infinities, Draw.signed, finite=False),
    "masked": Fill(lambda d: where((d.unit() < 0.5) & ~d.one_per_lane(), -INFINITY, d.signed()), Draw.signed, False),
    "padded": Fill(_padded, Draw.signed, finite=False, is_mask=True),
    "padded with lowest": Fill(lambda d: _padded(d, -d.fmt.largest), Draw.signed),
    "nan rows": Fill(lambda d: where(d.lane % 2, d.signed(), NAN), Draw.signed, finite=False),
    "zero and nan": Fill(_zero_and_nan, Draw.signed, finite=False),
    "offset": Fill(lambda d: power_of_two(d.fmt.precision // 2 - 1) + d.signed()),
    "flat rows": Fill(lambda d: where(d.lane % 3 < 2, d.lane % 3 * 0.75, d.signed())),
    # Their squares are near 1e-5, and they themselves near 1e-12: the usual epsilons.
    "near eps": Fill(lambda d: d.scaled(-8)),
    "near zero": Fill(lambda d: d.scaled(-41)),
    "confident": Fill(lambda d: 200 * d.signed()),
    "rising": Fill(lambda d: d.position * (300 / max(d.n, 1)) + d.signed()),
    # Few bits, so many are ties of a narrower format. The greatest of every other lane is a power of two.
    "grid": Fill(lambda d: where(d.position % 16, d.integers(-64, 64), 64 + d.lane % 2 * 32) / 16),
    "scales": Fill(lambda d: _powers(d, 1 + d.unit(), 2) / 4),
    # Their sum is exactly 1 in every format.
    "probabilities": Fill(lambda d: sum(share * d.one_per_lane() for share in (0.5, 0.25, 0.125, 0.125)) + constant(0)),
    "zeros and ones": Fill(lambda d: 1.0 * d.integers(0, 1)),
    # Cotangents and tangents.
    "weights": Fill(lambda d: d.sign() * (0.5 + d.unit())),
    "one-hot": Fill(lambda d: 1.0 * d.one_per_lane(), lambda d: constant(0)),
}
INTEGER_FILLS = ("small integers", "odd integers", "any bits", "limits")
# A vector's unused lanes are filled with 0 or 1, which shows only if no element lies on that side.
ONE_SIGNED_INTEGERS = ("positive integers", "negative integers")
# The others are fixed points: a few lanes' rounding errors vary too much for a baseline to outlast the seed.
SEEDED = ("uniform", "small integers", "any bits")
# A finding's region names one of these kinds of values. Each seeded fill shares its kind with fixed ones.
_KINDS = {
    "cancelling": ("cancelling",),
    "large mean": ("large mean", "negative mean", "offset", "uneven mean"),
    "mixed magnitudes": ("spread", "wide", "dominant", "peaked", "huge by tiny", "confident", "rising"),
    "huge": ("one huge", "huge", "large", "extremes", "padded with lowest"),
    "tiny": ("tiny", "small", "subnormal", "near zero"),
    "zeros": ("zeros", "flat rows"),
    "ill-conditioned": ("graded",),
    "singular": ("singular", "indefinite"),
    "empty rows": ("empty rows",),
    "non-finite": ("nan", "nan right", *(name for name, each in FILLS.items() if not each.finite)),
    "integers": (*INTEGER_FILLS, *ONE_SIGNED_INTEGERS),
}


def region(name: str, size_class: str) -> str:
    kind = next((kind for kind, names in _KINDS.items() if name in names), "ordinary")
    return f"{kind}, {size_class}"


def fill(name: str, fmt: Format, lanes: int, n: int, key: str) -> Recipe:
    """An array of `lanes` rows of `n` values. `key` holds the seed."""
    draw = Draw(fmt, lanes, n, f"{name} {lanes} {n} {key}")
    if name in (*INTEGER_FILLS, *ONE_SIGNED_INTEGERS):
        return _discrete(name, fmt, draw)
    chosen = FILLS[name]
    if not callable(chosen.make):
        return apply(np.full, draw.shape, chosen.value(fmt), fmt)
    values = chosen.make(draw)
    if fmt.kind == "complex":
        values += 1j * (chosen.imaginary or chosen.make)(draw)
    return values.rounded(fmt)


def _discrete(name: str, fmt: Format, d: Draw) -> Recipe:
    if fmt.kind == "bool":
        return d.integers(0, 1).then("astype", fmt)
    if name == "any bits":
        octets = d.stream().then("randint", 0, 256, d.lanes * d.n * fmt.dtype.itemsize, FORMATS["uint8"])
        return octets.then("view", fmt).then("reshape", d.shape)
    least, greatest = fmt.integer_range
    if name == "limits":
        return apply(np.array, [least, least + 1, greatest - 1, greatest], fmt).then("take", d.integers(0, 3))
    if name in ONE_SIGNED_INTEGERS:
        return (d.integers(-120, -3) if name == "negative integers" and least else d.integers(3, 120)).then(
            "astype", fmt
        )
    values = d.integers(max(least, -3), 3)
    # A long product of odd numbers never wraps to zero.
    return (values | 1 if name == "odd integers" else values).then("astype", fmt)


def shaped(name: str, fmt: Format, shape: tuple[int, ...], key: str) -> Recipe:
    """A fill of any shape, with its lanes along the last axis."""
    source = fill(name, fmt, math.prod(shape[:-1]), shape[-1] if shape else 1, key)
    return source if len(shape) == 2 else source.then("reshape", shape)
