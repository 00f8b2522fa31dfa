"""Derivatives in reverse mode: the tangents of forward mode, transposed.

For complex values the transpose is the conjugate one, which is PyTorch's convention.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from conformance.program.arrays import linear_algebra, moving
from conformance.program.arrays.forward import push_forward, total
from conformance.program.arrays.node import (
    INDEX,
    Node,
    apply,
    cast,
    constant,
    in_order,
    made_at,
    placeholder,
    where,
)
from conformance.program.arrays.reducing import convolution_part, cumsum, fourier, matmul, sum_to, with_error


def pull_back(cotangents: Sequence[tuple[Node, Node]], wrt: Sequence[Node]) -> list[Node | None]:
    """From outputs, each with its cotangent, to the gradient of each input, or None where that is zero."""
    starts = {x: placeholder(x.shape, x.fmt) for x in wrt}
    tangents = push_forward([output for output, _ in cotangents], starts)
    parts: dict[Node, list[Node]] = defaultdict(list)
    for tangent, (_, cotangent) in zip(tangents, cotangents, strict=True):
        if tangent:
            parts[tangent].append(cotangent)
    linear, order = set(starts.values()), in_order(parts)
    linear.update(node for node in order if not linear.isdisjoint(node.operands))
    for node in reversed(order):
        with made_at(node.source):
            if node.operands and (summed := total(parts.pop(node, []))):
                for operand, part in _to_operands(node, summed, linear).items():
                    parts[node.operands[operand]].append(part)
    return [total(parts[starts[x]]) for x in wrt]


def _to_operands(node: Node, cotangent: Node, linear: set[Node]) -> dict[int, Node]:
    found: Mapping[int, Node | None]
    if node.op == "pulled_back":
        of = node.params["of"]
        found = dict(enumerate(of.params["pull_back"](of, cotangent, node.params["wrt"])))
    else:
        found = {at: _transposed(node, at, cotangent) for at, x in enumerate(node.operands) if x in linear}
    return {
        at: cast(sum_to(part, node.operands[at].shape), node.operands[at].fmt) for at, part in found.items() if part
    }


def _transposed(node: Node, at: int, cotangent: Node) -> Node:
    x, params = node.operands[at], node.params
    match node.op:
        case "+" | "cast" | "real" | "broadcast":
            return cotangent
        case "-":
            return -cotangent if at else cotangent
        case "neg" | "conj":
            return apply(node.op, cotangent)
        case "*" | "/":
            # The unused side of a `where` has no gradient, even where its slope is infinite.
            return apply(node.op, cotangent, apply("conj", node.operands[1 - at]), zero_wins=True)
        case "imag":
            return apply("complex", 0.0, cotangent)
        case "complex":
            return apply("imag" if at else "real", cotangent)
        case "where":
            return where(node.operands[0], *((cotangent, 0) if at == 1 else (0, cotangent)))
        case "sum":
            return moving.broadcast(cotangent, x.shape)
        case "cumsum":
            return moving.flip(cumsum(moving.flip(cotangent, [params["axis"]]), params["axis"]), [params["axis"]])
        case "fourier":
            return fourier(cotangent, params["axis"], inverse=not params["inverse"])
        case "with_error":
            return with_error(cotangent, **params)
        case "solve":
            return linear_algebra.transposed_solve(node, cotangent)
        case "matmul":
            other = apply("conj", node.operands[1 - at])
            other = moving.move_axes(other, [other.ndim - 1], other.ndim - 2)
            return matmul(other, cotangent) if at else matmul(cotangent, other)
        case "convolve":
            roles = [role for role in range(3) if role != params["wanted"]]
            known = {params["wanted"]: cotangent, roles[1 - at]: apply("conj", node.operands[1 - at])}
            return convolution_part(params["convolution"], roles[at], *(known[role] for role in sorted(known)))
    return _moved_back(node, at, cotangent)


def _moved_back(node: Node, at: int, cotangent: Node) -> Node:
    x, params = node.operands[at], node.params
    match node.op:
        case "reshape":
            return moving.reshape(cotangent, x.shape)
        case "transpose":
            return moving.transpose(cotangent, moving.inverse(params["order"]))
        case "strided" if params["strides"].may_overlap:
            places = constant(params["strides"].of(np.arange(x.size)), INDEX)
            return moving.scatter("scatter_add", x.shape, [places], cotangent)
        case "strided":
            return moving.overwrite(moving.full(x.shape, 0, x.fmt), params["strides"], cotangent)
        case "overwrite" if at:
            return moving.strided(cotangent, params["strides"])
        case "overwrite":
            return moving.overwrite(cotangent, params["strides"], cast(0, x.fmt))
        case "concatenate":
            start = sum(part.shape[params["axis"]] for part in node.operands[:at])
            return moving.along(cotangent, params["axis"], start, start + x.shape[params["axis"]])
        case "gather":
            return moving.scatter("scatter_add", x.shape, node.operands[1:], cotangent)
        case "scatter_add":
            return moving.gather(cotangent, node.operands[1:])
    raise AssertionError(f"{node.op} is not linear")
