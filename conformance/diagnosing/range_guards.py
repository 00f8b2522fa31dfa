"""Takes out of the maths a clamp that is only there to hide an overflow.

A model may clamp its float16 activations to 65504, so that an infinity does not become NaN. It is then wrong without
showing it. Where an overflow reaches such a clamp, the truth is the value that overflowed.
"""

import operator
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from conformance.program.arrays.node import Node, apply, make
from conformance.program.arrays.rebuilding import rebuilt
from conformance.program.graph import COMPARISONS

# A bound above this power of the dtype's largest value guards its range: 4096 in float16, and 8e28 in float32.
TOP_OF_THE_RANGE = 0.75
_KEEP_AN_INFINITY = ("+", "-", "*", "/", "neg", "cast", "where", "maximum", "minimum")
_STEPS_BACK = 6


def without_range_guards(outputs: Sequence[Node]) -> list[Node]:
    return rebuilt(outputs, _lifted)


def _lifted(node: Node) -> Node:
    if node.fmt.kind != "float":
        return node
    if node.op in ("maximum", "minimum"):
        bounds, values = node.operands, node.operands
    elif node.op == "where" and node.operands[0].op in COMPARISONS:
        bounds, values = node.operands[0].operands, node.operands[1:]
    else:
        return node
    if not (bound := max(map(_least_size, bounds))):
        return node
    for value in values:
        beyond = [
            apply("abs", step) > step.fmt.largest
            for step in dict.fromkeys(_last_steps(value, _STEPS_BACK))
            if bound >= step.fmt.largest**TOP_OF_THE_RANGE
        ]
        if beyond:
            # With real rounding the value is infinite, and is clamped as it was written.
            passes = reduce(operator.or_, beyond) & ~apply("isinf", value)
            node = make("where", [passes, value, node], node.shape, node.fmt, is_range_guard=True)
    return node


def _least_size(node: Node) -> float:
    """Of a finite constant, or of a choice between such. It is 0 for anything else."""
    if node.op == "constant":
        sizes = np.abs(node.params["value"].astype(complex))
        return float(sizes.min()) if sizes.size and np.isfinite(sizes).all() else 0.0
    if node.op in ("cast", "broadcast", "reshape", "neg", "stop_gradient"):
        return _least_size(node.operands[0])
    if node.op == "where":
        return _least_size(node.operands[1]) and min(map(_least_size, node.operands[1:]))
    return 0.0


def _last_steps(node: Node, count: int) -> Iterator[Node]:
    if node.fmt.kind == "float" and node.is_variable and not _least_size(node):
        yield node
        if count and node.op in _KEEP_AN_INFINITY:
            for operand in node.operands:
                yield from _last_steps(operand, count - 1)
