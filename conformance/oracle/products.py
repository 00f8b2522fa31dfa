"""Exact matrix products and their derivatives."""

import math
from typing import Any

import numpy as np

from conformance.formats import Array, Format
from conformance.oracle.exact import Origin
from conformance.oracle.wide import ArrayReference, Method, Terms, WideNumbers, evaluate

Shape = tuple[int, ...]


def of_integers(a: Array, b: Array, dtype: np.dtype[Any]) -> Array:
    """The exact product, wrapped to `dtype`. Unsigned arithmetic is exact modulo 2**64."""
    return np.asarray(a.astype(np.uint64) @ b.astype(np.uint64)).astype(dtype)


def _summed_to(product: Array, shape: Shape) -> Array:
    """Undoes the broadcasting of an array of that shape."""
    padded = (1,) * (product.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size != product.shape[axis])
    return np.asarray(product.sum(axis=axes) if axes else product).reshape(shape)


def product(a: Array, b: Array, fmt: Format, method: Method, shape: Shape | None = None) -> ArrayReference:
    """`a @ b` for widened arrays of `fmt`, with batches summed down to `shape`."""
    whole = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    shape = shape or whole
    count = a.shape[-1] * math.prod(whole) // max(math.prod(shape), 1)
    spoilt = np.isnan(a).any(axis=-1, keepdims=True) | np.isnan(b).any(axis=-2, keepdims=True)
    a, b = np.where(np.isnan(a), 0.0, a), np.where(np.isnan(b), 0.0, b)

    def formula(numbers: WideNumbers) -> Terms:
        scale = _summed_to(np.abs(a) @ np.abs(b), shape)
        value = numbers.lift(a) @ numbers.lift(b) if count else np.zeros(whole, a.dtype)
        # Squares can leave float64, but the norm cannot leave these bounds.
        norm = np.sqrt(_summed_to(np.abs(a) ** 2 @ np.abs(b) ** 2, shape))
        norm = np.fmax(np.fmin(norm, scale), scale / math.sqrt(max(count, 1)))
        return Terms(_summed_to(value, shape), scale, count, norm=norm)

    result = evaluate(formula, fmt, method, [f"product {a.shape} {b.shape} {shape}", a, b])
    special = _summed_to(np.asarray(spoilt), shape).ravel() > 0
    result.exact.hi[special], result.exact.origin[special] = np.nan, Origin.SPECIAL
    return result


def pulled_back(a: Array, b: Array, cotangent: Array, wrt: int, fmt: Format, method: Method) -> ArrayReference:
    """The gradient for `a` or for `b`."""
    if wrt == 0:
        return product(cotangent, b.swapaxes(-1, -2).conj(), fmt, method, a.shape)
    return product(a.swapaxes(-1, -2).conj(), cotangent, fmt, method, b.shape)
