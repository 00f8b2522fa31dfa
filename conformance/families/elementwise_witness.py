"""Explains an elementwise finding: its point, the layout that it needs, and how to see it again."""

from dataclasses import replace

import numpy as np

from conformance.backends.protocol import Replay
from conformance.families.case import Witness
from conformance.families.elementwise_calls import ElementwiseCalls
from conformance.formats import Array, decimal, typed
from conformance.inputs.layouts import BROADCASTS, SHORT_LENGTH, VECTOR_LENGTH, Arrangement
from conformance.inputs.recipes import array_source
from conformance.judge.elementwise import Points, same_values, take
from conformance.judge.scored import Point
from conformance.results import Check, Finding

# A fault in one of these layouts may be one of indexing, and need the other points to show.
_BY_POSITION = ("short", "odd", "transposed", *BROADCASTS)
# Elements of the widest register. Vector code may take another path for all of them if one needs it.
_NEIGHBOURS = 64


def explain(calls: ElementwiseCalls, finding: Finding, point: Point) -> Witness:
    if point.error is None:
        return _of_a_failed_call(calls, finding.kind, point.index)
    *inputs, got = point.arrays()
    output, judge, layout = point.output, calls.judges[point.output], calls.arrangement.layout
    want = judge.certified(inputs, got, finding)
    shown = _in_the_plainest_layout(calls, output, inputs, got)
    witness = _locate(shown, inputs, judge.quantity.wrt, needs_length=_needs_length(calls, output, inputs, got))
    if shown is calls and layout != "0-d":
        short, whole = calls.for_a_few(inputs), calls.rearranged(inputs)
        if not _shows_alone(calls, short, output, got):
            witness.eval_arguments = None
            if whole.length != short.length and _shows_alone(calls, whole, output, got):
                witness = _locate(calls, inputs, judge.quantity.wrt, needs_length=True, length=whole.length)
        if layout in _BY_POSITION or witness.eval_arguments is None:
            witness.replay = _among_its_neighbours(calls, output, got, point.index or 0)
    witness.got, witness.want = judge.fmt.encode(got[0]), judge.fmt.encode(want[0])
    witness.why = judge.budgets[judge.budget_at(inputs)[0]].why if judge.fmt.inexact else "exact"
    witness.replay = witness.replay and replace(witness.replay, want=decimal(want[0]))
    if finding.kind == "property":
        # A property is one of several points. One of them alone may be right.
        witness.eval_arguments, witness.replay = None, witness.replay if witness.got != witness.want else None
    return witness


def _of_a_failed_call(calls: ElementwiseCalls, kind: str, row: int | None) -> Witness:
    points = calls.arrangement.points
    if not len(points[0]):
        return Witness(layout=calls.arrangement.layout)
    if kind in ("mutation", "nondeterminism"):
        return Witness()
    index = 0 if kind in ("dtype", "shape") else calls.culprit(kind) if row is None else row
    if index is None:
        return Witness()
    witness = _locate(calls, take(points, np.array([index])), calls.judges[0].quantity.wrt)
    if "--wrt" in (arguments := witness.eval_arguments or []):
        # Any of the derivatives may have been at fault.
        del arguments[arguments.index("--wrt") : arguments.index("--wrt") + 2]
    return witness


def _in_the_plainest_layout(calls: ElementwiseCalls, output: int, point: Points, got: Array) -> ElementwiseCalls:
    """Other layouts bring points of their own, and a fault at one of those may not need the layout."""
    if calls.arrangement.layout in ("vector", "0-d"):
        return calls
    in_a_vector = calls.ask(output, point, "vector")
    if in_a_vector is None or in_a_vector.tobytes() != got.tobytes():
        return calls
    return replace(calls, arrangement=calls.rearranged(point, "vector"))


def _shows_alone(calls: ElementwiseCalls, alone: Arrangement, output: int, got: Array) -> bool:
    """Whether `eval` sees the fault, in an array that holds nothing but its point."""
    if (values := calls.values_in(alone, output)) is None:
        return False
    shown = alone.flatten(values)[: 1 if alone.layout in BROADCASTS else None]
    return bool(same_values(shown, got).any())


def _among_its_neighbours(calls: ElementwiseCalls, output: int, got: Array, position: int) -> Replay | None:
    """None if the fault needs more of a long array than can be written out."""
    whole, wrt = calls.arrangement, calls.judges[output].quantity.wrt
    if whole.layout not in ("vector", "strided"):
        return _replay(calls, whole, wrt, position)
    offset = position % _NEIGHBOURS
    block = [column[position - offset :][:_NEIGHBOURS] for column in replace(whole, count=None).points]
    again = calls.ask(output, block)
    if again is None or not same_values(again[offset : offset + 1], got)[0]:
        return None
    return _replay(calls, calls.rearranged(block, whole.layout, _NEIGHBOURS), wrt, offset)


def _needs_length(calls: ElementwiseCalls, output: int, point: Points, got: Array) -> bool:
    if not calls.tries_short or not calls.case.fmt.inexact:
        return False
    in_the_tail = calls.ask(output, [np.resize(column, SHORT_LENGTH) for column in point], "short")
    return in_the_tail is not None and not same_values(in_the_tail[:1], got)[0]


def _locate(
    calls: ElementwiseCalls, point: Points, wrt: tuple[int, ...], *, needs_length: bool = False,
    length: int | None = None,
) -> Witness:  # fmt: skip
    """Where a point is, and how to get there again."""
    arity, layout = len(calls.arrangement.args), calls.arrangement.layout
    written = [fmt.encode(column[0]) for fmt, column in zip(calls.judges[0].quantity.formats, point, strict=True)]
    length = length or (VECTOR_LENGTH if layout in ("vector", "strided") else calls.arrangement.length)
    arguments = [*map(typed, written[:arity])]
    if wrt and arity > 1:
        arguments += ["--wrt", ",".join(map(str, wrt))]
    if len(point) > arity and point[-1][0] != 1:
        arguments += ["--cotangent", typed(written[-1])]
    if layout != "vector":
        arguments += ["--layout", layout]
    if needs_length:
        arguments += ["--length", str(length)]
    again, named = calls.rearranged(point, layout, length), layout != "vector" or needs_length
    return Witness(
        inputs=written[:arity], cotangent=next(iter(written[arity:]), None), layout=layout if named else None,
        length=length if named else None, eval_arguments=arguments, replay=_replay(calls, again, wrt),
    )  # fmt: skip


def _replay(calls: ElementwiseCalls, arrangement: Arrangement, wrt: tuple[int, ...], position: int = 0) -> Replay:
    """The call that holds the point at this position."""
    index = tuple(map(int, np.unravel_index(position, [max(size, 1) for size in arrangement.shape])))
    row, index = (index[:1], index[1:]) if arrangement.rows else ((), index)
    args = tuple(np.asarray(arg[row]) for arg in arrangement.args)
    cotangent = None if arrangement.cotangent is None else np.asarray(arrangement.cotangent[row])
    if calls.case.check in (Check.GRAD, Check.GRAD2):
        shape = args[wrt[-1]].shape
        index = tuple(at * (size > 1) for at, size in zip(index[len(index) - len(shape) :], shape, strict=True))
    call = replace(calls.call(arrangement), args=args, wrt=(wrt,) if wrt else (), cotangent=cotangent, rows=False)
    return Replay(call, tuple(array_source(array) for array in (*args, cotangent) if array is not None), index)
