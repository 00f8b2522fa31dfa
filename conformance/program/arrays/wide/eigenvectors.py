"""The eigenvectors of wide Hermitian matrices, refined from those in float64."""

from typing import Any

import numpy as np

from conformance.program.arrays import matrices
from conformance.program.arrays.wide.base import lifted, pick


def eigenvectors(a: Any) -> Any:
    if not a.size:
        return a
    return matrices.with_steady_signs(_refined(a, a.arithmetic.bits))


def _refined(a: Any, known_bits: float) -> Any:
    """`known_bits` is how many bits of `a`, in norm, are more than the error of earlier steps."""
    sizes = abs(a).reshape(*a.shape[:-2], 1, -1)
    size = np.take_along_axis(sizes, sizes.argmax(-1, keepdims=True), -1)
    a = a / pick(size == 0, 1.0, size)
    v, bits = lifted(matrices.eigenvectors(a.nearest()), a.arithmetic), 53
    while bits < known_bits:
        v, bits = matrices.refined_eigenvectors(a, v), 2 * bits - 20
    projected = matrices.adjoint(v) @ a @ v
    values = projected.diagonal(-2, -1).real.nearest()
    is_close = np.diff(values) <= matrices.LEAST_GAP
    # Refinement leaves the vectors of close eigenvalues mixed. With their common part taken out, they are far apart.
    for at in map(tuple, np.argwhere(is_close.any(axis=-1))):
        edges = np.flatnonzero(np.diff(is_close[at], prepend=False, append=False))
        for first, last in edges.reshape(-1, 2):
            close = slice(first, last + 1)
            block = projected[at][close, close]
            block = (block + matrices.adjoint(block)) * 0.5 - block[0, 0].real * np.eye(len(block))
            if (left := known_bits + np.log2(np.abs(block.saturated()).max())) > 8:
                v[at][:, close] = v[at][:, close] @ _refined(block, min(left, known_bits - 1))
    return v
