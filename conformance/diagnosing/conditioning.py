"""Judges a function against its own truth, with the allowance that rounding its inputs alone would need.

No formula does better than that, so whatever is far outside it is the fault of this one. docs/diagnose.md has the rule.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from conformance.formats import Array, Format
from conformance.oracle.rounding.allowance import Allowance
from conformance.oracle.rounding.noise import Noise
from conformance.oracle.rounding.probes import WithoutNewInfinities
from conformance.oracle.rounding.runs import Model, truth_of
from conformance.oracle.rounding.sites import is_given
from conformance.program.arrays.evaluation import Place
from conformance.program.arrays.node import Node

# How many times the allowance an error must be, in norm. A 16-bit float has few bits to lose.
FACTOR_IN_16_BITS, FACTOR = 4, 64
_STAGES = (2, 4, 8, 16, 32)
# Where sound implementations differ: the side of a kink, and keeping a sum of exponentials as its logarithm.
_CHOICES = ("kink", "via_logarithm")


class InputNoise(Noise):
    """Each input is as coarse as its own dtype, or as the result's if that is coarser."""

    def __init__(self, model: Model, seed: tuple[int, ...], least_unit: float) -> None:
        super().__init__(model.sites, seed)
        self._least_unit = least_unit

    def read(self, node: Node, position: int, value: Array, place: Place) -> Array:
        return value

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        if is_given(node) and node.fmt.inexact and node.fmt.bits > 8:
            return self.rounded(value, max(node.fmt.eps / 2, self._least_unit), self._key(node, -3, place))
        return super().result(node, operands, value, place) if node.op in _CHOICES else value


@dataclass
class Verdict:
    """On one output or gradient."""

    judged: int = 0
    failing: Array = field(default_factory=lambda: np.zeros(0, np.intp))  # flat indices; none if it passes
    nonfinite: int = 0
    excess: float = 0.0  # how many times its limit the error is
    # In norm, and relative to the truth.
    error: float = 0.0
    allowed: float = 0.0
    has_no_slope: bool = False  # it is NaN only where the truth is undefined too

    @property
    def fails(self) -> bool:
        return bool(self.failing.size)


def norm(values: Array) -> float:
    """It does not overflow."""
    sizes = np.abs(values)
    peak = sizes.max(initial=0)
    return float(peak * np.sqrt(np.square(sizes / peak).sum())) if 0 < peak < np.inf else float(peak)


class Conditioning:
    """The truths on one set of inputs, and how far rounding those inputs moves them."""

    def __init__(self, model: Model, inputs: Mapping[Node, Array], seed: int, *, widest: bool = False) -> None:
        self.model, self.inputs, self._seed, self._runs = model, inputs, seed, 0
        self.real: Any = np.longdouble if widest or model.is_wide else np.float64
        outputs = model.program.outputs
        exact = model.program.run(inputs, WithoutNewInfinities(), self.real)
        truths = [truth_of(node, value, is_index=False) for node, value in zip(outputs, exact, strict=True)]
        # Integers and 8-bit floats come from decisions, whose stability is that of the floats before them.
        self.truths = {at: truth for at, truth in enumerate(truths) if isinstance(truth, Allowance)}
        self._unit = max((truth.fmt.eps / 2 for truth in self.truths.values()), default=0.0)
        given = [node.fmt for node in model.program.nodes if is_given(node) and node.fmt.inexact]
        self._factor = FACTOR_IN_16_BITS if self._unit > 2**-24 or any(fmt.narrow for fmt in given) else FACTOR
        # By quantity: a norm beside which a few roundings do not count. And whether its truth should have no NaN.
        self.scales: dict[int, float] = {}
        self.must_be_defined: set[int] = set()

    def judge(self, at: int, got: Array, *, has_failed: bool = False) -> Verdict:
        """With no more noise runs than it takes to clear a doubt. Two do for a quantity that fails on other inputs."""
        verdict = self._verdict(at, got)
        for stage in _STAGES[: 1 if has_failed else None]:
            if not verdict.fails or (self._runs >= 2 and verdict.excess > 64 / self._runs):
                break
            self.extend(stage)
            verdict = self._verdict(at, got)
        return verdict

    def extend(self, runs: int) -> None:
        while self._runs < runs:
            noise = InputNoise(self.model, (self._seed, self._runs), self._unit)
            values = self.model.program.run(self.inputs, noise, self.real)
            with np.errstate(all="ignore"):
                for at, truth in self.truths.items():
                    flat = values[at].reshape(-1)
                    truth.add(flat, flat)
            self._runs += 1

    def _verdict(self, at: int, got: Array) -> Verdict:
        truth = self.truths[at]
        with np.errstate(all="ignore"):
            size, distance = np.abs(truth.value), distances(truth, got)
            limit, deviation = truth.margins(slice(None), size)
            judged = (size + deviation <= truth.fmt.largest) & np.isfinite(limit)
            nonfinite = judged & ~np.isfinite(distance)
            if at in self.must_be_defined:
                nonfinite |= np.isnan(size) & np.isnan(got)
            over = judged & (distance > limit)
            whole, allowed = norm(size[judged]), norm(deviation[judged])
            error = norm(distance[judged])
            # What is zero for all inputs, as the sum of a norm's outputs is, has no digits to lose.
            if not nonfinite.any() and whole < error * min(
                2**12 * float(np.finfo(self.real).eps) / truth.fmt.eps, 1 / 32
            ):
                return Verdict(int(np.count_nonzero(judged)))
            bound = self._factor * max(allowed, self.scales.get(at, 0.0) * self._unit)
            excess = math.inf if nonfinite.any() else norm(distance[over]) / bound if over.any() else 0.0
            kink_only = bool(nonfinite.any() and not (nonfinite & judged).any())
            failing = np.flatnonzero(nonfinite if nonfinite.any() else over & (excess > 1))
            return Verdict(
                int(np.count_nonzero(judged | nonfinite)), failing, int(np.count_nonzero(nonfinite)), excess,
                error / (max(whole, allowed) or 1), allowed / whole if whole else 0.0, kink_only,
            )  # fmt: skip


def distances(truth: Allowance, got: Array) -> Array:
    error = got.astype(np.result_type(truth.value, got) if got.itemsize > 2 else truth.value.dtype) - truth.value
    return np.asarray(np.abs(error if truth.excess is None else error - truth.excess), float)


def is_ill_conditioned(verdict: Verdict, fmt: Format) -> bool:
    """Half of the bits are lost, and no formula would keep them."""
    return not verdict.fails and min(verdict.error, verdict.allowed) > math.sqrt(fmt.eps)
