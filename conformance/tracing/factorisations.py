"""Linear algebra as NumPy, PyTorch and JAX define it, from the graph's own factorisations.

The maths leaves some things open: the signs of vectors, the order of eigenvalues, the pivots. A *convention* is a node
that asks a library for those. The digits of a result never come from it.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from conformance.formats import Array, Format
from conformance.program.arrays import linear_algebra, moving
from conformance.program.arrays.formulas import widened
from conformance.program.arrays.linear_algebra import (
    adjoint,
    by_element,
    by_norm,
    diagonal,
    identity,
    lower_triangle,
    orthonormal,
    solve_triangular,
    upper_triangle,
)
from conformance.program.arrays.node import (
    INDEX,
    Node,
    Operand,
    apply,
    cast,
    current_source,
    make,
    promoted,
    stop_gradient,
    where,
)
from conformance.program.arrays.reducing import fold, matmul, reduce
from conformance.program.arrays.strides import Shape
from conformance.tracing.functions import elementwise
from conformance.tracing.trace import with_own_gradient

_EXP_SQUARINGS = 24

# What a library's rule gives: a node for each of the call's first results, or None for one that falls back.
Results = Sequence[Node | None] | None


def convention(function: Callable[..., Array], operands: Sequence[Node], shape: Shape, fmt: Format) -> Node:
    """`function` gets the operands in their own dtypes, since a library's choices may differ in another."""

    def value(*arrays: Array) -> Array:
        # LAPACK may raise, or never return, on what is not finite.
        given = (np.asarray(array).astype(x.fmt.dtype) for x, array in zip(operands, arrays, strict=True))
        found = function(*(np.where(np.isfinite(array), array, np.zeros_like(array)) for array in given))
        return found if fmt.kind == "complex" else found.real  # NumPy's eigenvalues are real only while all of them are

    about = {"name": current_source().call, "is_elementwise": True, "is_convention": True}
    return make("library", map(stop_gradient, operands), shape, fmt, function=value, **about)


def preferred(found: Results, fallbacks: Sequence[Node]) -> list[Node]:
    """Each result from its rule, if that gave one. A library gives an empty array for what was not asked for."""
    padded = [*(found or ()), *[None] * len(fallbacks)]
    return [node if node and other.size else other for node, other in zip(padded, fallbacks, strict=False)]


def transposed(a: Node) -> Node:
    return moving.move_axes(a, [a.ndim - 1], a.ndim - 2)


def as_row(x: Node) -> Node:
    return moving.reshape(x, (*x.shape[:-1], 1, x.shape[-1]))


def as_column(x: Node) -> Node:
    return moving.reshape(x, (*x.shape, 1))


def _columns(a: Node, start: int | None, stop: int | None) -> Node:
    return moving.along(a, a.ndim - 1, start, stop)


def _squared_lengths(a: Node) -> Node:
    """Of the columns, as a row."""
    return reduce("sum", apply("real", apply("conj", a) * a), [a.ndim - 2])


def _unit(x: Node) -> Node:
    """The sign or the phase, which is 1 at zero."""
    return where(apply("==", x, 0), 1, elementwise("sign", [x], x.fmt))


def triangle(a: Node, *, lower: bool, unit_diagonal: bool = False) -> Node:
    part = lower_triangle(a) if lower else upper_triangle(a)
    return where(identity(a.shape[-1]), 1, part) if unit_diagonal else part


def hermitian(a: Node, *, lower: bool) -> Node:
    """The matrix that one triangle stands for."""
    half = lower_triangle(a, -1) if lower else upper_triangle(a, 1)
    return where(identity(a.shape[-1]), apply("real", a), apply("+", half, adjoint(half), sparse=True))


def standing_for(part: Node, a: Node, gradient: Callable[[Node], Node] = lambda cotangent: cotangent) -> Node:
    """Libraries read one triangle of `a`, and yet give a gradient to the whole of it."""
    return with_own_gradient(part, [a], lambda cotangent: [gradient(cotangent)])


def inverse(a: Node) -> Node:
    return linear_algebra.solve(a, identity(a.shape[-1]))


