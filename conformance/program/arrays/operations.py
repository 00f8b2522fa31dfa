"""What each operation of the graph computes. Reductions keep their axes, with a length of 1."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from conformance.formats import Array, Format
from conformance.program.arrays import elementwise, matrices
from conformance.program.arrays.strides import Shape
from conformance.program.primitives import PRIMITIVES, Trait, has

MOVES = frozenset({"reshape", "transpose", "broadcast", "strided", "overwrite", "concatenate", "gather"})
SUMS = frozenset({"sum", "cumsum", "matmul", "convolve", "scatter_add"})
STEPS = frozenset(name for name in PRIMITIVES if has(name, Trait.STEP))
# These give one of their operands' values, but for its sign.
SELECTS = MOVES | {
    *(
        "where",
        "maximum",
        "minimum",
        "max",
        "min",
        "scatter_max",
        "sort",
        "stop_gradient",
        "own_gradient",
        "via_logarithm",
        "with_error",
    ),
    *("neg", "abs", "real", "imag", "conj", "complex", "copysign"),
}


class NoValue(Exception):
    """The reference has no value at these inputs, as for the inverse of a singular matrix."""


@dataclass(eq=False, repr=False)
class Operation:
    op: str
    shape: Shape
    fmt: Format  # as the reference is written; values are held in a wider dtype
    params: Mapping[str, Any]

    def compute(self, operands: Sequence[Array], shape: Shape, real: Any = np.float64) -> Array:
        """`shape` is its own, or that of the block that the operands are cut to."""
        if self.op == "cast":
            return elementwise.cast(operands[0], self.fmt, real)
        if self.op == "broadcast":
            return np.broadcast_to(operands[0], shape)
        if self.op in elementwise.NAMES:
            value = np.asarray(elementwise.function(self.op)(*operands))
            if self.params.get("zero_wins") and value.size and np.isnan(value.max()):
                return np.where(operands[0] == 0, 0, value)
            return value
        value = np.asarray(WHOLE[self.op](self, *operands))
        return value.astype(elementwise.wide_dtype(self.fmt, real), copy=False)


def within(indices: Sequence[Array], shape: Shape) -> tuple[Array, ...]:
    """Negative indices count from the end. Noise may push one out of range."""
    return tuple(
        np.clip(index.astype(np.intp), -size, size - 1) % max(size, 1)
        for index, size in zip(indices, shape, strict=False)
    )


def _scatter(ufunc: np.ufunc, start: Any, shape: Shape, values: Array, indices: Sequence[Array]) -> Array:
    result = np.full(shape, start, values.dtype)
    if values.size:
        inner = math.prod(shape[len(indices) :])
        rows = np.asarray(np.ravel_multi_index(within(indices, shape), shape[: len(indices)]))
        # `at` is quick only on flat arrays.
        ufunc.at(result.reshape(-1), (rows[..., None] * inner + np.arange(inner)).ravel(), values.ravel())
    return result


def _overwrite(operation: Operation, flat: Array, values: Array) -> Array:
    flat = flat.copy()
    operation.params["strides"].of(flat)[...] = values
    return flat


def _fourier(operation: Operation, x: Array) -> Array:
    axis = operation.params["axis"]
    return np.fft.ifft(x, axis=axis, norm="forward") if operation.params["inverse"] else np.fft.fft(x, axis=axis)


def _bitcast(operation: Operation, x: Array) -> Array:
    stored = np.ascontiguousarray(operation.params["source"].array(x))
    return np.asarray(stored.reshape(-1).view(operation.fmt.dtype).reshape(operation.shape))


def _library(operation: Operation, *operands: Array) -> Array:
    narrow = map(elementwise.in_float64, operands)
    try:
        value = np.asarray(operation.params["function"](*narrow))
    except Exception as error:
        raise NoValue(f"{operation.params['name']} raised in float64: {str(error)[:200]}") from None
    if value.shape != operation.shape:
        raise NoValue(f"the shape of the result of {operation.params['name']} depends on rounding")
    return value


def lowest(fmt: Format) -> float:
    return -math.inf if fmt.inexact else fmt.integer_range[0]


WHOLE: dict[str, Callable[..., Any]] = {
    "reshape": lambda o, x: x.reshape(o.shape),
    "transpose": lambda o, x: x.transpose(o.params["order"]),
    "strided": lambda o, flat: o.params["strides"].of(flat),
    "overwrite": _overwrite,
    "concatenate": lambda o, *parts: np.concatenate(parts, o.params["axis"]),
    "gather": lambda o, x, *indices: x[within(indices, x.shape)],
    "scatter_add": lambda o, values, *indices: _scatter(np.add, 0, o.shape, values, indices),
    "scatter_max": lambda o, values, *indices: _scatter(np.maximum, lowest(o.fmt), o.shape, values, indices),
    "sum": lambda o, x: x.sum(o.params["axes"], x.dtype, keepdims=True),
    "max": lambda o, x: x.max(o.params["axes"], keepdims=True),
    "min": lambda o, x: x.min(o.params["axes"], keepdims=True),
    "cumsum": lambda o, x: x.cumsum(o.params["axis"], x.dtype),
    "sort": lambda o, x: np.sort(x, o.params["axis"]),
    "argsort": lambda o, x: np.argsort(x, o.params["axis"], kind="stable"),
    "argmax": lambda o, x: x.argmax(o.params["axis"], keepdims=True),
    "matmul": lambda o, a, b: a @ b,
    "convolve": lambda o, first, second: o.params["convolution"].compute(o.params["wanted"], first, second),
    "fourier": _fourier,
    "solve": lambda o, a, b: matrices.solve(a, b),
    "determinant": lambda o, a: matrices.determinant(a),
    "cholesky": lambda o, a: matrices.cholesky(a),
    "lu": lambda o, a: matrices.lu(a),
    "orthonormal": lambda o, a: matrices.orthonormal(a),
    "eigenvectors": lambda o, a: matrices.eigenvectors(a),
    "spectrum": lambda o, a, u, v: (u.conj() * (a @ v)).sum(-2, keepdims=True),
    "with_error": lambda o, x: x,
    "bitcast": _bitcast,
    "own_gradient": lambda o, value, *arguments: value,
    "library": _library,
}
