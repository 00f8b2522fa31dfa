"""Makes a graph anew, with some of its nodes changed."""

from collections.abc import Callable, Iterable, Sequence

from conformance.program.arrays.node import Node, in_order, made_at


def with_operands(node: Node, operands: Iterable[Node]) -> Node:
    if (operands := tuple(operands)) == node.operands:
        return node
    with made_at(node.source):
        return Node(node.op, operands, node.shape, node.fmt, **node.params)


def rebuilt(outputs: Sequence[Node], replacement: Callable[[Node], Node]) -> list[Node]:
    """`replacement` gets each node once its operands have been replaced."""
    new: dict[Node, Node] = {}
    for node in in_order(outputs):
        with made_at(node.source):
            new[node] = replacement(with_operands(node, (new[each] for each in node.operands)))
    return [new[output] for output in outputs]
