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

from conformance.backends.protocol import Values
from conformance.catalog.elementwise import Elementwise
from conformance.families import family_of
from conformance.families.case import Case, Context, Trial
from conformance.families.elementwise_trial import ElementwiseTrial
from conformance.formats import Array
from conformance.inputs.draws import Draws
from conformance.inputs.layouts import VECTOR_LENGTH, arrange
from conformance.judge.regions import Grid, cell_name
from conformance.judge.scored import Scored
from conformance.judge.scores import CORRECTLY_ROUNDED, KIND
from conformance.judge.tally import Tally
from conformance.oracle.elementwise import Quantity
from conformance.results import SEVERITIES, Check, Finding
from conformance.runner.attempt import CaseAttempt
from conformance.runner.outcome import faults_of
from conformance.search.scan import POINTS, Scanner, can_scan
from conformance.search.space import Space

# Of the time, for certifying and shrinking what fails.
CLOSING_SHARE = 0.1
# Batches are sized to take about this long, so that a costly oracle keeps to the time too.
BATCH_SECONDS = 0.03
EXAMPLES_A_ROUND = 40
CLIMBS_A_ROUND = 24
# Scans take this many times as long as steering and climbing, or the second while all results are correctly rounded.
SCAN_SHARES = 6.0, 0.25
# In one call. Each length of call may cost a compilation, so there are few.
WINDOWS = (2, 8, 32)
# A scan's shortest call must be expected to take under this share of the timeout, so that slow code is not called hung.
SHARE_OF_TIMEOUT = 0.05
# The points of a round of scans that the judge gets.
PROPOSALS = 64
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
        self.space = Space(cast(Elementwise, case.op), case.fmt, context.settings.scope)
        self.tally = Tally()
        self._start: float | None = None
        self._seconds = seconds
        self._draws = Draws(context.settings.seed, 7)
        self._batch = 32
        # The highest point of each derivative and cell of the grid, so that one loud fault hides no other.
        self._peaks: dict[tuple[int, ...], Peak] = {}
        self._highest = 0.0  # of the batch at hand
        self._memory = np.zeros(2**MEMORY_BITS, np.uint64)
        self._windows = WINDOWS[0]
        self._quickest_try = math.inf

    def _before(self, share: float) -> bool:
        return self.seconds_spent < share * self._seconds

    @property
    def _searching_share(self) -> float:
        return 1 - CLOSING_SHARE if any(self.tally.failures()) else 1.0

    @property
    def worst(self) -> Array | None:
        """Where the error in raw ULP is largest, as a result's `max_ulp` is."""
        return self._rows(self.tally.worst.arrays())[0] if self.tally.worst else None

    def _rows(self, columns: Sequence[Array]) -> Array:
        return self.space.rows(columns[: len(self.space.formats)])

    @property
    def seconds_spent(self) -> float:
        return 0.0 if self._start is None else time.monotonic() - self._start

    def make_calls(self, attempt: CaseAttempt) -> None:
        """A run's trials, however long they take. Then climbs, which start from the peaks among their points."""
        self.tally = tally = attempt.tally
        attempt.on_scored = self._note_peaks
        attempt.make(family_of(self.case.op).trials(self.case, attempt.context))
        self._start = time.monotonic()
        # A result's digest is that of a run's points, which are the same every time.
        digest = attempt.digest.copy()
        scanner = self._scanner()
        # Hypothesis would otherwise keep its notes in the user's project.
        with tempfile.TemporaryDirectory() as home:
            set_hypothesis_home_dir(home)
            try:
                while tally.points and not tally.ended and self._before(self._searching_share):
                    tried, began = tally.points + tally.not_judged, self.seconds_spent
                    self._steer(attempt)
                    self._climb(attempt)
                    if scanner and not self._scan(scanner, attempt, self.seconds_spent - began):
                        scanner = None
                    if tried == tally.points + tally.not_judged:
                        break
            finally:
                set_hypothesis_home_dir(None)
        attempt.digest = digest

    def _steer(self, attempt: CaseAttempt) -> None:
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
            if not errors and self._before(self._searching_share):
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

    def _climb(self, attempt: CaseAttempt) -> None:
        for turn in range(CLIMBS_A_ROUND):
            peaks = sorted(self._peaks.values(), key=lambda peak: -peak.height)
            if not peaks or not self._before(self._searching_share):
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

    def _scanner(self) -> Scanner | None:
        op, fmt, check = self.space.op, self.case.fmt, self.case.check
        quantities = [Quantity(op, fmt, check, wrt) for wrt in op.derivatives(check)]
        return Scanner(self.space, quantities, self._draws) if can_scan(quantities[0]) else None

    def _scan(self, scanner: Scanner, attempt: CaseAttempt, round_seconds: float) -> bool:
        """Scans for a while, and has the worst points judged. Says whether scans can go on."""
        worst, peaks = self.worst, sorted(self._peaks.values(), key=lambda peak: -peak.height)
        # A call that fails must be narrowed down, which takes calls of the usual length.
        if any(found.witness.error is None for _, found in self.tally.failures()):
            return False
        expected = self._quickest_try * WINDOWS[0] * POINTS / VECTOR_LENGTH
        if worst is None or self.tally.worst is None or expected > SHARE_OF_TIMEOUT * self.context.settings.timeout:
            return True
        starts = np.array([worst, *(peak.row for peak in peaks)])
        is_rounded = (self.tally.worst.error or 0.0) <= CORRECTLY_ROUNDED
        end = min(self.seconds_spent + round_seconds * SCAN_SHARES[is_rounded], self._searching_share * self._seconds)
        rows, errors, works = [starts[:0]], [np.zeros(0)], True
        while works and (began := self.seconds_spent) < end:
            if found := self._scan_once(scanner, attempt, starts):
                rows.append(found[0])
                errors.append(found[1])
            works = found is not None
            affordable = self._windows * 4 * BATCH_SECONDS / max(self.seconds_spent - began, 1e-6)
            self._windows = max(n for n in WINDOWS if n <= max(min(affordable, 4 * self._windows), WINDOWS[0]))
        self._try(np.vstack(rows)[np.argsort(-np.concatenate(errors), kind="stable")[:PROPOSALS]], attempt)
        return works

    def _scan_once(self, scanner: Scanner, attempt: CaseAttempt, starts: Array) -> tuple[Array, Array] | None:
        """The worst point of some windows, and about their errors. None if the call gave nothing to scan."""
        with np.errstate(all="ignore"):
            if not len(windows := scanner.choose(starts, self._windows, self.seconds_spent / self._seconds)):
                return starts[:0], np.zeros(0)
            trial = self._trial(rows := scanner.points(windows), self._windows * POINTS)
            outcome = self.context.call(trial.call)
            if faults_of(trial.call, outcome, trial.expect) or not isinstance(outcome, Values):
                # It becomes a finding as it is, since a second call may not fail.
                attempt.take(trial, outcome)
                return None
            if not isinstance(got := outcome.arrays[windows.output], np.ndarray):
                return starts[:0], np.zeros(0)
            tops, errors = scanner.worst(windows, got[: len(rows)])
        return rows[tops], errors

    def _try(self, rows: Array, attempt: CaseAttempt) -> float:
        """Judges and counts the points that are new, and gives their largest error over its budget."""
        began, rows, self._highest = time.monotonic(), self._unseen(self.space.admitted(rows)), 0.0
        if len(rows):
            attempt.make_another(self._trial(rows))
        if len(rows) > self._batch // 8:
            self._quickest_try = min(self._quickest_try, seconds := max(time.monotonic() - began, 1e-6))
            affordable = len(rows) * BATCH_SECONDS / seconds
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

    def _trial(self, rows: Array, length: int | None = None) -> Trial:
        op, fmt, check = self.space.op, self.case.fmt, self.case.check
        cotangent_format = Quantity(op, fmt, check, op.derivatives(check)[0]).formats[-1]
        cotangent = None if check == Check.FORWARD else np.ones(len(rows), cotangent_format.dtype)
        arrangement = arrange("vector", self.space.arguments(rows), cotangent, length)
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
            CaseAttempt(self.case, self.context, seen.append).make_another(self._trial(rows))
        for scored in seen:
            if scored.wrt == finding.derivative:
                scores, grid = scored.scores, Grid(scored.where)
                alike = (scores.kind == KIND[finding.kind]) & (scores.severity == SEVERITIES.index(finding.severity))
                places = map(grid.place, grid.codes(index := np.flatnonzero(alike)))
                inside = [cell_name(grid.names, place) in finding.cells for place in places]
                return np.asarray(rows[index[np.array(inside, bool)]])
        return rows[:0]
