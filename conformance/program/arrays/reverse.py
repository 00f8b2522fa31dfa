"""Derivatives in reverse mode: the tangents of forward mode, transposed.

For complex values the transpose is the conjugate one, which is PyTorch's convention.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from conformance.program.arrays import moving
from conformance.program.arrays.forward import push_forward
from conformance.program.arrays.node import Node, Source, cast, in_order, made_at, placeholder
from conformance.program.arrays.operations.tangents import total
from conformance.program.arrays.reducing import matmul, sum_to
from conformance.program.arrays.strides import Shape, Strides, side_by_side


class _Slice(NamedTuple):
    strides: Strides
    cotangent: Node
    source: Source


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
    slices: dict[Node, list[_Slice]] = defaultdict(list)

    def cotangent_of(node: Node) -> Node | None:
        return total([*parts.pop(node, []), *_put_in_place(slices.pop(node, []), node)])

    for node in reversed(order):
        with made_at(node.source):
            if not (node.operands and (summed := cotangent_of(node))):
                continue
            if node.op == "strided" and node.size and not node.params["strides"].may_overlap:
                flat = node.operands[0]  # each slice may have flattened the array for itself
                slices[flat.operands[0] if flat.op == "reshape" else flat].append(
                    _Slice(node.params["strides"], summed, node.source)
                )
                continue
            for operand, part in _to_operands(node, summed, linear).items():
                parts[node.operands[operand]].append(part)
    found = {x: cotangent_of(start) for x, start in starts.items()}
    return [found[x] for x in wrt]


def _put_in_place(slices: Sequence[_Slice], x: Node) -> Iterator[Node]:
    """Arrays that add up to the cotangent of `x`. A loop over its rows gives one, and not one for each row."""
    alike: dict[tuple[Shape, Shape], list[_Slice]] = defaultdict(list)
    for each in slices:
        alike[each.strides.shape, each.strides.steps].append(each)
    for group in alike.values():
        group.sort(key=lambda each: each.strides.offset)
        while group:
            count, axis, together = side_by_side([each.strides for each in group])
            run, group = group[:count], group[count:]
            with made_at(run[0].source):
                join = moving.concatenate if len(together.shape) == len(run[0].strides.shape) else moving.stack
                values = join([each.cotangent for each in run], axis) if count > 1 else run[0].cotangent
                placed = moving.reshape(moving.overwrite(moving.full([x.size], 0, x.fmt), together, values), x.shape)
            yield placed


def _to_operands(node: Node, cotangent: Node, linear: set[Node]) -> dict[int, Node]:
    found: Mapping[int, Node | None]
    if node.op == "pulled_back":
        of = node.params["of"]
        found = dict(enumerate(of.params["pull_back"](of, cotangent, node.params["wrt"])))
    elif node.op == "transpose" and node.ndim == 2 and cotangent.op == "matmul":
        # The gradient of a linear layer's weight is then made in the order of its memory.
        found = {0: matmul(*(moving.transpose(x, (1, 0)) for x in reversed(cotangent.operands)))}
    else:
        transpose = node.operation.transpose
        found = {at: transpose(node, at, cotangent) for at, x in enumerate(node.operands) if x in linear}
    return {
        at: cast(sum_to(part, node.operands[at].shape), node.operands[at].fmt) for at, part in found.items() if part
    }
