"""Numbers and users' text, made fit to print."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from conformance.formats import FLOAT64, FORMATS, Format, hexadecimal
from conformance.results import ERROR_CAP, Scalar

# Control characters, direction overrides, and what XML or UTF-8 cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# An underscore inside a word, as in `log_softmax`, is not emphasis.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|~&#$!]|(?<![^\W_])_|_(?![^\W_])")
_REAL = re.compile("0x|inf|nan", re.IGNORECASE)


def printable(text: str) -> str:
    """One line, with escapes in place of whatever a terminal would act on."""
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def printable_lines(text: str) -> list[str]:
    if text.isprintable():
        return [text]
    return [printable(line.expandtabs(4)) for line in re.split("\r?\n", text.strip("\r\n"))]


def markdown(text: str) -> str:
    """Text that Markdown shows as it is, also in a table's cell."""
    return _MARKDOWN.sub(r"\\\g<0>", printable(text))


def markdown_code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if len(fence) > 1 else ""
    return f"{fence}{padding}{printable(text)}{padding}{fence}"


def markdown_block(text: str, language: str = "") -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return "\n".join([fence + language, *printable_lines(text), fence])


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The cells are Markdown already."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def columns(rows: Sequence[Sequence[str]], left: int) -> list[str]:
    """The first `left` columns are aligned to the left, and the rest to the right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    specs = [f"{'<' if at < left else '>'}{width}" for at, width in enumerate(widths)]
    return ["  ".join(map(format, row, specs)).rstrip() for row in rows]


def shorten(text: str, limit: int) -> str:
    words = " ".join(text.split())
    return words if len(words) <= limit else words[: limit - 3] + "..."


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(names: Sequence[str], limit: int, between: str = "; ", total: int = 0) -> str:
    """`a; b; and 3 more`. `total` is for names that are only the first of more."""
    rest = max(total, len(names)) - limit
    shown = [shorten(name, 80) for name in names[:limit]]
    return between.join([*shown, f"and {rest:,} more"] if rest > 0 else shown)


def amount(value: float) -> str:
    """An error or a budget: `0.503`, `68.5`, `1,024`, `9.3e6`."""
    if value >= ERROR_CAP:
        return "inf"
    if 999.5 <= value < 1e5:
        return f"{value:,.0f}"
    text = f"{value:.2g}" if value >= 1e5 or value < 1e-3 else f"{value:.3g}"
    # Rounding must not carry a figure across the two limits that readers look for.
    if text == "1" and value < 1:
        return "0.999"
    if text == "0.5" and value > 0.5:
        return "0.501"
    return re.sub(r"e\+?(-?)0*", r"e\1", text)


def percent(part: int, whole: int) -> str:
    """A share that reads 100% only if it is all."""
    if part in (0, whole) or not whole:
        return "100%" if part and whole else "0%"
    share = 100 * part / whole
    if share < 1:
        return f"{share:.2g}%"
    digits = max(2, 1 - math.floor(math.log10(max(100 - share, 1e-10))))
    return f"{share:.{digits}f}".rstrip("0").rstrip(".") + "%"


@lru_cache(maxsize=2**16)
def _shortest(value: float, sign: float, fmt: Format) -> str:
    """`sign` only keeps the two zeros apart in the cache."""
    if fmt.precision == 53 or value == 0 or not math.isfinite(value):
        return repr(value)
    if fmt.bits == 32:
        if abs(value) > fmt.largest or float(np.float32(value)) != value:
            return repr(value)
        candidates = [float(str(np.float32(value)))]
    else:
        decimals = np.array([float(f"{value:.{digits}e}") for digits in range(5)])
        candidates = decimals[fmt.round(decimals) == value].tolist()
    # The exact value wins a tie: 65504.0 reads better than 65500.0.
    return min(map(repr, [value, *candidates[:1]]), key=len)


def _real(written: str) -> float | None:
    """None for an integer, and for text that is no number."""
    try:
        return float.fromhex(written) if _REAL.search(written) else None
    except (ValueError, OverflowError):
        return None


def number(written: Scalar | None) -> float | complex | int | None:
    """None for text that is no number."""
    if isinstance(written, list):
        parts = [part for part in map(_real, written) if part is not None]
        return complex(*parts) if len(parts) == len(written) == 2 else None
    if written is None:
        return None
    return int(written) if re.fullmatch(r"-?[0-9]{1,40}", written) else _real(written)


def decimal(written: Scalar, dtype: str) -> str:
    """The shortest decimal that gives this scalar back in its dtype."""
    if not isinstance(written, str):
        return _complex([decimal(part, dtype) for part in written])
    value = _real(written)
    if value is None:
        return {"0": "false", "1": "true"}.get(written, written) if dtype == "bool" else written
    fmt = FORMATS.get(dtype, FLOAT64)
    return _shortest(value, math.copysign(1, value), fmt.part if fmt.inexact else FLOAT64)


def scalar(written: Scalar, dtype: str) -> str:
    """`10.0 (0x1.4p+3)`. Zeros, infinities, NaN and integers need no second form."""
    parts = [_real(part) for part in ([written] if isinstance(written, str) else written)]
    values = [part for part in parts if part is not None]
    if len(values) < len(parts) or not any(value and math.isfinite(value) for value in values):
        return decimal(written, dtype)
    exact = [hexadecimal(value) for value in values]
    return f"{decimal(written, dtype)} ({exact[0] if isinstance(written, str) else _complex(exact)})"


def _complex(parts: list[str]) -> str:
    if len(parts) != 2:
        return ", ".join(parts)
    return f"{parts[0]}{'' if parts[1].startswith('-') else '+'}{parts[1]}j"
