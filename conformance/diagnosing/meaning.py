"""Puts what a formula means in the place of what is traced, where the two differ.

docs/concepts/diagnose-rules.md has the rules.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from conformance.diagnosing.graphs import downstream
from conformance.diagnosing.range_guards import TOP_OF_THE_RANGE
from conformance.formats import FLOAT64, Array
from conformance.program.arrays.evaluation import Program
from conformance.program.arrays.moving import reshape
from conformance.program.arrays.node import FLOAT32, Node, apply, cast, in_order, made_at, number, where
from conformance.program.arrays.rebuilding import rebuilt, with_operands
from conformance.program.arrays.schedule import steps_to
from conformance.program.graph import COMPARISONS
from conformance.tracing.trace import with_own_gradient

_FILLS = ("aten.full", "aten.full_like", "aten.new_full", "aten.scalar_tensor")


def with_literals(outputs: Sequence[Node]) -> list[Node]:
    """A tensor that is made of one number stands for that number, and its rounding is a step of the formula."""
    new: dict[Node, Node] = {}
    for node in in_order(outputs):
        # A comparison with such a tensor may well look for its very bits.
        keeps = node.op in COMPARISONS
        operands = (x if keeps and not x.is_variable else new[x] for x in node.operands)
        new[node] = _as_written(node) if node.op == "constant" else with_operands(node, operands)
    return [new[output] for output in outputs]


def _as_written(node: Node) -> Node:
    is_a_fill = node.source.call in _FILLS and node.size == 1
    if node.fmt.kind != "float" or node.fmt.bits <= 8 or not (is_a_fill or "literal" in node.params):
        return node
    written = node.params.get("literal", node.params["value"].item())
    if (stored := node.fmt.round(written)) == written or not np.isfinite(stored):
        return node
    with made_at(node.source):
        return reshape(cast(number(written, FLOAT64), node.fmt), node.shape)


def with_masks_as_fills(outputs: Sequence[Node], inputs: Mapping[Node, Array], data: Collection[Node]) -> list[Node]:
    """A mask of zeros and the least float is meant to swallow what it is added to, as in a padding token's row."""
    nodes = in_order(outputs)
    from_data = downstream(nodes, data)
    sums = [node for node in nodes if node.op in ("+", "-") and node.fmt.kind == "float" and node in from_data]
    added = list(dict.fromkeys(x for node in sums for x in node.operands if x not in from_data and x.size > 1))
    masks = {x for x, value in zip(added, Program(added).run(inputs), strict=True) if _is_a_mask(x, value)}

    def filled(node: Node) -> Node:
        if node.op not in ("+", "-") or masks.isdisjoint(node.operands):
            return node
        x, mask = node.operands if node.operands[1] in masks else node.operands[::-1]
        is_swallowed = apply("abs", x) < apply("abs", mask) * (node.fmt.eps / 4)
        fill = -mask if node.op == "-" and mask is node.operands[1] else mask
        return with_own_gradient(where(is_swallowed, fill, node), [node], lambda cotangent: [cotangent])

    return rebuilt(outputs, filled) if masks else list(outputs)


def _is_a_mask(node: Node, value: Array) -> bool:
    is_far = np.abs(value) >= min(node.fmt.largest, FLOAT32.largest) ** TOP_OF_THE_RANGE
    return bool((is_far & np.isfinite(value)).any() and (value == 0).any() and (is_far | (value == 0)).all())


def without_wrapping(outputs: Sequence[Node], inputs: Mapping[Node, Array]) -> list[Node]:
    """Integer arithmetic whose result becomes a float is not meant to wrap around."""

    def unwrapped(node: Node) -> Node:
        if not (node.op == "cast" and node.fmt.kind == "float" and node.operands[0].fmt.kind == "int"):
            return node
        meant = _in_float64(last := node.operands[0])
        is_a_hash = any(x.op == "^" for step in meant for x in step.operands)
        if is_a_hash or not any(step.operation.is_arithmetic for step in meant):
            return node
        values = dict(zip(steps := [*meant, *meant.values()], Program(steps).run(inputs), strict=True))
        # Float64 rounds 64-bit integers too, but by far less than a wrap changes them.
        least = 2.0 ** (min(step.fmt.bits for step in meant if step.operation.is_arithmetic) - 1)
        wrapped = [x for x in meant if (np.abs(values[x] - values[meant[x]]) > least).any()]
        return Node("cast", (meant[last],), node.shape, node.fmt, wraps_at=wrapped[0]) if last in wrapped else node

    return rebuilt(outputs, unwrapped)


def _in_float64(node: Node) -> dict[Node, Node]:
    """Each of the last integer steps, in order, with the same step in floats."""
    done: dict[Node, Node] = {}
    for step in steps_to(node, _keeps_its_meaning):
        operands = tuple(done.get(x) or cast(x, FLOAT64) for x in step.operands)
        done[step] = operands[0] if step.op == "cast" else Node(step.op, operands, step.shape, FLOAT64, **step.params)
    return done


def _keeps_its_meaning(node: Node) -> bool:
    """Unsigned integers of 32 bits or more are for hashes, which wrap on purpose."""
    if node.fmt.kind != "int" or (node.fmt.integer_range[0] == 0 and node.fmt.bits >= 32):
        return False
    if node.op == "cast":
        return node.operands[0].fmt.kind == "int" and node.operands[0].fmt.bits < node.fmt.bits
    return node.operation.is_arithmetic or node.operation.is_view
