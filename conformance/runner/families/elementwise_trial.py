"""One arrangement of an elementwise op's points: the call, its verdict, and its witnesses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import cast

import numpy as np

from conformance.backends.protocol import Call, Failure, NoGradient, Outcome, Replay, Values
from conformance.catalog.elementwise import Elementwise
from conformance.formats import Array, Format
from conformance.inputs.layouts import BROADCASTS, SHORT_LENGTH, VECTOR_LENGTH, Arrangement, arrange
from conformance.judge import properties
from conformance.judge.elementwise import ElementwiseJudge, Points, Verdict, same_values, take
from conformance.judge.plots import plot
from conformance.judge.regions import ANYWHERE
from conformance.judge.scores import Scores
from conformance.judge.tally import Tally, Witness
from conformance.oracle import calculus
from conformance.oracle.elementwise import Quantity
from conformance.runner.case import Bench, Case, Trial
from conformance.runner.spelling import array_source, decimal, typed

# CPU time that one element may take. Sound code needs microseconds.
PROBE_SECONDS = 1.0
# A fault in one of these layouts may be one of indexing, and need the other points to show.
_BY_POSITION = ("odd", "transposed", *BROADCASTS)


@dataclass(frozen=True)
class ElementwiseTrial:
    case: Case
    bench: Bench
    arrangement: Arrangement
    is_main: bool = False
    tries_short: bool = False
    moved: range = range(0)  # the points that depend on the seed
    only: tuple[int, ...] | None = None  # one derivative, of all that the check has

    @cached_property
    def judges(self) -> list[ElementwiseJudge]:
        case, settings = self.case, self.bench.settings
        op, budgets = cast(Elementwise, case.op), settings.profile.budgets(case.op, case.fmt, case.check)
        wrts = op.derivatives(case.check) if self.only is None else [self.only]
        quantities = [Quantity(op, case.fmt, case.check, wrt) for wrt in wrts]
        return [
            ElementwiseJudge(quantity, budgets, settings.mpmath_only, settings.cache, partial(self._ask, position))
            for position, quantity in enumerate(quantities)
        ]

    def call(self, arrangement: Arrangement) -> Call:
        wrt = tuple(judge.quantity.wrt for judge in self.judges if judge.quantity.wrt)
        return Call(
            self.case.name, arrangement.args, check=self.case.check, wrt=wrt, seed=arrangement.seed,
            strided=arrangement.layout == "strided", transposed=arrangement.layout == "transposed",
            rows=arrangement.rows,
        )  # fmt: skip

    def as_main(self, *, tries_short: bool, moved: range = range(0)) -> Trial:
        main = replace(self, is_main=True, tries_short=tries_short, moved=moved)
        return replace(main.as_variant(), call=replace(self.call(self.arrangement), repeat=True))

    def as_variant(self) -> Trial:
        expect = [(judge.fmt, self._shape_of(judge.quantity)) for judge in self.judges]
        label = ANYWHERE if self.arrangement.layout == "vector" else f"{self.arrangement.layout} layout"
        return Trial(self.call(self.arrangement), expect, self.judge, label, self._blame)

    def as_probe(self, *, may_raise: bool) -> Trial:
        """Points one at a time, after an ordinary one, since any may hang or kill the process."""
        call = replace(self.call(self.arrangement), row_seconds=PROBE_SECONDS)
        label = "results that the standards leave open" if may_raise else "huge arguments"
        return replace(self.as_variant(), call=call, label=label, may_raise=may_raise)

    def _shape_of(self, quantity: Quantity) -> tuple[int, ...]:
        reverse = quantity.check in ("grad", "grad2")
        return self.arrangement.args[quantity.wrt[-1]].shape if reverse else self.arrangement.shape

    def _rearranged(self, points: Points, layout: str | None = None) -> Arrangement:
        """Other points in this trial's shape, which needs no new compilation."""
        arity = len(self.arrangement.args)
        length = None if layout else self.arrangement.length
        return arrange(layout or self.arrangement.layout, points[:arity], next(iter(points[arity:]), None), length)

    def _ask(self, position: int, points: Points, layout: str | None = None) -> Array | None:
        if self.arrangement.layout in (*BROADCASTS, "scalar-operand"):
            layout = "vector"
        arrangement = self._rearranged(points, layout)
        outcome = self.bench.call(self.call(arrangement))
        values = outcome.arrays[position] if isinstance(outcome, Values) else None
        if not isinstance(values, np.ndarray) or values.shape != arrangement.shape:
            return None
        return values.ravel()[: len(points[0])]

    def judge(self, values: list[Array | NoGradient], tally: Tally) -> None:
        tally.arguments = list(self.case.op.argument_names)
        every_point = self.arrangement.points
        judged: list[tuple[ElementwiseJudge, Array, Verdict]] = []
        for judge, value in zip(self.judges, values, strict=True):
            if isinstance(value, NoGradient):
                if value.refused or judge.quantity.formula is not calculus.ZERO:
                    tally.missing = value.reason
                    tally.not_judged += len(every_point[0])
                    continue
                tally.conventions["a zero derivative"] = "is given as none"
                value = np.zeros(self._shape_of(judge.quantity), judge.fmt.dtype)
            index = self.arrangement.attributable(value)
            points, got = take(every_point, index), self.arrangement.flatten(value)[index]
            verdict = judge.judge(points, got)
            self.count(judge, points, got, verdict.scores, tally, positions=index)
            judged.append((judge, got, verdict))
            if self.case.check == "forward":
                self._record_open_results(judge, points, got, verdict, tally)
        if self.is_main and judged:
            worst = max(judged, key=lambda entry: int(entry[2].scores.failing.sum()))
            tally.plot = plot(worst[2].scores, worst[0].axes(every_point), worst[0].fmt)
            self._judge_across_points(every_point, judged, tally)

    def count(
        self,
        judge: ElementwiseJudge,
        points: Points,
        got: Array,
        scores: Scores,
        tally: Tally,
        messages: Sequence[str] = (),
        positions: Array | None = None,
    ) -> None:
        def witness(index: int) -> Witness:
            at = np.array([index])
            position = index if positions is None else int(positions[index])
            found = self._witness(judge, take(points, at), got[at], scores[at], position)
            if not messages:
                return found
            # A property is one of several points. One of them alone may be right.
            replay = found.replay if found.got != found.want else None
            return replace(found, message=messages[index], eval_arguments=None, replay=replay)

        variant = "" if self.arrangement.layout == "vector" else self.arrangement.layout
        # A fault is shown with a cotangent of 1 wherever it shows with that.
        plain = points[-1] == 1 if judge.quantity.wrt else None
        moved = None if positions is None else (positions >= self.moved.start) & (positions < self.moved.stop)
        tally.add(
            scores,
            judge.axes(points),
            witness,
            wrt=judge.quantity.wrt,
            variant=variant,
            plain=plain,
            moved=moved,
            counted=not messages,
        )

    def _judge_across_points(
        self, points: Points, judged: list[tuple[ElementwiseJudge, Array, Verdict]], tally: Tally
    ) -> None:
        judge, got, verdict = judged[0]
        found = list(properties.breaches(judge, points, got, verdict)) if self.case.check == "forward" else []
        kinks = [entry[2].reference.kinks for entry in judged if entry[2].reference is not None]
        if self.case.check in ("grad", "jvp") and len(kinks) == len(self.judges) and self.case.fmt.kind == "float":
            shares = [entry[1] for entry in judged]
            self._record_kinks(points, shares, np.any(kinks, axis=0), tally)
            if judge.quantity.op.tie_shares:
                found.append(properties.unbalanced_ties(judge, points[-1], shares, verdict, np.any(kinks, axis=0)))
        for index, messages in found:
            if index.size:
                self.count(
                    judge,
                    take(points, index),
                    got[index],
                    properties.as_property(verdict.scores[index]),
                    tally,
                    messages,
                    index,
                )

    def _record_kinks(self, points: Points, slopes: list[Array], kinks: Array, tally: Tally) -> None:
        args = np.array([column.astype(np.float64) for column in take(points[:-1], kinks & (points[-1] == 1))])
        index = np.flatnonzero(kinks & (points[-1] == 1))
        simple = np.all((np.abs(args) < 8) & (args == np.rint(args)) & ~((args == 0) & np.signbit(args)), axis=0)
        for at in sorted(np.flatnonzero(simple), key=lambda i: (np.abs(args[:, i]).sum(), -args[:, i].sum()))[:2]:
            where = ", ".join(f"{value:g}" for value in args[:, at])
            tally.conventions[f"slope at {where}"] = ", ".join(
                f"{float(slope[index[at]]) + 0.0:.4g}" for slope in slopes
            )

    def _record_open_results(
        self, judge: ElementwiseJudge, points: Points, got: Array, verdict: Verdict, tally: Tally
    ) -> None:
        op = judge.quantity.op
        if not self.case.fmt.inexact:
            index = np.flatnonzero(~verdict.scores.judged)
        elif op.zero_sign == "open" and self.is_main and self.case.fmt.kind == "float":
            zeros = [column.astype(np.float64) for column in points]
            index = np.flatnonzero(np.all(np.equal(zeros, 0), axis=0) & (np.signbit(zeros).sum(axis=0) == 1))
        else:
            return
        for at in index[:4]:
            where = ", ".join(decimal(column[at]) for column in points)
            tally.conventions[f"value at {where}"] = decimal(got[at])

    def _witness(self, judge: ElementwiseJudge, point: Points, got: Array, scores: Scores, position: int) -> Witness:
        want = judge.certified(point, got, scores)
        shown = self._in_the_plainest_layout(judge, point, got)
        witness = shown._locate(point, judge.quantity.wrt, needs_length=self._needs_length(judge, point, got))
        if shown.arrangement.layout in _BY_POSITION:
            witness.replay = self._replay(self.arrangement, judge.quantity.wrt, position)
            if not self._shows_alone(judge, point, got):
                witness.eval_arguments = None
        witness.got, witness.want = judge.fmt.encode(got[0]), judge.fmt.encode(want[0])
        witness.why = judge.budgets[judge.budget_at(point)[0]].why if judge.fmt.inexact else "exact"
        witness.replay = replace(cast(Replay, witness.replay), want=decimal(want[0]))
        return witness

    def _in_the_plainest_layout(self, judge: ElementwiseJudge, point: Points, got: Array) -> "ElementwiseTrial":
        """Other layouts bring points of their own, and a fault at one of those may not need the layout."""
        if self.arrangement.layout in ("vector", "0-d"):
            return self
        in_a_vector = self._ask(self.judges.index(judge), point, "vector")
        if in_a_vector is None or in_a_vector.tobytes() != got.tobytes():
            return self
        return replace(self, arrangement=self._rearranged(point, "vector"))

    def _shows_alone(self, judge: ElementwiseJudge, point: Points, got: Array) -> bool:
        """Whether `eval` sees the fault, in an array that holds nothing but this point."""
        alone = self._rearranged(point)
        outcome = self.bench.call(self.call(alone))
        values = outcome.arrays[self.judges.index(judge)] if isinstance(outcome, Values) else None
        if not isinstance(values, np.ndarray):
            return False
        shown = alone.flatten(values)[: 1 if alone.layout in BROADCASTS else None]
        return bool(same_values(shown, np.resize(got, len(shown))).any())

    def _needs_length(self, judge: ElementwiseJudge, point: Points, got: Array) -> bool:
        if not self.tries_short or not self.case.fmt.inexact:
            return False
        in_the_tail = self._ask(self.judges.index(judge), [np.resize(c, SHORT_LENGTH) for c in point], "short")
        return in_the_tail is not None and not same_values(in_the_tail[:1], got)[0]

    def _locate(self, point: Points, wrt: tuple[int, ...], *, needs_length: bool = False) -> Witness:
        """Where a point is, and how to get there again."""
        formats: list[Format] = self.judges[0].quantity.formats
        arity, layout = len(self.arrangement.args), self.arrangement.layout
        written = [fmt.encode(column[0]) for fmt, column in zip(formats, point, strict=True)]
        length = VECTOR_LENGTH if layout in ("vector", "strided") else self.arrangement.length
        arguments = [*map(typed, written[:arity])]
        arguments += ["--wrt", ",".join(map(str, wrt))] * (bool(wrt) and arity > 1)
        arguments += ["--cotangent", typed(written[-1])] * (len(point) > arity and bool(point[-1][0] != 1))
        arguments += ["--layout", layout] * (layout != "vector") + ["--length", str(length)] * needs_length
        again = arrange(layout, point[:arity], next(iter(point[arity:]), None), length)
        named = layout != "vector" or needs_length
        return Witness(
            inputs=written[:arity], cotangent=next(iter(written[arity:]), None), layout=layout if named else None,
            length=length if named else None, eval_arguments=arguments, replay=self._replay(again, wrt),
        )  # fmt: skip

    def _replay(self, arrangement: Arrangement, wrt: tuple[int, ...], position: int = 0) -> Replay:
        """The call that holds the point at this position."""
        index = (
            tuple(map(int, np.unravel_index(position, arrangement.shape)))
            if position
            else (0,) * len(arrangement.shape)
        )
        row, index = index[: arrangement.rows], index[arrangement.rows :]
        args = [np.asarray(arg[row]) for arg in arrangement.args]
        if self.case.check in ("grad", "grad2"):
            shape = args[wrt[-1]].shape
            index = tuple(at * (size > 1) for at, size in zip(index[len(index) - len(shape) :], shape, strict=True))
        return Replay(
            self.case.name, tuple(map(array_source, args)), check=self.case.check, wrt=wrt,
            seed=None if arrangement.seed is None else array_source(np.asarray(arrangement.seed[row])),
            strided=arrangement.layout == "strided", transposed=arrangement.layout == "transposed", index=index,
        )  # fmt: skip

    def _blame(self, outcome: Outcome) -> Witness:
        points, wrt = self.arrangement.points, self.judges[0].quantity.wrt
        if not len(points[0]):
            return Witness(layout=self.arrangement.layout)
        index: int | None = 0
        if isinstance(outcome, Failure) and outcome.kind != "dtype":
            index = outcome.row if outcome.row is not None else self._culprit(points, outcome.kind)
        if index is None or (isinstance(outcome, Values) and (outcome.nondeterministic or outcome.mutated)):
            return Witness()
        witness = self._locate(take(points, np.array([index])), wrt)
        if "--wrt" in (arguments := witness.eval_arguments or []):
            # Any of the derivatives may have been at fault.
            del arguments[arguments.index("--wrt") : arguments.index("--wrt") + 2]
        return witness

    def _culprit(self, points: Points, kind: str) -> int | None:
        """One point that fails the same way alone, found by halving."""

        def fails(index: Array) -> bool:
            call = self.call(self._rearranged(take(points, index)))
            outcome = self.bench.call(replace(call, seconds=PROBE_SECONDS) if kind == "hang" else call)
            return isinstance(outcome, Failure) and outcome.kind == kind

        suspects = np.arange(len(points[0]))
        if fails(suspects[:1]):
            return 0
        while len(suspects) > 1:
            first, second = np.array_split(suspects, 2)
            suspects = first if fails(first) else second
        return int(suspects[0]) if fails(suspects) else None
