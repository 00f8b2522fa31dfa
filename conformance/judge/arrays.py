"""What sums, products and other whole-array results may err by."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from conformance.formats import FORMATS, Array, Format, join
from conformance.judge.noise import rounding_noise, summation_noise
from conformance.judge.profile import Budget
from conformance.judge.scores import CORRECTLY_ROUNDED, KIND, MINOR, Scores, score, score_discrete, score_real
from conformance.judge.tally import Tally
from conformance.oracle.casts import exact_value
from conformance.oracle.exact import Exact, Origin
from conformance.oracle.wide import ArrayReference
from conformance.results import ERROR_CAP, Curve

FLOAT32_EPS = FORMATS["float32"].eps
# Roundings of `x - mean`, its square and so on, in eps.
CENTRING = 8
# In a 16-bit type: of the total, of a divisor, and of the quotient.
RESULT_ROUNDINGS = 3
# Rounding each term to a 16-bit type moves a sum by about 0.4 roundings of the terms' norm. This is seven times that.
TERM_ROUNDINGS = 3
# However long a constant fill is, it may not err by more than this for being constant.
CONSTANT_FILL_CAP = 1e-3
# An rtol says nothing about cancellation, so under one these bounds still hold.
UNDER_RTOL = {True: Budget(summation=4), False: Budget(conditioned=8)}


def gamma(c: float, n: Array, fmt: Format, *, constant: bool) -> Array:
    """The relative error of a sum of `n` terms in its accumulator, which is float32 for narrower types."""
    return np.asarray(np.maximum((c + np.sqrt(n)) * min(fmt.eps, FLOAT32_EPS), _drift(n, fmt) * constant))


def _drift(n: Array, fmt: Format) -> Array:
    """Equal terms round the same way for long runs, so their errors do not cancel."""
    return np.minimum(n * min(fmt.eps, FLOAT32_EPS) / 2, CONSTANT_FILL_CAP)


def note(conventions: dict[str, str], name: str, choice: str) -> None:
    conventions[name] = choice if conventions.get(name, choice) == choice else "varies"


@dataclass(frozen=True)
class Bound:
    """A budget, applied to the outputs of one call."""

    budget: Budget
    fmt: Format
    is_sum: bool  # the op's accuracy class is `summation`
    constant: bool = False
    squared: bool = False  # the reference's scales are those of the value's square
    order: int = 0  # of the derivative
    operand_eps: float = 0.0  # of a narrower format that the operands of a product may be cut to

    @property
    def _rule(self) -> Budget:
        return self.budget if self.budget.rtol is None else UNDER_RTOL[self.is_sum]

    @property
    def is_raw(self) -> bool:
        return self._rule.summation is None and self._rule.conditioned is None

    @property
    def raw_ulp(self) -> float:
        """For a result that is one term, with nothing to cancel."""
        rule = self._rule
        own = rule.raw_ulp if rule.summation is None else rule.summation + 1
        return max(own, (self.budget.rtol or 0.0) / self.fmt.eps)

    def in_ulp(self, got: Array, reference: ArrayReference) -> Array:
        fmt, rule, magnitude = self.fmt, self._rule, np.abs(reference.exact.hi)
        spacing = self._spacing(reference)
        if rule.summation is not None:
            allowed = self._of_a_sum(rule.summation, reference)
            if self.squared:
                allowed = _through_the_square(allowed, magnitude, got < magnitude)
            ulps = allowed / spacing
        elif rule.conditioned is not None:
            one, walk = 1 + fmt.eps * (reference.scale / spacing), np.sqrt(reference.count)
            ulps = (rule.conditioned + walk) * one
            if fmt.narrow:
                shared = fmt.eps * reference.shared / spacing
                ulps = np.fmin(ulps, (rule.conditioned + walk * FLOAT32_EPS / fmt.eps) * one + shared)
            ulps = np.fmax(ulps, _drift(reference.count, fmt) * self.constant * (magnitude / spacing))
        else:
            ulps = np.full(len(got), rule.raw_ulp)
        tolerance = self.budget.atol + (self.budget.rtol or 0.0) * magnitude
        return np.asarray(np.fmin(np.fmax(ulps, np.fmax(tolerance, reference.slack) / spacing), ERROR_CAP))

    def _spacing(self, reference: ArrayReference) -> Array:
        return self.fmt.ulp(np.abs(reference.exact.hi), reference.exact.lo.real * np.sign(reference.exact.hi.real))

    def _of_a_sum(self, c: float, reference: ArrayReference) -> Array:
        fmt, g = self.fmt, gamma(c, reference.count, self.fmt, constant=self.constant)
        # Below the normal range a rounding is no longer relative to the value.
        scale = np.fmax(reference.scale, fmt.tiny)
        allowed = (g + 2 * self.operand_eps) * scale
        if fmt.narrow:
            g = np.fmax(g, gamma(c, reference.count, fmt, constant=False) + 2 * fmt.eps)
            result = np.fmax(np.abs(reference.exact.hi) ** (2 if self.squared else 1), fmt.tiny)
            in_the_type = RESULT_ROUNDINGS * result + np.fmin(scale, TERM_ROUNDINGS * np.fmax(reference.norm, fmt.tiny))
            allowed = np.fmin(g * scale, allowed + fmt.eps / 2 * in_the_type)
        return np.asarray(allowed + CENTRING * fmt.eps * reference.centring + (g * reference.drift) ** 2)

    def noise(self, reference: ArrayReference) -> Array:
        """In raw ULP."""
        fmt, magnitude = self.fmt, np.abs(reference.exact.hi)
        spacing = self._spacing(reference)
        if self.is_raw or not self.budget.noise:
            return np.full(len(magnitude), self.budget.noise)
        # A root moves by the change of its square over twice itself.
        per_ulp = 1 / (2 * magnitude) if self.squared else 1.0
        size, norm = magnitude / spacing, np.hypot(reference.norm, reference.shared) * per_ulp / spacing
        rounded = rounding_noise(size, norm, fmt, self.order)
        summed = summation_noise(size, norm, reference.count, min(fmt.eps, FLOAT32_EPS))
        # These move all outputs one way.
        one_way = (_drift(reference.count, fmt) * self.constant + 2 * self.operand_eps) * reference.scale
        one_way += (gamma(0, reference.count, fmt, constant=self.constant) + fmt.eps) ** 2 * reference.drift**2
        tolerance = np.fmax(self.budget.atol, reference.slack) / spacing
        noise = self.budget.noise * np.hypot(rounded, summed) + one_way * per_ulp / spacing + tolerance
        return np.where((magnitude >= fmt.tiny) & np.isfinite(noise), noise, 0.0)

    def score(self, got: Array, reference: ArrayReference) -> Scores:
        with np.errstate(all="ignore"):
            wide = self.fmt.widen(got).ravel()
            scores = score(got, reference.exact, self.fmt, self.in_ulp(wide, reference))
            scores.noise = self.noise(reference)
            if (over := scores.kind == KIND["accuracy"]).any():
                usual = replace(reference, scale=reference.scale + reference.shifted)
                lost_as_usual = over & (reference.shifted > 0) & (scores.error <= self.in_ulp(wide, usual))
                scores.label(lost_as_usual, "small_part", MINOR)
        if self.is_sum:
            # Whether a partial sum overflows depends on the order, which is the library's choice.
            scores.leave_out((reference.scale > self.fmt.largest) & (reference.exact.origin != Origin.SPECIAL))
        return scores


def _through_the_square(allowed: Array, root: Array, below: Array) -> Array:
    """How far a root may move while its square moves by `allowed`."""
    up = allowed / (np.sqrt(root * root + allowed) + root)
    down = np.fmin(allowed / (np.sqrt(np.fmax(root * root - allowed, 0.0)) + root), root)
    return np.asarray(np.where(below, down, up))


def flushed(values: Array, fmt: Format) -> Array | None:
    """Widened values with zeros for those that are subnormal in `fmt`; None if there are none."""

    def part(x: Array) -> Array:
        return np.where(np.abs(x) < fmt.tiny, np.copysign(0.0, x), x)

    if not fmt.inexact:
        return None
    result = join(part(values.real), part(values.imag)) if fmt.kind == "complex" else part(values)
    return None if np.array_equal(result, values, equal_nan=True) else result


def mark_flushes(scores: Scores, rescore: Callable[[], Scores | None]) -> Scores:
    """Relabels the failing points that pass `rescore`, which judges them against flushed inputs."""
    if scores.failing.any() and (again := rescore()) is not None:
        passes = again.judged & np.isin(again.kind, (0, KIND["flush"], KIND["signed_zero"]))
        scores.label(scores.failing & passes & (scores.kind != KIND["signed_zero"]), "flush", MINOR)
    return scores


def score_by_part(got: Array, real: Exact, imag: Exact, fmt: Format, budget: ArrayLike) -> Scores:
    """The worse part of each complex value."""
    wide = fmt.widen(got).ravel()
    first, second = (score_real(wide.real, real, fmt.part, budget), score_real(wide.imag, imag, fmt.part, budget))
    ranks = [np.where(scores.failing, scores.severity, -1) for scores in (first, second)]
    worse = (ranks[1] > ranks[0]) | ((ranks[1] == ranks[0]) & (second.error > first.error))
    first[worse] = second[worse]
    return first


def score_same(
    got: Array, want: Array, fmt: Format, budget: ArrayLike = CORRECTLY_ROUNDED, *, signs: bool = True
) -> Scores:
    """Scores values against ones that `fmt` holds exactly. Any NaN equals any NaN."""
    if not fmt.inexact:
        return score_discrete(got, want)
    wide = fmt.widen(want)
    real, imag = exact_value(wide.real), exact_value(wide.imag)
    real.signed[:] = imag.signed[:] = signs
    if fmt.kind == "complex":
        return score_by_part(got, real, imag, fmt, budget)
    return score_real(fmt.widen(got).ravel(), real, fmt, budget)


def nearest_shares(got: Array, tied: Array, cotangent: Array) -> Array:
    """A right gradient of each lane's extreme, which is `got` itself if that is one.

    Tied elements may share the cotangent in any way that adds up, and no other element gets any.
    """
    with np.errstate(all="ignore"):
        shares = np.where(tied, np.nan_to_num(np.clip(got / cotangent, 0, 1)), 0.0)
    shares = np.where(shares.any(axis=1, keepdims=True), shares, tied)
    totals = np.array([[math.fsum(lane)] for lane in shares.tolist()])
    return np.asarray(cotangent * (shares / totals))


def tie_convention(got: Array, tied: Array) -> str | None:
    """How the lanes with a tie shared their gradient, if there are any."""
    lanes = (tied.sum(axis=1) > 1) & got.any(axis=1)
    if not lanes.any():
        return None
    receives, tied = got[lanes] != 0, tied[lanes]
    place = np.cumsum(tied, axis=1) * tied
    choices = {"all to the first": place == 1, "all to the last": place == place.max(axis=1)[:, None], "shared": tied}
    return next((name for name, chosen in choices.items() if np.array_equal(receives, chosen)), "varies")


def plot_by_length(tally: Tally, length: int, scores: Scores) -> None:
    """Keeps, for each length, the point that comes nearest to its budget or passes it by most."""
    shown = np.flatnonzero(scores.measured)
    if not shown.size or not length:
        return
    budget = np.fmax(scores.budget[shown], CORRECTLY_ROUNDED)
    worst = np.argmax(scores.error[shown] / budget)
    points = [(float(scores.error[shown[worst]]), float(budget[worst]))]
    old = tally.plot if isinstance(tally.plot, Curve) else Curve("length", [], [], [])
    by_length = dict(zip(old.x, zip(old.error, old.budget, strict=True), strict=True))
    points += [by_length[length]] if length in by_length else []
    by_length[float(length)] = max(points, key=lambda point: point[0] / point[1])
    lengths = sorted(by_length)
    tally.plot = Curve("length", lengths, [by_length[n][0] for n in lengths], [by_length[n][1] for n in lengths])
