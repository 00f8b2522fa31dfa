"""Factorisations of stacks of matrices, in NumPy's arrays or in wide ones, which LAPACK does not take."""

from typing import Any

import numpy as np

from conformance.formats import Array

# Eigenvalues that are closer than this, relative to the matrix, are not told apart by refinement.
LEAST_GAP = 2.0**-18


def adjoint(a: Array) -> Array:
    return a.conj().swapaxes(-1, -2)


def _eliminated(rows: Array, n: int) -> tuple[Array, Array]:
    """Gaussian elimination of the first `n` columns, with partial pivoting. Also the sign of the permutation."""
    rows, stack = rows.copy(), np.arange(len(rows))
    sign = np.ones(len(rows))
    for k in range(n - 1):
        best = k + np.abs(rows[:, k:, k]).argmax(axis=1)
        rows[stack, k], rows[stack, best] = rows[stack, best], rows[stack, k]
        sign[best != k] *= -1
        pivot = rows[:, k : k + 1, k : k + 1]
        rows[:, k + 1 :, k:] -= rows[:, k + 1 :, k : k + 1] / np.where(pivot == 0, 1, pivot) * rows[:, k : k + 1, k:]
    return rows, sign


def _stacked(a: Array) -> Array:
    return a.reshape(int(np.prod(a.shape[:-2])), *a.shape[-2:])


def solve(a: Array, b: Array) -> Array:
    """Both have the same stack. A singular matrix gives NaN."""
    n = a.shape[-1]
    rows, _ = _eliminated(_stacked(np.concatenate([a, b], axis=-1)), n)
    x = rows[:, :, n:]
    for k in reversed(range(n)):
        pivot = rows[:, k, k : k + 1]
        x[:, k] /= np.where(pivot == 0, np.nan, pivot)
        x[:, :k] -= rows[:, :k, k : k + 1] * x[:, k : k + 1]
    return x.reshape(b.shape)


def determinant(a: Array) -> Any:
    rows, sign = _eliminated(_stacked(a), a.shape[-1])
    return (sign * rows.diagonal(axis1=1, axis2=2).prod(axis=1)).reshape(*a.shape[:-2], 1, 1)


def cholesky(a: Array) -> Array:
    """NaN from where a matrix proves not to be positive definite."""
    lower = np.zeros_like(a)
    for k in range(a.shape[-1]):
        column = a[..., k:, k] - (lower[..., k:, :k] * lower[..., k : k + 1, :k].conj()).sum(axis=-1)
        lower[..., k:, k] = column / np.sqrt(column[..., :1].real)
    return lower


def lu(a: Array) -> Array:
    """L below the diagonal and U on and above it, with no pivoting."""
    a = a.copy()
    for k in range(min(a.shape[-2:])):
        pivot = a[..., k : k + 1, k : k + 1]
        a[..., k + 1 :, k : k + 1] /= np.where(pivot == 0, 1, pivot)
        a[..., k + 1 :, k + 1 :] -= a[..., k + 1 :, k : k + 1] * a[..., k : k + 1, k + 1 :]
    return a


def _length(column: Array) -> Any:
    return np.sqrt((column.conj() * column).real.sum(axis=-2, keepdims=True))


def orthonormal(a: Array) -> Array:
    """The Q of `a = QR` by Householder's reflections, where R has no negative diagonal. `a` is square or tall."""
    rest, q, reflections = a.copy(), np.zeros_like(a), []
    for k in range(a.shape[-1]):
        v = rest[..., k:, k : k + 1].copy()
        phase = np.where(v[..., :1, :] == 0, 1, np.sign(v[..., :1, :]))
        v[..., :1, :] += phase * _length(v)
        length = _length(v)
        v /= np.where(length == 0, 1, length)
        rest[..., k:, k:] -= 2 * v * (adjoint(v) @ rest[..., k:, k:])
        q[..., k : k + 1, k : k + 1] = -phase
        reflections.append((k, v))
    for k, v in reversed(reflections):
        q[..., k:, k:] -= 2 * v * (adjoint(v) @ q[..., k:, k:])
    return q


def eigenvectors(a: Array) -> Array:
    """Of Hermitian matrices in NumPy's dtypes, by rising eigenvalue."""
    finite = np.isfinite(a).all(axis=(-2, -1), keepdims=True)
    size = np.abs(a).max(axis=(-2, -1), keepdims=True)
    a = np.where(finite & (size > 0), a / size, 0)
    v = with_steady_signs(np.linalg.eigh(a.astype(complex if np.iscomplexobj(a) else float))[1]).astype(a.dtype)
    # In float32, the step's own roundings would only spoil them.
    return np.where(finite, v if np.finfo(a.dtype).bits < 64 else refined_eigenvectors(a, v), np.nan)


def with_steady_signs(v: Array) -> Any:
    """LAPACK's signs jump at the least change of the matrix, which a noise run would take for an error."""
    along = (np.sqrt(np.arange(2, v.shape[-1] + 2))[:, None] * v).sum(axis=-2, keepdims=True)
    return v * np.where(along == 0, 1, np.sign(along).conj())


def refined_eigenvectors(a: Array, v: Array) -> Any:
    """One step of Ogita and Aishima's refinement. The largest element of `a` has a size of 1."""
    overlap, projected = np.eye(a.shape[-1]) - adjoint(v) @ v, adjoint(v) @ a @ v
    values = (projected / (1 - overlap)).diagonal(axis1=-2, axis2=-1).real[..., None, :]
    gaps = values - values.swapaxes(-1, -2)
    # The step is as large as the error over the gap, and its own error is the square of that.
    return v + v @ np.where(np.abs(gaps) > LEAST_GAP, (projected + values * overlap) / gaps, overlap / 2)
