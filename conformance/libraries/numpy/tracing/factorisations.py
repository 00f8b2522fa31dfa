"""The factorisations and solvers of NumPy and SciPy as nodes, and `partition`, whose order is a convention too.

A rule gets `theirs`, which has the function's own results as conventions, and then the function's arguments, whose
arrays are nodes. It gives None, or does not accept the arguments, for a form that it does not cover.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from conformance.program.arrays import linear_algebra, moving
from conformance.program.arrays.linear_algebra import adjoint, solve, solve_triangular
from conformance.program.arrays.node import BOOL, FLOAT32, INDEX, Node, Operand, apply, cast, constant, where
from conformance.program.arrays.reducing import matmul, sort
from conformance.tracing import factorisations as shared
from conformance.tracing.factorisations import Results, as_column, hermitian, transposed, triangle

Theirs = Sequence[Node]


def _as_matrix(b: Node) -> Node:
    return as_column(b) if b.ndim == 1 else b


def _in_triangle(a: Node, lower: bool) -> Node:
    return constant(np.tri(a.shape[-1]) if lower else np.tri(a.shape[-1]).T, BOOL)


def _transposed_by(trans: int | str, a: Node) -> Node:
    return a if trans in (0, "N") else transposed(a) if trans in (1, "T") else adjoint(a)


def _solve(
    theirs: Theirs, a: Node, b: Node, lower: bool = False, *, assume_a: str | None = None, transposed: bool = False
) -> Results:
    if assume_a in ("pos", "her", "positive definite", "hermitian"):
        a = hermitian(a, lower=lower)
    elif assume_a in ("sym", "symmetric"):
        a = where(_in_triangle(a, lower), a, shared.transposed(a))
    elif assume_a in ("lower triangular", "upper triangular"):
        return _solve_triangular(theirs, a, b, int(transposed), assume_a.startswith("lower"))
    elif assume_a not in (None, "gen", "general"):
        return None
    return [solve(_transposed_by(int(transposed), a), _as_matrix(b))]


def _solve_triangular(
    theirs: Theirs, a: Node, b: Node, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False
) -> Results:
    a = _transposed_by(trans, triangle(a, lower=lower, unit_diagonal=unit_diagonal))
    return [solve_triangular(a, _as_matrix(b), lower=bool(lower) == (trans in (0, "N")))]


def _cholesky(theirs: Theirs, a: Node, lower: bool = False) -> list[Node]:
    return [shared.cholesky(hermitian(a, lower=lower), lower=lower)]


def _cho_factor(theirs: Theirs, a: Node, lower: bool = False) -> Results:
    """SciPy leaves the other triangle undefined."""
    return [where(_in_triangle(a, lower), _cholesky(theirs, a, lower)[0], theirs[0])]


def _cho_solve(theirs: Theirs, c_and_lower: tuple[Node, bool], b: Node) -> Results:
    factor, lower = c_and_lower
    return [shared.cholesky_solve(triangle(factor, lower=lower), _as_matrix(b), lower=lower)]


def _lu(theirs: Theirs, a: Node, permute_l: bool = False) -> Results:
    packed, _, order = shared.lu(a)
    p, (lower, upper) = shared.permutation_matrix(order), linear_algebra.unpacked(packed)
    return [matmul(p, lower), upper] if permute_l else [p, lower, upper]


def _lu_solve(theirs: Theirs, lu_and_piv: tuple[Node, Node], b: Node, trans: int = 0) -> Results:
    packed, pivots = lu_and_piv
    packed = apply("conj", packed) if trans == 1 else packed
    return [shared.lu_solve(packed, pivots, _as_matrix(b), is_adjoint=bool(trans))]


def _qr(theirs: Theirs, a: Node, mode: str = "", *, pivoting: bool = False) -> Results:
    if mode == "raw":
        return None
    factors, order = (theirs[:-1], theirs[-1:]) if pivoting else (theirs, ())
    a = shared.columns_in(order[0], a) if pivoting else a
    return [*(shared.qr(a, None, *factors)[1:] if mode == "r" else shared.qr(a, *factors)), *order]


def _eigh(theirs: Theirs, a: Node, b: Node | None = None, *, lower: bool = True, eigvals_only: bool = False) -> Results:
    a, vectors = hermitian(a, lower=lower), theirs[1] if theirs[1:] else None
    if not b:
        return shared.eigh(a, vectors)
    factor = shared.cholesky(hermitian(b, lower=lower), lower=True)
    plain = solve_triangular(factor, adjoint(solve_triangular(factor, a, lower=True)), lower=True)
    values, v = shared.eigh(plain, vectors and matmul(adjoint(factor), vectors))
    return [values, solve_triangular(adjoint(factor), v, lower=False)]


def _numpys_eigh(theirs: Theirs, a: Node, UPLO: str = "L") -> Results:
    return _eigh(theirs, a, lower=UPLO.upper() == "L")


def _svd(
    theirs: Theirs, a: Node, full_matrices: bool = True, compute_uv: bool = True, *, hermitian: bool = False
) -> Results:
    a = shared.hermitian(a, lower=True) if hermitian else a
    return shared.svd(a, theirs[0], theirs[2]) if theirs[1:] else [shared.singular_values(a)]


def _share_of_the_largest(share: Operand, least: Operand = 0) -> Callable[[Node], Operand]:
    share = as_column(as_column(share)) if isinstance(share, Node) else share
    return lambda largest: largest * cast(share, largest.fmt) + least


def _numpys_pinv(theirs: Theirs, a: Node, rcond: Any = None, hermitian: bool = False, *, rtol: Any = 1e-15) -> Results:
    share = rcond if rcond is not None else a.fmt.eps * max(a.shape[-2:]) if rtol is None else rtol
    a = shared.hermitian(a, lower=True) if hermitian else a
    return shared.least_squares(a, None, _share_of_the_largest(share))[:1]


def _scipys_pinv(theirs: Theirs, a: Node, *, atol: Any = None, rtol: Any = None, return_rank: bool = False) -> Results:
    share = a.fmt.eps * max(a.shape[-2:]) if rtol is None else rtol
    return shared.least_squares(a, None, _share_of_the_largest(share, atol or 0))


def _least_squares(a: Node, b: Node, share: Any) -> Results:
    x, rank = shared.least_squares(a, _as_matrix(b), _share_of_the_largest(share))
    return [x, shared.squared_residuals(a, x, _as_matrix(b)), rank, shared.singular_values(a)]


def _numpys_lstsq(theirs: Theirs, a: Node, b: Node, rcond: Any = None) -> Results:
    eps = float(np.finfo(float).eps)  # NumPy solves in float64, whatever the dtype
    return _least_squares(a, b, eps * max(a.shape) if rcond is None else eps / 2 if rcond == -1 else rcond)


def _scipys_lstsq(theirs: Theirs, a: Node, b: Node, cond: Any = None) -> Results:
    return _least_squares(a, b, a.fmt.eps if cond is None else cond)


def _partition(gives_indices: bool, theirs: Theirs, a: Node, kth: Any, axis: int | None = -1) -> Results:
    if not isinstance(kth, int):
        return None
    a, axis = (moving.flatten(a), 0) if axis is None else (a, axis % a.ndim)

    def taken(x: Node, index: Node) -> Node:
        return moving.gather(x, moving.indices_along(index, axis))

    ranks = sort(sort(taken(a, theirs[0]) if gives_indices else theirs[0], axis)[1], axis)[1]
    # Any order is right on either side. Noise runs shuffle what sorts as equal, so this must not become a constant.
    sides = np.sign(moving.positions(a.shape, axis).params["value"] - kth % a.shape[axis])
    shuffle = Node("argsort", (moving.full(a.shape, constant(sides, FLOAT32), FLOAT32),), a.shape, INDEX, axis=axis)
    return [taken(sort(a, axis)[gives_indices], taken(ranks, shuffle))]


_IN_BOTH: dict[str, Callable[..., Results]] = {
    "solve": _solve,
    "inv": lambda theirs, a: [shared.inverse(a)],
    "det": lambda theirs, a: [linear_algebra.determinant(a)],
    "eig": lambda theirs, a: shared.eig(a, *theirs),
    "eigvals": lambda theirs, a: shared.eig(a, *theirs),
    "svd": _svd,
    "svdvals": _svd,
}
_IN_NUMPY: dict[str, Callable[..., Results]] = {
    "cholesky": lambda theirs, a, *, upper=False: _cholesky(theirs, a, not upper),
    "slogdet": lambda theirs, a: shared.slogdet(a),
    "qr": _qr,
    "eigh": _numpys_eigh,
    "eigvalsh": _numpys_eigh,
    "pinv": _numpys_pinv,
    "lstsq": _numpys_lstsq,
}
_IN_SCIPY: dict[str, Callable[..., Results]] = {
    "solve_triangular": _solve_triangular,
    "cholesky": _cholesky,
    "cho_factor": _cho_factor,
    "cho_solve": _cho_solve,
    "lu": _lu,
    "lu_factor": lambda theirs, a: shared.lu(a)[:2],
    "lu_solve": _lu_solve,
    "qr": lambda theirs, a, *, mode="", pivoting=False: _qr(theirs, a, mode, pivoting=pivoting),
    "eigh": _eigh,
    "eigvalsh": _eigh,
    "pinv": _scipys_pinv,
    "pinvh": lambda theirs, a, *, lower=True, **rest: _scipys_pinv(theirs, hermitian(a, lower=lower), **rest),
    "lstsq": _scipys_lstsq,
    "expm": lambda theirs, a: [shared.exponential(a)],
}
RULES = {f"numpy.linalg.{name}": rule for name, rule in (_IN_BOTH | _IN_NUMPY).items()}
RULES |= {f"scipy.linalg.{name}": rule for name, rule in (_IN_BOTH | _IN_SCIPY).items()}
RULES |= {"numpy.partition": partial(_partition, False), "numpy.argpartition": partial(_partition, True)}
# These settings change how a result is computed, and not what it is.
NOT_MATHS = ("check_finite", "overwrite_a", "overwrite_b", "lapack_driver", "driver", "lwork")
