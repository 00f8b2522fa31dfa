"""What a sweep needs to know of a case, the same for an elementwise op and for a cast."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import compress
from typing import cast

import numpy as np

from conformance.backends.protocol import NoGradient, Values
from conformance.catalog.array_ops import Cast
from conformance.catalog.elementwise import Elementwise
from conformance.families.case import Case, Context, Trial
from conformance.families.cast import point_trial
from conformance.families.elementwise_trial import ElementwiseTrial
from conformance.formats import Array, Format, format_of
from conformance.inputs.casts import cast_inputs
from conformance.inputs.layouts import arrange
from conformance.judge import properties
from conformance.judge.elementwise import Points, same_values
from conformance.judge.profile import Budget
from conformance.judge.scored import Scored
from conformance.judge.scores import Scores
from conformance.judge.tally import Tally
from conformance.oracle import casts
from conformance.oracle.exact import Origin
from conformance.oracle.float64 import bounded, ieee
from conformance.oracle.settle import Effort
from conformance.oracle.special_values import all_finite, special_values
from conformance.program import derivatives
from conformance.program.formula import substitute
from conformance.program.graph import Expr, argument, node, number
from conformance.results import Check
from conformance.runner.outcome import faults_of, spoil_the_values
from conformance.sweep.domain import Domain, can_sweep
from conformance.sweep.estimate import QuickEstimate
from conformance.sweep.quick_values import QuickValues

# One array per output of the call. None is a derivative that the backend does not have.
Results = Sequence[Array | None]


@dataclass
class SweptOutput:
    """One output's scores, with what the histogram needs."""

    scored: Scored
    rounded: Array  # whether each result is the correctly rounded one
    unit_in_doubt: Array  # see `ElementwiseJudge.rounding`


class Subject(ABC):
    # The outputs' format, and what each is the derivative by.
    fmt: Format
    wrts: list[tuple[int, ...]]
    budgets: Sequence[Budget]
    # The least and greatest allowed result, and +1 or -1 if results must rise or fall with the input.
    limits: tuple[float, float] | None = None
    direction = 0
    is_exact_in_float64 = False

    def __init__(self, case: Case, context: Context) -> None:
        self.case, self.context = case, context

    @abstractmethod
    def trial(self, args: Points, *, final: bool = False) -> Trial:
        """The trial that a sampled run would make of these points. It pads them, and judges no padding."""

    @abstractmethod
    def score(self, args: Points, results: Results) -> tuple[list[SweptOutput], list[Scored]]:
        """The outputs that the backend has, and the points that break a property which needs no neighbour."""

    @abstractmethod
    def finest_errors(self, output: int, args: Points, got: Array, *, mpmath: bool = False) -> Array: ...

    @abstractmethod
    def formulas(self) -> list[Expr]:
        """All that the right value, or whether there is one, depends on."""

    @abstractmethod
    def samples(self, x: Array) -> tuple[Array, Array]:
        """The right value as float64, to 44 bits, and where it is judged."""

    @abstractmethod
    def estimates(self, domain: Domain, start: int, stop: int) -> list[QuickEstimate]: ...

    def readable(self, output: int, value: Array | NoGradient, length: int, tally: Tally) -> Array | None:
        """None for a derivative that is missing."""
        return None if isinstance(value, NoGradient) else value

    def culprit(self, args: Points, kind: str) -> int | None:
        """The position of a point that makes a call fail in this way."""
        return None

    def barred(self, args: Points) -> Array | None:
        """Points that the table keeps out of calls."""
        return None

    def falls(self, args: Points, got: Array) -> Scored:
        """Of points in rising order, those whose result is on the wrong side of the one before."""
        raise NotImplementedError

    def plotted_budgets(self, args: Points, got: Array, scores: Scores) -> Array | None:
        """The whole budgets of these points of the one output, or None if the case has no plot."""
        return None

    @property
    def conventions(self) -> dict[str, str]:
        return {}


def sweepable(case: Case) -> bool:
    has_plain_arguments = case.op.signature.by_element and not getattr(case.op, "argument_dtypes", None)
    return has_plain_arguments and can_sweep(case.fmt, len(case.op.argument_names))


def subject_of(case: Case, context: Context) -> Subject:
    return CastSubject(case, context) if isinstance(case.op, Cast) else ElementwiseSubject(case, context)


