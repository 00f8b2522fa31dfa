"""The parts that the derivatives of several families are made from."""

from collections.abc import Iterable
from functools import reduce as fold
from typing import Any

from conformance.program.arrays.moving import full
from conformance.program.arrays.node import Node, Operand, apply, cast, make


def total(parts: Iterable[Node | None]) -> Node | None:
    """The parts of a derivative are often zero in most places, and adding a zero does not round."""
    present = [part for part in parts if part]
    return fold(lambda a, b: apply("+", a, b, sparse=True), present) if present else None


def linear(node: Node, *given: Node | None) -> Node:
    """The tangent of an operation that is linear in all its floats together."""
    pairs = zip(node.operands, given, strict=True)
    filled = [tangent or full(x.shape, 0, x.fmt) if x.fmt.inexact else x for x, tangent in pairs]
    return make(node.op, filled, node.shape, node.fmt, **node.params)


def kink(at_kink: Node, slope: Operand, like: Node, **params: Any) -> Node:
    """The slope at a kink, and 0 elsewhere. Noise runs vary it widely, since the slope of either side is right.

    `sides` are those two slopes. Along the axes `shared_along`, the slopes of a subgradient add up to 1.
    A kink `of_a_norm` is that of a vector of zeros.
    """
    return make("kink", [at_kink, cast(slope, like.fmt.part)], at_kink.shape, like.fmt.part, **params)
