"""Tests the tests: gives the judge spoiled copies of the exact answer, and reports those that it lets pass."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from conformance.audit.comparison import AuditComparison
from conformance.backends.protocol import Failure, NoGradient, Target, Traits
from conformance.catalog.array_formula import ArrayFormula
from conformance.families import family_of
from conformance.families.case import Case, Context, Outputs, Settings, Trial
from conformance.formats import FLOAT64, Array, Format, format_of
from conformance.judge.findings import failed_together
from conformance.judge.regions import Grid, cell_name, region_of
from conformance.judge.scores import CORRECTLY_ROUNDED, KIND, PASS, Scores
from conformance.judge.tally import Tally
from conformance.results import Check, params_text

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


class _WholeCase:
    """Says whether a case would fail."""

    def __init__(self, tolerated: Collection[str]) -> None:
        self.tolerated, self.tally = tolerated, Tally()
        self.has_failing_point = False

    def show(self, trial: Trial, values: Outputs) -> None:
        for scored in trial.score(values, self.tally):
            self.has_failing_point |= bool(_failing(scored.scores, self.tolerated).any())
            if not self.has_failing_point:
                self.tally.add(scored)

    @property
    def fails(self) -> bool:
        return self.has_failing_point or any(f.kind not in self.tolerated for _, f in failed_together(self.tally))


class _Regions:
    """Sorts the regions of each call by what became of their spoiled values.

    Points are judged one by one, so a copy that is spoiled everywhere stands for one spoiled in any one region.
    """

    def __init__(self, tolerated: Collection[str], *, by_call: bool = False) -> None:
        """`by_call` is for a result that is judged in several ways, any of which may catch it."""
        self.tolerated, self.tally, self.by_call = tolerated, Tally(), by_call
        self.caught = self.blind = self.unseen_points = 0
        self.survived: list[str] = []

    def show(self, trial: Trial, spoiled: Outputs, *, must_fail: bool) -> None:
        before = self.caught, self.unseen_points
        found = trial.score(spoiled, self.tally)
        catching = [scored for scored in found if self.by_call and scored.scores.failing.any()]
        for scored in catching[:1] or found:
            self._sort(scored.scores, Grid(scored.where), trial.label)
        # The judge may take a spoiled value for another right one. It must not do so with a whole call.
        if must_fail and (self.caught, self.unseen_points) == before:
            self.survived.append(f"every point ({trial.label})")

    def _sort(self, scores: Scores, grid: Grid, label: str) -> None:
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
            region = region_of([cell_name(grid.names, place)])
            self.survived.append(f"{region} ({label})")


def spoil(case: Case, settings: Settings, uniform_by: float = 0.0) -> Iterator[AuditComparison]:
    """A comparison for each way of spoiling the exact answer, which must itself pass.

    `uniform_by` replaces the usual uniform error.
    """
    subject = " ".join(filter(None, [case.fmt.name, case.check, params_text(case.params)]))
    context = Context(settings, Traits(has_strides=True), lambda call: Failure("unsupported", "there is no backend"))
    exact, step = _WholeCase(settings.profile.tolerate), 0.0
    uniform = {sign: _WholeCase(settings.profile.tolerate) for sign in (1, -1)}
    has_identities = (
        isinstance(case.op, ArrayFormula)
        and bool(case.op.identities or case.op.conditions)
        and case.check == Check.FORWARD
    )
    gross = {name: _Regions(settings.profile.tolerate, by_call=has_identities) for name in GROSS}
    estimated: list[tuple[Trial, Outputs]] = []
    for trial in family_of(case.op).trials(replace(case, target=_EVERY_SHAPE), context):
        answer, telling = trial.answer(), exact.tally.telling
        exact.show(trial, answer)
        for name, regions in gross.items():
            spoiled = [_scaled(value, GROSS[name]) for value in answer]
            if has_identities and name == "negated":
                spoiled[1:] = answer[1:]  # both factors negated may be as right as neither
            regions.show(trial, spoiled, must_fail=exact.tally.telling > telling and _differ(answer, spoiled))
        if (fmt := trial.expect[0][0]).inexact:
            step = uniform_by or uniform_error(fmt)
            if case.op.has_array_formula:
                estimated.append((trial, answer))
            for sign, verdict in uniform.items():
                if not verdict.has_failing_point:
                    verdict.show(trial, [_scaled(value, 1 + sign * step) for value in answer])
    if exact.fails:
        yield AuditComparison("spoiled", subject, 1, 1, "the exact answer itself fails")
    for name, regions in gross.items():
        survived = regions.survived
        example = f"passes with the values {name} at {survived[0]}" if survived else ""
        yield AuditComparison("spoiled", subject, regions.caught + len(survived), len(survived), example, regions.blind)
    if step and exact.tally.resolutions:
        resolution = exact.tally.resolution(exact.tolerated) or math.inf
        if estimated and resolution < math.inf:
            yield _at_the_stated_resolution(estimated, resolution, subject, exact.tolerated)
        passing = [f"{1 + sign * step:.9g}" for sign, verdict in uniform.items() if not verdict.fails]
        example = f"passes with every value times {' or '.join(passing)}; resolution {resolution:g}"
        yield AuditComparison("spoiled", subject, 2, len(passing), example, resolution=resolution if passing else 0.0)


def _at_the_stated_resolution(
    answers: Sequence[tuple[Trial, Outputs]], resolution: float, subject: str, tolerated: Collection[str]
) -> AuditComparison:
    """A formula's resolution is itself an estimate, from fewer noise runs than such an error brings."""
    passing = 0
    # In whole steps of float64, or rounding the factor could make the error less than the resolution.
    error = math.ceil(resolution / FLOAT64.eps) * FLOAT64.eps
    for factor in (1 + error, 1 - error):
        verdict = _WholeCase(tolerated)
        for trial, answer in answers:
            if not verdict.has_failing_point:
                verdict.show(trial, [_scaled(value, factor) for value in answer])
        passing += not verdict.fails
    return AuditComparison(
        "spoiled", subject, 2, passing, f"passes with an error of its stated resolution, {resolution:g}"
    )


def _differ(answer: Sequence[Array | NoGradient], spoiled: Sequence[Array | NoGradient]) -> bool:
    pairs = zip(answer, spoiled, strict=True)
    return any(isinstance(a, np.ndarray) and a.tobytes() != np.asarray(b).tobytes() for a, b in pairs)
