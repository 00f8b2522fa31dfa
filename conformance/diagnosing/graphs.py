"""Small tools for reading and rebuilding a graph."""

from collections.abc import Iterable, Sequence

from conformance.program.arrays.node import Node, in_order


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
