"""JAX's factorisations and solvers as nodes, by primitive.

A rule gets `theirs`, which has the primitive's own results as conventions, and then its operands and its params.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from conformance.program.arrays.formulas import widened
from conformance.program.arrays.linear_algebra import adjoint, solve_triangular
from conformance.program.arrays.node import Node, apply
from conformance.tracing import factorisations as shared
from conformance.tracing.factorisations import Results, standing_for, transposed

Theirs = Sequence[Node]


def _cholesky(theirs: Theirs, a: Node, **_: Any) -> Results:
    return [shared.cholesky(standing_for(shared.hermitian(a, lower=True), a, adjoint), lower=True)]


def _triangular_solve(
    theirs: Theirs, a: Node, b: Node, *, left_side: bool, lower: bool, transpose_a: bool, conjugate_a: bool,
    unit_diagonal: bool, **_: Any,
) -> Results:  # fmt: skip
    a = shared.triangle(widened(a), lower=lower, unit_diagonal=unit_diagonal)
    a = apply("conj", a) if conjugate_a else a
    a, lower = (transposed(a), not lower) if transpose_a else (a, lower)
    if left_side:
        return [solve_triangular(a, b, lower=lower)]
    return [shared.from_the_right(partial(solve_triangular, lower=not lower), a, b)]


def _qr(theirs: Theirs, a: Node, *, pivoting: bool, **_: Any) -> Results:
    q, r, *order = theirs
    return [*shared.qr(shared.columns_in(order[0], a) if pivoting else a, q, r), *order]


def _eigh(theirs: Theirs, a: Node, *, lower: bool, sort_eigenvalues: bool, **_: Any) -> Results:
    if theirs[0].shape != a.shape:
        return None
    return shared.eigh(standing_for(shared.hermitian(a, lower=lower), a), theirs[0])[::-1]


def _eig(theirs: Theirs, a: Node, *, compute_left_eigenvectors: bool, **params: Any) -> Results:
    if compute_left_eigenvectors or params.get("enable_eigvec_derivs"):
        return None
    return shared.eig(a, *theirs)


def _svd(theirs: Theirs, a: Node, *, compute_uv: bool, **_: Any) -> Results:
    if theirs[0].shape[-1] != min(a.shape[-2:]):
        return None
    if not compute_uv:
        return [shared.singular_values(a)]
    u, values, vh = shared.svd(a, theirs[1], theirs[2])
    return [values, u, vh]


RULES: dict[str, Callable[..., Results]] = {
    "cholesky": _cholesky,
    "triangular_solve": _triangular_solve,
    "lu": lambda theirs, a, **_: shared.lu(a),
    "lu_pivots_to_permutation": lambda theirs, pivots, **_: [shared.row_order(pivots, theirs[0].shape[-1])],
    "qr": _qr,
    "householder_product": lambda theirs, vectors, factors, **_: [shared.householder_product(vectors, factors)],
    "eigh": _eigh,
    "eig": _eig,
    "svd": _svd,
}
