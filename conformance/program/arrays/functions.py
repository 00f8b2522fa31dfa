"""The functions that an array formula may call, beside the elementwise ones. They follow NumPy where it has them."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from conformance.formats import FLOAT64
from conformance.program.arrays import formulas, linear_algebra, moving, reducing, spatial
from conformance.program.arrays.node import (
    BOOL,
    INDEX,
    Node,
    Operand,
    apply,
    cast,
    constant,
    optional_gradient,
    stop_gradient,
    where,
)

# A longer tuple is refused once it is made, so none need be longer than this.
_TOO_LONG = 2**12

Axes = int | Sequence[int] | None
Reducer = Callable[[Node, Sequence[int]], Node]


def _axes(x: Node, axis: Axes) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


def _reduction(reducer: Reducer) -> Callable[..., Node]:
    def reduced(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
        kept = reducer(cast(x, INDEX) if x.fmt is BOOL else x, _axes(x, axis))
        return kept if keepdims else _squeeze(kept, axis)

    return reduced


def _squeeze(x: Node, axis: Axes) -> Node:
    return moving.reshape(x, [size for at, size in enumerate(x.shape) if at not in _axes(x, axis)])


def _count(x: Node, axis: Axes = None) -> int:
    return math.prod(x.shape[at] for at in _axes(x, axis))


def _mean(x: Node, axes: Sequence[int]) -> Node:
    return cast(formulas.mean(x, axes), x.fmt)


def _along(function: Callable[[Node, int], Node]) -> Callable[..., Node]:
    return lambda x, axis=-1: function(x, normalize_axis_index(axis, x.ndim))


def _reshape(x: Node, shape: Sequence[int]) -> Node:
    return moving.reshape(x, np.broadcast_to(False, x.shape).reshape(shape).shape)


def _transpose(x: Node, order: Sequence[int] | None = None) -> Node:
    axes = _axes(x, None)[::-1] if order is None else _axes(x, order)
    if len(axes) != x.ndim:
        raise ValueError(f"the order must name all {x.ndim} axes")
    return moving.transpose(x, axes)


def _take(x: Node, index: Node | int, axis: int = 0) -> Node:
    index = cast(index, INDEX)
    axis = normalize_axis_index(axis, x.ndim)
    return moving.move_axes(moving.gather(moving.move_axes(x, [axis], 0), [index]), range(index.ndim), axis)


def _repeat(x: Node, times: int, axis: int) -> Node:
    return _take(x, constant(np.arange(x.shape[axis]).repeat(times), INDEX), axis)


def _places(x: Node, index: Node, axis: int) -> list[Node]:
    return moving.indices_along(index, normalize_axis_index(axis, x.ndim))


def _add_along(x: Node, index: Node, values: Node, axis: int) -> Node:
    return x + moving.scatter("scatter_add", x.shape, _places(x, index, axis), values)


def _joined(join: Callable[[Sequence[Node], int], Node], more_axes: int) -> Callable[..., Node]:
    def joined(parts: Sequence[Node], axis: int = 0) -> Node:
        axis = normalize_axis_index(axis, parts[0].ndim + more_axes)
        if len({x.shape if more_axes else (x.shape[:axis], x.shape[axis + 1 :]) for x in parts}) > 1:
            raise ValueError(f"the shapes {', '.join(str(x.shape) for x in parts)} do not fit")
        return join(parts, axis)

    return joined


def _require_square(a: Node) -> Node:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(f"the shape {a.shape} is not that of square matrices")
    return a


def _solve(a: Node, b: Node) -> Node:
    if b.ndim < 2 or b.shape[-2] != _require_square(a).shape[-1]:
        raise ValueError(f"the shapes {a.shape} and {b.shape} are not those of matrices that fit")
    return linear_algebra.solve(a, b)


def _peak(x: Node, axis: Axes = None) -> Node:
    peak = stop_gradient(reducing.reduce("max", where(apply("isnan", x), -math.inf, x), _axes(x, axis)))
    return where(apply("isinf", peak), 0, peak)


def _argsort(x: Node, axis: int) -> Node:
    """Noise runs shuffle equal floats, and so show which indices are the library's choice."""
    return reducing.sort(x if x.fmt.inexact else cast(x, FLOAT64), axis)[1]


def _argmax(x: Node, axes: Sequence[int]) -> Node:
    """Several axes count as one."""
    kept = [1 if at in axes else size for at, size in enumerate(x.shape)]
    lanes = moving.reshape(moving.move_axes(x, axes, 0), (_count(x, axes), math.prod(kept)))
    return moving.reshape(reducing.argmax(lanes, 0), kept)


