"""The hunt for one case's worst input, and the shrinking of what fails."""

import math
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

import hypothesis
import numpy as np
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir

from conformance.backends.protocol import Failure, NoGradient, Values
from conformance.catalog.elementwise import Elementwise
from conformance.formats import Array
from conformance.inputs.draws import Draws
from conformance.inputs.layouts import VECTOR_LENGTH, Arrangement, arrange
from conformance.judge.elementwise import ElementwiseJudge
from conformance.judge.regions import cell_name
from conformance.judge.scores import CORRECTLY_ROUNDED, KIND, Scores
from conformance.judge.tally import Tally
from conformance.oracle.elementwise import Quantity
from conformance.results import SEVERITIES, Finding
from conformance.runner.case import Bench, Case, Trial
from conformance.runner.families import family_of
from conformance.runner.families.elementwise_trial import ElementwiseTrial
from conformance.runner.search_space import Space
from conformance.runner.search_watch import WorstWatch

# Of the time: at most this to choose starts among a run's points, and the last part for certifying and shrinking.
SAMPLE_SHARE, CLOSING_SHARE = 0.3, 0.1
# Batches are sized to take about this long, so that a costly oracle keeps to the time too.
BATCH_SECONDS = 0.03
EXAMPLES_A_ROUND = 40
CLIMBS_A_ROUND = 24
MAX_SHRINKS = 12
MEMORY_BITS = 22


@dataclass(frozen=True)
class Peak:
    height: float
    row: Array


