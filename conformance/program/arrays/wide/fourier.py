"""The discrete Fourier transform of wide arrays, along their last axis, as products with small matrices."""

from functools import lru_cache
from typing import Any

import numpy as np

from conformance.formats import Array
from conformance.program.arrays.wide.base import Complex, Real, lifted
from conformance.program.arrays.wide.functions import apply

_LARGEST_MATRIX = 64


@lru_cache(maxsize=16)
def _all_roots(n: int, arithmetic: type[Real]) -> Any:
    half_turns = lifted(np.arange(n) * -2.0, arithmetic) / n
    return Complex(apply("cospi", half_turns), apply("sinpi", half_turns))


def _roots(powers: Array, n: int, like: Any) -> Any:
    """`exp(-2j * pi * powers / n)`"""
    return _all_roots(n, like.arithmetic)[powers % n]


def transform(x: Any) -> Any:
    *stack, n = x.shape
    if not x.size:
        return x
    if n <= _LARGEST_MATRIX:
        return (x.reshape(-1, n) @ _roots(np.outer(range(n), range(n)), n, x)).reshape(x.shape)
    rows = max(factor for factor in range(1, _LARGEST_MATRIX + 1) if n % factor == 0)
    if rows == 1:
        return _as_convolution(x)
    columns = n // rows
    down = transform(x.reshape(*stack, rows, columns).swapaxes(-1, -2))
    turned = down * _roots(np.outer(range(columns), range(rows)), n, x)
    return transform(turned.swapaxes(-1, -2)).swapaxes(-1, -2).reshape(x.shape)


def _as_convolution(x: Any) -> Any:
    """Bluestein's way, for a length with no small factor."""
    *stack, n = x.shape
    length, chirp = 2 ** (2 * n).bit_length(), _roots(np.arange(n) ** 2, 2 * n, x)
    signal, weights = x.zeros((*stack, length)), x.zeros((length,))
    signal[..., :n] = x * chirp
    weights[:n], weights[:-n:-1] = chirp.conj(), chirp.conj()[1:]
    return transform((transform(signal) * transform(weights)).conj()).conj()[..., :n] * chirp / length
