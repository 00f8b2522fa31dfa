"""The witness of an elementwise fault: its point, the layout that it needs, and how to see it again."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from conformance.backends.protocol import Failure, Outcome, Replay, Values
from conformance.formats import Array, Format
from conformance.inputs.layouts import BROADCASTS, SHORT_LENGTH, VECTOR_LENGTH, Arrangement, arrange
from conformance.judge.elementwise import ElementwiseJudge, Points, same_values, take
from conformance.judge.scores import Scores
from conformance.judge.tally import Witness
from conformance.runner.spelling import array_source, decimal, typed

if TYPE_CHECKING:
    from conformance.runner.families.elementwise_trial import ElementwiseTrial

# CPU time that one element may take. Sound code needs microseconds.
PROBE_SECONDS = 1.0
# A fault in one of these layouts may be one of indexing, and need the other points to show.
_BY_POSITION = ("short", "odd", "transposed", *BROADCASTS)
# Elements of the widest register. Vector code may take another path for all of them if one needs it.
_NEIGHBOURS = 64


def witness_at(
    trial: "ElementwiseTrial", judge: ElementwiseJudge, point: Points, got: Array, scores: Scores, position: int
) -> Witness:
    want = judge.certified(point, got, scores)
    shown = _in_the_plainest_layout(trial, judge, point, got)
    witness = _locate(shown, point, judge.quantity.wrt, needs_length=_needs_length(trial, judge, point, got))
    layout = trial.arrangement.layout
    if shown is trial and layout != "0-d":
        if not _shows_alone(trial, judge, point, got):
            witness.eval_arguments = None
        if layout in _BY_POSITION or witness.eval_arguments is None:
            witness.replay = _among_its_neighbours(trial, judge, got, position)
    witness.got, witness.want = judge.fmt.encode(got[0]), judge.fmt.encode(want[0])
    witness.why = judge.budgets[judge.budget_at(point)[0]].why if judge.fmt.inexact else "exact"
    if isinstance(witness.replay, Replay):
        witness.replay = replace(witness.replay, want=decimal(want[0]))
    return witness


def _in_the_plainest_layout(
    trial: "ElementwiseTrial", judge: ElementwiseJudge, point: Points, got: Array
) -> "ElementwiseTrial":
    """Other layouts bring points of their own, and a fault at one of those may not need the layout."""
    if trial.arrangement.layout in ("vector", "0-d"):
        return trial
    in_a_vector = trial.ask(trial.judges.index(judge), point, "vector")
    if in_a_vector is None or in_a_vector.tobytes() != got.tobytes():
        return trial
    return replace(trial, arrangement=trial.rearranged(point, "vector"))


def _shows_alone(trial: "ElementwiseTrial", judge: ElementwiseJudge, point: Points, got: Array) -> bool:
    """Whether `eval` sees the fault, in an array that holds nothing but this point."""
    alone = trial.rearranged(point)
    outcome = trial.bench.call(trial.call(alone))
    values = outcome.arrays[trial.judges.index(judge)] if isinstance(outcome, Values) else None
    if not isinstance(values, np.ndarray):
        return False
    shown = alone.flatten(values)[: 1 if alone.layout in BROADCASTS else None]
    return bool(same_values(shown, np.resize(got, len(shown))).any())


def _among_its_neighbours(
    trial: "ElementwiseTrial", judge: ElementwiseJudge, got: Array, position: int
) -> Replay | None:
    """None if the fault needs more of a long array than can be written out."""
    whole, wrt = trial.arrangement, judge.quantity.wrt
    if whole.layout not in ("vector", "strided"):
        return _replay(trial, whole, wrt, position)
    offset, arity = position % _NEIGHBOURS, len(whole.args)
    block = [column[position - offset :][:_NEIGHBOURS] for column in replace(whole, count=None).points]
    again = trial.ask(trial.judges.index(judge), block)
    if again is None or not same_values(again[offset : offset + 1], got)[0]:
        return None
    return _replay(
        trial, arrange(whole.layout, block[:arity], next(iter(block[arity:]), None), _NEIGHBOURS), wrt, offset
    )


def _needs_length(trial: "ElementwiseTrial", judge: ElementwiseJudge, point: Points, got: Array) -> bool:
    if not trial.tries_short or not trial.case.fmt.inexact:
        return False
    in_the_tail = trial.ask(trial.judges.index(judge), [np.resize(c, SHORT_LENGTH) for c in point], "short")
    return in_the_tail is not None and not same_values(in_the_tail[:1], got)[0]


def _locate(trial: "ElementwiseTrial", point: Points, wrt: tuple[int, ...], *, needs_length: bool = False) -> Witness:
    """Where a point is, and how to get there again."""
    formats: list[Format] = trial.judges[0].quantity.formats
    arity, layout = len(trial.arrangement.args), trial.arrangement.layout
    written = [fmt.encode(column[0]) for fmt, column in zip(formats, point, strict=True)]
    length = VECTOR_LENGTH if layout in ("vector", "strided") else trial.arrangement.length
    arguments = [*map(typed, written[:arity])]
    arguments += ["--wrt", ",".join(map(str, wrt))] * (bool(wrt) and arity > 1)
    arguments += ["--cotangent", typed(written[-1])] * (len(point) > arity and bool(point[-1][0] != 1))
    arguments += ["--layout", layout] * (layout != "vector") + ["--length", str(length)] * needs_length
    again = arrange(layout, point[:arity], next(iter(point[arity:]), None), length)
    named = layout != "vector" or needs_length
    return Witness(
        inputs=written[:arity], cotangent=next(iter(written[arity:]), None), layout=layout if named else None,
        length=length if named else None, eval_arguments=arguments, replay=_replay(trial, again, wrt),
    )  # fmt: skip


def _replay(trial: "ElementwiseTrial", arrangement: Arrangement, wrt: tuple[int, ...], position: int = 0) -> Replay:
    """The call that holds the point at this position."""
    index = tuple(map(int, np.unravel_index(position, [max(size, 1) for size in arrangement.shape])))
    row, index = index[: arrangement.rows], index[arrangement.rows :]
    args = [np.asarray(arg[row]) for arg in arrangement.args]
    if trial.case.check in ("grad", "grad2"):
        shape = args[wrt[-1]].shape
        index = tuple(at * (size > 1) for at, size in zip(index[len(index) - len(shape) :], shape, strict=True))
    return Replay(
        trial.case.name, tuple(map(array_source, args)), check=trial.case.check, wrt=wrt,
        seed=None if arrangement.seed is None else array_source(np.asarray(arrangement.seed[row])),
        strided=arrangement.layout == "strided", transposed=arrangement.layout == "transposed", index=index,
    )  # fmt: skip


def blame(trial: "ElementwiseTrial", outcome: Outcome) -> Witness:
    points, wrt = trial.arrangement.points, trial.judges[0].quantity.wrt
    if not len(points[0]):
        return Witness(layout=trial.arrangement.layout)
    index: int | None = 0
    if isinstance(outcome, Failure) and outcome.kind != "dtype":
        index = outcome.row if outcome.row is not None else _culprit(trial, points, outcome.kind)
    if index is None or (isinstance(outcome, Values) and (outcome.nondeterministic or outcome.mutated)):
        return Witness()
    witness = _locate(trial, take(points, np.array([index])), wrt)
    if "--wrt" in (arguments := witness.eval_arguments or []):
        # Any of the derivatives may have been at fault.
        del arguments[arguments.index("--wrt") : arguments.index("--wrt") + 2]
    return witness


def _culprit(trial: "ElementwiseTrial", points: Points, kind: str) -> int | None:
    """One point that fails the same way alone, found by halving."""

    def fails(index: Array) -> bool:
        call = trial.call(trial.rearranged(take(points, index)))
        outcome = trial.bench.call(replace(call, seconds=PROBE_SECONDS) if kind == "hang" else call)
        return isinstance(outcome, Failure) and outcome.kind == kind

    suspects = np.arange(len(points[0]))
    if fails(suspects[:1]):
        return 0
    while len(suspects) > 1:
        first, second = np.array_split(suspects, 2)
        suspects = first if fails(first) else second
    return int(suspects[0]) if fails(suspects) else None
