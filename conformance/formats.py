"""One object per dtype: limits, ULP, rounding, and how its scalars are written.

Real values of every float format travel as float64, which holds them all exactly.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property
from importlib import import_module
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from conformance.errors import UsageError, require_known

Array = NDArray[Any]
Kind = Literal["bool", "int", "float", "complex"]

# Bits, precision, least normal exponent and largest value. They stand here because importing ml_dtypes can take a
# second, which work in NumPy's own dtypes should not pay.
_FLOATS = {
    "float4_e2m1fn": (4, 2, 0, 6.0),
    "float8_e4m3b11fnuz": (8, 4, -10, 30.0),
    "float8_e4m3fn": (8, 4, -6, 448.0),
    "float8_e4m3fnuz": (8, 4, -7, 240.0),
    "float8_e5m2": (8, 3, -14, 57344.0),
    "float8_e5m2fnuz": (8, 3, -15, 57344.0),
    "float16": (16, 11, -14, 65504.0),
    "bfloat16": (16, 8, -126, float.fromhex("0x1.fep127")),
    "float32": (32, 24, -126, float.fromhex("0x1.fffffep127")),
    "float64": (64, 53, -1022, float.fromhex("0x1.fffffffffffffp1023")),
}

_EXPONENT_BITS = np.int64(0x7FF << 52)


def is_one_value_repeated(array: Array) -> bool:
    """As `np.broadcast_to` repeats a scalar. Such an array is sent and stored as that value."""
    return array.size > 1 and not any(array.strides)


def _has_any(values: ArrayLike) -> bool:
    """`np.any` of a plain number takes longer than the rest of `ulp` on a short array."""
    return bool(values if isinstance(values, float) else np.asarray(values).any())


@dataclass(frozen=True)
class Format:
    """A dtype. The float limits of a complex format are those of its parts."""

    name: str
    kind: Kind

    def __reduce__(self) -> tuple[Any, ...]:
        return format_of, (self.name,)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.name if hasattr(np, self.name) else getattr(import_module("ml_dtypes"), self.name))

    @cached_property
    def bits(self) -> int:
        return _FLOATS[self.name][0] if self.kind == "float" else 8 * self.dtype.itemsize

    @cached_property
    def part(self) -> "Format":
        """The real format of a complex one, and any other format itself."""
        return FORMATS[f"float{self.bits // 2}"] if self.kind == "complex" else self

    @property
    def inexact(self) -> bool:
        return self.kind in ("float", "complex")

    @property
    def narrow(self) -> bool:
        return self.kind == "float" and self.bits <= 16

    @cached_property
    def precision(self) -> int:
        """Bits of the significand, the hidden one included."""
        return _FLOATS[self.part.name][1]

    @cached_property
    def eps(self) -> float:
        return 2.0 ** (1 - self.precision)

    @cached_property
    def tiny(self) -> float:
        """The smallest normal."""
        return 2.0**self.emin

    @cached_property
    def least(self) -> float:
        """The smallest subnormal."""
        return self.tiny * self.eps

    @cached_property
    def largest(self) -> float:
        return _FLOATS[self.part.name][3]

    @cached_property
    def emin(self) -> int:
        return _FLOATS[self.part.name][2]

    @cached_property
    def emax(self) -> int:
        return math.frexp(self.largest)[1] - 1

    @cached_property
    def has_infinity(self) -> bool:
        return "fn" not in self.name

    @cached_property
    def has_nan(self) -> bool:
        return self.bits > 4

    @cached_property
    def has_negative_zero(self) -> bool:
        return not self.name.endswith("uz")

    @cached_property
    def integer_range(self) -> tuple[int, int]:
        """The least and greatest value of an integer or boolean format."""
        if self.kind == "bool":
            return 0, 1
        limits = np.iinfo(self.dtype)
        return int(limits.min), int(limits.max)

    def ulp(self, hi: ArrayLike, lo: ArrayLike = 0.0) -> Array:
        """The spacing of this format at a value. Only the sign of `lo`, the value's excess over `hi`, is used."""
        hi = np.asarray(hi, np.float64)
        magnitude = np.fmin(np.fmax(np.abs(hi), self.tiny), self.largest)
        bits = magnitude.view(np.int64)
        if _has_any(lo):
            # One step down changes the exponent of a power of two alone.
            bits = bits - ((np.sign(hi) * lo < 0) & (magnitude > self.tiny))
        return np.asarray((bits & _EXPONENT_BITS).view(np.float64) * 2.0 ** (1 - self.precision))

    def round(self, hi: ArrayLike, lo: ArrayLike = 0.0) -> Array:
        """The nearest value of this format, as float64, or an infinity beyond it. `lo` breaks ties."""
        hi = np.asarray(hi, np.float64)
        if self.precision == 53:
            return hi
        with np.errstate(all="ignore"):
            spacing = self.ulp(hi)
            steps = hi / spacing
            whole = np.rint(steps)
            if _has_any(lo):
                broken_tie = (np.abs(steps - whole) == 0.5) & (np.asarray(lo) != 0)
                whole = np.where(broken_tie, steps + np.sign(lo) / 2, whole)
            size = np.abs(whole * spacing)
            return np.asarray(np.copysign(np.where(size > self.largest, np.inf, size), hi))

    def array(self, values: ArrayLike) -> Array:
        """An array of this dtype. Floats are rounded once, by `round`: `astype` may round twice."""
        if not self.inexact:
            return np.asarray(values, self.dtype)
        wide = np.asarray(values)
        with np.errstate(all="ignore"):
            if self.kind == "complex":
                return join(self.round(wide.real), self.round(wide.imag)).astype(self.dtype)
            return self.round(wide).astype(self.dtype)

    def widen(self, values: ArrayLike) -> Array:
        """Floats as float64, complex values as complex128, and anything else as it is."""
        with np.errstate(invalid="ignore"):
            wide = {"float": np.float64, "complex": np.complex128}.get(self.kind, self.dtype)
            return np.asarray(values).astype(wide, copy=False)

    def every_value(self) -> Array:
        """All bit patterns of a float format of 16 bits or fewer."""
        return np.arange(2**self.bits).astype(f"u{self.dtype.itemsize}").view(self.dtype)

    def ordinal(self, values: ArrayLike) -> Array:
        """The rank of each real value among this format's: 0 for either zero, negative below it."""
        wide = self.round(values)
        with np.errstate(all="ignore"):
            magnitude = np.fmin(np.abs(wide), self.largest).astype(self.part.dtype)
        rank = magnitude.view(f"u{magnitude.itemsize}").astype(np.int64) + np.isinf(wide)
        return np.where(wide < 0, -rank, rank)

    def from_ordinal(self, ranks: ArrayLike) -> Array:
        """The values of these ranks, as float64. Ranks past the largest value give infinities."""
        ranks = np.asarray(ranks, np.int64)
        last = self.ordinal(self.largest)
        patterns = np.minimum(np.abs(ranks), last).astype(f"u{self.part.dtype.itemsize}")
        magnitude = np.where(np.abs(ranks) > last, np.inf, patterns.view(self.part.dtype).astype(np.float64))
        return np.where(ranks < 0, -magnitude, magnitude)

    def encode(self, value: Any) -> str | list[str]:
        """A scalar as results hold it: hexadecimal, `[re, im]` or a decimal integer."""
        if self.kind == "complex":
            return [hexadecimal(complex(value).real), hexadecimal(complex(value).imag)]
        return hexadecimal(float(value)) if self.kind == "float" else str(int(value))

    def decode(self, written: str | list[str]) -> Array:
        """The inverse of `encode`, as a 0-d array."""
        if not isinstance(written, str):
            return self.array(complex(*map(float.fromhex, written)))
        return self.array(float.fromhex(written) if self.inexact else int(written))

    def parse(self, text: str) -> Array:
        """A scalar as people type it (`-40`, `-0x1.4p+3`, `1-0j`, `inf`), rounded once, as a 0-d array."""
        try:
            if self.kind == "complex":
                return self.array(complex(*map(self._parse_real, _complex_parts(text))))
            if self.kind == "float":
                value = self._parse_real(text)
                if math.isfinite(value) or self.has_infinity or (math.isnan(value) and self.has_nan):
                    return self.array(value)
                raise ValueError(text)
            whole = int({"true": "1", "false": "0"}.get(text.lower(), text), 16 if "x" in text.lower() else 10)
            if self.integer_range[0] <= whole <= self.integer_range[1]:
                return self.array(whole)
        except (ValueError, OverflowError):
            pass
        raise UsageError(f"{text!r} is not a value of {self.name}")

    def _parse_real(self, text: str) -> float:
        if "x" in text.lower():
            return float(self.round(float.fromhex(text)))
        nearest = float(text)
        if nearest == 0 or not math.isfinite(nearest):
            return nearest
        excess = Fraction(text) - Fraction(nearest)
        return float(self.round(nearest, (excess > 0) - (excess < 0)))


