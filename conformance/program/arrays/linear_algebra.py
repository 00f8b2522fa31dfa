"""Builds the nodes of factorisations. Matrices lie in the last two axes.

LAPACK promises a small error in norm, and none element by element. So each of these reads and gives its matrices
through `by_norm`.
"""

import math

import numpy as np

from conformance.program.arrays import moving
from conformance.program.arrays.node import BOOL, Node, apply, cast, constant, make, promoted, where
from conformance.program.arrays.reducing import matmul, reduce, with_error

# Taylor's series to this degree is exact in 64 bits up to a norm of 1, and the squarings reach a norm of 256.
_EXP_DEGREE, _EXP_SQUARINGS = 20, 8
_PADE_ROUNDINGS = 128


def _with_error(a: Node, roundings: float, axes: tuple[int, ...]) -> Node:
    """A library errs on a constant matrix too, where `with_error` leaves a constant as it is."""
    if a.is_variable or not a.fmt.inexact:
        return with_error(a, roundings, axes)
    return Node("with_error", (a,), a.shape, a.fmt, roundings=roundings, axes=axes)


def by_norm(a: Node, times: float = 1) -> Node:
    """The bounds on these errors grow with n. In a large matrix, roundings cancel, and they grow with its root."""
    n = max(a.shape[-2:])
    return _with_error(a, times * min(max(2 * math.sqrt(n), n), 8 * math.sqrt(n)), (a.ndim - 2, a.ndim - 1))


def by_element(a: Node) -> Node:
    """For substitution, which is exact for a matrix whose every element is a little off. Zeros stay."""
    return _with_error(a, 2 * math.sqrt(max(a.shape[-2:])), ())


def adjoint(a: Node) -> Node:
    return apply("conj", moving.move_axes(a, [a.ndim - 1], a.ndim - 2))


def identity(n: int) -> Node:
    return constant(np.eye(n), BOOL)


def lower_triangle(a: Node, offset: int = 0) -> Node:
    return where(constant(np.tri(a.shape[-2], a.shape[-1], offset), BOOL), a, 0)


def upper_triangle(a: Node, offset: int = 0) -> Node:
    return where(constant(np.tri(a.shape[-2], a.shape[-1], offset - 1), BOOL), 0, a)


def diagonal(a: Node) -> Node:
    """As a row."""
    return reduce("sum", where(identity(a.shape[-1]), a, 0), [a.ndim - 2])


def _solve(a: Node, b: Node, **params: bool) -> Node:
    fmt, stack = promoted(a, b), np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (moving.full((*stack, *x.shape[-2:]), x, fmt) for x in (a, b))
    return make("solve", [a, b], b.shape, fmt, **params)


def solve(a: Node, b: Node) -> Node:
    return by_norm(_solve(by_norm(a), b))


def solve_triangular(a: Node, b: Node, *, lower: bool) -> Node:
    """`a` has zeros in its other triangle."""
    if not lower:
        return by_norm(_solve(by_element(a), b, is_upper=True))
    # In reverse order it is upper triangular, and elimination finds nothing to pivot.
    x = solve_triangular(moving.flip(a, [a.ndim - 2, a.ndim - 1]), moving.flip(b, [b.ndim - 2]), lower=False)
    return moving.flip(x, [x.ndim - 2])


def lu(a: Node) -> Node:
    """L below the diagonal and U on and above it, with no pivoting."""
    return make("lu", [by_norm(a)], a.shape, a.fmt)


def unpacked(packed: Node) -> tuple[Node, Node]:
    """The L and the U of `lu`."""
    k = min(packed.shape[-2:])
    left, top = moving.along(packed, packed.ndim - 1, 0, k), moving.along(packed, packed.ndim - 2, 0, k)
    return where(constant(np.eye(left.shape[-2], k), BOOL), 1, lower_triangle(left, -1)), upper_triangle(top)


def determinant(a: Node) -> Node:
    """As a matrix of one element."""
    shape = (*a.shape[:-2], 1, 1)
    return make("determinant", [by_norm(a)], shape, a.fmt) if a.shape[-1] else moving.full(shape, 1, a.fmt)


def cholesky(a: Node) -> Node:
    return lower_triangle(by_norm(make("cholesky", [by_norm(a)], a.shape, a.fmt)))


def orthonormal(a: Node) -> Node:
    """The Q of `a = QR`, with as many columns as it can have."""
    a = moving.along(a, a.ndim - 1, 0, a.shape[-2])
    return by_norm(make("orthonormal", [by_norm(a)], a.shape, a.fmt))


def eigenvectors(a: Node) -> Node:
    return by_norm(make("eigenvectors", [by_norm(a)], a.shape, a.fmt))


def spectrum(a: Node, u: Node, v: Node) -> Node:
    """The diagonal of `adjoint(u) @ a @ v`, as a row, where u and v are the eigenvectors or singular vectors of a.

    It is stationary in those, so their tangents are left out, and with them a good deal of noise.
    """
    shape = (*a.shape[:-2], 1, v.shape[-1])
    return apply("real", make("spectrum", [by_norm(a), u, v], shape, a.fmt))


def exponential(a: Node, squarings: int = _EXP_SQUARINGS) -> Node:
    """NaN where the norm is over `2 ** squarings`."""
    a, one = by_norm(a), identity(a.shape[-1])
    norm = reduce("max", reduce("sum", apply("abs", a), [a.ndim - 1]), [a.ndim - 2])
    halved = [norm > 2.0**step for step in range(squarings)]
    a = a / cast(math.prod(where(is_large, 2, 1) for is_large in halved), a.fmt.part)
    power = moving.full(a.shape, one, a.fmt)
    for degree in range(_EXP_DEGREE, 0, -1):
        power = matmul(a, power) / degree + one
    # The usual Padé approximant reaches a norm of over 5, where its denominator's condition number is up to 214.
    power = by_norm(where(halved[2], with_error(power, _PADE_ROUNDINGS, (a.ndim - 2, a.ndim - 1)), power))
    for is_large in halved:
        power = where(is_large, matmul(power, power), power)
    return where(norm > 2.0**squarings, math.nan, by_norm(power))
