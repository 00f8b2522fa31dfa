"""What a sweep needs to know of a case, the same for an elementwise op and for a cast."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import cast

import numpy as np
from msgspec import structs

from conformance.backends.protocol import NoGradient
from conformance.catalog.array_ops import Cast
from conformance.catalog.elementwise import Elementwise
from conformance.catalog.formula import Expr, argument, node, number, substitute
from conformance.formats import Array, Format, format_of
from conformance.inputs.casts import cast_inputs
from conformance.inputs.layouts import arrange
from conformance.judge import properties
from conformance.judge.casts import score_cast
from conformance.judge.elementwise import ElementwiseJudge, Points, Verdict, same_values
from conformance.judge.profile import Budget
from conformance.judge.regions import Axis
from conformance.judge.scores import Scores
from conformance.judge.tally import Tally
from conformance.oracle import calculus, casts
from conformance.oracle.exact import Origin
from conformance.oracle.float64 import bounded, ieee
from conformance.oracle.settle import Effort
from conformance.oracle.special_values import all_finite, special_values
from conformance.runner.case import Bench, Case, Trial
from conformance.runner.families.cast import point_trial
from conformance.runner.families.elementwise_trial import ElementwiseTrial
from conformance.runner.sweep.domain import can_sweep

# One array per output of the call. None is a derivative that the backend does not have.
Outputs = Sequence[Array | None]


@dataclass
class Judged:
    """One output at some points."""

    wrt: tuple[int, ...]
    scores: Scores
    axes: list[Axis]
    rounded: Array  # whether each result is the correctly rounded one
    # Whether the exact value is so near a power of two that its ULP may be half or twice what was taken.
    unit_in_doubt: Array
    verdict: Verdict | None = None


@dataclass
class Estimate:
    """One output's right values, as far as they are quickly had."""

    value: Array  # float64, or without a radius the very result
    radius: Array | None  # NaN where nothing is known
    ignored: Array  # surely not judged
    listed: Array | bool = True  # the sign of a zero is as in `value`
    signs_matter: bool = True
    finite_only: bool = False


class Subject(ABC):
    # The outputs' format, and what each is the derivative by.
    fmt: Format
    wrts: list[tuple[int, ...]]
    budgets: Sequence[Budget]
    # The least and greatest allowed result, and +1 or -1 if results must rise or fall with the input.
    limits: tuple[float, float] | None = None
    direction = 0

    def __init__(self, case: Case, bench: Bench) -> None:
        self.case, self.bench = case, bench

    @abstractmethod
    def trial(self, args: Points, *, final: bool = False) -> Trial:
        """The trial that a sampled run would make of these points. It pads them, and judges no padding."""

    @abstractmethod
    def judge(self, args: Points, outputs: Outputs) -> list[Judged | None]: ...

    @abstractmethod
    def finest_error(self, output: int, args: Points, got: Array, *, mpmath: bool = False) -> Array: ...

    @abstractmethod
    def formulas(self) -> list[Expr]:
        """All that the right value, or whether there is one, depends on."""

    @abstractmethod
    def samples(self, x: Array) -> tuple[Array, Array]:
        """The right value as float64, to 44 bits, and where it is judged."""

    @abstractmethod
    def estimates(self, args: Points) -> list[Estimate]: ...

    def absent(self, output: int, why: NoGradient, length: int) -> Array | None:
        """What stands for a derivative that the backend did not give."""
        return None

    def barred(self, args: Points) -> Array | None:
        """Points that the table keeps out of calls."""
        return None

    def breaches(self, args: Points, outputs: Outputs, judged: Sequence[Judged | None]) -> Iterator[Array]:
        """Points whose first output breaks a property that needs no neighbour."""
        yield from ()

    def falls(self, args: Points, got: Array) -> Array:
        """Of points in rising order, those whose result is on the wrong side of the one before."""
        raise NotImplementedError

    @property
    def conventions(self) -> dict[str, str]:
        return {}


def sweepable(case: Case) -> bool:
    if isinstance(case.op, Cast):
        return case.op.function == "astype" and can_sweep(case.fmt, 1)
    if not isinstance(case.op, Elementwise) or case.op.argument_dtypes:
        return False
    return can_sweep(case.fmt, len(case.op.argument_names))


def subject_of(case: Case, bench: Bench) -> Subject:
    return CastSubject(case, bench) if isinstance(case.op, Cast) else ElementwiseSubject(case, bench)


class _FinestJudge(ElementwiseJudge):
    @property
    def effort(self) -> Effort:
        return replace(super().effort, filtered=False, sides=True, max_precision=2560)


