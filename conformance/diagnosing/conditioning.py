"""Judges a function against its own truth, with the allowance that rounding its inputs alone would need.

No formula does better than that, so whatever is far outside it is the fault of this one.
docs/concepts/diagnose-rules.md has the rule.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from conformance.diagnosing.input_noise import DecisionNoise, InputNoise, disturbed
from conformance.diagnosing.inverses import inverse_behind, relative_residual
from conformance.diagnosing.undefined import WithPoles
from conformance.engine.allowance import Allowance, Choices
from conformance.engine.exact_run import ExactRun, exact_run
from conformance.engine.model import Model
from conformance.engine.sampler import NoiseRun, Sampler
from conformance.engine.scores import Score
from conformance.engine.sites import is_given
from conformance.engine.stopping import Answer, Tests
from conformance.formats import Array, Format
from conformance.judge.limits import LEAST_PART, ROOM_FOR_A_PART, UNSTABLE, UNSTABLE_IN_16_BITS
from conformance.program.arrays.evaluation import Program
from conformance.program.arrays.node import Node, in_order

# A value lies in the tail of a function such as `sigmoid` if doubling the inputs shrinks it this many times.
_TAIL = 8
# A truth that is this share of the error, on other inputs too, is what its own rounding leaves of zero.
_NEXT_TO_NOTHING = 2.0**-20
# Even zero must not be missed by this many times the example's largest value.
_MOST_BESIDE_ZERO = 2.0**10
# Runs raise an allowance in norm so little that an error of this many times it, over their number, will outlast them.
_GROSS = 64
_RUNS_FOR_CHOICES = 32


@dataclass
class ConditioningVerdict:
    """On one output or gradient."""

    judged: int = 0
    failing: Array = field(default_factory=lambda: np.zeros(0, np.intp))  # flat indices; none if it passes
    nonfinite: int = 0
    excess: float = 0.0  # how many times its limit the error is
    # In norm, and relative to the truth.
    error: float = 0.0
    allowed: float = 0.0
    is_undefined: bool = False  # it is NaN or infinite only where the truth has no value either
    small_values: "ConditioningVerdict | None" = None  # on its smallest values alone, if only they fail
    residual: float = 0.0  # of the equations that it should solve, in roundings, if only that fails

    @property
    def fails(self) -> bool:
        return bool(self.failing.size)

    @property
    def failing_error(self) -> float:
        """Of the part that fails."""
        return math.inf if self.nonfinite else (self.small_values or self).error

    @property
    def score(self) -> Score:
        return Score(self.judged, self.failing.size, self.nonfinite, worst=self.excess)


def norm(values: Array) -> float:
    """It does not overflow."""
    sizes = np.abs(values)
    peak = sizes.max(initial=0)
    return float(peak * np.sqrt(np.square(sizes / peak).sum())) if 0 < peak < np.inf else float(peak)


class Conditioning(Sampler):
    """The truths on one set of inputs, and how far rounding those inputs moves them."""

    def __init__(
        self, model: Model, inputs: Mapping[Node, Array], held: Collection[Node], seed: int, unit: float, *,
        widest: bool = False,
    ) -> None:  # fmt: skip
        """`unit` is the rounding of a precision that the function asks for, or 0."""
        self._held, self._widest = held, widest
        super().__init__(model, inputs, (seed,))
        self.real, self.unsure = self.exact.real, self.exact.unsure
        self._unit = max([unit, *(truth.fmt.eps / 2 for truth in self.allowances.values())])
        given = [node.fmt for node in model.program.nodes if is_given(node) and node.fmt.inexact]
        self._factor = UNSTABLE_IN_16_BITS if self._unit > 2**-24 or any(fmt.narrow for fmt in given) else UNSTABLE
        # By quantity: a norm beside which a few roundings do not count.
        self.scales: dict[int, float] = {}
        self.must_be_defined: set[int] = set()  # those that must be finite even where their truth is not
        self.ignored: set[int] = set()
        self.is_example = self.is_hard = False
        self.is_strict = False  # every element counts, and not only those over their own limit

    @cached_property
    def exact(self) -> ExactRun:
        return exact_run(self.model.program, self.inputs, WithPoles(), wide=self._widest)

    def _ties(self, at: int) -> None:
        return None

    def _noise_run(self, real: Any, outputs: Collection[int]) -> tuple[NoiseRun, NoiseRun]:
        noise = InputNoise(self.model, (*self.seed, self.count), self._disturbed, self._unit)
        run: NoiseRun = self.run(noise, self.real, outputs), {}
        return run, run

    def extend(self, count: int, outputs: Collection[int] = ()) -> None:
        """Each quantity may be judged again later, so all get every run."""
        super().extend(count, self.allowances)

    @cached_property
    def _disturbed(self) -> set[Node]:
        return disturbed(self.model, self.inputs, self._held)

    @cached_property
    def _at_doubled_inputs(self) -> list[Array]:
        doubled = {node: 2 * node.fmt.widen(self.inputs[node]) for node in self._disturbed if node.op == "input"}
        return [x.reshape(-1) for x in self.model.program.run({**self.inputs, **doubled}, None, self.real)]

    @cached_property
    def _at_other_inputs(self) -> list[Array]:
        return self.run(InputNoise(self.model, (*self.seed, -1), self._disturbed, 2**-6), self.real)

    def judge(self, at: int, got: Array, *, is_brief: bool = False) -> ConditioningVerdict:
        """With no more noise runs than it takes to clear a doubt. With `is_brief`, two will do."""
        if at in self.ignored:
            return ConditioningVerdict()
        if isinstance(truth := self.truths[at], Choices):
            return self._of_choices(at, truth, got)
        tests = _StabilityTests(self, is_brief=is_brief)
        tests.settle([Answer(at, got)], 0)
        return tests.verdict

    def _of_choices(self, at: int, truth: Choices, got: Array) -> ConditioningVerdict:
        """An integer, a boolean or an 8-bit float fails if no error that a float may have would give it."""
        got, judged = got.astype(truth.value.dtype), np.isfinite(truth.value)
        # Floats that round to a tie excuse a choice, but not most of those on the user's own example.
        kind = InputNoise if self.is_example and 2 * np.count_nonzero(got != truth.value) > got.size else DecisionNoise
        while (wrong := judged & ~truth.is_open & ~((truth.low <= got) & (got <= truth.high))).any():
            if truth.runs == _RUNS_FOR_CHOICES:
                break
            noise = kind(self.model, (*self.seed, truth.runs), self._disturbed, self._unit, self._factor)
            flat = self.run(noise, self.real)[at]
            truth.is_open |= np.isnan(flat)  # an 8-bit float without infinities has overflowed
            flat = np.where(np.isnan(flat), truth.value, flat)
            truth.add(flat, flat)
        count, failing = int(np.count_nonzero(judged)), np.flatnonzero(wrong)
        return ConditioningVerdict(
            count, failing, excess=math.inf if failing.size else 0.0, error=failing.size / max(count, 1)
        )

    def verdict(self, at: int, got: Array) -> ConditioningVerdict:
        truth = self.allowances[at]
        with np.errstate(all="ignore"):
            size, distance = np.abs(truth.value), distances(truth, got)
            limit, deviation = truth.margins(slice(None), size)
            # A harder input may make the truth too large for its dtype. Then infinity is right, and hiding it is not.
            fits = size + deviation <= truth.fmt.largest
            judged = (fits | np.isfinite(distance) | self.is_example) & np.isfinite(limit)
            nonfinite = judged & ~np.isfinite(distance)
            if (unsure := self.unsure[at]) is not None:
                judged &= ~unsure | nonfinite
            if at in self.must_be_defined:
                nonfinite |= ~np.isfinite(size) & ~np.isfinite(got)
            whole, allowed, error = norm(size[judged]), norm(deviation[judged]), norm(distance[judged])
            verdict = ConditioningVerdict(int(np.count_nonzero(judged | nonfinite)))
            if not nonfinite.any() and self._is_always_zero(at, judged, whole, error):
                return verdict
            verdict.error, verdict.allowed = error / (max(whole, allowed) or 1), allowed / whole if whole else 0.0
            if nonfinite.any():
                verdict.failing, verdict.excess = np.flatnonzero(nonfinite), math.inf
                verdict.nonfinite, verdict.is_undefined = verdict.failing.size, not (nonfinite & judged).any()
            elif (over := judged & (distance > (deviation if self.is_strict else limit))).any():
                least = self.scales.get(at, 0.0) * self._unit
                verdict.excess = norm(distance[over]) / (self._factor * max(allowed, least))
                verdict.failing = np.flatnonzero(over & (verdict.excess > 1))
                if not verdict.fails and self._may_have_a_small_part(at, np.count_nonzero(over) / verdict.judged):
                    over &= ~(_TAIL * np.abs(self._at_doubled_inputs[at]) < size)
                    counted = np.flatnonzero(judged & ((size > 0) | over))
                    part = _of_small_values(counted, over, size, distance, np.maximum(deviation, least), self._factor)
                    if part.fails:
                        verdict.small_values, verdict.failing, verdict.excess = part, part.failing, part.excess
            if not verdict.fails and judged.all() and (roundings := self._residual(at, got)) > self._factor:
                verdict.residual, verdict.failing, verdict.excess = roundings, np.arange(got.size), math.inf
            return verdict

    def _is_always_zero(self, at: int, judged: Array, whole: float, error: float) -> bool:
        """Then it has no digits to lose, as the sum of a layer norm's outputs has none."""
        if not whole < (nothing := error * _NEXT_TO_NOTHING) or norm(self._at_other_inputs[at][judged]) > nothing:
            return False
        given = (np.abs(node.fmt.widen(self.inputs[node])) for node in self._disturbed if node.op == "input")
        return not self.is_example or error <= _MOST_BESIDE_ZERO * max([1, *(x.max(initial=0) for x in given)])

    def _may_have_a_small_part(self, at: int, share_over_limit: float) -> bool:
        """A factorisation or a transform promises a small error in norm only."""
        if self.is_hard or 2 * share_over_limit < LEAST_PART:
            return False
        nodes = in_order([self.model.program.outputs[at]])
        return not any(
            (node.operation.is_factorisation or node.operation.errs_in_norm) and not node.params.get("is_elementwise")
            for node in nodes
        )

    def _residual(self, at: int, got: Array) -> float:
        """In roundings."""
        truth = self.allowances[at].value
        if not truth.size or not (inverse := inverse_behind(self.model.program.outputs[at])):
            return 0.0
        (matrix,) = Program([inverse]).run(self.inputs, None, self.real)
        return relative_residual(matrix, truth, got.astype(truth.dtype) - truth) / self._unit


