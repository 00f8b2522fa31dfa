"""Tests the tests: gives the judge spoiled copies of the exact answer, and reports those that it lets pass."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from conformance.backends.protocol import Failure, NoGradient, Target, Traits
from conformance.formats import Array, Format, format_of
from conformance.judge.regions import Axis, Grid, cell_name, region_of
from conformance.judge.scores import CORRECTLY_ROUNDED, KIND, Scores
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
    scaled = fmt.widen(fmt.array(wide * factor))
    spoilable = np.isfinite(scaled) | (np.isinf(wide) & (fmt.kind == "float"))
    return np.where(spoilable & (wide != 0), fmt.array(scaled), value)


@dataclass
class _Seen:
    """What became of one call's values."""

    failed: bool = False
    caught: int = 0  # regions
    blind: int = 0
    survived: list[str] = field(default_factory=list)


class _Watcher(Tally):
    """Points are judged one by one, so a copy that is spoiled everywhere stands for one spoiled in any one region."""

    def __init__(self, tolerated: Sequence[str]) -> None:
        super().__init__(tolerated)
        self.seen, self.fails = _Seen(), False

    def add(self, scores: Scores, where: Sequence[Axis] | str, witness: Callable[[int], Witness], **more: Any) -> None:
        super().add(scores, where, witness, **more)
        self.fails |= bool((scores.failing & ~np.isin(scores.kind, [KIND[kind] for kind in self.tolerated])).any())
        self.seen.failed |= bool(scores.failing.any())
        grid = Grid(where)
        codes = grid.codes(slice(None), len(scores))
        spoiled = scores.judged & (scores.error > CORRECTLY_ROUNDED)
        caught, passed, blind = (
            set(np.flatnonzero(np.bincount(codes[mask])).tolist())
            for mask in (scores.failing, spoiled & ~scores.blind, spoiled & scores.blind)
        )
        self.seen.caught += len(caught)
        self.seen.blind += len(blind - caught - passed)
        places = map(grid.place, sorted(passed - caught))
        self.seen.survived += [at if isinstance(at, str) else region_of([cell_name(grid.names, at)]) for at in places]

    def show(self, trial: Trial, values: list[Array | NoGradient]) -> _Seen:
        self.seen = _Seen()
        trial.judge(values, self)
        return self.seen

    @property
    def verdict_fails(self) -> bool:
        return self.fails or any(breach.kind not in self.tolerated for _, breach in self.breaches())


def spoil(case: Case, settings: Settings) -> Iterator[Comparison]:
    """A comparison for each way of spoiling the exact answer, which must itself pass."""
    subject = " ".join(filter(None, [case.fmt.name, case.check, params_text(case.params)]))
    bench = Bench(settings, Traits(has_strides=True), lambda call: Failure("unsupported", "there is no backend"))
    watchers = {name: _Watcher(settings.profile.tolerate) for name in ("exact", *GROSS, "above", "below")}
    exact, step = watchers["exact"], 0.0
    totals = {name: _Seen() for name in GROSS}
    for trial in family_of(case.op).trials(replace(case, target=_EVERY_SHAPE), bench):
        answer, telling = trial.answer(), exact.telling
        exact.show(trial, answer)
        for name, factor in GROSS.items():
            spoiled = [_scaled(value, factor) for value in answer]
            blind = watchers[name].not_judged
            seen, total = watchers[name].show(trial, spoiled), totals[name]
            # The judge may take a spoiled value for another right one. It must not do so with a whole call.
            if not seen.failed and exact.telling > telling and watchers[name].not_judged == blind:
                seen.survived += ["all of it"] * _differ(answer, spoiled)
            total.caught, total.blind = total.caught + seen.caught, total.blind + seen.blind
            total.survived += [f"{region} ({trial.label})" for region in seen.survived]
        if (fmt := trial.expect[0][0]).inexact:
            step = uniform_error(fmt)
            for name, factor in (("above", 1 + step), ("below", 1 - step)):
                if not watchers[name].fails:
                    watchers[name].show(trial, [_scaled(value, factor) for value in answer])
    if exact.verdict_fails:
        yield Comparison("spoiled", subject, 1, 1, "the exact answer itself fails")
    for name, total in totals.items():
        example = f"passes with the values {name} at {total.survived[0]}" if total.survived else ""
        yield Comparison(
            "spoiled", subject, total.caught + len(total.survived), len(total.survived), example, total.blind
        )
    if step and exact.resolution is not None:
        passing = [name for name in ("above", "below") if not watchers[name].verdict_fails]
        example = f"passes with every value {step:.3g} {' or '.join(passing)} its size; resolution {exact.resolution:g}"
        yield Comparison("spoiled", subject, 2, len(passing), example)


def _differ(answer: Sequence[Array | NoGradient], spoiled: Sequence[Array | NoGradient]) -> bool:
    pairs = zip(answer, spoiled, strict=True)
    return any(isinstance(a, np.ndarray) and a.tobytes() != np.asarray(b).tobytes() for a, b in pairs)
