"""One call of an elementwise op in another form than the plain one, and its scores."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from conformance.backends.protocol import Call, Replay
from conformance.catalog.elementwise import Elementwise
from conformance.catalog.op import Wrapping
from conformance.families.case import Outputs, Trial, Witness
from conformance.families.elementwise_trial import ElementwiseTrial
from conformance.formats import Array, Format, decimal, format_of
from conformance.inputs.call_forms import LENGTH, Scalars
from conformance.inputs.layouts import Arrangement
from conformance.inputs.recipes import array_source
from conformance.inputs.scope import inside
from conformance.judge.elementwise import ElementwiseJudge, Points, Verdict, same_values, take
from conformance.judge.scored import Point, Scored
from conformance.judge.scores import score_discrete
from conformance.judge.tally import Tally
from conformance.oracle.elementwise import Quantity
from conformance.results import Finding

# What an `out` array holds before the call.
_STALE = 7


@dataclass(frozen=True, kw_only=True)
class FormTrial(ElementwiseTrial):
    """The arrangement has every argument as an array, as the judge sees it, with a row for each of `scalars`."""

    judged_in: Format
    sent: tuple[Format, ...]  # each argument's dtype in the call
    positions: tuple[int, ...]  # of the arguments that are Python scalars
    scalars: tuple[Scalars, ...]
    omitted: int | None  # the position of a bound that is written as None, and judged as the dtype's end

    @property
    def _op(self) -> Elementwise:
        return cast(Elementwise, self.case.op)

    @cached_property
    def judges(self) -> list[ElementwiseJudge]:
        case, settings = self.case, self.context.settings
        budgets = settings.profile.budgets(case.op, case.fmt, case.check)
        wrts = [wrt for wrt in self._op.derivatives(case.check) if not set(wrt) & set(self.positions)]
        quantities = (Quantity(self._op, self.judged_in, case.check, wrt) for wrt in wrts)
        method = settings.mpmath_only, settings.cache, case.trusts_the_filter
        return [ElementwiseJudge(quantity, budgets, *method) for quantity in quantities]

    @property
    def _result_format(self) -> Format:
        return self._op.result_format(self.case.fmt)

    def as_form(self, label: str) -> Trial:
        expect = [(self._result_format, self.arrangement.shape)] * len(self.judges)
        return Trial(self.call(self.arrangement), expect, self.score, label, self._explain, may_raise=True)

    def call(self, arrangement: Arrangement) -> Call:
        arrays = [at for at in range(len(self.sent)) if at not in self.positions]
        args = [arrangement.args[at].astype(self.sent[at].dtype) for at in arrays]
        name = self.case.name
        if self.positions:
            name = replace(name, signature=replace(name.signature, wrapping=self._wrapping(arrays)))
        if self.case.params.get("call") == "out":
            args.append(self._result_format.array(np.full(2 * LENGTH, _STALE)))
        wrt = tuple((arrays.index(at),) for judge in self.judges for at in judge.quantity.wrt)
        return Call(name, tuple(args), self.case.params, self.case.check, wrt, arrangement.cotangent)

    def _wrapping(self, arrays: list[int]) -> Wrapping:
        """Several scalars share one function, so that a compiler is started once for them all."""
        several, names = len(self.scalars) > 1, "st"[: len(self.positions)]
        texts = {at: f"{{{index}}}[i]" if several else f"{{{index}}}" for index, at in enumerate(arrays)}
        texts.update(zip(self.positions, names if several else map(repr, self.scalars[0]), strict=True))
        if self.omitted is not None:
            texts[self.omitted] = "None"
        arguments = tuple(texts[at] for at in sorted(texts))
        if not several:
            return Wrapping(arguments)
        values, target = (list(self.scalars), "(s, t)") if len(names) > 1 else ([s for (s,) in self.scalars], "s")
        return Wrapping(arguments, f"{{stack}}([{{call}} for i, {target} in enumerate({values})])")

    def score(self, values: Outputs, tally: Tally) -> list[Scored]:
        """No standard fixes the result's dtype in every form, so another than the usual one is a convention."""
        usual = self._result_format
        for given in {format_of(value.dtype) for value in values if isinstance(value, np.ndarray)} - {usual}:
            tally.conventions[f"dtype with {', '.join(fmt.name for fmt in self.sent)}"] = given.name
            if not (self.positions and given.kind == usual.kind == "int"):
                tally.leave_out(self.arrangement.args[0].size, f"the result is {given.name}, not {usual.name}")
                return []
        found = super().score(values, tally)
        if any(map(self.context.settings.scope.range_of, self._op.argument_names)):
            # A NaN for a NaN, throughout a range, would be a pass of nothing.
            for scores in (each.scores for each in found if not np.isfinite(each.scores.magnitude).any()):
                scores.leave_out(~scores.failing)
        return found

    def verdict(self, output: int, points: Points, got: Array) -> Verdict:
        if self.judged_in == self.case.fmt:
            return super().verdict(output, points, got)
        return Verdict(score_discrete(got, self._integers(points, got)), None, [])

    def _integers(self, points: Points, got: Array) -> Array:
        """The true result, wrapped to the dtype that came back. One that a scalar puts beyond it may saturate."""
        exact = self.judges[0].quantity.discrete(points)[0]
        if got.dtype == bool:
            return exact
        lowest, largest = self.case.fmt.integer_range
        beyond = np.any([(points[at] < lowest) | (points[at] > largest) for at in self.positions], axis=0)
        return np.where(beyond & (got == np.clip(exact, lowest, largest)), got, exact.astype(got.dtype))

    def ask(self, output: int, points: Points, layout: str | None = None) -> Array | None:
        if not inside(self.context.settings.scope, self._op.argument_names, points).all():
            return None
        found = np.zeros(len(points[0]), self._result_format.dtype)
        for row, scalars in enumerate(self.scalars):
            matches = [points[at] == value for at, value in zip(self.positions, scalars, strict=True)]
            index = np.flatnonzero(np.all([np.ones(len(found), bool), *matches], axis=0))
            if index.size:
                if (values := self.values_in(self._filled_with(take(points, index)), output)) is None:
                    return None
                found[index] = values.reshape(-1, LENGTH)[row, : index.size]
        return found

    def _filled_with(self, points: Points) -> Arrangement:
        """Every row holds these points and its own scalars, so that the call needs no new compilation."""
        shape, arity = (len(self.scalars), LENGTH)[len(self.scalars) == 1 :], len(self.sent)
        columns = [np.broadcast_to(np.resize(column, LENGTH), shape).copy() for column in points]
        return Arrangement("vector", tuple(columns[:arity]), next(iter(columns[arity:]), None))

    def _explain(self, finding: Finding, point: Point) -> Witness:
        if point.error is None:
            return Witness()
        *inputs, got = point.arrays()
        judge, arity = self.judges[point.output], len(self.sent)
        is_plain = self.judged_in == self.case.fmt
        want = judge.certified(inputs, got, finding) if is_plain else self._integers(inputs, got)
        written = [fmt.encode(column[0]) for fmt, column in zip(judge.quantity.formats, inputs, strict=True)]
        return Witness(
            inputs=written[:arity], cotangent=next(iter(written[arity:]), None), got=judge.fmt.encode(got[0]),
            want=judge.fmt.encode(want[0]), replay=replace(self._replay(point), want=decimal(want[0])),
            why=judge.budgets[judge.budget_at(inputs)[0]].why if judge.fmt.inexact else "exact",
        )  # fmt: skip

    def _replay(self, point: Point) -> Replay:
        """The plainest call that shows the fault and costs no compilation. Some faults need the other points."""
        *inputs, got = point.arrays()
        row, place = divmod(point.index or 0, LENGTH)
        can_split = len(self.scalars) > 1 and not self.context.traits.compile_seconds
        for shown in [replace(self, scalars=(self.scalars[row],)), self] if can_split else [self]:
            values = shown.values_in(arrangement := shown._filled_with(inputs), point.output)
            if values is not None and same_values(values.reshape(-1, LENGTH)[row * (shown is self), place], got[0]):
                break
        else:
            arrangement = self.arrangement
        call = shown.call(arrangement)
        call = replace(call, wrt=call.wrt[point.output : point.output + 1])
        sources = tuple(array_source(array) for array in (*call.args, call.cotangent) if array is not None)
        return Replay(call, sources, (row, place)[len(shown.scalars) == 1 :])
