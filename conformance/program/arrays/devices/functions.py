"""NumPy's elementwise functions in the array API, where they mean the same there for every value."""

from collections.abc import Callable
from functools import partial
from typing import Any

from conformance.program.arrays.devices.device import NotOnDevice

_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_ARITHMETIC = ("add", "subtract", "multiply", "negative", "absolute", "square", "maximum", "minimum", *_COMPARISONS)
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor", "invert")
# fmt: off
_OF_FLOATS = (
    "divide", "power", "sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos", "tan", "sinh", "cosh",
    "tanh", "arctan", "arctan2", "sign", "copysign", "floor", "ceil", "trunc", "rint", "isnan", "isinf", "isfinite",
    "signbit", "fmin", "fmax",
    "exp2", "erf", "erfc",  # beyond the standard, so a namespace may lack them
)
_RENAMED = {
    "absolute": "abs", "invert": "bitwise_invert", "power": "pow", "arctan": "atan", "arctan2": "atan2",
    "rint": "round",
}
# fmt: on
# Those that are known, by the kind of the operands' dtype.
BY_KIND = {"f": {*_ARITHMETIC, *_OF_FLOATS}, "i": {*_ARITHMETIC, *_BITWISE}, "b": {"equal", "not_equal", *_BITWISE}}


def _ignoring_nan(xp: Any, wins: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    return xp.where(wins(a, b) | xp.isnan(b), a, b)


def in_namespace(xp: Any, name: str, kind: str) -> Any:
    """`name` is that of a ufunc."""
    if name not in BY_KIND[kind]:
        raise NotOnDevice
    if name in ("fmin", "fmax"):
        return partial(_ignoring_nan, xp, xp.less if name == "fmin" else xp.greater)
    return getattr(xp, _RENAMED.get(name, name))