def _softmax(x: Node, axis: int = -1) -> Node:
    powers = apply("exp", x - _peak(x, axis))
    return powers / cast(reducing.reduce("sum", formulas.widened(powers), _axes(x, axis)), x.fmt)


def _softplus(x: Node) -> Node:
    """Each side is smooth at 0, so every derivative is right there."""
    return where(x > 0, x + apply("log1p", apply("exp", -x)), apply("log1p", apply("exp", x)))


def _shorthand(name: str, *operands: Node) -> Node:
    values = dict(zip("xy", operands, strict=False))
    return formulas.formula(f"{name}({', '.join(values)})", values)


def _weighted(weight: Operand, x: Operand) -> Node:
    return apply("*", weight, x, zero_wins=True)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    # Elementwise
    **{name: partial(apply, name) for name in ("maximum", "minimum", "square", "sigmoid", "isnan", "isinf")},
    **{name: partial(_shorthand, name) for name in ("hypot", "ndtr", "isfinite", "isinteger", "isodd")},
    "elementwise": lambda text, x: formulas.formula(text, {"x": x}),
    "where": where,
    "clip": formulas.clip,
    "softplus": _softplus,
    "weighted": _weighted,
    "stop_gradient": stop_gradient,
    "optional_gradient": optional_gradient,
    # Precision
    "widen": formulas.widened,
    "cast_like": lambda x, like: cast(x, like.fmt),
    "with_error": lambda x, roundings, axis=(): reducing.with_error(x, roundings, _axes(x, axis)),
    "by_norm": linear_algebra.by_norm,
    # Shapes
    "shape": lambda x: x.shape,
    "ndim": lambda x: x.ndim,
    "count": _count,
    "len": len,
    "range": lambda *ends: tuple(range(*ends)[:_TOO_LONG]),
    "arange": lambda *ends: constant(np.array(range(*ends), np.int64), INDEX),
    "ones_like": lambda x: moving.full(x.shape, 1, x.fmt),
    "broadcast_to": lambda x, shape: moving.broadcast(x, np.broadcast_to(np.empty(x.shape, bool), shape).shape),
    "reshape": _reshape,
    "squeeze": _squeeze,
    "transpose": _transpose,
    "flip": lambda x, axis=None: moving.flip(x, _axes(x, axis)),
    "repeat": _repeat,
    "concatenate": _joined(moving.concatenate, 0),
    "stack": _joined(moving.stack, 1),
    # Indices
    "take": _take,
    "take_along": lambda x, index, axis=-1: moving.gather(x, _places(x, index, axis)),
    "add_along": _add_along,
    "sort": _along(lambda x, axis: reducing.sort(x, axis)[0]),
    "argsort": _along(_argsort),
    # Reductions and scans
    **{name: _reduction(partial(reducing.reduce, name)) for name in ("sum", "max", "min")},
    "mean": _reduction(_mean),
    "argmax": _reduction(_argmax),
    "argmin": _reduction(lambda x, axes: _argmax(reducing.reversed_order(x), axes)),
    "prod": _reduction(partial(reducing.fold, operator.mul, empty=1)),
    "logsumexp": _reduction(lambda x, axes: cast(formulas.logsumexp(x, axes), x.fmt)),
    "peak": _peak,
    "softmax": _softmax,
    "cumsum": _along(reducing.cumsum),
    "cumprod": _along(partial(reducing.scan, operator.mul)),
    # Images and signals
    "convolve": spatial.convolve,
    "convolve_transposed": spatial.convolve_transposed,
    "windows": spatial.windows,
    "resample": spatial.resample,
    "fourier": _along(partial(reducing.fourier, inverse=False)),
    "inverse_fourier": _along(lambda x, axis: reducing.fourier(x, axis, inverse=True) / x.shape[axis]),
    # Matrices
    "adjoint": linear_algebra.adjoint,
    "eye": linear_algebra.identity,
    "tril": linear_algebra.lower_triangle,
    "diagonal": lambda a: _squeeze(linear_algebra.diagonal(_require_square(a)), -2),
    "solve": _solve,
    "det": lambda a: _squeeze(linear_algebra.determinant(_require_square(a)), (-2, -1)),
    "cholesky": lambda a: linear_algebra.cholesky(_require_square(a)),
    "orthonormal": linear_algebra.orthonormal,
    "eigenvectors": lambda a: linear_algebra.eigenvectors(_require_square(a)),
    "spectrum": lambda a, u, v: _squeeze(linear_algebra.spectrum(a, u, v), -2),
    "matrix_exp": lambda a: linear_algebra.exponential(_require_square(a)),
}
