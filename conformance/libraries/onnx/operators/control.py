"""Branches, loops and sequences. A subgraph comes as a function, and a sequence as a list."""

from collections.abc import Callable, Sequence
from typing import Any

from conformance.libraries.onnx.file import Unreadable
from conformance.libraries.onnx.operators.shapes import pieces
from conformance.libraries.onnx.step import ints, known, one_int
from conformance.program.arrays import moving
from conformance.program.arrays.functions import FUNCTIONS
from conformance.program.arrays.node import BOOL, INDEX, Node, constant

Subgraph = Callable[..., list[Any]]
_MOST_STEPS = 10_000


def _if(condition: Node, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...]:
    return tuple(then_branch() if known(condition).item() else else_branch())


def _stacked(rows: Sequence[Sequence[Node]]) -> list[Node]:
    """Each row has what one step of a loop gave."""
    return [moving.stack(column, 0) for column in zip(*rows, strict=True)]


def _loop(count: Node | None = None, condition: Node | None = None, *first: Any, body: Subgraph) -> tuple[Any, ...]:
    carried, goes_on, rows = list(first), condition or constant(True, BOOL), list[list[Node]]()
    while (not count or len(rows) < one_int(count)) and (not condition or known(goes_on).item()):
        if len(rows) == _MOST_STEPS:
            raise Unreadable(f"a loop of over {_MOST_STEPS:,} steps is not supported")
        goes_on, *results = body(constant(len(rows), INDEX), goes_on, *carried)
        carried = results[: len(first)]
        rows.append(results[len(first) :])
    return *carried, *_stacked(rows)


def _unstacked(x: Node, axis: int = 0) -> list[Node]:
    return [FUNCTIONS["squeeze"](piece, axis) for piece in pieces(x, axis, [1] * x.shape[axis])]


def _scan(*operands: Node, body: Subgraph, num_scan_inputs: int) -> tuple[Any, ...]:
    carried, rows = list(operands[:-num_scan_inputs]), []
    for slices in zip(*map(_unstacked, operands[-num_scan_inputs:]), strict=True):
        results = body(*carried, *slices)
        carried = results[: len(carried)]
        rows.append(results[len(carried) :])
    return *carried, *_stacked(rows)


def _split(x: Node, split: Node | None = None, axis: int = 0, keepdims: int = 1) -> list[Node]:
    if not (split or keepdims):
        return _unstacked(x, axis)
    if split and split.ndim:
        return pieces(x, axis, ints(split))
    whole, length = x.shape[axis], one_int(split or 1)
    return pieces(x, axis, [min(length, whole - start) for start in range(0, whole, length)])


def _inserted(sequence: list[Node], x: Node, position: Node | None = None) -> list[Node]:
    at = one_int(position or len(sequence))
    return [*sequence[:at], x, *sequence[at:]]


RULES: dict[str, Callable[..., Any]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceEmpty": lambda dtype=0: [],
    "SequenceConstruct": lambda *parts: list(parts),
    "SequenceInsert": _inserted,
    "SequenceAt": lambda sequence, position: sequence[one_int(position)],
    "SequenceLength": lambda sequence: constant(len(sequence), INDEX),
    "SplitToSequence": _split,
    "ConcatFromSequence": lambda parts, axis, new_axis=0: FUNCTIONS["stack" if new_axis else "concatenate"](
        parts, axis
    ),
}
