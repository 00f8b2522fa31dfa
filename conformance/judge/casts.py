"""Scores casts, and records what the standards leave to the library."""

import numpy as np

from conformance.formats import Array, Format, format_of
from conformance.judge.arrays import flushed, mark_flushes, note, score_by_part
from conformance.judge.profile import Budget
from conformance.judge.scores import Scores, score_discrete, score_real
from conformance.oracle import casts
from conformance.oracle.exact import Exact

# In eps: the scale, the product with it, and adding a half.
QUANTIZING_ROUNDINGS = 2
SATURATES = "saturates"


def score_cast(
    got: Array, x: Array, target: Format, budget: Budget, conventions: dict[str, str]
) -> tuple[Scores, Array]:
    """The scores of the flat array `got`, and the right values. A convention, once noted, must be kept to."""
    source = format_of(x.dtype)
    scores, want = _score(got, source.widen(x), target, budget, conventions)

    def rescore() -> Scores | None:
        without = flushed(source.widen(x), source)
        return None if without is None else _score(got, without, target, budget, conventions)[0]

    return mark_flushes(scores, rescore), want


def _score(got: Array, x: Array, target: Format, budget: Budget, conventions: dict[str, str]) -> tuple[Scores, Array]:
    is_open = casts.is_open(x, target)
    if not target.inexact:
        want = casts.reference(x, target.name)
        if is_open.any():
            _note_open(got[is_open], x.real[is_open], target, conventions)
        return score_discrete(got, want, ~is_open), want
    real = casts.exact_value(x.real)
    if target.kind == "complex":
        imag = casts.exact_value(x.imag)
        # A real number has no imaginary part whose zero could have a sign.
        imag.signed[:] = np.iscomplexobj(x)
        allowed = np.maximum(_allowed(real, target, budget), _allowed(imag, target, budget))
        return score_by_part(got, real, imag, target, allowed), casts.reference(x, target.name)
    wide = target.widen(got)
    if target.bits <= 8:
        _settle_overflow(wide, real, target, conventions)
    scores = score_real(wide, real, target, _allowed(real, target, budget))
    scores.leave_out(is_open)
    return scores, real.rounded(target)


def _allowed(exact: Exact, target: Format, budget: Budget) -> Array:
    if budget.rtol is None and not budget.atol:
        return np.asarray(budget.raw_ulp)
    with np.errstate(all="ignore"):
        tolerance = budget.atol + (budget.rtol or 0.0) * np.fmin(np.abs(exact.hi), target.largest)
        return np.fmax(budget.raw_ulp, tolerance / target.ulp(exact.hi))


def _settle_overflow(got: Array, exact: Exact, target: Format, conventions: dict[str, str]) -> None:
    """Puts in `exact` what overflow gives by the library's convention, which most such points show."""
    beyond, infinite = np.isinf(exact.rounded(target)), np.isinf(exact.hi)
    otherwise = "gives infinity" if target.has_infinity else "gives nan"
    for name, index in (("overflow", beyond & ~infinite), ("infinity", infinite)):
        if index.any():
            saturates = np.mean(np.abs(got[index]) == target.largest) > 0.5 or not target.has_nan
            if conventions.setdefault(name, SATURATES if saturates else otherwise) == SATURATES:
                exact.hi[index] = np.copysign(target.largest, exact.hi[index])
            elif not target.has_infinity:
                exact.hi[index] = np.nan
            exact.lo[index] = 0.0


def _note_open(got: Array, x: Array, target: Format, conventions: dict[str, str]) -> None:
    least, greatest = target.integer_range
    for name, index, limit in (("nan", np.isnan(x), None), ("too high", x > 0, greatest), ("too low", x < 0, least)):
        if index.any():
            results = got[index]
            first = int(results[0])
            choice = SATURATES if first == limit else f"gives {first}"
            note(conventions, name, choice if (results == results[0]).all() else "varies")
