"""Whole arrays as inputs. Each is built from a NumPy expression, so a reproducer holds the very same input.

They use only frozen random streams and correctly rounded arithmetic, so every machine gets the same bits.
"""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from conformance.formats import Array, Format, modules_for


@dataclass(frozen=True)
class Source:
    """An expression in `np` and `ml_dtypes`. No text of a user's gets into one."""

    text: str

    def build(self) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(eval(self.text, modules_for(self.text)))

    def then(self, methods: str) -> "Source":
        return Source(self.text + methods)


def dtype_text(fmt: Format) -> str:
    return f"{'np' if hasattr(np, fmt.name) else 'ml_dtypes'}.{fmt.name}"


def literal(array: Array, fmt: Format) -> Source:
    """A small array, written out."""

    def real(value: float) -> str:
        return repr(value) if math.isfinite(value) else f"float('{value}')"

    write: Callable[..., str] = {"float": real, "complex": lambda z: f"complex({real(z.real)}, {real(z.imag)})"}.get(
        fmt.kind, repr
    )
    items = ", ".join(map(write, fmt.widen(array).ravel().tolist()))
    return Source(f"np.array([{items}], {dtype_text(fmt)})" + f".reshape({array.shape})" * (array.ndim != 1))


class Draw:
    """Writes the parts of an expression for `lanes` rows of `n` values. Each part has its own stream."""

    def __init__(self, fmt: Format, lanes: int, n: int, key: str) -> None:
        self.fmt, self.lanes, self.n = fmt.part, lanes, n
        self.shape = (lanes, n)
        self.lane = f"np.arange({lanes})[:, None]"
        self.position = f"np.arange({n})"
        self._state = zlib.crc32(key.encode()) % 10**6

    def stream(self) -> str:
        self._state += 1
        return f"np.random.RandomState({self._state})"

    def signed(self) -> str:
        return f"{self.stream()}.uniform(-1, 1, {self.shape})"

    def unit(self) -> str:
        return f"{self.stream()}.uniform(0, 1, {self.shape})"

    def integers(self, low: int, high: int, *, per_lane: bool = False) -> str:
        """From `low` to `high`, both included."""
        shape = (self.lanes, 1) if per_lane else self.shape
        return f"{self.stream()}.randint({low}, {high + 1}, {shape}, np.int32)"

    def sign(self) -> str:
        return f"(2 * {self.integers(0, 1)} - 1)"

    def one_per_lane(self) -> str:
        return f"({self.position} == {self.integers(0, max(self.n - 1, 0), per_lane=True)})"

    def scaled(self, exponent: float) -> str:
        return f"{self.signed()} * 2.0**{int(exponent)}"

    def nan_at(self, position: int) -> str:
        # Odd lanes stay clean, to show a NaN that leaks into a neighbour.
        return f"np.where(({self.position} == {position}) & ({self.lane} % 2 == 0), np.nan, {self.signed()})"

    def near_zero(self) -> str:
        return f"{self.signed()} * {round(0.9 / math.sqrt(max(self.n, 1)), 4)}"

    def near_one(self) -> str:
        """Factors whose product stays near 1 in magnitude, in whatever order it is taken."""
        return f"{self.sign()} * (1 + {self.near_zero()})"


@dataclass(frozen=True)
class Fill:
    write: Callable[[Draw], str] | float  # a number for a constant fill
    imaginary: Callable[[Draw], str] | None = None  # if it is not drawn like the real part
    finite: bool = True

    @property
    def constant(self) -> bool:
        return not callable(self.write)


