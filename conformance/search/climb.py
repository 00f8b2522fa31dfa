"""Climbs to one case's worst input, and shrinks what fails."""

import math
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import hypothesis
import numpy as np
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir

from conformance.catalog.elementwise import Elementwise
from conformance.families import family_of
from conformance.families.case import Case, Context, Trial
from conformance.families.elementwise_trial import ElementwiseTrial
from conformance.formats import Array
from conformance.inputs.draws import Draws
from conformance.inputs.layouts import VECTOR_LENGTH, arrange
from conformance.judge.regions import Grid, cell_name
from conformance.judge.scored import Scored
from conformance.judge.scores import KIND
from conformance.judge.tally import Tally
from conformance.oracle.elementwise import Quantity
from conformance.results import SEVERITIES, Finding
from conformance.runner.attempt import Attempt
from conformance.search.space import Space

# Of the time, for certifying and shrinking.
CLOSING_SHARE = 0.1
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


class Climber:
    def __init__(self, case: Case, context: Context, seconds: float) -> None:
        self.case = case
        # These points never come again, so their references would only crowd the cache.
        self.context = replace(context, settings=replace(context.settings, cache=False))
        self.space = Space(cast(Elementwise, case.op), case.fmt)
        self.tally = Tally()
        self._start: float | None = None
        self._seconds = seconds
        self._draws = Draws(context.settings.seed, 7)
        self._batch = 32
        # The highest point of each derivative and cell of the grid, so that one loud fault hides no other.
        self._peaks: dict[tuple[int, ...], Peak] = {}
        self._highest = 0.0  # of the batch at hand
        self._memory = np.zeros(2**MEMORY_BITS, np.uint64)

    def _before(self, share: float) -> bool:
        return self.seconds_spent < share * self._seconds

    @property
    def worst(self) -> Array | None:
        """Where the error in raw ULP is largest, as a result's `max_ulp` is."""
        return self._rows(self.tally.worst.arrays())[0] if self.tally.worst else None

    def _rows(self, columns: Sequence[Array]) -> Array:
        return self.space.rows(columns[: len(self.space.formats)])

    @property
    def seconds_spent(self) -> float:
        return 0.0 if self._start is None else time.monotonic() - self._start

    def make_calls(self, attempt: Attempt) -> None:
        """A run's trials, however long they take. Then climbs, which start from the peaks among their points."""
        self.tally = tally = attempt.tally
        attempt.on_scored = self._note_peaks
        attempt.make(family_of(self.case.op).trials(self.case, attempt.context))
        self._start = time.monotonic()
        # A result's digest is that of a run's points, which are the same every time.
        digest = attempt.digest.copy()
        # Hypothesis would otherwise keep its notes in the user's project.
        with tempfile.TemporaryDirectory() as home:
            set_hypothesis_home_dir(home)
            try:
                while tally.points and not tally.ended and self._before(1 - CLOSING_SHARE):
                    tried = tally.points + tally.not_judged
                    self._steer(attempt)
                    self._climb(attempt)
                    if tried == tally.points + tally.not_judged:
                        break
            finally:
                set_hypothesis_home_dir(None)
        attempt.digest = digest

    def _steer(self, attempt: Attempt) -> None:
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
                    hypothesis.target(math.log1p(self._try(rows, attempt)))
                # Hypothesis would take an error of ours for a failing example, and replay it.
                except Exception as error:
                    errors.append(error)

        errors: list[Exception] = []
        explore()
        if errors:
            raise errors[0]

    def _climb(self, attempt: Attempt) -> None:
        for turn in range(CLIMBS_A_ROUND):
            peaks = sorted(self._peaks.values(), key=lambda peak: -peak.height)
            if not peaks or not self._before(1 - CLOSING_SHARE):
                return
            # A third of the climbs start at the worst error, and the rest mostly at high peaks.
            if turn % 3 or (row := self.worst) is None:
                row = peaks[int(len(peaks) * self._draws.unit(1)[0] ** 3)].row
            precision, count = self.space.fmt.precision, max(self._batch // 4, 2)
            # Wide steps follow the error's envelope, and narrow ones its noise.
            reaches = (
                *self._draws.integers(max(precision - 10, 1), precision - 1, 2),
                *self._draws.integers(1, precision - 1, 1),
            )
            near = [self.space.around(row, int(reach), count, self._draws) for reach in reaches]
            self._try(np.vstack([self.space.neighbours(row, count), *near]), attempt)

    def _try(self, rows: Array, attempt: Attempt) -> float:
        """Judges and counts the points that are new, and gives their largest error over its budget."""
        began, rows, self._highest = time.monotonic(), self._unseen(self.space.admitted(rows)), 0.0
        if len(rows):
            attempt.make_another(self._trial(rows))
        if len(rows) > self._batch // 8:
            affordable = len(rows) * BATCH_SECONDS / max(time.monotonic() - began, 1e-6)
            self._batch = int(np.clip(affordable, max(self._batch // 2, 8), min(2 * self._batch, VECTOR_LENGTH)))
        return self._highest

    def _note_peaks(self, scored: Scored) -> None:
        rows, scores = self._rows(scored.columns), scored.scores
        if self._start is None:
            self._unseen(rows)
        heights = np.where(scores.measured & self.space.admits(rows), scores.excess, 0.0)
        order = np.argsort(-heights)[: np.count_nonzero(heights)]
        codes = Grid(scored.where).codes(order)
        for code, first in zip(*np.unique(codes, return_index=True), strict=True):
            key, at = (scored.output, int(code)), order[first]
            if key not in self._peaks or heights[at] > self._peaks[key].height:
                self._peaks[key] = Peak(float(heights[at]), rows[at])
        self._highest = max(self._highest, float(heights.max(initial=0.0)))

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

    def _trial(self, rows: Array) -> Trial:
        op, fmt, check = self.space.op, self.case.fmt, self.case.check
        cotangent_format = Quantity(op, fmt, check, op.derivatives(check)[0]).formats[-1]
        cotangent = None if check == "forward" else np.ones(len(rows), cotangent_format.dtype)
        arrangement = arrange("vector", self.space.arguments(rows), cotangent)
        return ElementwiseTrial(self.case, self.context, arrangement, every_budget=False).as_variant()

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
        seen: list[Scored] = []
        if len(rows):
            Attempt(self.case, self.context, seen.append).make_another(self._trial(rows))
        for scored in seen:
            if scored.wrt == finding.derivative:
                scores, grid = scored.scores, Grid(scored.where)
                alike = (scores.kind == KIND[finding.kind]) & (scores.severity == SEVERITIES.index(finding.severity))
                places = map(grid.place, grid.codes(index := np.flatnonzero(alike)))
                inside = [cell_name(grid.names, place) in finding.cells for place in places]
                return np.asarray(rows[index[np.array(inside, bool)]])
        return rows[:0]