class ElementwiseSubject(Subject):
    def __init__(self, case: Case, bench: Bench) -> None:
        super().__init__(case, bench)
        self.op = op = cast(Elementwise, case.op)
        # Its judges ask the backend about the zeros that subnormals are flushed to.
        self.judges = self._trial([np.ones(1, case.fmt.dtype)] * len(op.argument_names)).judges
        self.quantity, self.fmt = self.judges[0].quantity, self.judges[0].fmt
        self.wrts, self.budgets = [judge.quantity.wrt for judge in self.judges], self.judges[0].budgets
        if case.check == "forward" and self.fmt.kind == "float":
            if op.range:
                low, high = (float(self.fmt.round(ieee(op.read(end), {}, self.fmt))[0]) for end in op.range)
                self.limits = low, high
            if len(op.argument_names) == 1:
                self.direction = {"increasing": 1, "decreasing": -1, "no": 0}[op.monotonic]

    def points(self, args: Points) -> list[Array]:
        """A derivative is taken with a cotangent of 1."""
        return list(args) if self.case.check == "forward" else [*args, np.ones(len(args[0]), self.case.fmt.dtype)]

    def _trial(self, args: Points) -> ElementwiseTrial:
        seed = next(iter(self.points(args)[len(args) :]), None)
        return ElementwiseTrial(self.case, self.bench, arrange("vector", args, seed))

    def trial(self, args: Points, *, final: bool = False) -> Trial:
        return self._trial(args).as_main(tries_short=True) if final else self._trial(args).as_variant()

    def absent(self, output: int, why: NoGradient, length: int) -> Array | None:
        is_zero = not why.refused and self.judges[output].quantity.formula is calculus.ZERO
        return np.zeros(length, self.fmt.dtype) if is_zero else None

    def barred(self, args: Points) -> Array | None:
        forward = replace(self.quantity, check="forward", wrt=())
        found = [~forward.holds(self.op.within, args)] if self.op.within else []
        if self.op.integer_open and not self.case.fmt.inexact:
            found.append(forward.holds(self.op.integer_open, args))
        return np.logical_or.reduce(found) if found else None

    def judge(self, args: Points, outputs: Outputs) -> list[Judged | None]:
        points, barred = self.points(args), self.barred(args)
        pairs = zip(self.judges, outputs, strict=True)
        return [None if got is None else self._judge(judge, points, got, barred) for judge, got in pairs]

    def _judge(self, judge: ElementwiseJudge, points: Points, got: Array, barred: Array | None) -> Judged:
        verdict = judge.judge(points, got)
        if barred is not None:
            verdict.scores.leave_out(barred)
        rounded, in_doubt = ~verdict.scores.failing, np.zeros(len(got), bool)
        if verdict.reference is not None:
            wide = self.fmt.widen(got)
            exact = verdict.reference.nearest(wide)
            rounded = same_values(wide, exact.rounded(self.fmt))
            if self.fmt.kind == "float":
                fraction = np.abs(np.frexp(exact.hi)[0])
                in_doubt = (np.abs(np.abs(fraction - 0.75) - 0.25) < 2.0**-35) & (exact.lo == 0) & ~rounded
        return Judged(judge.quantity.wrt, verdict.scores, judge.axes(points), rounded, in_doubt, verdict)

    def finest_error(self, output: int, args: Points, got: Array, *, mpmath: bool = False) -> Array:
        judge = self.judges[output]
        finest = _FinestJudge(judge.quantity, judge.budgets, mpmath or judge.mpmath_only)
        scores = finest.judge(self.points(args), got).scores
        return np.where(scores.judged, scores.error, np.nan)

    def _judge_of(self, **changes: object) -> ElementwiseJudge:
        return replace(self.judges[0], quantity=replace(self.quantity, op=structs.replace(self.op, **changes)))

    def breaches(self, args: Points, outputs: Outputs, judged: Sequence[Judged | None]) -> Iterator[Array]:
        verdicts = [each.verdict for each in judged if each and each.verdict]
        shares, points = [got for got in outputs if got is not None], self.points(args)
        if self.limits:
            for index, _ in properties.breaches(self._judge_of(monotonic="no"), points, shares[0], verdicts[0]):
                yield index
        if self.op.tie_shares and self.case.check in ("grad", "jvp") and len(verdicts) == len(outputs):
            tied = np.any([verdict.reference.kinks for verdict in verdicts if verdict.reference], axis=0)
            yield properties.unbalanced_ties(self.judges[0], points[-1], shares, verdicts[0], tied)[0]

    def falls(self, args: Points, got: Array) -> Array:
        judge = self._judge_of(range=None)
        verdict = judge.judge(args, got)
        index = next(properties.breaches(judge, args, got, verdict))[0]
        # The point before must be the one that it fell from.
        usable = verdict.scores.judged & np.isfinite(verdict.scores.distance)
        return np.asarray(index[usable[index - 1]])

    @property
    def _kinks(self) -> list[float]:
        """The judge has rules of its own for a derivative next to the table's points."""
        return [at for at in self.op.points if at and math.isfinite(at) and self.case.check != "forward"]

    def formulas(self) -> list[Expr]:
        op = self.op
        found = [
            op.expression(self.case.fmt),
            self.quantity.formula,
            *(row.condition for row in op.special_rows()),
        ]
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

    def estimates(self, args: Points) -> list[Estimate]:
        fmt, points, barred = self.case.fmt, self.points(args), self.barred(args)
        ignored = np.zeros(len(args[0]), bool) if barred is None else barred
        if not self.fmt.inexact:
            want, specified = self.quantity.discrete(points)
            return [Estimate(want.astype(self.fmt.dtype), None, ignored | ~specified)]
        inputs = self.quantity.inputs(points)
        special = special_values(self.op, fmt, {name: inputs[name] for name in self.op.argument_names})
        listed, finite = special.origin != Origin.UNKNOWN, all_finite(inputs)
        if self.case.check == "forward":
            value, radius = bounded(self.quantity.formula, inputs, fmt)
            # An ordinary special value, such as pi / 2, is no more exact than any other.
            plain = (special.origin == Origin.SPECIAL) & (special.lo == 0)
            radius = np.where(plain, 0.0, np.where(listed | ~finite, np.nan, radius))
            ignored = ignored | (special.origin == Origin.OPEN)
            return [Estimate(np.where(listed, special.hi, value), radius, ignored, plain)]
        ignored = ignored | ~finite | (listed & ~np.isfinite(special.hi))
        smooth = ~listed & np.isfinite(ieee(self.op.expression(fmt), inputs, fmt))
        for switch in {switch for judge in self.judges for switch, _ in calculus.switches(judge.quantity.formula)}:
            middle, radius = bounded(switch, inputs, fmt)
            smooth &= np.abs(middle) > radius
        for at in self._kinks:
            smooth &= np.abs(inputs[self.op.argument_names[0]] - at) > 2 * fmt.ulp(at)
        found = [bounded(judge.quantity.formula, inputs, fmt) for judge in self.judges]
        return [
            Estimate(
                np.array(value),
                np.where(smooth, radius, np.nan),
                ignored,
                signs_matter=False,
                finite_only=True,
            )
            for value, radius in found
        ]