def from_the_right(solve: Callable[[Node, Node], Node], a: Node, b: Node) -> Node:
    """The x for which `x @ a = b`. `solve` gets the transpose of a."""
    return transposed(solve(transposed(a), transposed(b)))


def cholesky(a: Node, *, lower: bool) -> Node:
    """Its errors do not depend on how the variables are scaled, so they are those of a matrix with a unit diagonal."""
    sizes = stop_gradient(apply("sqrt", apply("abs", diagonal(a))))
    factor = linear_algebra.cholesky(a / sizes / transposed(sizes)) * transposed(sizes)
    return lower_triangle(factor) if lower else adjoint(lower_triangle(factor))


def cholesky_solve(factor: Node, b: Node, *, lower: bool) -> Node:
    """`factor` has zeros in its other triangle."""
    left = factor if lower else adjoint(factor)
    return solve_triangular(adjoint(left), solve_triangular(left, b, lower=True), lower=False)


def _pivots(a: Array) -> Array:
    from scipy.linalg import get_lapack_funcs

    factorise = get_lapack_funcs("getrf", [a])
    found = [factorise(each)[1] for each in a.reshape(-1, *a.shape[-2:])]
    return np.reshape(found, (*a.shape[:-2], -1))


def _order(rows: int, pivots: Array) -> Array:
    swaps = np.clip(pivots.reshape(-1, pivots.shape[-1]), 0, rows - 1)
    order, stack = np.tile(np.arange(rows), (len(swaps), 1)), np.arange(len(swaps))
    for row, other in enumerate(swaps.T):
        order[stack, row], order[stack, other] = order[stack, other], order[stack, row]
    return order.reshape(*pivots.shape[:-1], rows)


def row_order(pivots: Node, rows: int) -> Node:
    """Where each row comes from, once row k has been swapped with row `pivots[k]` for k = 0, 1, 2..."""
    return convention(partial(_order, rows), [pivots], (*pivots.shape[:-1], rows), INDEX)


def permutation_matrix(order: Node) -> Node:
    """The P of `a = PLU`."""
    return apply("==", as_row(order), moving.positions((order.shape[-1], 1), 0))


def _rows_in(order: Node, a: Node) -> Node:
    a = moving.broadcast(a, (*np.broadcast_shapes(order.shape[:-1], a.shape[:-2]), *a.shape[-2:]))
    return moving.gather(a, [*(moving.positions(a.shape[:-1], axis) for axis in range(a.ndim - 2)), order])


def columns_in(order: Node, a: Node) -> Node:
    return transposed(_rows_in(order, transposed(a)))


def lu(a: Node) -> tuple[Node, Node, Node]:
    """L and U in one matrix, the pivots, and the order of the rows. Near a tie, either pivot is right."""
    pivots = convention(_pivots, [by_element(a)], (*a.shape[:-2], min(a.shape[-2:])), INDEX)
    order = row_order(pivots, a.shape[-2])
    return by_element(linear_algebra.lu(_rows_in(order, a))), pivots, order


def lu_solve(packed: Node, pivots: Node, b: Node, *, is_adjoint: bool) -> Node:
    (lower, upper), order = linear_algebra.unpacked(packed), row_order(pivots, packed.shape[-1])
    if not is_adjoint:
        return solve_triangular(upper, solve_triangular(lower, _rows_in(order, b), lower=True), lower=False)
    x = solve_triangular(adjoint(lower), solve_triangular(adjoint(upper), b, lower=True), lower=False)
    return _rows_in(make("argsort", [order], order.shape, INDEX, axis=order.ndim - 1), x)


def slogdet(a: Node) -> tuple[Node, Node]:
    """The determinant's sign, and the logarithm of its size."""
    packed, pivots, _ = lu(a)
    factors, last = diagonal(packed), [a.ndim - 1]
    swaps = where(as_row(apply("==", pivots, moving.positions(pivots.shape, pivots.ndim - 1))), 1, -1)
    sign = fold(Node.__mul__, elementwise("sign", [factors], a.fmt) * swaps, last, 1)
    sign = sign if a.fmt.kind == "complex" else apply("sign", sign)
    return sign, reduce("sum", apply("log", apply("abs", factors)), last)


