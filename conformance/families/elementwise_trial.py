"""One arrangement of an elementwise op's points: the call and its scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from conformance.backends.protocol import NoGradient
from conformance.errors import OracleError
from conformance.families.case import Outputs, Trial, Witness
from conformance.families.elementwise_calls import PROBE_SECONDS, ElementwiseCalls
from conformance.families.elementwise_shapes import explain_in_shape
from conformance.families.elementwise_witness import explain
from conformance.formats import Array, decimal
from conformance.inputs.layouts import BROADCASTS, ODD_LENGTH, OPERAND_ROW, replacing_barred
from conformance.judge import properties
from conformance.judge.baselines.scopes import NO_VALUE_IN_RANGE
from conformance.judge.elementwise import ElementwiseJudge, Points, Verdict, same_values, take
from conformance.judge.plots import plot
from conformance.judge.regions import ANYWHERE, Grid
from conformance.judge.scored import Point, Sampling, Scored
from conformance.judge.scores import KIND, MINOR, PASS, Scores
from conformance.judge.tally import Tally
from conformance.oracle.elementwise import Quantity
from conformance.oracle.special_values import all_finite
from conformance.program import derivatives
from conformance.results import Check, Finding

# A series in float32 may end only when its counter stops at 2**24, which takes about a second.
NARROW_PROBE_SECONDS = 10.0
MAY_TAKE_ARRAYS = 'if it takes arrays, declare them, as in --signature "void (const float*, float*, size_t)"'


@dataclass(frozen=True)
class ElementwiseTrial(ElementwiseCalls):
    is_main: bool = False
    is_sample: bool = False  # the points are a run's own
    every_budget: bool = True  # see `ElementwiseJudge.judge`
    moved: Array | None = None  # the points that depend on the seed
    replayed: Array | None = None  # and those that a search saved
    added: Array | None = None  # and those that a run without a scope does not try in this layout

    def as_main(self, *, tries_short: bool) -> Trial:
        main = replace(self, is_main=True, tries_short=tries_short)
        return replace(main.as_variant(), call=replace(self.call(self.arrangement), repeat=True), halves=main._halves)

    @property
    def _masks(self) -> tuple[Array | None, ...]:
        return self.moved, self.replayed, self.added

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
            moved, replayed, added = (None if mask is None else mask[index] for mask in self._masks)
            # The whole length, which needs no new compilation, with only these points counted.
            arrangement = replace(self.rearranged(take(points, index)), count=len(index))
            half = replace(self, arrangement=arrangement, is_main=False, moved=moved, replayed=replayed, added=added)
            halves.append(replace(half.as_variant(), halves=half._halves, axes=half.judges[0].axes(arrangement.points)))
        return halves

    def as_variant(self) -> Trial:
        expect = [(judge.fmt, self._shape_of(judge.quantity)) for judge in self.judges]
        label = f"{self.arrangement.variant} layout" if self.arrangement.variant else ANYWHERE
        call = self.call(self.arrangement)
        return Trial(call, expect, self.score, label, self._explain, answer=self.answer, avoiding=self._avoiding)

    def _explain(self, finding: Finding, point: Point) -> Witness:
        target, arrangement = self.case.target, self.arrangement
        witness = (explain if arrangement.own_shape is None else explain_in_shape)(self, finding, point)
        arguments = witness.eval_arguments or []
        if "odd" in arguments and "--length" not in arguments and arrangement.length != ODD_LENGTH:
            arguments += ["--length", str(arrangement.length)]
        if target.is_c_function and not target.signature and _looks_miscalled(finding, witness):
            finding.message = "; ".join(filter(None, [finding.message, MAY_TAKE_ARRAYS]))
        return witness

    def _avoiding(self, halves: Sequence[Trial]) -> Trial | None:
        points, layout = self.arrangement.points, self.arrangement.layout
        cells = np.concatenate([Grid(half.axes).codes(slice(None)) for half in halves])
        barred = np.isin(Grid(self.judges[0].axes(points)).codes(slice(None)), cells)
        if not barred.any():
            return self.as_variant()
        if barred.all() or layout in BROADCASTS:
            return None
        index = replacing_barred(barred, OPERAND_ROW if layout == "scalar-operand" else len(barred))
        again = self.rearranged(take(points, index))
        arrangement = replace(again, count=self.arrangement.count, every_copy=self.arrangement.every_copy)
        return replace(self, arrangement=arrangement).as_variant()

    def as_probe(self, *, may_raise: bool) -> Trial:
        """Points one at a time, after an ordinary one, since any may hang or kill the process."""
        seconds = PROBE_SECONDS if self.case.fmt.bits >= 64 else NARROW_PROBE_SECONDS
        call = replace(self.call(self.arrangement), row_seconds=seconds)
        label = "results that the standards leave open" if may_raise else "huge arguments"
        return replace(self.as_variant(), call=call, label=label, may_raise=may_raise, avoiding=None)

    def _shape_of(self, quantity: Quantity) -> tuple[int, ...]:
        reverse = quantity.check in (Check.GRAD, Check.GRAD2)
        return self.arrangement.args[quantity.wrt[-1]].shape if reverse else self.arrangement.shape

    def answer(self) -> Outputs:
        values: Outputs = []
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

    def score(self, values: Outputs, tally: Tally) -> list[Scored]:
        every_point, found = self.arrangement.points, []
        judged: list[tuple[int, Array, Verdict]] = []
        for output, (judge, given) in enumerate(zip(self.judges, values, strict=True)):
            if (value := self.readable(output, given, self._shape_of(judge.quantity), tally)) is None:
                tally.lacks_derivative(judge.quantity.wrt, len(every_point[0]), cast(NoGradient, given).reason)
                continue
            index = self.arrangement.attributable(value)
            got = self.arrangement.flatten(value)[index]
            if (copies := self.arrangement.differing_copies(value)).size:
                index, got = np.concatenate([index, copies]), np.concatenate([got, value.ravel()[copies]])
            points = take(every_point, index % max(len(every_point[0]), 1))
            verdict = self.verdict(output, points, got)
            found.append(self.scored(output, points, got, verdict.scores, index))
            found[-1].finer_errors = judge.errors_for_the_worst(points, got, verdict)
            judged.append((output, got, verdict))
            if self.case.check == Check.FORWARD:
                self._record_open_results(judge, points, got, verdict, tally)
        if self.is_main and judged:
            if self.is_sample and self.case.check == Check.FORWARD:
                self._require_a_value(judged[0][2], every_point, tally)
            worst = max(found, key=lambda scored: int(scored.scores.failing.sum()))
            tally.plot = plot(worst.scores, self.judges[0].axes(every_point), self.judges[0].fmt)
            if (kinks := self._kinks(judged)) is not None:
                self._record_kinks(every_point, [got for _, got, _ in judged], kinks, tally)
            found += self.broken_properties(every_point, judged)
        return found

    def readable(self, output: int, value: Array | NoGradient, shape: tuple[int, ...], tally: Tally) -> Array | None:
        """None for a derivative that is missing. "No gradient" is zero only if that is true."""
        if not isinstance(value, NoGradient):
            return value
        if value.refused or self.judges[output].quantity.formula is not derivatives.ZERO:
            return None
        tally.conventions["a zero derivative"] = "is given as none"
        return np.zeros(shape, self.judges[output].fmt.dtype)

    def verdict(self, output: int, points: Points, got: Array) -> Verdict:
        """The judge's, with the calls at zero that it leaves to us."""
        judge = self.judges[output]
        verdict = judge.judge(points, got, every_budget=self.every_budget)
        for index, zeros in verdict.open_at_zero:
            waiting = verdict.scores.kind[index] != KIND["flush"]
            if waiting.any() and (own := self.ask(output, take(zeros, waiting))) is not None:
                same = same_values(judge.fmt.widen(own), judge.fmt.widen(got[index[waiting]]))
                verdict.scores.label(index[waiting][same], "flush", MINOR)
        return verdict

    def scored(self, output: int, points: Points, got: Array, scores: Scores, positions: Array) -> Scored:
        judge, variant = self.judges[output], self.arrangement.variant
        moved, replayed, added = (
            np.zeros(len(scores), bool) if mask is None else mask.take(positions, mode="wrap") for mask in self._masks
        )
        return Scored(
            scores,
            judge.axes(points),
            (*points, got),
            judge.quantity.wrt,
            output,
            positions,
            variant=variant,
            # A fault is shown with a cotangent of 1 wherever it shows with that.
            plain=points[-1] == 1 if judge.quantity.wrt else None,
            moved=moved | added,
            sampling=Sampling(~moved & ~replayed, variant and f"{variant} layout") if self.is_sample else None,
        )

    def broken_properties(
        self, points: Points, judged: Sequence[tuple[int, Array, Verdict]], *, in_order: bool = True
    ) -> list[Scored]:
        """Of the first output. Without `in_order`, results are not compared with their neighbours'."""
        output, got, verdict = judged[0]
        judge = self.judges[output]
        found = [properties.outside_the_range(judge, got, verdict)]
        if in_order:
            found.append(properties.out_of_order(judge, points, got, verdict))
        if judge.quantity.op.tie_shares and (tied := self._kinks(judged)) is not None:
            found.append(properties.unbalanced_ties(judge, points[-1], [each for _, each, _ in judged], verdict, tied))
        return [self.as_property(points, got, verdict, broken) for broken in found if broken[0].size]

    def as_property(self, points: Points, got: Array, verdict: Verdict, broken: properties.Broken) -> Scored:
        """These points again, as failures that are not counted a second time."""
        index, messages = broken
        points, got, scores = take(points, index), got[index], verdict.scores[index]
        if not self.every_budget:
            scores = self.judges[0].judge(points, got, every_budget=True).scores
        scores.kind[:] = np.where(scores.judged, KIND["property"], PASS)
        return replace(self.scored(0, points, got, scores, index), messages=messages, counted=False, sampling=None)

    def _kinks(self, judged: Sequence[tuple[int, Array, Verdict]]) -> Array | None:
        """Where any first derivative of a real op has one. None unless the backend gave them all."""
        kinks = [verdict.reference.kinks for _, _, verdict in judged if verdict.reference is not None]
        whole = (
            self.case.check in (Check.GRAD, Check.JVP)
            and len(kinks) == len(self.judges)
            and self.case.fmt.kind == "float"
        )
        return np.asarray(np.any(kinks, axis=0)) if whole else None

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

    def _require_a_value(self, verdict: Verdict, points: Points, tally: Tally) -> None:
        """A NaN for a NaN, and for whatever lies outside a domain, would be a pass of nothing."""
        if verdict.reference is None:
            return
        exact, quantity = verdict.reference.exact, self.judges[0].quantity
        if (exact.known & np.isfinite(exact.hi) & all_finite(quantity.inputs(points))).any():
            return
        if not any(map(self.context.settings.scope.range_of, quantity.op.argument_names)):
            name, dtype = quantity.op.name, quantity.fmt.name
            raise OracleError(f"the formula of {name} has no finite value at any {dtype} input that was tried")
        tally.ended = "unsupported", NO_VALUE_IN_RANGE


def _looks_miscalled(finding: Finding, witness: Witness) -> bool:
    """Called as a scalar one, a function on arrays follows stray pointers, or leaves its argument as the result."""
    return finding.kind in ("crash", "hang") or (finding.severity == "wrong" and witness.inputs[:1] == [witness.got])
