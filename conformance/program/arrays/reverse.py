"""Derivatives in reverse mode: the tangents of forward mode, transposed.

For complex values the transpose is the conjugate one, which is PyTorch's convention.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from conformance.program.arrays.forward import push_forward
from conformance.program.arrays.node import Node, cast, in_order, made_at, placeholder
from conformance.program.arrays.operations.tangents import total
from conformance.program.arrays.reducing import sum_to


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
        transpose = node.operation.transpose
        found = {at: transpose(node, at, cotangent) for at, x in enumerate(node.operands) if x in linear}
    return {
        at: cast(sum_to(part, node.operands[at].shape), node.operands[at].fmt) for at, part in found.items() if part
    }
