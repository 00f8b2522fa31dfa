"""PyTorch's factorisations and solvers as nodes, by operator.

A rule gets `theirs`, which has the operator's own results as conventions, and then the operator's arguments in order.
"""

from collections.abc import Callable, Sequence
from functools import partial

from conformance.program.arrays import linear_algebra, moving
from conformance.program.arrays.linear_algebra import adjoint, identity, solve, solve_triangular
from conformance.program.arrays.node import Node, Operand, apply, cast, stop_gradient
from conformance.program.arrays.reducing import matmul
from conformance.tracing import factorisations as shared
from conformance.tracing.factorisations import Results, as_column, from_the_right, standing_for, transposed, triangle
from conformance.tracing.trace import with_own_gradient

Theirs = Sequence[Node]


def _hermitian(a: Node, *, lower: bool) -> Node:
    return standing_for(shared.hermitian(a, lower=lower), a, lambda cotangent: (cotangent + adjoint(cotangent)) / 2)


def _as_matrix(b: Node, a: Node) -> Node:
    return as_column(b) if b.ndim == 1 or b.shape == a.shape[:-1] else b


def _solve(theirs: Theirs, a: Node, b: Node, left: bool, check_errors: bool) -> Results:
    return [solve(a, _as_matrix(b, a)) if left else from_the_right(solve, a, b), *theirs[1:]]


def _cholesky(theirs: Theirs, a: Node, upper: bool, check_errors: bool = False) -> Results:
    lower = shared.cholesky(_hermitian(a, lower=not upper), lower=True)

    def gradients(cotangent: Node) -> list[Node]:
        """The factor's diagonal is real, but PyTorch's gradient has a part for its imaginary side too."""
        turns = apply("imag", linear_algebra.diagonal(matmul(adjoint(lower), linear_algebra.lower_triangle(cotangent))))
        inverse = solve_triangular(lower, identity(a.shape[-1]), lower=True)
        return [cotangent, matmul(adjoint(inverse) * turns * 0.5j, inverse)]

    factor = with_own_gradient(lower, [lower, a], gradients) if a.fmt.kind == "complex" else lower
    return [adjoint(factor) if upper else factor, *theirs[1:]]


def _cholesky_solve(theirs: Theirs, b: Node, factor: Node, upper: bool) -> Results:
    solved = partial(shared.cholesky_solve, triangle(factor, lower=not upper), lower=not upper)
    x = solved(b)

    def gradients(cotangent: Node) -> list[Node]:
        """As PyTorch has them: by way of the whole matrix, and for both triangles of the factor."""
        half = matmul(of_b := solved(cotangent), adjoint(x))
        whole = -(half + adjoint(half))
        return [of_b, matmul(factor, whole) if upper else matmul(whole, factor)]

    return [with_own_gradient(x, [b, factor], gradients)]


def _solve_triangular(theirs: Theirs, a: Node, b: Node, upper: bool, left: bool, unitriangular: bool) -> Results:
    a = triangle(a, lower=not upper, unit_diagonal=unitriangular)
    if left:
        return [solve_triangular(a, b, lower=not upper)]
    return [from_the_right(partial(solve_triangular, lower=upper), a, b)]


def _triangular_solve(theirs: Theirs, b: Node, a: Node, upper: bool, transpose: bool, unitriangular: bool) -> Results:
    part = triangle(a, lower=not upper, unit_diagonal=unitriangular)
    x = solve_triangular(transposed(part) if transpose else part, b, lower=upper == transpose)
    return [x, moving.broadcast(a, theirs[1].shape)]


def _lu_factor(theirs: Theirs, a: Node, pivot: bool, check_errors: bool) -> Results:
    packed, pivots, _ = shared.lu(a)
    return [packed, pivots + 1, theirs[2]] if pivot else None


def _lu(theirs: Theirs, a: Node, pivot: bool) -> Results:
    packed, _, order = shared.lu(a)
    return [shared.permutation_matrix(order), *linear_algebra.unpacked(packed)] if pivot else None


def _lu_unpack(theirs: Theirs, packed: Node, pivots: Node, unpack_data: bool, unpack_pivots: bool) -> Results:
    order = shared.row_order(pivots - 1, packed.shape[-2]) if unpack_pivots else None
    return [order and shared.permutation_matrix(order), *linear_algebra.unpacked(packed)]


def _lu_solve(theirs: Theirs, packed: Node, pivots: Node, b: Node, left: bool, is_adjoint: bool) -> Results:
    if left:
        return [shared.lu_solve(packed, pivots - 1, b, is_adjoint=is_adjoint)]
    return [adjoint(shared.lu_solve(packed, pivots - 1, adjoint(b), is_adjoint=not is_adjoint))]


def _qr(theirs: Theirs, a: Node, mode: str) -> Results:
    if a.has_gradient and theirs[0].shape[-1] != min(a.shape[-2:]):
        return None  # PyTorch has no gradient of these modes, and the fallback says so
    return shared.qr(a, None if mode == "r" else theirs[0], theirs[1])


