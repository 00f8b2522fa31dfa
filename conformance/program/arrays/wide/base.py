"""What all wide arrays share. They have as much of NumPy's interface as the graph's operations use."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from conformance.formats import Array, join
from conformance.program.arrays.strides import Shape

# Beyond this power of two, either way, a value is infinite or zero.
MAX_EXPONENT = 2**20
_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_PRODUCTS_AT_ONCE = 2**15


class Wide(NDArrayOperatorsMixin, ABC):
    """It is held in several NumPy arrays of one shape, which always move together."""

    parts: tuple[Array, ...]

    @property
    @abstractmethod
    def arithmetic(self) -> "type[Real]": ...

    @abstractmethod
    def with_parts(self, parts: Sequence[Array]) -> Self: ...

    @abstractmethod
    def nearest(self) -> Array:
        """In float64 or complex128."""

    @abstractmethod
    def saturated(self) -> Array:
        """As `nearest`, but zero and infinite only where the value is."""

    @abstractmethod
    def excess(self) -> Array:
        """What `nearest` leaves out, or 0 where that is not finite."""

    @abstractmethod
    def shaken(self, noise: Array) -> Self:
        """Moved by about what the last operation may have rounded off, times `noise`."""

    @property
    def shape(self) -> Shape:
        return self.parts[0].shape

    @property
    def ndim(self) -> int:
        return self.parts[0].ndim

    @property
    def size(self) -> int:
        return self.parts[0].size

    def __len__(self) -> int:
        return len(self.parts[0])

    def moved(self, move: Callable[[Array], Any]) -> Self:
        return self.with_parts([move(part) for part in self.parts])

    def __getitem__(self, index: Any) -> Self:
        return self.moved(operator.itemgetter(index))

    def __setitem__(self, index: Any, value: Any) -> None:
        for part, given in zip(self.parts, alike(self, value)[1].parts, strict=True):
            part[index] = given

    def reshape(self, *shape: Any) -> Self:
        return self.moved(lambda part: part.reshape(*shape))

    def swapaxes(self, first: int, second: int) -> Self:
        return self.moved(lambda part: part.swapaxes(first, second))

    def diagonal(self, axis1: int, axis2: int) -> Self:
        return self.moved(lambda part: part.diagonal(0, axis1, axis2))

    def copy(self) -> Self:
        return self.moved(np.ndarray.copy)

    def zeros(self, shape: Shape) -> Self:
        return self.with_parts([np.full(shape, part) for part in alike(self, 0.0)[1].parts])

    def sum(self, axis: int, *, keepdims: bool = False) -> Self:
        return self._folded(operator.add, 0.0, axis, keepdims)

    def prod(self, axis: int) -> Self:
        return self._folded(operator.mul, 1.0, axis, False)

    def _folded(self, combine: Callable[[Any, Any], Any], start: float, axis: int, keepdims: bool) -> Self:
        """In pairs."""
        rest: Any = self.swapaxes(axis, 0)
        if not len(rest):
            rest = self.zeros((1, *rest.shape[1:])) + start
        while half := len(rest) // 2:
            paired = combine(rest[:half], rest[half : 2 * half])
            rest = np.concatenate([paired, rest[-1:]]) if len(rest) % 2 else paired
        total: Self = rest.swapaxes(axis, 0)
        return total if keepdims else total.moved(lambda part: part.squeeze(axis))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, out: Any = None) -> Any:
        first, *others = alike(*operands)
        if ufunc.__name__ in _COMPARISONS:
            return ufunc(*first.comparable(*others))
        result = getattr(first, ufunc.__name__)(*others)
        if out is None:
            return result
        out[0][...] = result
        return out[0]

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is np.where:
            return _together(lambda *parts: np.where(args[0], *parts), args[1:])
        if function in (np.concatenate, np.stack):
            return _together(lambda *parts: function(parts, *args[1:], **options), args[0])
        if function is np.zeros_like:
            return self.zeros(options.get("shape", self.shape))
        if function in (np.broadcast_to, np.moveaxis, np.take_along_axis, np.transpose):
            return self.moved(lambda part: function(part, *args[1:], **options))
        return NotImplemented


class Real(Wide):
    """A subclass is an arithmetic, and stands where a float dtype would. Methods are named as NumPy's ufuncs are."""

    bits: ClassVar[int]  # that one operation keeps, at least

    @classmethod
    @abstractmethod
    def of(cls, values: Any) -> Self:
        """From float64."""

    @classmethod
    @abstractmethod
    def of_balls(cls, balls: Sequence[Any]) -> Self:
        """A flat array, from Arb's finite numbers."""

    @abstractmethod
    def balls(self) -> list[Any]:
        """The elements of a flat and finite array, as Arb's exact numbers."""

    @abstractmethod
    def add(self, other: Self) -> Self: ...

    @abstractmethod
    def multiply(self, other: Self) -> Self: ...

    @abstractmethod
    def divide(self, other: Self) -> Self: ...

    @abstractmethod
    def negative(self) -> Self: ...

    @abstractmethod
    def sqrt(self) -> Self: ...

    @property
    def arithmetic(self) -> "type[Real]":
        return type(self)

    @property
    def real(self) -> Self:
        return self

    @property
    def imag(self) -> Self:
        return self.zeros(self.shape)

    def conj(self) -> Self:
        return self

    def subtract(self, other: Self) -> Self:
        return self.add(other.negative())

    def with_sign_of(self, signs: Array) -> Any:
        return pick(np.signbit(self.saturated()) == np.signbit(signs), self, -self)

    def absolute(self) -> Any:
        return self.with_sign_of(np.ones(()))

    def sign(self) -> Self:
        return self.of(np.sign(self.saturated()))

    def comparable(self, other: Self) -> tuple[Array, Array]:
        """Two arrays of float64 that compare as these do."""
        ours, theirs = self.saturated(), other.saturated()
        tied = (ours == theirs) & np.isfinite(ours) & (ours != 0)
        if not tied.any():
            return ours, theirs
        gaps = np.zeros(tied.shape)
        gaps[tied] = (selected(self, tied) - selected(other, tied)).saturated()
        return np.where(tied, gaps, ours), np.where(tied, 0, theirs)

    def argmax(self, axis: int, *, keepdims: bool = False) -> Array:
        rough = self.saturated()
        leads = (rough == rough.max(axis, keepdims=True)) | np.isnan(rough)
        return np.asarray(np.where(leads, self.excess(), -np.inf).argmax(axis, keepdims=keepdims))

    def argsort(self, axis: int) -> Array:
        return np.asarray(np.lexsort((self.excess(), self.saturated()), axis))

    def matmul(self, other: Self) -> Self:
        shape = (*np.broadcast_shapes(self.shape[:-2], other.shape[:-2]), self.shape[-2], other.shape[-1])
        return self.dots(other, np.ones(shape, bool)).reshape(shape)

    def dots(self, other: Self, wanted: Array) -> Self:
        """Some elements of the matrix product, term by term."""
        *stack, rows, columns = np.nonzero(wanted)
        left, right = (spread(x, (*wanted.shape[:-2], *x.shape[-2:])) for x in (self, other.swapaxes(-1, -2)))
        found, step = self.zeros(rows.shape), math.ceil(_PRODUCTS_AT_ONCE / max(self.shape[-1], 1))
        for start in range(0, rows.size, step):
            part = slice(start, start + step)
            at = [index[part] for index in stack]
            found[part] = (left[(*at, rows[part])] * right[(*at, columns[part])]).sum(-1)
        return found


