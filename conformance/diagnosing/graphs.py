"""Small tools for reading and rebuilding a graph."""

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


def downstream(nodes: Sequence[Node], starts: Iterable[Node]) -> set[Node]:
    """The starts, and those of the nodes that depend on them. `nodes` are in order."""
    found = set(starts)
    for node in nodes:
        if not found.isdisjoint(node.operands):
            found.add(node)
    return found


def is_root(node: Node) -> bool:
    if node.op == "pow" and (exponent := node.operands[1]).op == "constant":
        return bool((abs(exponent.params["value"]) < 1).all())
    return node.op in ("sqrt", "cbrt")


def is_norm(node: Node) -> bool:
    """The root of a sum along an axis, as a standard deviation is too."""
    return is_root(node) and any(each.operation.terms for each in in_order([node]))