def _complex_parts(text: str) -> tuple[str, str]:
    text = text.strip("() ").replace(" ", "").lower()
    if not text.endswith("j"):
        return text, "0"
    body = text[:-1]
    for at in range(len(body) - 1, 0, -1):
        exponent_mark = "p" if "x" in body[:at].rsplit("+", 1)[-1].rsplit("-", 1)[-1] else "e"
        if body[at] in "+-" and body[at - 1] != exponent_mark:
            return body[:at], f"{body[at:]}1" if at == len(body) - 1 else body[at:]
    return "0", f"{body}1" if body in ("", "+", "-") else body


def hexadecimal(value: float) -> str:
    """`float.hex` without trailing zeros."""
    digits, mark, exponent = float(value).hex().partition("p")
    return digits.rstrip("0").rstrip(".") + mark + exponent if mark else digits


def join(real: ArrayLike, imag: ArrayLike) -> Array:
    """A complex128 array. `real + 1j * imag` would spoil infinities and signed zeros."""
    joined = np.empty(np.broadcast(real, imag).shape, np.complex128)
    joined.real, joined.imag = real, imag
    return joined


GROUPS: dict[str, tuple[str, ...]] = {
    "bool": ("bool",),
    "signed": ("int8", "int16", "int32", "int64"),
    "unsigned": ("uint8", "uint16", "uint32", "uint64"),
    "small": (
        "float4_e2m1fn",
        "float8_e4m3b11fnuz",
        "float8_e4m3fn",
        "float8_e4m3fnuz",
        "float8_e5m2",
        "float8_e5m2fnuz",
    ),
    "real": ("float16", "bfloat16", "float32", "float64"),
    "complex": ("complex64", "complex128"),
}
_KINDS: dict[str, Kind] = {"bool": "bool", "signed": "int", "unsigned": "int", "complex": "complex"}
FORMATS = {name: Format(name, _KINDS.get(group, "float")) for group in GROUPS for name in GROUPS[group]}
GROUPS |= {
    "integer": GROUPS["signed"] + GROUPS["unsigned"],
    "narrow": (*GROUPS["small"], "float16", "bfloat16"),
    "all": tuple(FORMATS),
}
FLOAT64 = FORMATS["float64"]


