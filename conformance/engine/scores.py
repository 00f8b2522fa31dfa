"""The three tests: the worst element, the spread of all errors, and their bias."""

import copy
import math
from dataclasses import dataclass, field, fields

import numpy as np

from conformance.engine.allowance import Allowance, Choices, chunks
from conformance.engine.choices import ratios_of_choices, steps_off
from conformance.engine.fills import fill_threshold
from conformance.engine.noise import unit_of_sums
from conformance.formats import Array, Format
from conformance.judge.limits import (
    BUDGET_GROWTH,
    FEWEST_FOR_SPREAD,
    LEAST_BIAS,
    NOISE_GROWTH,
    SMALL_PART,
    WORST_FACTOR,
    bias_limit,
    least_error,
)
from conformance.program.arrays.evaluation import in_parallel

_FEWEST_FOR_TRUNCATION = 32


@dataclass
class _Sums:
    judged: int = 0
    failing: int = 0
    nonfinite: int = 0
    inexact: int = 0  # the elements that are not plain zeros
    # Sums over the elements. `scaled` means in standard deviations.
    scaled_squares: float = 0.0
    scaled_signed: float = 0.0
    scaled_truth: float = 0.0
    scaled_truth_squares: float = 0.0
    error_squares: float = 0.0
    rounding_squares: float = 0.0
    truth_squares: float = 0.0
    variances: float = 0.0
    scaled_drift: float = 0.0


@dataclass
class Score(_Sums):
    worst: float = 0.0  # an error over its limit
    max_ulp: float = 0.0
    sharpest: float = 0.0  # the largest truth over its limit
    spread_limit: float = 1.0
    bias_limit: float = math.inf
    truncates: bool = False
    repeatable: float = 0.0  # the error that repeats on nearby inputs over its limit, if only that fails
    over: Array = field(default_factory=lambda: np.zeros(0, np.intp))  # the indices of the finite failing elements
    runs: int = 0  # of noise, when its sums were taken

    @property
    def spread(self) -> float:
        return math.sqrt(self.scaled_squares / max(self.inexact, FEWEST_FOR_SPREAD))

    @property
    def bias(self) -> float:
        return self.scaled_signed / max(self.inexact, 1)

    @property
    def fault(self) -> str:
        """The kind of finding, or nothing for a pass."""
        return ("nonfinite" if self.nonfinite else "accuracy") if self.failing else self.fault_together

    @property
    def fault_together(self) -> str:
        if self.spread > self.spread_limit:
            return "spread"
        return "bias" if self.truncates or self.repeatable > 1 or abs(self.bias) > self.bias_limit else ""

    @property
    def excess(self) -> float:
        """How many times its limit the failed test is."""
        bias = max(abs(self.bias) / self.bias_limit, self.repeatable, 1)
        return {"spread": self.spread / self.spread_limit, "bias": bias}.get(self.fault, self.worst)

    def in_norm(self, squares: float) -> float:
        """Relative to the truth's."""
        return math.sqrt(squares / self.truth_squares) if self.truth_squares else math.inf if squares else 0.0

    @property
    def _truth_spread(self) -> float:
        return math.sqrt(self.scaled_truth_squares / max(self.inexact, FEWEST_FOR_SPREAD))

    @property
    def zeros_would_pass(self) -> bool:
        return self.sharpest <= 1 and self._truth_spread <= self.spread_limit

    @property
    def resolution(self) -> float:
        """A uniform relative error that would fail. The factors cover the further runs that a doubt would bring."""
        return 1 / max(self._truth_spread / NOISE_GROWTH, self.sharpest / BUDGET_GROWTH, 1.0)


