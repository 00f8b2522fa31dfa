"""Scores that several families of whole-array ops share."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from conformance.formats import Array, Format, join
from conformance.judge.scores import CORRECTLY_ROUNDED, KIND, MINOR, Scores, score_discrete, score_real
from conformance.judge.tally import Tally
from conformance.oracle.casts import exact_value
from conformance.oracle.exact import Exact
from conformance.results import Curve


def note(conventions: dict[str, str], name: str, choice: str) -> None:
    conventions[name] = choice if conventions.get(name, choice) == choice else "varies"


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