class Hunt:
    def __init__(self, case: Case, bench: Bench, seconds: float) -> None:
        self.case, self.settings, self._run_bench = case, bench.settings, bench
        # These points never come again, so their references would only crowd the cache.
        self.bench = replace(bench, settings=replace(bench.settings, cache=False))
        self.space = Space(cast(Elementwise, case.op), case.fmt)
        self.worst: Peak | None = None  # by raw ULP, as a result's `max_ulp` is
        self._start: float | None = None
        self._seconds = seconds
        self._draws = Draws(bench.settings.seed, 7)
        self._batch = 32
        # The highest point of each derivative and cell of the grid, so that one loud fault hides no other.
        self._peaks: dict[tuple[int, ...], Peak] = {}
        self._failed_calls: dict[str, Trial] = {}
        self._memory = np.zeros(2**MEMORY_BITS, np.uint64)

    def _before(self, share: float) -> bool:
        return self.seconds_spent < share * self._seconds

    def trials(self) -> Iterator[Trial]:
        """A run's trials, however long they take. Then the hunt, and those of its calls that gave no values."""
        watch, tried = WorstWatch(), []
        for trial in family_of(self.case.op).trials(self.case, self._run_bench):
            tried.append(Arrangement("", trial.call.args, None, trial.call.rows))
            yield watch.around(trial)
        self._start = time.monotonic()
        if watch.tally is None or not watch.tally.points:
            return
        if watch.witness:
            self.worst = Peak(watch.error, self.space.decode([watch.witness().inputs])[0])
        rows = [self.space.rows(arrangement.points) for arrangement in tried]
        self._hunt(self._unseen(self.space.admitted(np.vstack(rows))), watch.tally)
        yield from self._failed_calls.values()

    @property
    def seconds_spent(self) -> float:
        return 0.0 if self._start is None else time.monotonic() - self._start

    def _hunt(self, judged: Array, tally: Tally) -> None:
        """Climbs start from the points that the run has `judged` and counted, and first from the replayed ones."""
        saved = self.space.decode(self.settings.extra_inputs.get((self.case.op.name, self.case.fmt.name), []))
        worst = [self.worst.row] if self.worst else []
        rows = self.space.admitted(np.vstack([*worst, saved, judged[np.argsort(self._draws.unit(len(judged)))]]))
        while len(rows) and self._before(SAMPLE_SHARE):
            batch, rows = np.split(rows, [self._batch])
            self._explore(batch, None)
        # Hypothesis would otherwise keep its notes in the user's project.
        with tempfile.TemporaryDirectory() as home:
            set_hypothesis_home_dir(home)
            try:
                while self._before(1 - CLOSING_SHARE):
                    tried = tally.points + tally.not_judged
                    self._steer(tally)
                    self._climb(tally)
                    if tried == tally.points + tally.not_judged:
                        break
            finally:
                set_hypothesis_home_dir(None)

    def _steer(self, tally: Tally) -> None:
        """Hypothesis chooses neighbourhoods, and moves towards those that hold the largest errors."""

        @hypothesis.seed(int(self._draws.integers(0, 2**32, 1)[0]))
        @hypothesis.settings(
            max_examples=EXAMPLES_A_ROUND,
            phases=(hypothesis.Phase.generate, hypothesis.Phase.target),
            database=None,
            deadline=None,
            derandomize=False,
            verbosity=hypothesis.Verbosity.quiet,
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(self.space.centres(), st.integers(0, 3))
        def explore(centre: tuple[float, ...], narrowing: int) -> None:
            if not errors and self._before(1 - CLOSING_SHARE):
                reach = max(self.space.fmt.precision - 1 - 3 * narrowing, 1)
                rows = self.space.around(np.array(centre), reach, max(self._batch // 4, 2), self._draws)
                try:
                    hypothesis.target(math.log1p(self._try(rows, tally)))
                # Hypothesis would take an error of ours for a failing example, and replay it.
                except Exception as error:
                    errors.append(error)

        errors: list[Exception] = []
        explore()
        if errors:
            raise errors[0]

    def _climb(self, tally: Tally) -> None:
        for turn in range(CLIMBS_A_ROUND):
            peaks = sorted(self._peaks.values(), key=lambda peak: -peak.height)
            if not peaks or not self._before(1 - CLOSING_SHARE):
                return
            # A third of the climbs start at the worst error, and the rest mostly at high peaks.
            peak = self.worst if self.worst and not turn % 3 else peaks[int(len(peaks) * self._draws.unit(1)[0] ** 3)]
            precision, count = self.space.fmt.precision, max(self._batch // 4, 2)
            # Wide steps follow the error's envelope, and narrow ones its noise.
            reaches = (
                *self._draws.integers(max(precision - 10, 1), precision - 1, 2),
                *self._draws.integers(1, precision - 1, 1),
            )
            near = [self.space.around(peak.row, int(reach), count, self._draws) for reach in reaches]
            self._try(np.vstack([self.space.neighbours(peak.row, count), *near]), tally)

    def _try(self, rows: Array, tally: Tally) -> float:
        """Judges and counts the points that are new, and gives their largest error over its budget."""
        return self._explore(self._unseen(self.space.admitted(rows)), tally)

    def _explore(self, rows: Array, tally: Tally | None) -> float:
        """Without a tally, the points have been counted before, and only become places to climb from."""
        began, highest = time.monotonic(), 0.0
        subject = self._subject(rows)
        for position, (judge, got, scores) in enumerate(self._scored(subject)):
            points = subject.arrangement.points
            measured = scores.judged & np.isfinite(scores.distance) & (scores.kind != KIND["flush"])
            errors = np.where(measured, scores.error, 0.0)
            if tally is not None:
                subject.count(judge, points, got, scores, tally)
                if measured.any() and (self.worst is None or errors.max() > self.worst.height):
                    self.worst = Peak(float(errors.max()), rows[errors.argmax()])
            heights = errors / np.fmax(scores.budget, CORRECTLY_ROUNDED)
            order = np.argsort(-heights)[: np.count_nonzero(heights)]
            cells = np.array([axis.cells(order) for axis in judge.axes(points)])
            for first in np.unique(cells, axis=1, return_index=True)[1]:
                key, at = (position, *cells[:, first].tolist()), order[first]
                if key not in self._peaks or heights[at] > self._peaks[key].height:
                    self._peaks[key] = Peak(float(heights[at]), rows[at])
            highest = max(highest, float(heights.max()))
        if len(rows) > self._batch // 8:
            affordable = len(rows) * BATCH_SECONDS / max(time.monotonic() - began, 1e-6)
            self._batch = int(np.clip(affordable, max(self._batch // 2, 8), min(2 * self._batch, VECTOR_LENGTH)))
        return highest

    def _unseen(self, rows: Array) -> Array:
        """By a table of recent points' hashes, whose size is fixed however long the search."""
        hashes = np.ones(len(rows), np.uint64)
        for column in np.ascontiguousarray(rows).view(np.uint64).T:
            for _ in range(2):
                hashes = (hashes ^ hashes >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15) + column
        hashes, first = np.unique(hashes, return_index=True)
        slots = (hashes * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - MEMORY_BITS)
        new = self._memory[slots] != hashes
        self._memory[slots] = hashes
        return np.asarray(rows[np.sort(first[new])])

    def _subject(self, rows: Array) -> ElementwiseTrial:
        op, fmt, check = self.space.op, self.case.fmt, self.case.check
        seed_format = Quantity(op, fmt, check, op.derivatives(check)[0]).formats[-1]
        seed = None if check == "forward" else np.ones(len(rows), seed_format.dtype)
        return ElementwiseTrial(self.case, self.bench, arrange("vector", self.space.arguments(rows), seed))

    def _scored(self, subject: ElementwiseTrial) -> Iterator[tuple[ElementwiseJudge, Array, Scores]]:
        """For each derivative that the backend gives."""
        if not subject.arrangement.count:
            return
        trial = subject.as_variant()
        outcome = self.bench.call(trial.call)
        expected = [shape for _, shape in trial.expect]
        if (
            not isinstance(outcome, Values)
            or outcome.mutated
            or expected
            != [
                shape if isinstance(value, NoGradient) else value.shape
                for value, shape in zip(outcome.arrays, expected, strict=False)
            ]
        ):
            self._failed_calls.setdefault(outcome.kind if isinstance(outcome, Failure) else "", trial)
            return
        for judge, value in zip(subject.judges, outcome.arrays, strict=False):
            if isinstance(value, np.ndarray):
                got = subject.arrangement.flatten(value)
                yield judge, got, judge.judge(subject.arrangement.points, got).scores

    def simplest(self, finding: Finding) -> Array:
        """As simple a point as can be found that fails as the witness does, in the finding's region."""
        row = self.space.decode([finding.inputs])[0]
        for step in range(MAX_SHRINKS):
            # Steps are few, so only a costly oracle has to stop at the time limit.
            if step and self._batch < 128 and not self._before(1.0):
                break
            candidates = self.space.admitted(self.space.simpler(row))
            before = self.space.complexity(row)
            distinct = {other.tobytes(): at for at, other in enumerate(candidates)}.values()
            ranked = sorted((self.space.complexity(candidates[at]), at) for at in distinct)
            candidates = candidates[[at for complexity, at in ranked if complexity < before]]
            failing = self._fail_alike(candidates, finding)
            if not len(failing):
                break
            row = failing[0]
        return np.asarray(row)

    def _fail_alike(self, rows: Array, finding: Finding) -> Array:
        subject = self._subject(rows)
        for judge, _, scores in self._scored(subject):
            if judge.quantity.wrt == tuple(at for at in (finding.wrt, finding.wrt2) if at is not None):
                axes = judge.axes(subject.arrangement.points)
                alike = (scores.kind == KIND[finding.kind]) & (scores.severity == SEVERITIES.index(finding.severity))
                index = np.flatnonzero(alike)
                cells = zip(*(axis.cells(index).tolist() for axis in axes), strict=True)
                inside = [cell_name([axis.name for axis in axes], cell) in finding.cells for cell in cells]
                return np.asarray(rows[index[np.array(inside, bool)]])
        return rows[:0]
