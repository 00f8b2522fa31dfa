"""The operators that combine the elements along some axes."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from conformance.libraries.onnx.operators.shapes import flattened
from conformance.libraries.onnx.step import Whole, ints, one_int, opset
from conformance.program.arrays import formulas, moving, reducing
from conformance.program.arrays.elementwise import lowest
from conformance.program.arrays.formulas import widened
from conformance.program.arrays.functions import Reducer
from conformance.program.arrays.node import BOOL, FLOAT32, Node, apply, cast


def _reduction(reducer: Reducer) -> Callable[..., Node]:
    def reduced(x: Node, axes: Whole | None = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Node:
        chosen = normalize_axis_tuple(ints(axes) or range(0 if noop_with_empty_axes else x.ndim), x.ndim)
        kept = reducer(x, chosen)
        return kept if keepdims else moving.reshape(kept, [n for at, n in enumerate(x.shape) if at not in chosen])

    return reduced


def _total(x: Node, axes: Sequence[int]) -> Node:
    return reducing.reduce("sum", widened(x), axes)


def _squares(x: Node, axes: Sequence[int]) -> Node:
    return _total(apply("square", widened(x)), axes)


def _in_floats(x: Node) -> Node:
    return widened(x) if x.fmt.inexact else cast(x, FLOAT32)


def _extreme(op: str, x: Node, axes: Sequence[int]) -> Node:
    """Of no elements, it is the other end of the dtype."""
    found = reducing.reduce(op, x, axes)
    if x.size or x.fmt is BOOL:
        return found
    least = moving.full(found.shape, lowest(x.fmt), x.fmt)
    return least if op == "max" else reducing.reversed_order(least)


def _log_sum_exp(x: Node, axes: Sequence[int]) -> Node:
    return formulas.logsumexp(_in_floats(x), axes)


def _running(total: Callable[[Node, int], Node], start: int) -> Callable[..., Node]:
    def running(x: Node, axis: Node, exclusive: int = 0, reverse: int = 0) -> Node:
        along = normalize_axis_index(one_int(axis), x.ndim)
        found = total(moving.flip(widened(x), [along] if reverse else []), along)
        if exclusive:
            found = moving.pad(found, [(1, -1) if at == along else (0, 0) for at in range(x.ndim)], start)
        return moving.flip(found, [along] if reverse else [])

    return running


def _over_rows(function: Callable[[Node, int], Node]) -> Callable[..., Node]:
    """Before opset 13, a row is all the axes from the given one on."""

    def over_rows(x: Node, axis: int | None = None) -> Node:
        if opset() >= 13:
            return function(x, normalize_axis_index(-1 if axis is None else axis, x.ndim))
        return moving.reshape(function(flattened(x, 1 if axis is None else axis), 1), x.shape)

    return over_rows


def softmax(x: Node, axis: int) -> Node:
    powers = apply("exp", formulas.less_peak(x, [axis]))
    return powers / _total(powers, [axis])


def _log_softmax(x: Node, axis: int) -> Node:
    shifted = formulas.less_peak(x, [axis])
    return shifted - apply("log", _total(apply("exp", shifted), [axis]))


RULES: dict[str, Callable[..., Any]] = {
    "ReduceSum": _reduction(_total),
    "ReduceMean": _reduction(formulas.mean),
    "ReduceMax": _reduction(partial(_extreme, "max")),
    "ReduceMin": _reduction(partial(_extreme, "min")),
    "ReduceProd": _reduction(lambda x, axes: reducing.fold(operator.mul, widened(x), axes, 1)),
    "ReduceL1": _reduction(lambda x, axes: _total(apply("abs", x), axes)),
    "ReduceL2": _reduction(lambda x, axes: apply("sqrt", _squares(_in_floats(x), axes))),
    "ReduceSumSquare": _reduction(_squares),
    "ReduceLogSum": _reduction(lambda x, axes: apply("log", _total(_in_floats(x), axes))),
    "ReduceLogSumExp": _reduction(_log_sum_exp),
    "CumSum": _running(reducing.cumsum, 0),
    "CumProd": _running(partial(reducing.scan, operator.mul), 1),
    "Softmax": _over_rows(softmax),
    "LogSoftmax": _over_rows(_log_softmax),
    "Hardmax": _over_rows(lambda x, axis: apply("==", reducing.argmax(x, axis), moving.positions(x.shape, axis))),
}
