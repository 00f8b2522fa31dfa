"""Tests the tests: gives the judge spoiled copies of the exact answer, and reports those that it lets pass."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from conformance.backends.protocol import Failure, NoGradient, Target, Traits
from conformance.formats import Array, Format, format_of
from conformance.judge.regions import Axis, Grid, cell_name, region_of
from conformance.judge.scores import CORRECTLY_ROUNDED, KIND, PASS, Scores
from conformance.judge.tally import Tally, Witness
from conformance.results import params_text
from conformance.runner.audit.comparison import Comparison
from conformance.runner.case import Bench, Case, Settings, Trial
from conformance.runner.families import family_of

GROSS = {"zeros": 0.0, "doubled": 2.0, "negated": -1.0}
# The uniform error that must fail, in eps.
NARROW_UNIFORM, WIDE_UNIFORM = 2, 64
# The user's own code gets every shape and layout.
_EVERY_SHAPE = Target("numpy", impl="the exact answer")


def uniform_error(fmt: Format) -> float:
    return (NARROW_UNIFORM if fmt.narrow else WIDE_UNIFORM) * fmt.eps


def _scaled(value: Array | NoGradient, factor: float) -> Array | NoGradient:
    """Zeros keep their signs, and no value is pushed past its format: either would be caught for another reason."""
    if isinstance(value, NoGradient):
        return value
    fmt = format_of(value.dtype)
    if not factor:
        return np.where(value == 0, value, np.zeros_like(value))
    if not fmt.inexact:
        return np.asarray(value != (factor < 0) if fmt.kind == "bool" else value * np.int8(factor)).astype(fmt.dtype)
    wide = fmt.widen(value)
    scaled = fmt.array(wide * factor)
    spoilable = np.isfinite(scaled) | (np.isinf(wide) & (fmt.kind == "float"))
    return np.where(spoilable & (wide != 0), scaled, value)


def _failing(scores: Scores, tolerated: Collection[str]) -> Array:
    fails = np.ones(len(KIND) + 1, bool)
    fails[[PASS, *(KIND[kind] for kind in tolerated)]] = False
    return np.asarray(fails[scores.kind])


class _Verdict(Tally):
    """Says whether a case would fail."""

    def __init__(self, tolerated: Collection[str]) -> None:
        super().__init__(tolerated)
        self.has_failing_point = False

    def add(self, scores: Scores, where: Sequence[Axis] | str, witness: Callable[[int], Witness], **more: Any) -> None:
        self.has_failing_point |= bool(_failing(scores, self.tolerated).any())
        if not self.has_failing_point:
            super().add(scores, where, witness, **more)

    @property
    def fails(self) -> bool:
        return self.has_failing_point or any(breach.kind not in self.tolerated for _, breach in self.breaches())


class _Regions(Tally):
    """Sorts the regions of each call by what became of their spoiled values.

    Points are judged one by one, so a copy that is spoiled everywhere stands for one spoiled in any one region.
    """

    def __init__(self, tolerated: Collection[str]) -> None:
        super().__init__(tolerated)
        self.caught = self.blind = self.unseen_points = 0
        self.survived: list[str] = []
        self._label = ""

    def show(self, trial: Trial, spoiled: list[Array | NoGradient], *, must_fail: bool) -> None:
        self._label, before = trial.label, (self.caught, self.unseen_points)
        trial.judge(spoiled, self)
        # The judge may take a spoiled value for another right one. It must not do so with a whole call.
        if must_fail and (self.caught, self.unseen_points) == before:
            self.survived.append(f"every point ({trial.label})")

    def add(self, scores: Scores, where: Sequence[Axis] | str, witness: Callable[[int], Witness], **more: Any) -> None:
        grid = Grid(where)
        codes = grid.codes(slice(None), len(scores))
        spoiled = scores.judged & (scores.error > CORRECTLY_ROUNDED)
        failing = _failing(scores, self.tolerated)
        unseen = (spoiled & scores.blind) | (scores.failing & ~failing)
        caught, passed, blind = (
            set(np.flatnonzero(np.bincount(codes[mask])).tolist()) for mask in (failing, spoiled & ~unseen, unseen)
        )
        self.caught += len(caught)
        self.blind += len(blind - caught - passed)
        self.unseen_points += int(unseen.sum())
        for place in map(grid.place, sorted(passed - caught)):
            region = place if isinstance(place, str) else region_of([cell_name(grid.names, place)])
            self.survived.append(f"{region} ({self._label})")


def spoil(case: Case, settings: Settings, uniform_by: float = 0.0) -> Iterator[Comparison]:
    """A comparison for each way of spoiling the exact answer, which must itself pass.

    `uniform_by` replaces the usual uniform error.
    """
    subject = " ".join(filter(None, [case.fmt.name, case.check, params_text(case.params)]))
    bench = Bench(settings, Traits(has_strides=True), lambda call: Failure("unsupported", "there is no backend"))
    exact, step = _Verdict(settings.profile.tolerate), 0.0
    uniform = {sign: _Verdict(settings.profile.tolerate) for sign in (1, -1)}
    gross = {name: _Regions(settings.profile.tolerate) for name in GROSS}
    for trial in family_of(case.op).trials(replace(case, target=_EVERY_SHAPE), bench):
        answer, telling = trial.answer(), exact.telling
        trial.judge(answer, exact)
        for name, regions in gross.items():
            spoiled = [_scaled(value, GROSS[name]) for value in answer]
            regions.show(trial, spoiled, must_fail=exact.telling > telling and _differ(answer, spoiled))
        if (fmt := trial.expect[0][0]).inexact:
            step = uniform_by or uniform_error(fmt)
            for sign, verdict in uniform.items():
                if not verdict.has_failing_point:
                    trial.judge([_scaled(value, 1 + sign * step) for value in answer], verdict)
    if exact.fails:
        yield Comparison("spoiled", subject, 1, 1, "the exact answer itself fails")
    for name, regions in gross.items():
        survived = regions.survived
        example = f"passes with the values {name} at {survived[0]}" if survived else ""
        yield Comparison("spoiled", subject, regions.caught + len(survived), len(survived), example, regions.blind)
    if step and exact.resolution is not None:
        passing = [f"{1 + sign * step:.9g}" for sign, verdict in uniform.items() if not verdict.fails]
        example = f"passes with every value times {' or '.join(passing)}; resolution {exact.resolution:g}"
        yield Comparison("spoiled", subject, 2, len(passing), example, resolution=exact.resolution if passing else 0.0)


def _differ(answer: Sequence[Array | NoGradient], spoiled: Sequence[Array | NoGradient]) -> bool:
    pairs = zip(answer, spoiled, strict=True)
    return any(isinstance(a, np.ndarray) and a.tobytes() != np.asarray(b).tobytes() for a, b in pairs)