def _cancelling(d: Draw) -> str:
    big = d.scaled(d.fmt.precision // 2)
    return f"(lambda v: v - v[:, ::-1])({big}) + {d.signed()}"


def _large_mean(d: Draw) -> str:
    exponent = d.integers(d.fmt.precision // 2, d.fmt.precision - 4, per_lane=True)
    return f"np.ldexp(1.0, {exponent}) + {d.signed()}"


def _powers(d: Draw, values: str, reach: int) -> str:
    return f"np.ldexp({values}, {d.integers(-reach, reach)})"


def _dominant(d: Draw, exponent: float) -> str:
    return f"np.where({d.one_per_lane()}, (1 + {d.unit()}) * 2.0**{int(exponent)}, {d.signed()})"


def _infinities(d: Draw) -> str:
    # Later lanes hold more of them, up to nothing else.
    infinite = f"3 * {d.unit()} < {d.lane} // 2 + 1"
    return f"np.where({infinite}, np.where({d.lane} % 2, np.inf, -np.inf), {d.signed()})"


def _masked(d: Draw) -> str:
    return f"np.where(({d.unit()} < 0.5) & ~{d.one_per_lane()}, -np.inf, {d.signed()})"


def _padded(d: Draw) -> str:
    """Most of a lane is masked in one run, from either end, so that whole blocks hold nothing else."""
    from_its_end = f"np.where({d.lane} % 2, {d.n - 1} - {d.position}, {d.position})"
    return f"np.where({from_its_end} < {3 * d.n // 4}, -np.inf, {d.signed()})"


def _zero_and_nan(d: Draw) -> str:
    """In both orders."""
    end = f"{d.lane} % 2 * {d.n - 1}"
    return f"np.where({d.position} == {end}, 0.0, np.where({d.position} == {d.n - 1} - {end}, np.nan, {d.near_one()}))"


def _weights(d: Draw) -> str:
    return f"{d.sign()} * (0.5 + {d.unit()})"


FILLS = {
    "uniform": Fill(Draw.signed),
    "positive": Fill(Draw.unit),
    "negative": Fill(lambda d: f"-{d.unit()}"),
    "cancelling": Fill(_cancelling),
    "large mean": Fill(_large_mean),
    "negative mean": Fill(lambda d: f"4 * {d.signed()} - 1000"),
    "spread": Fill(lambda d: f"20 * {d.signed()}"),
    "wide": Fill(lambda d: _powers(d, d.signed(), min(20, d.fmt.emax // 3))),
    "dominant": Fill(lambda d: _dominant(d, d.fmt.precision + 2)),
    # The squares of huge and tiny values leave the format; those of large and small ones do not.
    "one huge": Fill(lambda d: _dominant(d, 0.75 * d.fmt.emax)),
    "huge": Fill(lambda d: d.scaled(0.75 * d.fmt.emax)),
    "tiny": Fill(lambda d: d.scaled(0.75 * d.fmt.emin)),
    "large": Fill(lambda d: d.scaled(0.4 * d.fmt.emax)),
    "small": Fill(lambda d: d.scaled(0.35 * d.fmt.emin)),
    "extremes": Fill(lambda d: f"({d.lane} % 2 - 0.5) * (1 + {d.unit()}) * {d.fmt.largest!r}"),
    "subnormal": Fill(lambda d: f"{d.unit()} * 2.0**{d.fmt.emin - 1}"),
    "ties": Fill(lambda d: f"{d.integers(-1, 1)} * 1.5"),
    "peaked": Fill(lambda d: f"np.where({d.one_per_lane()}, 0.0, -2 - 40 * {d.unit()})"),
    "greatest last": Fill(lambda d: f"np.where({d.position} == {d.n - 1}, 2.0, {d.signed()})"),
    "least last": Fill(lambda d: f"np.where({d.position} == {d.n - 1}, -2.0, {d.signed()})"),
    "zeros": Fill(0.0),
    "ones": Fill(1.0),
    "tenths": Fill(0.1),
    "near one": Fill(Draw.near_one, Draw.near_zero),
    "factors": Fill(lambda d: _powers(d, d.near_one(), d.fmt.emax // (2 * d.n + 2)), Draw.near_zero),
    "some zeros": Fill(lambda d: f"{d.near_one()} * ({d.integers(0, d.n)} > 0)", lambda d: "0"),
    "nan first": Fill(lambda d: d.nan_at(0), Draw.signed, finite=False),
    "nan last": Fill(lambda d: d.nan_at(d.n - 1), Draw.signed, finite=False),
    "infinities": Fill(_infinities, Draw.signed, finite=False),
    "masked": Fill(_masked, Draw.signed, finite=False),
    "padded": Fill(_padded, Draw.signed, finite=False),
    "zero and nan": Fill(_zero_and_nan, Draw.signed, finite=False),
    # Cotangents and tangents.
    "weights": Fill(_weights),
    "one-hot": Fill(lambda d: f"1.0 * {d.one_per_lane()}", lambda d: "0"),
}
INTEGER_FILLS = ("small integers", "odd integers", "any bits", "limits")
# The others are fixed points: a few lanes' rounding errors vary too much for a baseline to outlast the seed.
SEEDED = ("uniform", "small integers", "any bits")
# A finding's region names one of these kinds of values. Each seeded fill shares its kind with fixed ones.
_KINDS = {
    "cancelling": ("cancelling",),
    "large mean": ("large mean", "negative mean"),
    "mixed magnitudes": ("spread", "wide", "dominant", "peaked", "huge by tiny"),
    "huge": ("one huge", "huge", "large", "extremes"),
    "tiny": ("tiny", "small", "subnormal"),
    "zeros": ("zeros",),
    "non-finite": ("nan", "nan right", "nan first", "nan last", "zero and nan", "infinities", "masked", "padded"),
    "integers": INTEGER_FILLS,
}


def region(name: str, size_class: str) -> str:
    kind = next((kind for kind, names in _KINDS.items() if name in names), "ordinary")
    return f"{kind}, {size_class}"


def fill(name: str, fmt: Format, lanes: int, n: int, key: str) -> Source:
    """An array of `lanes` rows of `n` values. `key` holds the seed."""
    draw = Draw(fmt, lanes, n, f"{name} {lanes} {n} {key}")
    dtype = dtype_text(fmt)
    if name in INTEGER_FILLS:
        return Source(_discrete(name, fmt, draw))
    chosen = FILLS[name]
    if not callable(chosen.write):
        value = complex(chosen.write, -chosen.write) if fmt.kind == "complex" else chosen.write
        return Source(f"np.full({draw.shape}, {value!r}, {dtype})")
    text = chosen.write(draw)
    if fmt.kind == "complex":
        text = f"({text}) + 1j * ({(chosen.imaginary or chosen.write)(draw)})"
    # Releases of ml_dtypes differ in how they round a float64, but not a float32.
    return Source(f"({text}){'.astype(np.float32)' * fmt.narrow}.astype({dtype})")


def _discrete(name: str, fmt: Format, d: Draw) -> str:
    dtype = dtype_text(fmt)
    if fmt.kind == "bool":
        return f"{d.integers(0, 1)}.astype({dtype})"
    if name == "any bits":
        size = d.lanes * d.n * fmt.dtype.itemsize
        return f"{d.stream()}.randint(0, 256, {size}, np.uint8).view({dtype}).reshape({d.shape})"
    least, greatest = fmt.integer_range
    if name == "limits":
        return f"np.array({[least, least + 1, greatest - 1, greatest]}, {dtype})[{d.integers(0, 3)}]"
    values = d.integers(max(least, -3), 3)
    # A long product of odd numbers never wraps to zero.
    return f"({values}{' | 1' * (name == 'odd integers')}).astype({dtype})"


def shaped(name: str, fmt: Format, shape: tuple[int, ...], key: str) -> Source:
    """A fill of any shape, with its lanes along the last axis."""
    source = fill(name, fmt, math.prod(shape[:-1]), shape[-1] if shape else 1, key)
    return source if len(shape) == 2 else source.then(f".reshape({shape})")