def _householder_product(theirs: Theirs, a: Node, factors: Node) -> Results:
    q, count, last = shared.householder_product(a, factors), factors.shape[-1], a.ndim - 1

    def gradients(cotangent: Node) -> list[Node]:
        """PyTorch keeps no partial products. It undoes each factor, which loses digits if that is nearly singular."""
        vectors, _ = linear_algebra.unpacked(a)
        carried, of_vectors, of_factors = matmul(q, adjoint(cotangent)), [], []
        for k in range(count):
            v, tau = (moving.along(x, last, k, k + 1) for x in (vectors, shared.as_row(factors)))
            carried = carried - v * (tau / (tau * matmul(adjoint(v), v) - 1)) * matmul(adjoint(v), carried)
            along = matmul(carried, v)
            of_vectors.append(-(tau * along + apply("conj", tau) * matmul(adjoint(carried), v)))
            of_factors.append(-matmul(adjoint(along), v))
            carried = carried - tau * along * adjoint(v)
        unused = [*[(0, 0)] * last, (0, a.shape[-1] - count)]
        of_a = linear_algebra.lower_triangle(moving.pad(moving.concatenate(of_vectors, last), unused), -1)
        return [of_a, moving.reshape(moving.concatenate(of_factors, last), factors.shape)]

    return [with_own_gradient(q, [a, factors], gradients) if count else q]


def _ormqr(theirs: Theirs, vectors: Node, factors: Node, c: Node, left: bool, transpose: bool) -> Results:
    if left:
        return [shared.reflected(vectors, factors, c, is_adjoint=transpose)]
    return [adjoint(shared.reflected(vectors, factors, adjoint(c), is_adjoint=not transpose))]


def _eigh(theirs: Theirs, a: Node, uplo: str, compute_v: bool) -> Results:
    return shared.eigh(_hermitian(a, lower=uplo.upper() == "L"), theirs[1] if compute_v else None)


def _svd(theirs: Theirs, a: Node, full_matrices: bool, compute_uv: bool, driver: str | None) -> Results:
    return shared.svd(a, theirs[0], theirs[2]) if compute_uv else [None, shared.singular_values(a)]


def _matrix_exp(theirs: Theirs, a: Node) -> Results:
    """PyTorch takes the gradient from the exponential of a matrix of twice the size, and of a larger norm."""
    x = shared.exponential(a)
    return [with_own_gradient(x, [x], lambda cotangent: [linear_algebra.by_norm(cotangent, 4)])]


def _usual_cutoff(a: Node) -> float:
    return a.fmt.eps * max(a.shape[-2:])


def _pinv(theirs: Theirs, a: Node, atol: Node | None, rtol: Node | None, is_hermitian: bool) -> Results:
    def cutoff(largest: Node) -> Operand:
        least, share = (x and cast(as_column(as_column(x)), largest.fmt) for x in (atol, rtol))
        if not least:
            return largest * (share or _usual_cutoff(a))
        usual = cast(apply("==", least, 0), largest.fmt) * _usual_cutoff(a)
        return apply("maximum", least, largest * (share or usual))

    x, _ = shared.least_squares(shared.hermitian(a, lower=True) if is_hermitian else a, None, cutoff)

    def gradients(cotangent: Node) -> list[Node]:
        """Golub and Pereyra's, as PyTorch has it: from all of the matrix, even if x is from one triangle."""
        xh, back = adjoint(x), adjoint(cotangent)
        left, right = matmul(matmul(back, x), xh), matmul(matmul(xh, x), back)
        outside = left - matmul(a, matmul(x, left)) + right - matmul(matmul(right, x), a)
        return [outside - matmul(matmul(xh, cotangent), xh)]

    return [with_own_gradient(x, [a], gradients)]


def _lstsq(theirs: Theirs, a: Node, b: Node, rcond: float | None, driver: str | None) -> Results:
    # The driver gels takes the rank to be full, and gives none.
    share = 0.0 if not theirs[2].size else _usual_cutoff(a) if rcond is None else rcond
    b = _as_matrix(b, a)
    x, rank = shared.least_squares(a, b, lambda largest: largest * share)
    return [x, shared.squared_residuals(a, x, b), rank, shared.singular_values(stop_gradient(a))]


RULES: dict[str, Callable[..., Results]] = {
    "_linalg_solve_ex": _solve,
    "linalg_inv_ex": lambda theirs, a, check_errors: [shared.inverse(a), theirs[1]],
    "linalg_solve_triangular": _solve_triangular,
    "triangular_solve": _triangular_solve,
    "linalg_cholesky_ex": _cholesky,
    "cholesky": _cholesky,
    "cholesky_solve": _cholesky_solve,
    "cholesky_inverse": lambda theirs, a, upper: _cholesky_solve(theirs, identity(a.shape[-1]), a, upper),
    "_linalg_det": lambda theirs, a: [linear_algebra.determinant(a)],
    "_linalg_slogdet": lambda theirs, a: shared.slogdet(a),
    "linalg_lu_factor_ex": _lu_factor,
    "linalg_lu": _lu,
    "lu_unpack": _lu_unpack,
    "linalg_lu_solve": _lu_solve,
    "linalg_qr": _qr,
    "linalg_householder_product": _householder_product,
    "ormqr": _ormqr,
    "_linalg_eigh": _eigh,
    "linalg_eig": lambda theirs, a: shared.eig(a, *theirs),
    "_linalg_eigvals": lambda theirs, a: shared.eig(a, *theirs)[:1],
    "_linalg_svd": _svd,
    "linalg_pinv": _pinv,
    "linalg_lstsq": _lstsq,
    "linalg_matrix_exp": _matrix_exp,
}