def _completed(q: Node, theirs: Node) -> Node:
    """With the further orthonormal columns that the library's own has. Any would do."""
    if theirs.shape[-1] == q.shape[-1]:
        return q
    rest = _columns(theirs, q.shape[-1], None)
    rest = rest - matmul(q, matmul(adjoint(q), rest))
    rest = 1.5 * rest - 0.5 * matmul(rest, matmul(adjoint(rest), rest))  # a step of Newton's, to unit lengths
    return moving.concatenate([q, stop_gradient(by_norm(rest))], q.ndim - 1)


def _unless_zero(a: Node, vectors: Node, theirs: Node) -> Node:
    """Any vectors are right for a matrix of zeros, and it has no noise that would show this."""
    return where(reduce("max", apply("!=", a, 0), [a.ndim - 2, a.ndim - 1]), vectors, theirs)


def qr(a: Node, their_q: Node | None, their_r: Node) -> tuple[Node, Node]:
    """Its errors do not depend on how the columns are scaled."""
    k, rows = min(a.shape[-2:]), a.ndim - 2
    sizes = stop_gradient(reduce("max", apply("abs", a), [rows]))
    scaled = a / where(apply("==", sizes, 0), 1, sizes)
    signs = _unit(apply("real", diagonal(_columns(moving.along(their_r, rows, 0, k), 0, k))))
    q = orthonormal(scaled) * signs
    r = upper_triangle(by_norm(matmul(adjoint(q), scaled)) * where(apply("==", sizes, 0), 1, sizes))
    r = moving.pad(r, [*[(0, 0)] * rows, (0, their_r.shape[-2] - k), (0, 0)])
    return _unless_zero(a, _completed(q, their_q), their_q) if their_q else q, r


def reflected(vectors: Node, factors: Node, c: Node, *, is_adjoint: bool = False) -> Node:
    """`Q @ c`, where Q is a product of Householder's reflections, stored as LAPACK's QR leaves them."""
    count, factors = factors.shape[-1], as_row(apply("conj", factors) if is_adjoint else factors)
    vectors, _ = linear_algebra.unpacked(_columns(vectors, 0, count))
    for k in range(count) if is_adjoint else reversed(range(count)):
        v = _columns(vectors, k, k + 1)
        c = c - v * _columns(factors, k, k + 1) * matmul(adjoint(v), c)
    return by_norm(c)


def householder_product(vectors: Node, factors: Node) -> Node:
    return reflected(vectors, factors, cast(_columns(identity(vectors.shape[-2]), 0, vectors.shape[-1]), vectors.fmt))


def _iterated(a: Node) -> Node:
    """LAPACK stops iterating toward eigenvalues at about 10 roundings in float32, and 100 in float64."""
    return by_norm(a, 12 if a.fmt.precision == 53 else 4)


def _turn_toward(theirs: Node, v: Node) -> Node:
    """The factor that gives each column of v the sign, or the phase, of the library's own."""
    return _unit(reduce("sum", apply("conj", v) * _columns(theirs, 0, v.shape[-1]), [v.ndim - 2]))


def eigh(a: Node, theirs: Node | None = None) -> tuple[Node, Node]:
    """The eigenvalues as a row, and the eigenvectors."""
    a = _iterated(a)
    v = linear_algebra.eigenvectors(a)
    values = linear_algebra.spectrum(a, v, v)
    return values, _unless_zero(a, _iterated(v * _turn_toward(theirs, v)), theirs) if theirs else v


def _eigenvectors_in_order(a: Array, values: Array) -> Array:
    from scipy.optimize import linear_sum_assignment

    own, vectors = np.linalg.eig(a)
    for at in np.ndindex(a.shape[:-2]):
        distances = np.nan_to_num(np.abs(values[at][:, None] - own[at]))
        vectors[at] = vectors[at][:, linear_sum_assignment(distances)[1]]
    return np.asarray(vectors)