class CastSubject(Subject):
    def __init__(self, case: Case, bench: Bench) -> None:
        super().__init__(case, bench)
        self.target = format_of(case.params["dtype"])
        self.is_forward = case.check == "forward"
        self.fmt = self.target if self.is_forward else case.fmt
        self.wrts = [() if self.is_forward else (0,)]
        self.budgets = [bench.settings.profile.budget(case.op, self.fmt, case.check)]

    @cached_property
    def conventions(self) -> dict[str, str]:
        """From the sample of a run, so that every chunk holds the backend to the same ones."""
        trial, tally = self.trial([cast_inputs(self.case.fmt, self.target, 0)]), Tally()
        arrays = getattr(self.bench.call(trial.call), "arrays", [])
        if [(getattr(a, "dtype", None), np.shape(a)) for a in arrays] == [(f.dtype, s) for f, s in trial.expect]:
            trial.judge(arrays, tally)
        return tally.conventions

    def trial(self, args: Points, *, final: bool = False) -> Trial:
        return point_trial(self.case, self.bench, args[0])

    def _given(self, x: Array) -> Array:
        return x if self.is_forward else np.ones(len(x), self.target.dtype)

    def judge(self, args: Points, outputs: Outputs) -> list[Judged | None]:
        if (got := outputs[0]) is None:
            return [None]
        scores, want = score_cast(got, self._given(args[0]), self.fmt, self.budgets[0], dict(self.conventions))
        axes = [
            Axis(
                "x", self.case.fmt.widen(args[0]).astype(np.float64), of="float" if self.case.fmt.inexact else "integer"
            )
        ]
        rounded = same_values(self.fmt.widen(got), self.fmt.widen(want))
        return [Judged(self.wrts[0], scores, axes, rounded, np.zeros(len(got), bool))]

    def finest_error(self, output: int, args: Points, got: Array, *, mpmath: bool = False) -> Array:
        return cast(Judged, self.judge(args, [got])[0]).scores.error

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

    def estimates(self, args: Points) -> list[Estimate]:
        given = self._given(args[0])
        source, ignored = format_of(given.dtype), casts.is_open(given, self.fmt)
        if self.fmt.kind == "float" and self.fmt.bits <= 16:
            return [Estimate(source.widen(given).astype(np.float64), np.zeros(len(given)), ignored)]
        # A float of 32 bits or more holds every value that can be swept.
        want = given.astype(self.fmt.dtype) if self.fmt.inexact else casts.reference(given, self.fmt.name)
        return [Estimate(want, None, ignored)]
