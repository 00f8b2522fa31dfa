"""The factorisations, of matrices in the last two axes."""

from functools import partial

import numpy as np

from conformance.program.arrays import linear_algebra, matrices, moving
from conformance.program.arrays.linear_algebra import (
    adjoint,
    diagonal,
    identity,
    lower_triangle,
    solve,
    solve_triangular,
)
from conformance.program.arrays.node import BOOL, INDEX, Node, apply, constant, where
from conformance.program.arrays.record import OPERATIONS, Operation
from conformance.program.arrays.reducing import matmul, reduce
from conformance.program.arrays.wide.eigenvectors import eigenvectors

# All the minors of an n by n matrix have n^4 elements.
_MOST_FOR_MINORS = 16
_factorisation = partial(Operation, is_factorisation=True)


def _of_solve(node: Node, da: Node | None, db: Node | None) -> Node:
    parts = [part for part in (db, da and -matmul(da, node)) if part]
    a, b = node.operands[0], sum(parts[1:], parts[0])
    return solve_triangular(a, b, lower=False) if node.params.get("is_upper") else solve(a, b)


def _solve_back(node: Node, at: int, cotangent: Node) -> Node:
    a = adjoint(node.operands[0])
    return solve_triangular(a, cotangent, lower=True) if node.params.get("is_upper") else solve(a, cotangent)


def _cofactors(a: Node) -> Node:
    """From the minors, which a singular matrix has too."""
    n, stack = a.shape[-1], a.shape[:-2]
    others = np.array([np.delete(np.arange(n), at) for at in range(n)])
    places = others[:, None, :, None] * n + others[None, :, None, :]
    elements = moving.move_axes(moving.reshape(a, (*stack, n * n)), [len(stack)], 0)
    minors = moving.move_axes(moving.gather(elements, [constant(places, INDEX)]), range(4), len(stack))
    signs = (-1) ** np.add.outer(np.arange(n), np.arange(n))
    return linear_algebra.by_norm(moving.reshape(linear_algebra.determinant(minors), a.shape) * constant(signs, a.fmt))


def _of_determinant(node: Node, da: Node) -> Node:
    a = node.operands[0]
    if a.shape[-1] > _MOST_FOR_MINORS:
        return node * reduce("sum", diagonal(solve(a, da)), [a.ndim - 1])
    return reduce("sum", _cofactors(a) * da, [a.ndim - 2, a.ndim - 1])


def _of_lu(packed: Node, da: Node) -> Node:
    (m, n), rows, columns = packed.shape[-2:], packed.ndim - 2, packed.ndim - 1
    # The identity makes both factors square.
    square = [(0, 0)] * rows
    lower, upper = linear_algebra.unpacked(packed)
    lower = where(identity(m), 1, moving.pad(lower, [*square, (0, 0), (0, m - min(m, n))]))
    added = constant(np.diag(np.arange(n) >= m), BOOL)
    upper = where(added, 1, moving.pad(upper, [*square, (0, n - min(m, n)), (0, 0)]))
    inner = adjoint(solve_triangular(adjoint(upper), adjoint(solve_triangular(lower, da, lower=True)), lower=True))
    parts = matmul(lower, lower_triangle(inner, -1)), matmul(linear_algebra.upper_triangle(inner), upper)
    return where(moving.positions(packed.shape, rows) > moving.positions(packed.shape, columns), *parts)


def _of_cholesky(node: Node, da: Node) -> Node:
    one, inner = identity(node.shape[-1]), solve(node, adjoint(solve(node, da)))
    return matmul(node, where(one, inner / 2, lower_triangle(inner)))


def _of_orthonormal(node: Node, da: Node) -> Node:
    a, one = node.operands[0], identity(node.shape[-1])
    over_r = adjoint(solve(matmul(adjoint(a), node), adjoint(da)))
    along = matmul(adjoint(node), over_r)
    turn = lower_triangle(along, -1) + where(one, along / 2, 0)
    return over_r + matmul(node, turn - adjoint(turn) - along)


def _of_eigenvectors(node: Node, da: Node) -> Node:
    a, one = node.operands[0], identity(node.shape[-1])
    values = apply("real", diagonal(matmul(adjoint(node), matmul(a, node))))
    gaps = values - adjoint(values)
    return matmul(node, matmul(adjoint(node), matmul(da, node)) * where(one, 0, 1 / where(one, 1, gaps)))


def _of_spectrum(node: Node, da: Node, *_: Node | None) -> Node:
    return diagonal(matmul(adjoint(node.operands[1]), matmul(da, node.operands[2])))


# fmt: off
OPERATIONS.update({
    "solve": _factorisation(lambda node, a, b: matrices.solve(a, b), _of_solve, _solve_back),
    "determinant": _factorisation(lambda node, a: matrices.determinant(a), _of_determinant),
    "lu": _factorisation(lambda node, a: matrices.lu(a), _of_lu),
    "cholesky": _factorisation(lambda node, a: matrices.cholesky(a), _of_cholesky),
    "orthonormal": _factorisation(lambda node, a: matrices.orthonormal(a), _of_orthonormal, may_jump=True),
    "eigenvectors": _factorisation(lambda node, a: matrices.eigenvectors(a), _of_eigenvectors,
                                   wide=lambda node, a: eigenvectors(a), may_jump=True),
    "spectrum": _factorisation(lambda node, a, u, v: (u.conj() * (a @ v)).sum(-2, keepdims=True), _of_spectrum),
})
# fmt: on