def eig(a: Node, their_values: Node, their_vectors: Node | None = None) -> tuple[Node, Node]:
    """Of any square matrix. Each of Newton's steps doubles the digits of LAPACK's, and the last has the gradient."""
    a, one = cast(_iterated(a), promoted(a, 1j)), identity(a.shape[-1])
    v = convention(_eigenvectors_in_order, [a, their_values], a.shape, a.fmt)
    for _ in range(2):
        v = stop_gradient(v)
        nearly_diagonal = linear_algebra.solve(v, matmul(a, v))
        values = diagonal(nearly_diagonal)
        gaps = values - transposed(values)
        is_alike = one | apply("==", gaps, 0)
        v = v + matmul(v, where(is_alike, 0, nearly_diagonal / where(is_alike, 1, gaps)))
        v = v / apply("sqrt", _squared_lengths(v))
    return values, _iterated(v * _turn_toward(their_vectors, v)) if their_vectors else v


def _singular_vectors(a: Node) -> tuple[Node, Node]:
    (m, n), rows, columns = a.shape[-2:], a.ndim - 2, a.ndim - 1
    if m < n:
        v, u = _singular_vectors(adjoint(a))
        return u, v
    if m > n:
        q = orthonormal(a)
        u, v = _singular_vectors(matmul(adjoint(q), a))
        return matmul(q, u), v
    # The eigenvectors of this matrix are those of u above those of v.
    zeros = moving.full(a.shape, 0, a.fmt)
    halves = [moving.concatenate(parts, columns) for parts in ((zeros, a), (adjoint(a), zeros))]
    both = moving.along(linear_algebra.eigenvectors(moving.concatenate(halves, rows)), columns, None, n - 1, -1)
    return orthonormal(moving.along(both, rows, 0, n)), orthonormal(moving.along(both, rows, n, None))


def singular_values(a: Node) -> Node:
    """As a row."""
    a = _iterated(a)
    return apply("abs", linear_algebra.spectrum(a, *_singular_vectors(a)))


def svd(a: Node, their_u: Node, their_vh: Node) -> tuple[Node, Node, Node]:
    a, their_v = _iterated(a), adjoint(their_vh)
    u, v = _singular_vectors(a)
    values, turn = apply("abs", linear_algebra.spectrum(a, u, v)), _turn_toward(their_v, v)
    u, v = (_unless_zero(a, _completed(_iterated(x * turn), own), own) for x, own in ((u, their_u), (v, their_v)))
    return u, values, adjoint(v)


def least_squares(a: Node, b: Node | None, cutoff: Callable[[Node], Operand]) -> tuple[Node, Node]:
    """`pinv(a) @ b`, or `pinv(a)` without b; and the rank.

    `cutoff` goes from the largest singular value, as a matrix of one element, to the size up to which one counts as 0.
    """
    u, v = map(stop_gradient, _singular_vectors(a))
    # A cutoff is a few roundings, so with the error of `by_norm` no matrix would have a steady rank.
    values = apply("abs", make("spectrum", [stop_gradient(a), u, v], (*a.shape[:-2], 1, v.shape[-1]), a.fmt))
    largest = _columns(values, 0, 1)
    kept, a = values > cutoff(largest), _iterated(a)
    # These are u and v again. They have the gradient of the spaces that they span, which repeated values do not spoil.
    left, right = (x / where(kept, values, math.inf) for x in (matmul(a, v), matmul(adjoint(a), u)))
    core = matmul(adjoint(left), matmul(a, right))
    core = where(identity(core.shape[-1]) & ~kept, where(largest > 0, largest, 1), core)
    along = adjoint(left) if b is None else matmul(adjoint(left), by_norm(b))
    return matmul(right, linear_algebra.solve(core, along)), reduce("sum", cast(kept, INDEX), [a.ndim - 1])


def squared_residuals(a: Node, x: Node, b: Node) -> Node:
    """Of each column. They are least at x, so its gradient adds nothing."""
    return _squared_lengths(by_norm(b) - matmul(by_norm(a), stop_gradient(x)))


def exponential(a: Node) -> Node:
    return linear_algebra.exponential(widened(a), _EXP_SQUARINGS)
