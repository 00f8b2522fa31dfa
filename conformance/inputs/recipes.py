"""Arrays that know the NumPy expression which gives them, so that a reproducer holds the very same input.

A recipe is put together with ordinary operators. Its array is computed by calling NumPy, and its text is never run.
"""

import ast
import math
import operator
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from conformance.formats import FORMATS, Array, Format, decimal, format_of

Combine = Callable[["Recipe", object], "Recipe"]


def _infix(symbol: str, function: Callable[[Any, Any], Any]) -> tuple[Combine, Combine]:
    """The method of an operator, and its reflection."""

    def combine(left: object, right: object) -> "Recipe":
        a, b = constant(left), constant(right)
        return Recipe(f"({a.text} {symbol} {b.text})", lambda: function(a.compute(), b.compute()))

    return combine, lambda self, other: combine(other, self)


@dataclass(frozen=True)
class Recipe:
    text: str  # in `np` and `ml_dtypes`
    compute: Callable[[], Any]

    __add__, __radd__ = _infix("+", operator.add)
    __sub__, __rsub__ = _infix("-", operator.sub)
    __mul__, __rmul__ = _infix("*", operator.mul)
    __truediv__ = _infix("/", operator.truediv)[0]
    __floordiv__ = _infix("//", operator.floordiv)[0]
    __mod__ = _infix("%", operator.mod)[0]
    __and__ = _infix("&", operator.and_)[0]
    __or__ = _infix("|", operator.or_)[0]
    __lt__ = _infix("<", operator.lt)[0]
    __gt__ = _infix(">", operator.gt)[0]
    equals = _infix("==", operator.eq)[0]

    def __neg__(self) -> "Recipe":
        return Recipe(f"(-{self.text})", lambda: -self.compute())

    def __invert__(self) -> "Recipe":
        return Recipe(f"(~{self.text})", lambda: ~self.compute())

    def as_column(self) -> "Recipe":
        return Recipe(f"{self.text}[:, None]", lambda: self.compute()[:, None])

    def then(self, method: str, *arguments: object) -> "Recipe":
        return _call(Recipe(f"{self.text}.{method}", lambda: getattr(self.compute(), method)), arguments)

    def rounded(self, fmt: Format) -> "Recipe":
        # Releases of ml_dtypes differ in how they round a float64, but not a float32.
        return (self.then("astype", FORMATS["float32"]) if fmt.narrow else self).then("astype", fmt)

    def build(self) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(self.compute())

    @property
    def source(self) -> str:
        """The text, without the brackets that it does not need."""
        return ast.unparse(ast.parse(self.text))


NAN, INFINITY = Recipe("np.nan", lambda: np.nan), Recipe("np.inf", lambda: np.inf)


def constant(value: object) -> Recipe:
    """Of a number, a list or tuple of numbers, or a format, which stands for its dtype."""
    if isinstance(value, Recipe):
        return value
    if isinstance(value, Format):
        return Recipe(dtype_text(value), lambda: value.dtype)
    if isinstance(value, complex) and not value:  # its repr loses the signs
        return Recipe(f"complex({value.real}, {value.imag})", lambda: value)
    return Recipe(repr(value), lambda: value)


def _call(function: Recipe, arguments: Sequence[object]) -> Recipe:
    parts = list(map(constant, arguments))
    text = f"{function.text}({', '.join(part.text for part in parts)})"
    return Recipe(text, lambda: function.compute()(*(part.compute() for part in parts)))


def apply(function: Any, *arguments: object) -> Recipe:
    """A call of one of NumPy's top-level functions."""
    return _call(Recipe(f"np.{function.__name__}", lambda: function), arguments)


where = partial(apply, np.where)


def full(shape: tuple[int, ...], value: complex, fmt: Format) -> Recipe:
    """As `np.full`, but the array is read-only and takes no memory."""
    text = apply(np.full, shape, value, fmt).text
    return Recipe(text, lambda: np.broadcast_to(np.full((), value, fmt.dtype), shape))


def let(source: Recipe, body: Callable[[Recipe], Recipe]) -> Recipe:
    """`body` of an array that it may use several times, and that is written only once."""

    def of(values: Any) -> Recipe:
        return body(Recipe("x", lambda: values))

    return Recipe(f"(lambda x: {of(None).text})({source.text})", lambda: of(source.compute()).compute())


class _PerThread(threading.local):
    def __init__(self) -> None:
        # Making a new one takes twenty times as long as seeding this one.
        self.stream = np.random.RandomState()


_SHARED = _PerThread()


def random_stream(state: int) -> Recipe:
    """For one draw, whose arguments are constants."""

    def seeded() -> np.random.RandomState:
        _SHARED.stream.seed(state)
        return _SHARED.stream

    return Recipe(f"np.random.RandomState({state})", seeded)


def power_of_two(exponent: float) -> Recipe:
    return Recipe(f"(2.0**{int(exponent)})", lambda: 2.0 ** int(exponent))


def dtype_text(fmt: Format) -> str:
    return f"{'np' if hasattr(np, fmt.name) else 'ml_dtypes'}.{fmt.name}"


def literal(array: Array) -> Recipe:
    """A small array, written out. A NaN loses its sign and payload, which no literal has."""
    fmt = format_of(array.dtype)

    def written(value: Any) -> tuple[str, Any]:
        if isinstance(value, complex):
            (real_text, real), (imag_text, imag) = written(value.real), written(value.imag)
            return f"complex({real_text}, {imag_text})", complex(real, imag)
        return repr(value) if math.isfinite(value) else f"float('{value}')", math.nan if math.isnan(value) else value

    items = list(map(written, fmt.widen(array).ravel().tolist()))
    values = Recipe(f"[{', '.join(text for text, _ in items)}]", lambda: [value for _, value in items])
    flat = apply(np.array, values, fmt)
    return flat if array.ndim == 1 else flat.then("reshape", array.shape)


def array_source(array: Array) -> str:
    """The text alone of a small or constant array, in the fewest digits."""
    fmt = format_of(array.dtype)
    dtype = dtype_text(fmt)

    def written(value: Any) -> str:
        if fmt.kind == "complex":
            return f"complex({decimal(value.real)}, {decimal(value.imag)})"
        return decimal(value)

    flat = np.ravel(array)
    values = [written(v) for v in (flat[:1] if flat.tobytes() == flat[:1].tobytes() * flat.size else flat)]
    values = [value.replace("inf", "np.inf").replace("nan", "np.nan") for value in values]
    if len(values) == 1:
        return f"np.full({array.shape[0] if array.ndim == 1 else array.shape}, {values[0]}, {dtype})"
    return f"np.array([{', '.join(values)}], {dtype}).reshape{array.shape}"