class _StabilityTests(Tests):
    """The one test is in norm. No probe applies, since nothing but the inputs is rounded."""

    def __init__(self, conditioning: Conditioning, *, is_brief: bool) -> None:
        super().__init__(conditioning)
        self._conditioning, self._is_brief, self.verdict = conditioning, is_brief, ConditioningVerdict()

    def score(self, answer: Answer) -> Score:
        self.verdict = self._conditioning.verdict(answer.quantity, answer.got)
        return self.verdict.score

    def is_final(self, answer: Answer) -> bool:
        runs = self.sampler.count
        return runs >= 2 and (self._is_brief or self.verdict.excess > _GROSS / runs)

    def reconsider(self, doubts: Sequence[Answer], *, is_first: bool) -> None:
        return


def _of_small_values(
    counted: Array, over: Array, size: Array, error: Array, allowed: Array, factor: int
) -> ConditioningVerdict:
    """Finds the run of smallest values, mostly over their own limits, that is worst in norm."""
    if not over.any():
        return ConditioningVerdict()
    order = counted[np.argsort(size[counted], kind="stable")]
    errors, allowances = np.hypot.accumulate(np.where(over, error, 0)[order]), np.hypot.accumulate(allowed[order])
    counts = np.arange(1, order.size + 1)
    excesses = errors / (factor * ROOM_FOR_A_PART * allowances)
    excesses[(counts < LEAST_PART * order.size) | (2 * over[order].cumsum() < counts)] = 0
    if not excesses[last := int(excesses.argmax())] > 1:
        return ConditioningVerdict()
    part = order[: last + 1]
    whole = max(norm(size[part]), allowances[last])
    return ConditioningVerdict(
        part.size, np.sort(part[over[part]]), 0, float(excesses[last]), float(errors[last] / whole),
        float(allowances[last] / whole),
    )  # fmt: skip


def distances(truth: Allowance | Choices, got: Array) -> Array:
    if isinstance(truth, Choices):
        return np.asarray(got.astype(truth.value.dtype) != truth.value, float)
    error = got.astype(np.result_type(truth.value, got) if got.itemsize > 2 else truth.value.dtype) - truth.value
    return np.asarray(np.abs(error if truth.excess is None else error - truth.excess), float)


def is_ill_conditioned(verdict: ConditioningVerdict, fmt: Format, unit: float) -> bool:
    """Half of the bits are lost, and no formula would keep them. `unit` is that of a precision that is asked for."""
    return fmt.inexact and not verdict.fails and min(verdict.error, verdict.allowed) > math.sqrt(max(fmt.eps, 2 * unit))
