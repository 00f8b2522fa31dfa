"""The rules for an elementwise op's values and derivatives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from conformance.errors import OracleError
from conformance.formats import Array, Format, join
from conformance.judge.noise import rounding_noise
from conformance.judge.profile import Budget
from conformance.judge.regions import Axis, complex_axes
from conformance.judge.scores import CORRECTLY_ROUNDED, KIND, MINOR, Scores, score_by_norm, score_discrete, score_real
from conformance.oracle import limits
from conformance.oracle.elementwise import Quantity, Reference
from conformance.oracle.exact import Exact, Origin
from conformance.oracle.settle import FILTER_ULP, ROUGH, Effort
from conformance.oracle.stepwise import stepwise_error
from conformance.results import Check, Finding

Points = Sequence[Array]

# In 16 bits, rounding the arguments excuses no more than this share of the value...
MOST_FOR_CONDITION = 0.5
# ...unless the formula itself, rounded after each step, may lose more. Another way of writing it may lose this
# many times as much.
STEPWISE_MARGIN = 3
# In ULP. Past the end of float64 the oracle no longer says how far past, so the distance cannot shrink an allowance.
MOST_PAST_FLOAT64 = 2.0**20


def take(points: Points, index: Array) -> list[Array]:
    return [column[index] for column in points]


@dataclass
class Verdict:
    scores: Scores
    reference: Reference | None  # None for integers and booleans
    # Failing points whose subnormal inputs may have been flushed to zeros at which no value is right, with those
    # zeros. They are flushes if the backend gives the same there, which the trial has to find out.
    open_at_zero: list[tuple[Array, Points]]


@dataclass
class UlpAllowance:
    """In raw ULP."""

    budget: Array
    noise: Array
    past_overflow: Array  # the budget for a complex result of which one part has overflowed, if that is wider


@dataclass(frozen=True)
class ElementwiseJudge:
    """Points and results are flat arrays in their own dtypes."""

    quantity: Quantity
    budgets: Sequence[Budget]
    mpmath_only: bool = False
    cache: bool = False
    filtered: bool = True

    @property
    def fmt(self) -> Format:
        return self.quantity.result_format

    @property
    def effort(self) -> Effort:
        effort = self.quantity.effort
        by_part = self.quantity.is_complex and self.budgets[0].rounding == "correct"
        return replace(effort, filtered=self.filtered, mpmath=self.mpmath_only, signs=effort.signs or by_part)

    @property
    def _finest_effort(self) -> Effort:
        return replace(self.effort, filtered=False, sides=True, max_precision=2560)

    def judge(self, points: Points, got: Array, *, every_budget: bool = False) -> Verdict:
        """The condition number is costly. Without `every_budget`, only the points that need it get it."""
        if not self.fmt.inexact:
            want, specified = self.quantity.discrete(points)
            scores = score_discrete(got, want.astype(got.dtype), specified)
            return Verdict(scores, None, self._label_flushed_inputs(points, got, scores))
        got = self.fmt.widen(got)
        scores, reference = self._score(points, got, self.effort, every_budget)
        if (close := np.flatnonzero(self._too_close_to_call(scores, reference.exact))).size:
            finer = self._score(take(points, close), got[close], self._finest_effort, every_budget)[0]
            scores[close[finer.judged]] = finer[finer.judged]
        open_at_zero = self._label_flushed_inputs(points, got, scores)
        if self.quantity.is_complex:
            self._label_complex(points, got, scores)
            scores.severity[~np.isfinite(reference.exact.hi)] = MINOR
        return Verdict(scores, reference, open_at_zero)

    def finest_errors(self, points: Points, got: Array) -> Array:
        """To the last digit, which a verdict seldom needs. NaN where a point cannot be judged so."""
        if not self.fmt.inexact:
            return self.judge(points, got).scores.error
        scores = self._score(points, self.fmt.widen(got), self._finest_effort)[0]
        return np.where(scores.judged, scores.error, np.nan)

    def rounding(self, got: Array, verdict: Verdict) -> tuple[Array, Array]:
        """Which results are correctly rounded, and which others may be twice as many ULP off as they were scored.

        The exact value of those is so near a power of two that the filter cannot tell which side it lies on.
        """
        if verdict.reference is None:
            return ~verdict.scores.failing, np.zeros(len(got), bool)
        exact = verdict.reference.nearest(wide := self.fmt.widen(got))
        rounded = same_values(wide, exact.rounded(self.fmt))
        return rounded, ~rounded & _beside_a_power(exact, 2.0**-35) & (self.fmt.kind == "float")

    def errors_for_the_worst(self, points: Points, got: Array, verdict: Verdict) -> Array:
        """The errors, in their true unit wherever the filter's doubt of it could make one the largest."""
        errors = np.where(verdict.scores.measured, verdict.scores.error, 0.0)
        if (
            verdict.reference
            and (largest := errors.max(initial=0.0))
            and self.fmt.kind == "float"
            and self.fmt.bits < 64
        ):
            index = np.flatnonzero((2 * errors > largest) & _beside_a_power(verdict.reference.exact, 2.0**-35))
            if index.size:
                errors[index] = np.fmax(errors[index], self.finest_errors(take(points, index), got[index]))
        return errors

    def budget_at(self, points: Points) -> Array:
        """The index in `budgets` that holds at each point."""
        chosen = np.zeros(len(points[0]), np.intp)
        for index, budget in enumerate(self.budgets[1:], start=1):
            chosen[self.quantity.holds(budget.when, points)] = index
        return chosen

    def allowance(self, points: Points, exact: Exact, *, conditioned: bool) -> UlpAllowance:
        """Unless `conditioned`, it is only the least that the budgets allow, and gives them no noise."""
        chosen = self.budget_at(points)
        allowed = UlpAllowance(
            np.array([budget.raw_ulp for budget in self.budgets])[chosen], *np.zeros((2, len(chosen)))
        )
        with np.errstate(all="ignore"):
            size = np.abs(exact.hi)
            spacing = self.fmt.ulp(size) if self.fmt.kind == "complex" else self.fmt.ulp(exact.hi, exact.lo)
            for position, budget in enumerate(self.budgets):
                here = np.flatnonzero(chosen == position)
                if budget.conditioned is None:
                    allowed.noise[here] = budget.noise
                elif conditioned:
                    found = self._conditioned(budget, take(points, here), exact[here], spacing[here])
                    allowed.budget[here], allowed.noise[here], allowed.past_overflow[here] = vars(found).values()
                if budget.rtol or budget.atol:
                    tolerance = budget.atol + (budget.rtol or 0.0) * np.fmin(size[here], self.fmt.largest)
                    allowed.budget[here] = np.fmax(allowed.budget[here], tolerance / spacing[here])
                    allowed.noise[here] = np.fmax(allowed.noise[here], tolerance / spacing[here]) * bool(budget.noise)
        return allowed

    def _conditioned(self, budget: Budget, points: Points, exact: Exact, spacing: Array) -> UlpAllowance:
        fmt, quantity, size = self.fmt, self.quantity, np.abs(exact.hi)
        sensitivity = quantity.sensitivity(points, spacing, cache=self.cache)
        sensitivity = np.nan_to_num(sensitivity, nan=np.inf)  # more ULP than a float64 can count
        past_overflow = budget.raw_ulp * (1 + sensitivity)
        # The error of a value beyond the format is counted from the format's end, so its allowance must be too.
        larger_part = np.fmax(np.abs(exact.hi.real), np.abs(exact.hi.imag))
        nearness = np.fmin(2.0**fmt.emax / larger_part * 2, 1.0) ** 2
        past_float64 = np.fmin(sensitivity, MOST_PAST_FLOAT64) * (fmt.precision == 53)
        sensitivity = np.where(np.isinf(larger_part), past_float64, np.nan_to_num(sensitivity * nearness))
        allowed = budget.raw_ulp * (1 + sensitivity)
        if fmt.narrow:
            floor = np.fmax(MOST_FOR_CONDITION * np.clip(size, fmt.tiny, fmt.largest) / spacing, budget.raw_ulp)
            if (wide := np.flatnonzero(allowed > floor)).size:
                steps = stepwise_error(quantity.formula, quantity.inputs(take(points, wide)), fmt) / spacing[wide]
                steps = np.where(size[wide] > fmt.largest, 0.0, steps)
                allowed[wide] = np.fmin(allowed[wide], np.fmax(floor[wide], STEPWISE_MARGIN * steps))
        noise = budget.noise * rounding_noise(size / spacing, sensitivity / fmt.eps, fmt, len(quantity.wrt))
        return UlpAllowance(allowed, noise, past_overflow)

    def _score(
        self, points: Points, got: Array, effort: Effort, every_budget: bool = False
    ) -> tuple[Scores, Reference]:
        reference = self.quantity.reference(points, effort, cache=self.cache)
        exact = reference.nearest(got)
        scores = self._compare(got, exact, self.allowance(points, exact, conditioned=False))
        if any(budget.conditioned is not None for budget in self.budgets):
            over = scores.failing & (scores.error > scores.budget) & ~np.isnan(got) & ~np.isnan(exact.hi)
            # These do not depend on the results, so all backends share their cached sensitivities.
            telling = scores.judged & (scores.size > 0) & every_budget
            for index in map(np.flatnonzero, (telling, over & ~telling)):
                if index.size:
                    allowed = self.allowance(take(points, index), exact[index], conditioned=True)
                    scores[index] = self._compare(got[index], exact[index], allowed)
        if self.quantity.wrt:
            scores.leave_out(self._out_of_range(points, got, exact, scores) | self._beside_a_kink(points))
        return scores, reference

    def _beside_a_kink(self, points: Points) -> Array:
        """One rounding in a compound op, as of x + 3, can carry the float next to a kink onto it."""
        op, fmt = self.quantity.op, self.quantity.fmt
        kinks = [at for at in op.points if at and op.accuracy == "compound" and fmt.kind == "float"]
        neighbours = fmt.from_ordinal(np.add.outer(fmt.ordinal(kinks), [-1, 1]))
        return np.isin(fmt.widen(points[0]), neighbours)

    def _out_of_range(self, points: Points, got: Array, exact: Exact, scores: Scores) -> Array:
        """Where a derivative overflows, with or without its cotangent, or is lost because a complex value does."""
        beyond = ~np.isfinite(exact.rounded(self.fmt))
        index = np.flatnonzero(scores.failing & ~beyond & ~np.isfinite(got))
        if index.size:
            *arguments, cotangent = take(points, index)
            overflows = np.zeros(index.size, bool)
            if self.quantity.is_complex:
                value = replace(self.quantity, check=Check.FORWARD, wrt=())
                overflows = np.isinf(value.reference(arguments, ROUGH).exact.rounded(value.result_format))
            slope = np.abs(exact.hi[index]) / np.abs(self.quantity.formats[-1].widen(cotangent))
            # A cotangent may be multiplied in before a factor that brings the product back.
            beyond[index] = overflows | ((cotangent != 1) & (slope > self.fmt.largest / 4))
        return np.asarray(beyond)

    def _compare(self, got: Array, exact: Exact, allowance: UlpAllowance) -> Scores:
        budget = allowance.budget
        if self.fmt.kind == "complex":
            # Once one part has overflowed, the other may be off by a share of the true norm, however large.
            budget = np.where(np.isinf(got), np.fmax(budget, allowance.past_overflow), budget)
        scores = self._against(got, exact, budget)
        # A subnormal may be flushed, and has too few digits to show a trend.
        scores.noise = np.where(scores.magnitude >= self.fmt.tiny, allowance.noise, 0.0)
        return scores

    def _against(self, got: Array, exact: Exact, allowed: Array) -> Scores:
        if self.fmt.kind != "complex":
            return score_real(got, exact, self.fmt, allowed)
        scores = score_by_norm(got, exact, self.fmt, allowed)
        strictly = (allowed == CORRECTLY_ROUNDED) | (exact.origin == Origin.SPECIAL)
        if not strictly.any() and (self.quantity.wrt or self.quantity.op.by_norm):
            return scores
        # A part is lost once half its digits are.
        by_part = np.where(strictly, allowed, np.fmax(allowed, 2.0 ** (self.fmt.precision // 2)))
        real, imag = (
            score_real(np.where((e.signed == 0) & np.isinf(e.hi), np.copysign(g, e.hi), g), e, self.fmt.part, by_part)
            for g, e in ((got.real, exact.real), (got.imag, exact.imag))
        )
        rank = [part.failing * (1 + part.severity + (part.kind != KIND["signed_zero"])) for part in (real, imag)]
        second = (rank[1] > rank[0]) | ((rank[1] == rank[0]) & (imag.error > real.error))
        real[second] = imag[second]
        scores[strictly] = real[strictly]
        if not (self.quantity.wrt or self.quantity.op.by_norm):
            only_a_part = real.failing & ~scores.failing
            named = np.isin(real.kind, [KIND["signed_zero"], KIND["flush"]])
            scores.kind[only_a_part] = np.where(named, real.kind, KIND["small_part"])[only_a_part]
            scores.severity[only_a_part] = MINOR
        return scores

    def _too_close_to_call(self, scores: Scores, exact: Exact) -> Array:
        """Where the reference's last digits, or the binade that it lies in, could change the verdict."""
        if self.fmt.kind == "complex":
            return np.zeros(len(scores), bool)
        with np.errstate(all="ignore"):
            ratio = scores.error / scores.budget
            binade_matters = (
                _beside_a_power(exact, 2.0**-30) & (ratio >= 0.499) & (ratio <= 2.001) & (scores.error > 0.4)
            )
            close = (np.abs(scores.error - scores.budget) < 4 * FILTER_ULP) | binade_matters
        # The oracle has already made sure of every rounding.
        close &= scores.budget != CORRECTLY_ROUNDED
        close |= (scores.kind == KIND["signed_zero"]) & (exact.origin == Origin.FILTER)
        return np.asarray(close & scores.judged & (exact.origin != Origin.SPECIAL))

    def _label_flushed_inputs(self, points: Points, got: Array, scores: Scores) -> list[tuple[Array, Points]]:
        """A failing point is a flush if it passes once some subnormal inputs are zeros. Gives `open_at_zero`."""
        formats, open_at_zero = self.quantity.formats, list[tuple[Array, Points]]()
        index = np.flatnonzero(scores.failing & (scores.kind != KIND["flush"]))
        wide = [fmt.widen(column[index]) for fmt, column in zip(formats, points, strict=True)]
        parts = [(i, part) for i, fmt in enumerate(formats) if fmt.inexact for part in ("real", "imag")]
        subnormal = {
            (i, p): (getattr(wide[i], p) != 0) & (np.abs(getattr(wide[i], p)) < formats[i].tiny) for i, p in parts
        }
        candidates = [part for part in parts if subnormal[part].any()]
        for chosen in (c for size in range(len(candidates), 0, -1) for c in combinations(candidates, size)):
            unexplained = scores.kind[index] != KIND["flush"]
            here = np.flatnonzero(np.all([subnormal[part] for part in chosen], axis=0) & unexplained)
            if not here.size:
                continue
            flushed = take(wide, here)
            for i, part in chosen:
                getattr(flushed[i], part)[...] *= 0.0
            zeros, at = [fmt.array(column) for fmt, column in zip(formats, flushed, strict=True)], index[here]
            if self.fmt.inexact:
                again = self._score(zeros, got[at], self.effort)[0]
            else:
                again = score_discrete(got[at], self.quantity.discrete(zeros)[0])
            scores.label(at[again.judged & (~again.failing | (again.severity == MINOR))], "flush", MINOR)
            if not again.judged.all():
                open_at_zero.append((at[~again.judged], take(zeros, ~again.judged)))
        return open_at_zero

    def _label_complex(self, points: Points, got: Array, scores: Scores) -> None:
        inputs = self.quantity.inputs(points)
        nonfinite = ~np.all([np.isfinite(values) for values in inputs.values()], axis=0)
        scores.severity[nonfinite] = MINOR
        first = inputs[self.quantity.names[0]]
        on_an_axis = ((first.real == 0) != (first.imag == 0)) & ~nonfinite
        index = np.flatnonzero(on_an_axis & np.isin(scores.kind, [KIND["accuracy"], KIND["special"]]))
        if index.size and not self.quantity.wrt and limits.has_cuts(self.quantity.formula):
            across = join(*(np.where(part == 0, -part, part) for part in (first[index].real, first[index].imag)))
            mirrored = [self.quantity.fmt.array(across), *take(points[1:], index)]
            other_side = self._score(mirrored, got[index], self.effort)[0]
            scores.label(
                index[other_side.judged & (~other_side.failing | (other_side.severity == MINOR))], "branch_cut"
            )

    def certified(self, point: Points, got: Array, finding: Finding) -> Array:
        """The right value at one point, from mpmath. It must bear out an accuracy finding."""
        if not self.fmt.inexact:
            return self.quantity.discrete(point)[0].astype(got.dtype)
        got = self.fmt.widen(got)
        reference = self.quantity.reference(point, replace(self.effort, mpmath=True), cache=self.cache)
        exact = reference.nearest(got)
        error = self._against(got, exact, np.array([finding.budget])).error[0]
        if finding.kind == "accuracy" and error < (finding.error or 0.0) / 4:
            raise OracleError(f"the filter and mpmath disagree on {self.quantity.op.name} at {[p[0] for p in point]}")
        return self.fmt.array(exact.rounded(self.fmt))

    def axes(self, points: Points) -> list[Axis]:
        quantity, found = self.quantity, []
        arguments = zip(quantity.op.argument_names, quantity.formats, points, strict=False)
        for name, fmt, column in arguments:
            values = fmt.widen(column)
            if fmt.kind != "complex":
                coarse = len(quantity.op.argument_names) > 2
                found.append(Axis(name, values.astype(np.float64), coarse, "float" if fmt.inexact else "integer"))
            elif len(quantity.op.argument_names) == 1:
                found += complex_axes(name, values)
            else:
                size = np.maximum(np.abs(values.real), np.abs(values.imag))
                found.append(Axis(f"{name}.abs", size, coarse=True, of="complex"))
        return found


def _beside_a_power(exact: Exact, within: float) -> Array:
    return np.asarray((np.abs(np.abs(np.abs(np.frexp(exact.hi.real)[0]) - 0.75) - 0.25) < within) & (exact.lo == 0))


def same_values(a: Array, b: Array) -> Array:
    """Equal, or both NaN; complex values by part."""
    if np.iscomplexobj(a):
        return np.asarray(same_values(a.real, b.real) & same_values(a.imag, b.imag))
    return np.asarray((a == b) | ((a != a) & (b != b)))