def small_part(allowance: Allowance) -> float:
    """The absolute error that is small beside the whole output. Huge values, as of a mask, do not raise it."""
    sizes = np.abs(allowance.value[:: allowance.value.size // 2**16 * 2 + 1])
    sizes = sizes[(sizes > 0) & (sizes < fill_threshold(allowance))]
    if not sizes.size:
        return 0.0
    with np.errstate(all="ignore"):
        typical = min(np.sqrt(np.mean(sizes * sizes)), 30 * np.quantile(sizes, 0.25))
    return float(SMALL_PART * unit_of_sums(allowance.fmt) * typical)


def score(truth: Allowance | Choices, got: Array, raised: float = 0.0) -> Score:
    """`got` is flat. `raised` is an absolute error that every element is allowed besides."""
    if isinstance(truth, Choices):
        return _of_choices(truth, got)
    parts = in_parallel(lambda part: _Part(truth, got, part, raised).score(part.start), chunks(got.size))
    whole = Score(runs=truth.runs)
    for each in fields(_Sums):
        setattr(whole, each.name, sum(getattr(part, each.name) for part in parts))
    for name in ("worst", "max_ulp", "sharpest"):
        setattr(whole, name, max((getattr(part, name) for part in parts), default=0.0))
    whole.over = np.concatenate([whole.over, *(part.over for part in parts)])
    count = max(whole.inexact, 1)
    # Libraries' constants and polynomials may move every result by one rounding in float32.
    one_rounding = unit_of_sums(truth.fmt) * whole.scaled_truth / count
    whole.bias_limit = bias_limit(count, max(truth.shared, truth.common_bias)) + one_rounding
    whole.bias_limit += whole.scaled_drift / count
    whole.spread_limit = max(1.0, truth.common_spread)
    # Where the runs have a bias of their own, as from a rounded constant, that may look like truncation.
    whole.truncates = truth.shared < LEAST_BIAS and _truncates(truth, got)
    return whole


def without_fills(allowance: Allowance, got: Array) -> Score | None:
    """The score of the other elements, if the output has fills. They would swamp any error in norm."""
    is_fill = np.abs(allowance.value) >= (threshold := fill_threshold(allowance))
    if threshold == math.inf:
        return None
    others = copy.copy(allowance)
    others.left_out = is_fill if allowance.left_out is None else is_fill | allowance.left_out
    return score(others, got)


def _truncates(allowance: Allowance, got: Array) -> bool:
    """Rounding toward zero is a bias too slight for a wide allowance to show, but it leaves no doubt."""
    if not allowance.fmt.narrow:
        return False
    step = got.size // 2**12 * 2 + 1
    with np.errstate(all="ignore"):
        truth, got = allowance.value[::step], got[::step].astype(float)
        spacing = _spacing(np.abs(truth), allowance.fmt)
        toward_zero = np.trunc(truth / spacing) * spacing
        usable = np.isfinite(toward_zero) & (np.abs(truth) >= allowance.fmt.tiny)
        telling = usable & (toward_zero != np.rint(truth / spacing) * spacing)
    agrees = got == toward_zero
    return len(set(toward_zero[telling])) >= _FEWEST_FOR_TRUNCATION and bool(agrees[usable].mean() >= 0.99)


def still_over(allowance: Allowance, got: Array, index: Array) -> Array:
    """Of these elements, those whose error is not within its limit."""
    with np.errstate(all="ignore"):
        part = _Part(allowance, got, index, 0.0)
        return np.asarray(index[~((part.distance <= part.limit) & np.isfinite(part.limit))])


def ratios(truth: Allowance | Choices, got: Array) -> Array:
    """Each element's error over its limit, and NaN where it is not judged."""
    if isinstance(truth, Choices):
        return ratios_of_choices(truth, got)
    parts = in_parallel(lambda part: _Part(truth, got, part, 0.0).ratios(), chunks(got.size))
    return np.concatenate(parts) if parts else np.zeros(0)


class _Part:
    def __init__(self, allowance: Allowance, got: Array, part: slice | Array, raised: float) -> None:
        self.allowance, self.part, self.raised = allowance, part, raised
        self.truth, self.got = allowance.value[part], got[part].astype(allowance.value.dtype)
        self.size = np.abs(self.truth)
        self.limit, self.deviation = allowance.margins(part, self.size, raised)
        self.error = self.got - self.truth
        if allowance.excess is not None:
            self.error -= allowance.excess[part]
        self.distance = np.abs(self.error)

    def ratios(self) -> Array:
        allowance, truth, got = self.allowance, self.truth, self.got
        ratio = np.where(
            np.isfinite(self.deviation), np.nan_to_num(self.distance / self.limit, nan=np.inf, posinf=np.inf), np.nan
        )
        ratio[np.isinf(got) & (got.real * truth.real > 0) & (self.size + self.limit > allowance.fmt.largest)] = 0
        special = np.isinf(truth) | (np.isnan(truth) & allowance.nan_is_meant)
        ratio[special] = np.where((got == truth) | (np.isnan(got) & np.isnan(truth)), 0, np.inf)[special]
        if allowance.left_out is not None:
            ratio[allowance.left_out[self.part]] = np.nan
        return ratio

    def score(self, start: int) -> Score:
        ratio = self.distance / self.limit
        if self.allowance.left_out is None and np.isfinite(ratio.max() + self.deviation.max()):
            found = self._of_finite(ratio, slice(None))
        else:
            found = self._with_special_values(ratio := self.ratios())
        found.over = np.flatnonzero(ratio > 1) + start if found.failing else found.over
        return found

    def _with_special_values(self, ratio: Array) -> Score:
        finite = np.isfinite(ratio) & np.isfinite(self.distance) & np.isfinite(self.deviation)
        found = self._of_finite(ratio[finite], finite)
        found.judged, found.nonfinite = int(np.count_nonzero(~np.isnan(ratio))), int(np.count_nonzero(np.isinf(ratio)))
        found.failing += found.nonfinite
        found.worst = math.inf if found.nonfinite else found.worst
        return found

    def _of_finite(self, ratio: Array, kept: Array | slice) -> Score:
        fmt, unit, drift = self.allowance.fmt, self.allowance.unit, self.allowance.drift
        truth, size, distance, limit = self.truth[kept], self.size[kept], self.distance[kept], self.limit[kept]
        deviation, spacing = self.deviation[kept], _spacing(size, fmt)
        if fmt.precision == 53:
            rounding = truth * 0 if self.allowance.excess is None else -self.allowance.excess[self.part][kept]
        else:
            rounding = truth / spacing
            np.rint(rounding, out=rounding)
            rounding *= spacing
            rounding -= truth
        weight = 1 / deviation
        scaled, scaled_truth = distance * weight, size * weight
        # Less the rounding of the truth, or equal values that all round one way would look like a bias.
        signed = self.error[kept] - rounding
        signed *= np.sign(truth).conj()
        worst = float(ratio.max(initial=0))
        return Score(
            ratio.size, int(np.count_nonzero(ratio > 1)) if worst > 1 else 0, 0,
            int(np.count_nonzero(limit > 1.01 * WORST_FACTOR * (least_error(fmt) + self.raised))),
            _dot(scaled, scaled), _dot(signed.real, weight),
            float(scaled_truth.sum()), _dot(scaled_truth, scaled_truth),
            _squares(distance, unit), _squares(rounding, unit), _squares(size, unit), _squares(deviation, unit),
            0.0 if drift is None else _dot(drift[self.part][kept], weight),
            worst, float(np.divide(distance, spacing, out=spacing).max(initial=0)),
            float(np.divide(size, limit, out=spacing).max(initial=0)),
        )  # fmt: skip


def _spacing(size: Array, fmt: Format) -> Array:
    """As `Format.ulp` for finite magnitudes, in a fraction of the time."""
    exponents = np.maximum(size, fmt.tiny).view(np.int64)
    exponents &= 0x7FF << 52
    spacing: Array = exponents.view(float)
    spacing *= fmt.eps
    return spacing


def _dot(a: Array, b: Array) -> float:
    # Not `dot`, which would start BLAS's threads inside ours.
    return float(np.einsum("i,i", a, b).real)


def _squares(values: Array, unit: float) -> float:
    scaled = values if unit == 1 else values / unit
    return _dot(scaled.conj(), scaled)


def _of_choices(choices: Choices, got: Array) -> Score:
    ratio = ratios_of_choices(choices, got)
    kept = np.isfinite(ratio)
    truth, values = choices.value[kept].astype(float), got[kept].astype(float)
    with np.errstate(all="ignore"):
        return Score(
            int(np.count_nonzero(~np.isnan(ratio))), int(np.count_nonzero(ratio > 1)),
            int(np.count_nonzero(np.isinf(ratio))), error_squares=_dot(values - truth, values - truth),
            truth_squares=_dot(truth, truth), worst=float(np.nanmax(ratio, initial=0)),
            max_ulp=float(np.nanmax(np.abs(steps_off(choices, got))[kept], initial=0)),
            sharpest=math.inf if ((choices.low > 0) | (choices.high < 0))[~choices.is_open].any() else 0.0,
        )  # fmt: skip