class Complex(Wide):
    """The textbook formulas will do, since the parts do not overflow."""

    def __init__(self, real: Any, imag: Any) -> None:
        shape = np.broadcast_shapes(real.shape, imag.shape)
        self.real, self.imag = spread(real, shape), spread(imag, shape)
        self.parts = self.real.parts + self.imag.parts

    @property
    def arithmetic(self) -> type[Real]:
        return type(self.real)

    def with_parts(self, parts: Sequence[Array]) -> Self:
        half = len(parts) // 2
        return type(self)(self.real.with_parts(parts[:half]), self.real.with_parts(parts[half:]))

    def nearest(self) -> Array:
        return join(self.real.nearest(), self.imag.nearest())

    def saturated(self) -> Array:
        return join(self.real.saturated(), self.imag.saturated())

    def excess(self) -> Array:
        return join(self.real.excess(), self.imag.excess())

    def shaken(self, noise: Array) -> Self:
        return type(self)(self.real.shaken(noise), self.imag.shaken(noise))

    def conj(self) -> "Complex":
        return Complex(self.real, -self.imag)

    def negative(self) -> "Complex":
        return Complex(-self.real, -self.imag)

    def add(self, other: Self) -> "Complex":
        return Complex(self.real + other.real, self.imag + other.imag)

    def subtract(self, other: Self) -> "Complex":
        return Complex(self.real - other.real, self.imag - other.imag)

    def _times(self, other: "Complex", times: Callable[[Any, Any], Any]) -> "Complex":
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return Complex(times(a, c) - times(b, d), times(a, d) + times(b, c))

    def multiply(self, other: "Complex") -> "Complex":
        return self._times(other, operator.mul)

    def matmul(self, other: Self) -> "Complex":
        return self._times(other, operator.matmul)

    def _squared_size(self) -> Any:
        return self.real * self.real + self.imag * self.imag

    def divide(self, other: Self) -> Any:
        if not other.imag.saturated().any():
            return Complex(self.real / other.real, self.imag / other.real)
        above, below = self.multiply(other.conj()), other._squared_size()
        is_plain = np.isfinite(self.saturated()) & np.isfinite(below.saturated()) & (below.saturated() != 0)
        return pick(is_plain, Complex(above.real / below, above.imag / below), self.saturated() / other.saturated())

    def absolute(self) -> Any:
        return pick(np.isinf(self.saturated()), np.inf, self._squared_size().sqrt())

    def sign(self) -> Any:
        rough = self.saturated()
        return pick(np.isfinite(rough) & (rough != 0), self / self.absolute(), np.sign(rough))

    def comparable(self, other: Self) -> tuple[Array, Array]:
        pairs = zip(self.real.comparable(other.real), self.imag.comparable(other.imag), strict=True)
        ours, theirs = (join(*pair) for pair in pairs)
        return ours, theirs

    def argsort(self, axis: int) -> Array:
        """By the real part first, as NumPy does."""
        keys = (self.imag.excess(), self.imag.saturated(), self.real.excess(), self.real.saturated())
        return np.asarray(np.lexsort(keys, axis))

    def argmax(self, axis: int, *, keepdims: bool = False) -> Array:
        return self.negative().argsort(axis).take([0] if keepdims else 0, axis)


