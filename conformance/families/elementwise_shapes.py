"""Explains a finding in one of the user's own shapes, which may be too large to write out."""

import math
from dataclasses import replace

import numpy as np

from conformance.backends.protocol import Replay
from conformance.families.case import Witness
from conformance.families.elementwise_calls import ElementwiseCalls
from conformance.families.elementwise_witness import explain
from conformance.formats import decimal
from conformance.inputs.recipes import apply, literal
from conformance.judge.elementwise import same_values
from conformance.judge.scored import Point
from conformance.results import Finding

# The most values of an argument that a reproducer writes out.
_MOST_WRITTEN = 1024


def explain_in_shape(calls: ElementwiseCalls, finding: Finding, point: Point) -> Witness:
    if point.error is not None and _needs_its_place(calls, point):
        witness = _in_its_place(calls, finding, point)
    else:
        witness = explain(calls, finding, point)
    witness.layout, witness.length = calls.arrangement.variant or witness.layout, None
    return witness


def _needs_its_place(calls: ElementwiseCalls, point: Point) -> bool:
    *inputs, got = point.arrays()
    if calls.arrangement.layout == "transposed":
        return True
    at_the_start = calls.ask(point.output, inputs)
    return at_the_start is None or not same_values(at_the_start, got)[0]


def _in_its_place(calls: ElementwiseCalls, finding: Finding, point: Point) -> Witness:
    *inputs, got = point.arrays()
    judge, arity = calls.judges[point.output], len(calls.arrangement.args)
    want = judge.certified(inputs, got, finding)
    written = [fmt.encode(column[0]) for fmt, column in zip(judge.quantity.formats, inputs, strict=True)]
    return Witness(
        inputs=written[:arity], cotangent=next(iter(written[arity:]), None), got=judge.fmt.encode(got[0]),
        want=judge.fmt.encode(want[0]), replay=_replay(calls, point, decimal(want[0])),
        why=judge.budgets[judge.budget_at(inputs)[0]].why if judge.fmt.inexact else "exact",
    )  # fmt: skip


def _replay(calls: ElementwiseCalls, point: Point, want: str) -> Replay | None:
    """The call that holds the point. Its arrays repeat their values, so one round of them is written."""
    whole, wrt = calls.arrangement, calls.judges[point.output].quantity.wrt
    shape = whole.shape[1:]
    if (period := min(len(whole.points[0]), math.prod(shape))) > _MOST_WRITTEN or whole.layout == "0-d":
        return None
    row, *index = map(int, np.unravel_index(point.index or 0, whole.shape))
    args = tuple(arg[row, ...] for arg in whole.args)
    cotangent = None if whole.cotangent is None else whole.cotangent[row, ...]
    call = replace(calls.call(whole), args=args, wrt=(wrt,) if wrt else (), cotangent=cotangent, rows=False)
    arrays = (array for array in (*args, cotangent) if array is not None)
    sources = tuple(apply(np.resize, literal(array.ravel()[:period]), shape).source for array in arrays)
    return Replay(call, sources, tuple(index), want)
