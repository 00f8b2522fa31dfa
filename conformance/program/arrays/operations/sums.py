"""The operations that add many terms. A reduction keeps its axes, with a length of 1."""

from typing import Any

import numpy as np

from conformance.formats import Array
from conformance.program.arrays import moving, reducing
from conformance.program.arrays.node import Node, apply, make
from conformance.program.arrays.operations.moves import scattered
from conformance.program.arrays.operations.tangents import linear, total
from conformance.program.arrays.record import OPERATIONS, Operation, before_its_axes
from conformance.program.arrays.wide import operations as wide


def _cumsum_back(node: Node, at: int, cotangent: Node) -> Node:
    axis = node.params["axis"]
    return moving.flip(reducing.cumsum(moving.flip(cotangent, [axis]), axis), [axis])


def _repeated(node: Node, x: Any) -> Any:
    """With `repeats`, each element of the first operand stands for that many equal terms."""
    return x * node.params["repeats"] if "repeats" in node.params else x


def _counted(node: Node, distinct: float) -> float:
    return float(np.mean(node.params["repeats"])) * distinct if "repeats" in node.params else distinct


def _terms(node: Node, x: Array) -> float:
    return _counted(node, node.operands[0].size / max(node.size, 1))


def _terms_so_far(node: Node, x: Array) -> Array:
    axis = node.params["axis"]
    ones = np.ones([size if at == axis else 1 for at, size in enumerate(node.shape)])
    return np.asarray(_repeated(node, ones).cumsum(axis))


def _bilinear(node: Node, da: Node | None, db: Node | None) -> Node | None:
    pairs = ((da, node.operands[1]), (node.operands[0], db))
    return total(make(node.op, [a, b], node.shape, node.fmt, **node.params) for a, b in pairs if a and b)


def _matmul_back(node: Node, at: int, cotangent: Node) -> Node:
    other = apply("conj", node.operands[1 - at])
    other = moving.move_axes(other, [other.ndim - 1], other.ndim - 2)
    return reducing.matmul(other, cotangent) if at else reducing.matmul(cotangent, other)


def _convolved(node: Node, a: Array, b: Array) -> Any:
    return node.params["convolution"].compute(node.params["wanted"], _repeated(node, a), b)


def _terms_convolved(node: Node, *_: Array) -> float:
    return _counted(node, node.params["convolution"].terms(node.params["wanted"]))


def _convolve_back(node: Node, at: int, cotangent: Node) -> Node:
    roles = [role for role in range(3) if role != node.params["wanted"]]
    known = {node.params["wanted"]: cotangent, roles[1 - at]: apply("conj", node.operands[1 - at])}
    return reducing.convolution_part(node.params["convolution"], roles[at], *(known[role] for role in sorted(known)))


def _fourier(node: Node, x: Array) -> Array:
    axis = node.params["axis"]
    return np.fft.ifft(x, axis=axis, norm="forward") if node.params["inverse"] else np.fft.fft(x, axis=axis)


def _fourier_back(node: Node, at: int, cotangent: Node) -> Node:
    return reducing.fourier(cotangent, node.params["axis"], inverse=not node.params["inverse"])


# fmt: off
OPERATIONS.update({
    "sum": Operation(lambda node, x: _repeated(node, x).sum(node.params["axes"], x.dtype, keepdims=True), linear,
                     lambda node, at, ct: moving.broadcast(ct, node.operands[0].shape),
                     wide=lambda node, x: wide.reduced(lambda rows: rows.sum(-1), node, _repeated(node, x)),
                     terms=_terms, apart=before_its_axes, is_arithmetic=True),
    "cumsum": Operation(lambda node, x: _repeated(node, x).cumsum(node.params["axis"], x.dtype), linear, _cumsum_back,
                        wide=lambda node, x: wide.cumsum(node, _repeated(node, x)),
                        terms=_terms_so_far, is_running=True, is_arithmetic=True,
                        apart=lambda node: node.params["axis"]),
    "scatter_add": Operation(lambda node, x, *at: scattered(np.add, 0, node, _repeated(node, x), *at), linear,
                             lambda node, at, ct: moving.gather(ct, node.operands[1:]),
                             wide=lambda node, x, *at: wide.scattered("+", 0.0, node, _repeated(node, x), *at),
                             terms=lambda node, x, *at: node.compute([np.ones(x.shape), *at], node.shape).real),
    "matmul": Operation(lambda node, a, b: _repeated(node, a) @ b, _bilinear, _matmul_back, is_product=True,
                        terms=lambda node, *_: _counted(node, node.operands[0].shape[-1]), is_arithmetic=True,
                        apart=lambda node: node.ndim - 1),
    "convolve": Operation(_convolved, _bilinear, _convolve_back, terms=_terms_convolved, is_product=True),
    "fourier": Operation(_fourier, linear, _fourier_back, wide=wide.fourier, cost=64, is_transform=True),
})
# fmt: on
