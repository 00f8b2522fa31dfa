"""What a reference's graph does with its arguments: how it uses integers, and which elements it never reads."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from conformance.comparing.reference import TracedReference
from conformance.formats import Array
from conformance.inputs.integers import IntegerUse
from conformance.libraries.caller import FunctionCall
from conformance.program.arrays.evaluation import Program
from conformance.program.arrays.node import Node, in_order

_INDEXING = ("gather", "scatter_add", "scatter_max")


def _sources(node: Node, known: dict[Node, frozenset[Node]]) -> frozenset[Node]:
    """The inputs whose values it has, as they are or clamped. Its operands are `known`."""
    if node.fmt.kind != "int":
        return frozenset()
    if node.op == "input":
        return frozenset([node])
    operands = node.operands[:1] if node.op == "gather" else node.operands
    keeps_values = node.operation.moves or node.op in ("cast", "where", "maximum", "minimum", "stop_gradient")
    return frozenset().union(*(known[operand] for operand in operands if keeps_values))


def _constant(node: Node) -> int | None:
    while node.operation.is_view:
        node = node.operands[0]
    return None if (value := node.exact_value) is None or value.size != 1 else int(value.item())


def integer_uses(reference: TracedReference) -> Mapping[int, IntegerUse]:
    """By leaf."""
    guarded = [guard.node for guard in reference.trace.guards]
    known: dict[Node, frozenset[Node]] = {}
    uses: dict[Node, IntegerUse] = defaultdict(IntegerUse)
    for node in in_order([*reference.trace.outputs.values(), *guarded]):
        known[node] = _sources(node, known)
        if node.op in _INDEXING:
            lengths = node.operands[0].shape if node.op == "gather" else node.shape
            # An assignment finds the last of equal indices by their greatest position.
            overwrites = node.op == "scatter_max" and not node.operands[0].is_variable
            for source, length in _indexed(node.operands[1:], lengths, known):
                use = uses[source]
                uses[source] = replace(
                    use, bound=min(use.bound or length, length), overwrites=use.overwrites or overwrites
                )
        elif node.fmt.kind == "bool" and len(node.operands) == 2:
            for one, other in (node.operands, node.operands[::-1]):
                for source in known[one]:
                    use = uses[source]
                    if node.op in ("==", "!=") and (value := _constant(other)) is not None:
                        uses[source] = replace(use, singled_out=use.singled_out | {value})
                    elif node.op not in ("==", "!=") and _constant(other) is None:
                        uses[source] = replace(use, is_length=True)
    for source in (source for node in guarded for source in known[node]):
        uses[source] = replace(uses[source], is_length=True)
    return {at: uses[x] for at, x in enumerate(reference.leaves) if x.fmt.kind == "int"}


def _indexed(
    indices: Sequence[Node], lengths: Sequence[int], known: Mapping[Node, frozenset[Node]]
) -> Iterator[tuple[Node, int]]:
    return ((source, length) for index, length in zip(indices, lengths, strict=False) for source in known[index])


def unread_elements(reference: TracedReference, call: FunctionCall) -> dict[int, Array]:
    """A mask for each float argument of which the reference reads only a part, or that it only writes.

    It moves numbers in the place of the elements, and sees which of them arrive at a step that computes.
    """
    floats = {at: x for at, x in enumerate(reference.leaves) if call.leaves[at].argument and x.fmt.kind == "float"}
    outputs = list(reference.trace.outputs.values())
    returned, written = outputs[: len(outputs) - len(call.written)], outputs[len(outputs) - len(call.written) :]
    ends = [*returned, *(guard.node for guard in reference.trace.guards)]
    nodes = in_order([*ends, *written])
    moved, spoiled = set(floats.values()), set(floats.values())
    for node in nodes:
        indices = node.operands[1:] if node.op == "gather" else ()
        only_moves = node.operation.moves or node.op == "stop_gradient" or (node.op == "cast" and node.fmt.bits > 8)
        if (
            only_moves
            and node.fmt.kind == "float"
            and spoiled.isdisjoint(indices)
            and not moved.isdisjoint(node.operands)
        ):
            moved.add(node)
        if not spoiled.isdisjoint(node.operands):
            spoiled.add(node)
    if not call.written and all(node.op not in ("strided", "gather", "overwrite") for node in moved):
        return {}
    read = list(moved & {*ends, *(x for node in nodes if node not in moved for x in node.operands)})
    # Numbers that no constant is likely to have. One that does only counts as read.
    starts = np.cumsum([2**40, *(x.size for x in floats.values())])
    numbers = {
        x: start + np.arange(x.size, dtype=float).reshape(x.shape)
        for x, start in zip(floats.values(), starts, strict=False)
    }
    is_read = np.zeros(starts[-1] - starts[0], bool)
    for found in Program(read).run(reference.inputs(call) | numbers):
        is_read[(found[(found >= starts[0]) & (found < starts[-1])] - starts[0]).astype(np.intp)] = True
    masks = dict(zip(floats, np.split(~is_read, starts[1:-1] - starts[0]), strict=False))
    return {
        at: mask.reshape(floats[at].shape)
        for at, mask in masks.items()
        if mask.any() and (at in call.written or not mask.all())
    }
