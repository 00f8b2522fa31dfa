"""Derivatives in forward mode. A tangent is a node too, and is linear in the tangents that it starts from."""

from collections.abc import Mapping, Sequence

from conformance.program.arrays import moving
from conformance.program.arrays.node import Node, in_order, made_at


def push_forward(outputs: Sequence[Node], tangents: Mapping[Node, Node]) -> list[Node | None]:
    """The tangent of each output, or None where it is zero."""
    known = dict(tangents)
    for node in in_order(outputs):
        given = [known.get(operand) for operand in node.operands]
        if node not in known and node.has_gradient and any(given):
            with made_at(node.source):
                if tangent := node.operation.tangent(node, *given):
                    known[node] = moving.full(node.shape, tangent, node.fmt)
    return [known.get(output) for output in outputs]