@cache
def name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works a dtype's name out anew each time, in Python."""
    return dtype.name


def format_of(dtype: Any) -> Format:
    """The format of a dtype, or of its name."""
    name = dtype if isinstance(dtype, str) else name_of(np.dtype(dtype))
    require_known("dtype", name, FORMATS)
    return FORMATS[name]


def typed(written: str | list[str]) -> str:
    """A scalar of the results, as the command line takes it."""
    if isinstance(written, str):
        return written
    return f"{written[0]}{'' if written[1].startswith('-') else '+'}{written[1]}j"


def decimal(value: Any) -> str:
    """The fewest digits that give this NumPy scalar back in its own dtype."""
    fmt = format_of(value.dtype)
    if fmt.kind == "complex":
        return typed([decimal(value.real), decimal(value.imag)])
    if fmt.kind != "float":
        return str(value)
    candidates = (float(f"{float(value):.{digits}g}") for digits in range(1, 18))
    return repr(next((short for short in candidates if fmt.round(short) == float(value)), float(value)))


def modules_for(source: str) -> dict[str, Any]:
    """The scope of an expression in `np` and `ml_dtypes`. The latter is imported only if it is named."""
    return {"np": np} | ({"ml_dtypes": import_module("ml_dtypes")} if "ml_dtypes" in source else {})


def expand_dtypes(names: str | Iterable[str]) -> tuple[str, ...]:
    """Names of dtypes and of groups of them, as dtype names in the usual order."""
    given = [names] if isinstance(names, str) else list(names)
    require_known("dtype", given, FORMATS.keys() | GROUPS.keys())
    chosen = {member for name in given for member in GROUPS.get(name, [name])}
    return tuple(name for name in FORMATS if name in chosen)


def in_groups(names: Iterable[str]) -> list[str]:
    """The inverse of `expand_dtypes`, with whole groups by their name."""
    left, groups = set(names), []
    for group in ("all", "real", "small", "complex", "integer"):
        if set(GROUPS[group]) <= left:
            left -= set(GROUPS[group])
            groups.append(group)
    return [*groups, *(name for name in FORMATS if name in left)]