class ElementwiseSubject(Subject):
    def __init__(self, case: Case, context: Context) -> None:
        super().__init__(case, context)
        self.op = cast(Elementwise, case.op)
        self._sample = self._trial([np.ones(1, case.fmt.dtype)] * len(self.op.argument_names))
        # Without the filter, billions of points would take days.
        self.judges = judge, *_ = [replace(each, filtered=True) for each in self._sample.judges]
        self.quantity, self.fmt, self.budgets = judge.quantity, judge.fmt, judge.budgets
        self.wrts = [each.quantity.wrt for each in self.judges]
        self.limits, self.direction = properties.result_limits(judge), properties.direction(judge)
        is_plain = case.check == Check.FORWARD and case.fmt.kind == "float"
        self._quick = QuickValues(self.op, case.fmt) if is_plain else None
        self.is_exact_in_float64 = self._quick is not None and self._quick.is_exact

    def points(self, args: Points) -> list[Array]:
        """A derivative is taken with a cotangent of 1."""
        return list(args) if self.case.check == Check.FORWARD else [*args, np.ones(len(args[0]), self.case.fmt.dtype)]

    def _trial(self, args: Points) -> ElementwiseTrial:
        cotangent = next(iter(self.points(args)[len(args) :]), None)
        return ElementwiseTrial(self.case, self.context, arrange("vector", args, cotangent), every_budget=False)

    def trial(self, args: Points, *, final: bool = False) -> Trial:
        return self._trial(args).as_main(tries_short=True) if final else self._trial(args).as_variant()

    def readable(self, output: int, value: Array | NoGradient, length: int, tally: Tally) -> Array | None:
        return self._sample.readable(output, value, (length,), tally)

    def culprit(self, args: Points, kind: str) -> int | None:
        return self._trial(args).culprit(kind)

    def barred(self, args: Points) -> Array | None:
        forward = replace(self.quantity, check=Check.FORWARD, wrt=())
        found = [~forward.holds(self.op.within, args)] if self.op.within else []
        if self.op.integer_open and not self.case.fmt.inexact:
            found.append(forward.holds(self.op.integer_open, args))
        return np.logical_or.reduce(found) if found else None

    def score(self, args: Points, results: Results) -> tuple[list[SweptOutput], list[Scored]]:
        trial, points, barred = self._trial(args), self.points(args), self.barred(args)
        judged = [(at, got, trial.verdict(at, points, got)) for at, got in enumerate(results) if got is not None]
        outputs = []
        for output, got, verdict in judged:
            if barred is not None:
                verdict.scores.leave_out(barred)
            scored = trial.scored(output, points, got, verdict.scores, np.arange(len(got)))
            outputs.append(SweptOutput(scored, *self.judges[output].rounding(got, verdict)))
        return outputs, trial.broken_properties(points, judged, in_order=False)

    def finest_errors(self, output: int, args: Points, got: Array, *, mpmath: bool = False) -> Array:
        judge = self.judges[output]
        return replace(judge, mpmath_only=mpmath or judge.mpmath_only).finest_errors(self.points(args), got)

    def falls(self, args: Points, got: Array) -> Scored:
        trial = self._trial(args)
        verdict = trial.verdict(0, args, got)
        index, messages = properties.out_of_order(self.judges[0], args, got, verdict)
        # The point before must be the one that it fell from.
        adjacent = (verdict.scores.judged & np.isfinite(verdict.scores.distance))[index - 1]
        return trial.as_property(args, got, verdict, (index[adjacent], list(compress(messages, adjacent))))

    def plotted_budgets(self, args: Points, got: Array, scores: Scores) -> Array | None:
        if len(args) > 1 or not self.fmt.inexact:
            return None
        if all(budget.conditioned is None for budget in self.budgets):
            return scores.budget
        return self.judges[0].judge(self.points(args), got, every_budget=True).scores.budget

    @property
    def _kinks(self) -> list[float]:
        """The judge has rules of its own for a derivative next to the table's points."""
        return [at for at in self.op.points if at and math.isfinite(at) and self.case.check != Check.FORWARD]

    def formulas(self) -> list[Expr]:
        op = self.op
        found = [op.expression(self.case.fmt), self.quantity.formula, *(row.condition for row in op.special_rows())]
        found += [node("-", argument(op.argument_names[0]), number(Fraction(at))) for at in self._kinks]
        return found + [op.read(text) for text in (op.domain, op.within, *(b.when for b in self.budgets)) if text]

    def samples(self, x: Array) -> tuple[Array, Array]:
        points, barred = self.points([x]), self.barred([x])
        if self.fmt.inexact:
            reference = self.quantity.reference(points, Effort(filtered=False, max_precision=1280))
            values, judged = reference.exact.hi, reference.exact.known
        else:
            values, judged = self.quantity.discrete(points)
        return values.astype(np.float64), judged if barred is None else judged & ~barred

    def estimates(self, domain: Domain, start: int, stop: int) -> list[QuickEstimate]:
        if self._quick:
            return [self._quick.estimate(domain, start, stop)]
        args = domain.between(start, stop)
        fmt, points, barred = self.case.fmt, self.points(args), self.barred(args)
        ignored = np.zeros(len(args[0]), bool) if barred is None else barred
        if not self.fmt.inexact:
            want, specified = self.quantity.discrete(points)
            return [QuickEstimate(want.astype(self.fmt.dtype), None, ignored | ~specified)]
        inputs = self.quantity.inputs(points)
        special = special_values(self.op, fmt, {name: inputs[name] for name in self.op.argument_names})
        listed, finite = special.origin != Origin.UNKNOWN, all_finite(inputs)
        ignored = ignored | ~finite | (listed & ~np.isfinite(special.hi))
        smooth = ~listed & np.isfinite(ieee(self.op.expression(fmt), inputs, fmt))
        for switch in {switch for judge in self.judges for switch, _ in derivatives.switches(judge.quantity.formula)}:
            middle, radius = bounded(switch, inputs, fmt)
            smooth &= np.abs(middle) > radius
        for at in self._kinks:
            smooth &= np.abs(inputs[self.op.argument_names[0]] - at) > 2 * fmt.ulp(at)
        found = [bounded(judge.quantity.formula, inputs, fmt) for judge in self.judges]
        return [
            QuickEstimate(
                np.array(value), np.where(smooth, radius, np.nan), ignored, signs_matter=False, finite_only=True
            )
            for value, radius in found
        ]