def lifted(value: Any, arithmetic: type[Real]) -> Any:
    """Exactly, also from integers of 64 bits."""
    if isinstance(value, Wide):
        return value
    array = np.asarray(value)
    if array.dtype.kind == "c":
        return Complex(lifted(array.real, arithmetic), lifted(array.imag, arithmetic))
    if array.dtype.kind in "iu" and array.itemsize == 8 and isinstance(value, np.ndarray):
        low = array % 2**32
        return arithmetic.of((array - low).astype(float)) + low.astype(float)
    return arithmetic.of(array.astype(float, copy=False))


def as_complex(value: Any) -> Any:
    return value if isinstance(value, Complex) else Complex(value, value.imag)


def alike(*values: Any) -> list[Any]:
    """As wide arrays of one type. One of them is wide already."""
    if len(set(map(type, values))) == 1:
        return list(values)
    arithmetic = next(value.arithmetic for value in values if isinstance(value, Wide))
    wide = [lifted(value, arithmetic) for value in values]
    return list(map(as_complex, wide)) if any(isinstance(value, Complex) for value in wide) else wide


def _together(move: Callable[..., Array], values: Sequence[Any]) -> Any:
    wide = alike(*values)
    return wide[0].with_parts([move(*parts) for parts in zip(*(value.parts for value in wide), strict=True)])


def pick(condition: Array, if_true: Any, if_false: Any) -> Any:
    return np.where(condition, if_true, if_false)


def spread(value: Any, shape: Shape) -> Any:
    return value if value.shape == shape else np.broadcast_to(value, shape)


def selected(value: Any, mask: Array) -> Any:
    """`value` broadcasts to the mask."""
    return spread(value, mask.shape)[mask]
