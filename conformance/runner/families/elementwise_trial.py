"""One arrangement of an elementwise op's points: the call and its verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import cast

import numpy as np

from conformance.backends.protocol import Call, NoGradient, Values
from conformance.catalog.elementwise import Elementwise
from conformance.errors import OracleError
from conformance.formats import Array
from conformance.inputs.layouts import BROADCASTS, OPERAND_ROW, Arrangement, arrange, replacing_barred
from conformance.judge import properties
from conformance.judge.elementwise import ElementwiseJudge, Points, Verdict, take
from conformance.judge.plots import plot
from conformance.judge.regions import ANYWHERE, Grid
from conformance.judge.scores import Scores
from conformance.judge.tally import Sampling, Tally, Witness
from conformance.oracle import calculus
from conformance.oracle.elementwise import Quantity
from conformance.oracle.special_values import all_finite
from conformance.runner.case import Bench, Case, Trial
from conformance.runner.families.elementwise_witness import PROBE_SECONDS, blame, witness_at
from conformance.runner.spelling import decimal

# A series in float32 may end only when its counter stops at 2**24, which takes about a second.
NARROW_PROBE_SECONDS = 10.0


@dataclass(frozen=True)
class ElementwiseTrial:
    case: Case
    bench: Bench
    arrangement: Arrangement
    is_main: bool = False
    tries_short: bool = False
    is_sample: bool = False  # the points are a run's own
    moved: Array | None = None  # the points that depend on the seed
    replayed: Array | None = None  # and those that a search saved
    only: tuple[int, ...] | None = None  # one derivative, of all that the check has

    @cached_property
    def judges(self) -> list[ElementwiseJudge]:
        case, settings = self.case, self.bench.settings
        op, budgets = cast(Elementwise, case.op), settings.profile.budgets(case.op, case.fmt, case.check)
        wrts = op.derivatives(case.check) if self.only is None else [self.only]
        quantities = [Quantity(op, case.fmt, case.check, wrt) for wrt in wrts]
        return [
            ElementwiseJudge(quantity, budgets, settings.mpmath_only, settings.cache, partial(self.ask, position))
            for position, quantity in enumerate(quantities)
        ]

    def call(self, arrangement: Arrangement) -> Call:
        wrt = tuple(judge.quantity.wrt for judge in self.judges if judge.quantity.wrt)
        return Call(
            self.case.name, arrangement.args, check=self.case.check, wrt=wrt, seed=arrangement.seed,
            strided=arrangement.layout == "strided", transposed=arrangement.layout == "transposed",
            rows=arrangement.rows,
        )  # fmt: skip

    def as_main(self, *, tries_short: bool) -> Trial:
        main = replace(self, is_main=True, tries_short=tries_short)
        return replace(main.as_variant(), call=replace(self.call(self.arrangement), repeat=True), halves=main._halves)

    def _halves(self) -> list[Trial]:
        """Whole cells of the grid are told apart first, so that a finding's region is the same under every seed."""
        points = self.arrangement.points
        axes = self.judges[0].axes(points)
        codes = Grid(axes).codes(slice(None))
        if len(codes) < 2:
            return []
        if len(cells := np.unique(codes)) > 1:
            lower = codes < cells[len(cells) // 2]
        else:
            lower = np.argsort(np.lexsort([axis.values for axis in reversed(axes)])) < len(codes) // 2
        halves = []
        for index in map(np.flatnonzero, (lower, ~lower)):
            moved, replayed = (None if mask is None else mask[index] for mask in (self.moved, self.replayed))
            # The whole length, which needs no new compilation, with only these points counted.
            arrangement = replace(self.rearranged(take(points, index)), count=len(index))
            half = replace(self, arrangement=arrangement, is_main=False, moved=moved, replayed=replayed)
            halves.append(replace(half.as_variant(), halves=half._halves, axes=half.judges[0].axes(arrangement.points)))
        return halves

    def as_variant(self) -> Trial:
        expect = [(judge.fmt, self._shape_of(judge.quantity)) for judge in self.judges]
        label = ANYWHERE if self.arrangement.layout == "vector" else f"{self.arrangement.layout} layout"
        call = self.call(self.arrangement)
        return Trial(call, expect, self.judge, label, partial(blame, self), answer=self.answer, avoiding=self._avoiding)

    def _avoiding(self, halves: Sequence[Trial]) -> Trial | None:
        points, layout = self.arrangement.points, self.arrangement.layout
        cells = np.concatenate([Grid(half.axes).codes(slice(None)) for half in halves])
        barred = np.isin(Grid(self.judges[0].axes(points)).codes(slice(None)), cells)
        if not barred.any():
            return self.as_variant()
        if barred.all() or layout in BROADCASTS:
            return None
        index = replacing_barred(barred, OPERAND_ROW if layout == "scalar-operand" else len(barred))
        arrangement = replace(self.rearranged(take(points, index)), count=self.arrangement.count)
        return replace(self, arrangement=arrangement).as_variant()

    def as_probe(self, *, may_raise: bool) -> Trial:
        """Points one at a time, after an ordinary one, since any may hang or kill the process."""
        seconds = PROBE_SECONDS if self.case.fmt.bits >= 64 else NARROW_PROBE_SECONDS
        call = replace(self.call(self.arrangement), row_seconds=seconds)
        label = "results that the standards leave open" if may_raise else "huge arguments"
        return replace(self.as_variant(), call=call, label=label, may_raise=may_raise, avoiding=None)

    def _shape_of(self, quantity: Quantity) -> tuple[int, ...]:
        reverse = quantity.check in ("grad", "grad2")
        return self.arrangement.args[quantity.wrt[-1]].shape if reverse else self.arrangement.shape

    def answer(self) -> list[Array | NoGradient]:
        values: list[Array | NoGradient] = []
        whole, points = self.arrangement.shape, self.arrangement.points
        unshared = points[-1].astype(np.complex128).real if self.judges[0].quantity.op.tie_shares else None
        for judge in self.judges:
            if not judge.fmt.inexact:
                values.append(np.resize(judge.quantity.discrete(points)[0], whole).astype(judge.fmt.dtype))
                continue
            reference = judge.quantity.reference(points, judge.effort, cache=judge.cache)
            exact = reference.exact
            if unshared is not None and len(judge.quantity.wrt) == 1:
                # The first of the tied arguments takes the whole cotangent.
                exact = reference.nearest(unshared)
                unshared = unshared - np.nan_to_num(exact.hi)
            value, shape = np.resize(exact.rounded(judge.fmt), whole), self._shape_of(judge.quantity)
            if shape != whole:
                # Under one-hot cotangents, the sum over the points that share an argument has one term.
                aligned = (shape[0], *(1,) * (len(whole) - len(shape)), *shape[1:])
                shared = tuple(axis for axis, size in enumerate(aligned) if size != whole[axis])
                value = np.nansum(value, axis=shared).reshape(shape)
            values.append(judge.fmt.array(value))
        return values

    def rearranged(self, points: Points, layout: str | None = None) -> Arrangement:
        """Other points in this trial's shape, which needs no new compilation."""
        arity = len(self.arrangement.args)
        length = None if layout else self.arrangement.length
        return arrange(layout or self.arrangement.layout, points[:arity], next(iter(points[arity:]), None), length)

    def ask(self, position: int, points: Points, layout: str | None = None) -> Array | None:
        if self.arrangement.layout in (*BROADCASTS, "scalar-operand"):
            layout = "vector"
        arrangement = self.rearranged(points, layout)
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
                    tally.lacks_derivative(judge.quantity.wrt, len(every_point[0]), value.reason)
                    continue
                tally.conventions["a zero derivative"] = "is given as none"
                value = np.zeros(self._shape_of(judge.quantity), judge.fmt.dtype)
            index = self.arrangement.attributable(value)
            points, got = take(every_point, index), self.arrangement.flatten(value)[index]
            verdict = judge.judge(points, got, every_budget=True)
            self.count(judge, points, got, verdict.scores, tally, positions=index)
            judged.append((judge, got, verdict))
            if self.case.check == "forward":
                self._record_open_results(judge, points, got, verdict, tally)
        if self.is_main and judged:
            if self.is_sample and self.case.check == "forward":
                _require_a_value(*judged[0][::2], every_point)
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
            found = witness_at(self, judge, take(points, at), got[at], scores[at], position)
            if not messages:
                return found
            # A property is one of several points. One of them alone may be right.
            replay = found.replay if found.got != found.want else None
            return replace(found, message=messages[index], eval_arguments=None, replay=replay)

        variant = "" if self.arrangement.layout == "vector" else self.arrangement.layout
        # A fault is shown with a cotangent of 1 wherever it shows with that.
        plain = points[-1] == 1 if judge.quantity.wrt else None
        moved, replayed = (
            np.zeros(len(scores), bool) if mask is None or positions is None else mask[positions]
            for mask in (self.moved, self.replayed)
        )
        sampling = Sampling(~moved & ~replayed, f"{variant} layout" if variant else "")
        tally.add(
            scores,
            judge.axes(points),
            witness,
            wrt=judge.quantity.wrt,
            variant=variant,
            plain=plain,
            moved=moved,
            counted=not messages,
            sampling=sampling if self.is_sample and not messages else None,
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


def _require_a_value(judge: ElementwiseJudge, verdict: Verdict, points: Points) -> None:
    """A NaN for a NaN, and for whatever lies outside a domain, would be a pass of nothing."""
    if verdict.reference is None:
        return
    exact = verdict.reference.exact
    if not (exact.known & np.isfinite(exact.hi) & all_finite(judge.quantity.inputs(points))).any():
        name, dtype = judge.quantity.op.name, judge.quantity.fmt.name
        raise OracleError(f"the formula of {name} has no finite value at any {dtype} input that was tried")