class CastSubject(Subject):
    def __init__(self, case: Case, context: Context) -> None:
        super().__init__(case, context)
        self.target = format_of(case.params["dtype"])
        self.is_forward = case.check == Check.FORWARD
        self.fmt = self.target if self.is_forward else case.fmt
        self.wrts = [() if self.is_forward else (0,)]
        self.budgets = [context.settings.profile.budget(case.op, self.fmt, case.check)]

    @cached_property
    def conventions(self) -> dict[str, str]:
        """From the sample of a run, so that every chunk holds the backend to the same ones."""
        trial, tally = self.trial([cast_inputs(self.case.fmt, self.target, 0)]), Tally()
        outcome = self.context.call(trial.call)
        if isinstance(outcome, Values) and not spoil_the_values(faults_of(trial.call, outcome, trial.expect)):
            trial.score(outcome.arrays, tally)
        return tally.conventions

    def trial(self, args: Points, *, final: bool = False) -> Trial:
        return point_trial(self.case, self.context, args[0])

    def _given(self, x: Array) -> Array:
        return x if self.is_forward else np.ones(len(x), self.target.dtype)

    def score(self, args: Points, results: Results) -> tuple[list[SweptOutput], list[Scored]]:
        (scored,) = self.trial(args).score([cast(Array, results[0])], Tally(conventions=dict(self.conventions)))
        rounded = same_values(*map(self.fmt.widen, scored.columns[-2:]))
        return [SweptOutput(scored, rounded, np.zeros(len(rounded), bool))], []

    def finest_errors(self, output: int, args: Points, got: Array, *, mpmath: bool = False) -> Array:
        return self.score(args, [got])[0][0].scored.scores.error

    def formulas(self) -> list[Expr]:
        x = argument("x")
        if not self.is_forward or self.target.kind != "int":
            return [node("sign", x)]
        least, greatest = self.target.integer_range
        return [substitute(f"trunc(x) if {least - 1} < x < {greatest + 1} else 0", {"x": x})]

    def samples(self, x: Array) -> tuple[Array, Array]:
        given = self._given(x)
        values = given if self.fmt.inexact else casts.reference(given, self.fmt.name)
        return values.real.astype(np.float64), ~casts.is_open(given, self.fmt)

    def estimates(self, domain: Domain, start: int, stop: int) -> list[QuickEstimate]:
        given = self._given(domain.between(start, stop)[0])
        source, ignored = format_of(given.dtype), casts.is_open(given, self.fmt)
        if self.fmt.kind == "float" and self.fmt.bits <= 16:
            return [QuickEstimate(source.widen(given).astype(np.float64), np.zeros(len(given)), ignored)]
        # A float of 32 bits or more holds every value that can be swept.
        want = given.astype(self.fmt.dtype) if self.fmt.inexact else casts.reference(given, self.fmt.name)
        return [QuickEstimate(want, None, ignored)]
