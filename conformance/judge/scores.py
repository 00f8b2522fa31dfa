"""Compares what a backend gave with the exact values, for whole arrays at once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from conformance.formats import FLOAT64, Array, Format
from conformance.judge.limits import WRONG_ATOL, wrong_rtol
from conformance.oracle.exact import Exact, Origin
from conformance.results import ERROR_CAP, KINDS, SEVERITIES

PASS = 0
KIND = {name: code for code, name in enumerate(KINDS, start=1)}
MINOR, INACCURATE, WRONG = range(len(SEVERITIES))

# As a budget: the correctly rounded value and no other, ties included.
CORRECTLY_ROUNDED = 0.5
# As a budget: strictly under 1 ULP.
FAITHFUL = float(np.nextafter(1.0, 0.0))


@dataclass
class Scores:
    """One entry per point, flat. Errors and budgets are in raw ULP."""

    judged: Array
    error: Array
    budget: Array
    kind: Array
    severity: Array
    distance: Array  # |got - exact|; not finite unless both are
    magnitude: Array  # |exact|
    wrong_from: Array  # the distance at which `inaccurate` becomes `wrong`
    size: Array  # |exact| in ULP; 0 unless it rounds to a finite value other than zero
    lean: Array  # got less the rounded exact value, counted away from zero
    noise: Array  # the standard deviation that a sound kernel's error may have; 0 keeps a point out of joint tests

    def __len__(self) -> int:
        return len(self.kind)

    def __getitem__(self, index: Any) -> "Scores":
        return Scores(*(column[index] for column in vars(self).values()))

    def __setitem__(self, index: Any, other: "Scores") -> None:
        for column, new in zip(vars(self).values(), vars(other).values(), strict=True):
            column[index] = new

    @property
    def failing(self) -> Array:
        return np.asarray(self.kind != PASS)

    @property
    def measured(self) -> Array:
        """The points that a worst error is taken over: finite, and not flushed."""
        return np.asarray(self.judged & np.isfinite(self.distance) & (self.kind != KIND["flush"]))

    @property
    def excess(self) -> Array:
        return over_budget(self.error, self.budget)

    @property
    def blind(self) -> Array:
        """The points that pass, but would have passed as zeros too, or doubled, or as any number at all."""
        doubled = np.abs(2 * np.rint(self.size) - self.size)
        limit = np.where(self.size > 0, np.fmin(self.size, doubled), ERROR_CAP)
        return np.asarray(self.judged & ~self.failing & (self.budget >= limit))

    def label(self, index: Any, kind: str, severity: int | None = None) -> None:
        self.kind[index] = KIND[kind]
        if severity is not None:
            self.severity[index] = severity

    def leave_out(self, index: Any) -> None:
        self.judged[index], self.kind[index] = False, PASS


def over_budget(error: Array, budget: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(np.fmin(error / np.fmax(budget, CORRECTLY_ROUNDED), ERROR_CAP))


def signed_error(got: Array, exact: Exact, fmt: Format, spacing: Array) -> Array:
    """`(got - exact) / spacing`, where anything beyond the format counts as 2**(emax + 1)."""
    larger = np.fmax(np.abs(got), np.abs(exact.hi))
    if (larger > min(fmt.largest, 2.0**1000)).any():
        # Halves, where needed, keep 2**1024 and the difference of two large values finite.
        scale = np.where(larger > 2.0**1000, 0.25, 1.0)
        limit = np.ldexp(scale, fmt.emax + 1)
        beyond = (np.abs(exact.hi) * scale >= limit) & (fmt.precision < 53)
        steps = (np.clip(got * scale, -limit, limit) - np.clip(exact.hi * scale, -limit, limit)) / spacing / scale
    else:
        beyond, steps = np.zeros((), bool), (got - exact.hi) / spacing
    if not exact.lo.any():
        return np.asarray(steps)
    excess = np.where(beyond, 0.0, exact.lo * (FLOAT64.ulp(exact.hi) / spacing))
    error = steps - excess
    # An excess too small to show in the sum still decides "strictly under 1 ULP".
    just_under = (np.abs(error) == 1) & (error == steps) & (steps * excess > 0)
    return np.asarray(np.where(just_under, error * FAITHFUL, error))


def _for_joint_tests(got: Array, want: Array, magnitude: Array, spacing: Array) -> list[Array]:
    """The last three columns of scores. Equal values all round one way, so the lean is from the rounded value."""
    telling = np.isfinite(want) & (want != 0) & np.isfinite(magnitude)
    direction = np.conj(want) / magnitude if np.iscomplexobj(want) else np.sign(want)
    lean = ((got - want) * direction).real / spacing
    size = np.where(telling, magnitude / spacing, 0.0)
    return [size, np.where(telling & np.isfinite(lean), lean, 0.0), np.zeros(len(got))]


def score_real(got: Array, exact: Exact, fmt: Format, budget: ArrayLike) -> Scores:
    """Scores float64 values that came from the real format `fmt`."""
    budget = np.broadcast_to(np.asarray(budget, np.float64), got.shape).copy()
    with np.errstate(all="ignore"):
        want = exact.rounded(fmt)
        spacing = fmt.ulp(exact.hi, exact.lo)
        error = np.fmin(np.abs(signed_error(got, exact, fmt, spacing)), ERROR_CAP)
        same = (got == want) | (np.isnan(got) & np.isnan(want))
        error[same & ~np.isfinite(want)] = 0.0
        special = exact.origin == Origin.SPECIAL
        must_match = np.isnan(got) | np.isnan(want) | (special & np.isinf(want)) | (budget == CORRECTLY_ROUNDED)
        over = ~same & (must_match | (error > budget))
        finite = np.isfinite(got) & np.isfinite(want)
        distance = np.where(finite, error * spacing, np.inf)
        magnitude = np.abs(exact.hi)
        wrong_from = WRONG_ATOL + wrong_rtol(fmt) * np.fmin(magnitude, fmt.largest)
        rest = _for_joint_tests(got, want, magnitude, spacing)
    kind = np.where(special, KIND["special"], np.where(finite, KIND["accuracy"], KIND["nonfinite"])) * over
    severity = np.where(distance > wrong_from, WRONG, INACCURATE)
    scores = Scores(exact.known, error, budget, kind.astype(np.uint8), severity, distance, magnitude, wrong_from, *rest)
    if fmt.has_negative_zero:
        flipped = same & (got == 0) & (exact.signed != 0) & (np.signbit(got) != np.signbit(want))
        scores.label(flipped, "signed_zero", MINOR)
    subnormal = (magnitude > 0) & (magnitude - np.minimum(budget, 2.0**fmt.precision) * fmt.least < fmt.tiny)
    flushed = over & (got == 0) & subnormal
    # Where all below 1 is subnormal, as in 4 bits, a flush would excuse zeros for the whole of an op such as tanh.
    if fmt.tiny < 1:
        scores.label(flushed, "flush", MINOR)
    scores.leave_out(~exact.known)
    if not fmt.has_infinity:
        scores.leave_out(np.isinf(want) | (np.isnan(want) & (not fmt.has_nan)))
    return scores


def score_by_norm(got: Array, exact: Exact, fmt: Format, budget: ArrayLike) -> Scores:
    """Scores complex128 values by `|got - exact|`, in ULP of `|exact|`."""
    budget = np.broadcast_to(np.asarray(budget, np.float64), got.shape).copy()
    with np.errstate(all="ignore"):
        want = exact.rounded(fmt)
        magnitude = np.abs(exact.hi)
        spacing = fmt.ulp(magnitude)
        parts = [(got.real, exact.real), (got.imag, exact.imag)]
        gaps = [signed_error(part, right, fmt.part, spacing) for part, right in parts]
        error = np.fmin(np.hypot(*gaps), ERROR_CAP)
        error[np.isnan(got)] = ERROR_CAP
        same = (got == want) | (np.isnan(got) & np.isnan(want))
        error[same & ~np.isfinite(want)] = 0.0
        over = ~same & ((error > budget) | np.isnan(got))
        finite = np.isfinite(got) & np.isfinite(want)
        distance = np.where(finite, error * spacing, np.inf)
        wrong_from = WRONG_ATOL + wrong_rtol(fmt) * np.fmin(magnitude, fmt.largest)
        # What is left of the error once parts that were flushed are set aside.
        reach = fmt.tiny + np.minimum(budget, 2.0**fmt.precision) * fmt.least
        kept = [np.where((p == 0) & (np.abs(r.hi) < reach), 0.0, g) for (p, r), g in zip(parts, gaps, strict=True)]
        flushed = over & (np.hypot(*kept) <= budget)
        rest = _for_joint_tests(got, want, magnitude, spacing)
    kind = np.where(finite, KIND["accuracy"], KIND["nonfinite"]) * over
    severity = np.where(np.isfinite(want), np.where(distance > wrong_from, WRONG, INACCURATE), MINOR)
    scores = Scores(exact.known, error, budget, kind.astype(np.uint8), severity, distance, magnitude, wrong_from, *rest)
    scores.label(flushed, "flush", MINOR)
    scores.leave_out(~exact.known)
    return scores


def score(got: Array, exact: Exact, fmt: Format, budget: ArrayLike) -> Scores:
    """Scores an array of the float or complex format `fmt`, against a budget in raw ULP."""
    scorer = score_by_norm if fmt.kind == "complex" else score_real
    return scorer(fmt.widen(got).ravel(), exact, fmt, np.ravel(budget))


def score_discrete(got: Array, want: Array, judged: ArrayLike = True) -> Scores:
    """Scores integers or booleans: any difference is `wrong`. The error is counted in units."""
    got, want = got.ravel(), want.ravel()
    differs = got != want
    magnitude = np.abs(want.astype(np.float64))
    distance = np.where(differs, np.maximum(np.abs(got.astype(np.float64) - want.astype(np.float64)), 1.0), 0.0)
    kind = (differs * KIND["accuracy"]).astype(np.uint8)
    everywhere = np.ones(got.shape, bool)
    budget, *rest = np.zeros((5, *got.shape))
    scores = Scores(everywhere, distance.copy(), budget, kind, np.full(got.shape, WRONG), distance, magnitude, *rest)
    scores.leave_out(~np.broadcast_to(np.ravel(judged), got.shape))
    return scores


def round_up(value: float, digits: int = 2) -> float:
    """The least number of that many significant digits that is not below `value`."""
    mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
    nearest = float(f"{mantissa}e{exponent}")
    return nearest if nearest >= value else float(f"{float(mantissa) + 10 ** (1 - digits):.{digits - 1}f}e{exponent}")
