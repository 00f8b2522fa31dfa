"""The audit's entries for linear algebra, against mpmath's matrices."""

from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.audit.graph.definitions import each, mp
from conformance.audit.graph.entry import BOTH, Drawn, Entry, shaped
from conformance.formats import Array
from conformance.program.arrays import linear_algebra, reducing
from conformance.program.arrays.node import Node, apply

SQUARE = Drawn((3, 3), -1, 1)
# This much on the diagonal keeps a matrix well conditioned, and its eigenvalues apart.
_DIAGONAL = (12, 24, 36)


def _in_mpmath(function: Callable[..., Any]) -> Callable[..., Array]:
    return lambda *arrays: np.array(function(*(mp.matrix(array.tolist()) for array in arrays)).tolist(), object)


def _dominant(a: Node) -> Node:
    steps = reducing.cumsum(linear_algebra.identity(3) * 1, 0)
    return a + linear_algebra.identity(3) * reducing.reduce("sum", steps, [1]) * _DIAGONAL[0]


def _upper(a: Node) -> Node:
    return _dominant(a - linear_algebra.lower_triangle(a, -1))


def _hermitian(a: Node) -> Node:
    return _dominant(a + linear_algebra.adjoint(a))


def _eigenvalues(a: Node) -> Node:
    vectors = linear_algebra.eigenvectors(_hermitian(a))
    return linear_algebra.spectrum(_hermitian(a), vectors, vectors)


def _plain_hermitian(a: Any) -> Any:
    return a + a.H + mp.diag(_DIAGONAL)


def _plain_lu(a: Any) -> Any:
    _, lower, upper = mp.lu(a + mp.diag(_DIAGONAL))
    return lower + upper - mp.eye(3)


def _magnitudes(function: Callable[[Any], Any]) -> Callable[[Array], Array]:
    return lambda a: each(abs, _in_mpmath(function)(a))


# fmt: off
FACTORISATIONS = [
    Entry("with_error", lambda x: reducing.with_error(x, 2, [0]), lambda x: x, (shaped(3),), BOTH),
    Entry("solve", lambda a, b: linear_algebra.solve(_dominant(a), b),
          _in_mpmath(lambda a, b: mp.inverse(a + mp.diag(_DIAGONAL)) * b), (SQUARE, shaped(3, 2)), BOTH),
    Entry("determinant", lambda a: linear_algebra.determinant(_dominant(a)),
          _in_mpmath(lambda a: mp.matrix([mp.det(a + mp.diag(_DIAGONAL))])), (SQUARE,), BOTH),
    Entry("determinant of a singular matrix", linear_algebra.determinant,
          lambda a: np.array([[a[0, 0] * a[1, 1] - a[0, 1] * a[1, 0]]]), (np.array([[1.0, 2], [4, 8]]),)),
    Entry("cholesky", lambda a: linear_algebra.cholesky(_hermitian(a)),
          _in_mpmath(lambda a: mp.cholesky(_plain_hermitian(a))), (SQUARE,), BOTH),
    Entry("lu", lambda a: linear_algebra.lu(_dominant(a)), _in_mpmath(_plain_lu), (SQUARE,), BOTH),
    Entry("solve of a triangle", lambda a, b: linear_algebra.solve_triangular(_upper(a), b, lower=False),
          lambda a, b: _in_mpmath(lambda a, b: mp.inverse(a + mp.diag(_DIAGONAL)) * b)(np.triu(a), b),
          (SQUARE, shaped(3, 2)), BOTH),
    Entry("orthonormal", lambda a: apply("abs", linear_algebra.orthonormal(_dominant(a))),
          _magnitudes(lambda a: mp.qr(a + mp.diag(_DIAGONAL))[0]), (SQUARE,), BOTH),
    Entry("eigenvectors", lambda a: apply("abs", linear_algebra.eigenvectors(_hermitian(a))),
          _magnitudes(lambda a: mp.eigh(_plain_hermitian(a))[1]), (SQUARE,), BOTH),
    Entry("spectrum", _eigenvalues, _in_mpmath(lambda a: mp.eigh(_plain_hermitian(a))[0].T), (SQUARE,), BOTH),
    Entry("exponential", linear_algebra.exponential, _in_mpmath(mp.expm), (Drawn((2, 2), -1, 1),), BOTH,
          least_eps=2.0**-63),
]
# fmt: on
