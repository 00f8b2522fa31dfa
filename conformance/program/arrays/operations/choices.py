"""The operations that choose among values: by a condition, or by their size."""

from functools import partial

import numpy as np

from conformance.program.arrays import moving
from conformance.program.arrays.elementwise import lowest
from conformance.program.arrays.node import INDEX, Node, apply, cast, where
from conformance.program.arrays.operations.moves import scattered
from conformance.program.arrays.operations.tangents import kink, total
from conformance.program.arrays.record import OPERATIONS, Operation, before_its_axes
from conformance.program.arrays.reducing import reduce, sort
from conformance.program.arrays.wide import operations as wide
from conformance.program.arrays.wide.base import pick
from conformance.program.graph import COMPARISONS

_choice = partial(Operation, selects=True)


def _of_where(node: Node, _: None, da: Node | None, db: Node | None) -> Node:
    (condition, a, b), if_true, if_false = node.operands, da or 0.0, db or 0.0
    chosen = where(condition, if_true, if_false)
    if condition.op not in COMPARISONS or not any(side.has_gradient for side in condition.operands):
        return chosen
    branches_meet = apply("==", *condition.operands) & apply("==", a, b)
    other = where(condition, if_false, if_true)
    # Away from the kink, the slope of the unused side may be infinite.
    change = apply("*", kink(branches_meet, 0.0, node, sides=(0, 1)), other - chosen, zero_wins=True)
    return apply("+", chosen, change, sparse=True)


def _of_the_larger(node: Node, *given: Node | None) -> Node | None:
    a, b = node.operands
    tie = apply("==", a, b)
    shares = (kink(tie, 0.5, node, sides=sides) for sides in ((0, 1), (1, 0)))
    wins = (a > b, b > a) if node.op == "maximum" else (a < b, b < a)
    return total(d * where(won, 1.0, share) for d, won, share in zip(given, wins, shares, strict=True) if d)


def _of_extreme(node: Node, tangent: Node, *_: None) -> Node:
    x, *indices = node.operands

    def gathered(values: Node) -> Node:
        if indices:
            return moving.scatter("scatter_add", node.shape, indices, values)
        return reduce("sum", values, node.params["axes"])

    def spread(values: Node) -> Node:
        return moving.gather(values, indices) if indices else values

    hit = apply("==", x, spread(node))
    ties = spread(gathered(cast(hit, INDEX)))
    even = 1 / cast(apply("maximum", ties, 1), x.fmt)
    share = kink(hit & (ties > 1), even, node, sides=(0, 1), shared_along=node.params.get("axes"))
    return gathered(tangent * where(ties > 1, share, cast(hit, x.fmt)))


def _of_sort(node: Node, tangent: Node) -> Node:
    """Equal elements may come in any order, so each may get any other's part."""
    axis, x = node.params["axis"], node.operands[0]
    order = moving.indices_along(sort(x, axis)[1], axis)
    moved = moving.gather(tangent, order)
    same = apply("==", moving.along(node, axis, 1, None), moving.along(node, axis, None, -1))
    before, after = (moving.pad(same, [w if at == axis else (0, 0) for at in range(x.ndim)]) for w in ((1, 0), (0, 1)))
    mixed = reduce("sum", moved * kink(before | after, 0.0, node), [axis]) * kink(before | after, 0.0, node)
    return apply("+", moved, mixed, sparse=True)


# fmt: off
OPERATIONS.update({
    "where": _choice(lambda node, *operands: np.where(*operands), _of_where,
                     lambda node, at, ct: where(node.operands[0], *((ct, 0) if at == 1 else (0, ct))),
                     wide=lambda node, *operands: pick(*operands), is_elementwise=True),
    "maximum": _choice(lambda node, a, b: np.maximum(a, b), _of_the_larger, wide=wide.elementwise, is_elementwise=True),
    "minimum": _choice(lambda node, a, b: np.minimum(a, b), _of_the_larger, wide=wide.elementwise, is_elementwise=True),
    "max": _choice(lambda node, x: x.max(node.params["axes"], keepdims=True), _of_extreme, wide=wide.largest,
                   apart=before_its_axes),
    "min": _choice(lambda node, x: x.min(node.params["axes"], keepdims=True), _of_extreme,
                   wide=lambda node, x: -wide.largest(node, -x), apart=before_its_axes),
    "scatter_max": _choice(lambda node, *operands: scattered(np.maximum, lowest(node.fmt), node, *operands),
                           _of_extreme, wide=partial(wide.scattered, "maximum", -np.inf)),
    "sort": _choice(lambda node, x: np.sort(x, node.params["axis"]), _of_sort,
                    wide=lambda node, x: np.take_along_axis(x, x.argsort(node.params["axis"]), node.params["axis"])),
    "argsort": Operation(lambda node, x: np.argsort(x, node.params["axis"], kind="stable"),
                         wide=lambda node, x: x.argsort(node.params["axis"]), orders=True),
    "argmax": Operation(lambda node, x: x.argmax(node.params["axis"], keepdims=True), orders=True),
})
# fmt: on
