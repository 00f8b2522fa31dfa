"""The points that a screen could not settle. They are judged in batches, as a run judges them, and tallied."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from conformance.formats import Array
from conformance.judge.elementwise import take
from conformance.judge.plots import Mark
from conformance.judge.scored import Scored
from conformance.judge.scores import KIND, over_budget
from conformance.judge.tally import NO_REFERENCE, Tally
from conformance.oracle.settle import FILTER_ULP
from conformance.results import ERROR_CAP
from conformance.sweep.domain import BINADE, Domain
from conformance.sweep.histogram import EDGES, bins_of
from conformance.sweep.subject import Results, Subject, SweptOutput

BATCH = 2**14
# Of the points that the float64 filter cannot tell from a batch's worst, this many get the exact oracle.
FINALISTS = 16
# The most that the filter's error in ULP can be off by.
_BLUR = 1.5 * FILTER_ULP


@dataclass
class _Entries:
    numbers: Array
    results: Results
    weights: Array  # how many points each stands for; 0 if the screen has counted it
    failures: Array  # and how many failing points, if it fails

    def __getitem__(self, index: Array | slice) -> "_Entries":
        return _Entries(self.numbers[index], select(self.results, index), self.weights[index], self.failures[index])


def select(results: Results, index: Array | slice) -> Results:
    return [None if got is None else got[index] for got in results]


def _joined(parts: Sequence[_Entries]) -> _Entries:
    columns = zip(*(part.results for part in parts), strict=True)
    numbers, weights, failures = map(
        np.concatenate, zip(*((p.numbers, p.weights, p.failures) for p in parts), strict=True)
    )
    return _Entries(numbers, [None if each[0] is None else np.concatenate(each) for each in columns], weights, failures)


class ExactQueue:
    """The arrays that it is given must be its own."""

    def __init__(self, subject: Subject, domain: Domain) -> None:
        self.subject, self.domain, self.tally = subject, domain, Tally()
        self._single: list[_Entries] = []
        self._runs: list[_Entries] = []
        self._steps: list[_Entries] = []
        self._waiting = 0

    def add(self, numbers: Array, results: Results, *, counted: bool = False, failing: int = 0) -> None:
        """Points that are already `counted` are candidates for the result, and stand for `failing` failures."""
        weights = np.full(len(numbers), int(not counted))
        self._queue(
            self._single, _Entries(numbers, results, weights, weights + failing * (np.arange(len(numbers)) == 0))
        )

    def add_run(self, first: int, last: int, got: Array) -> None:
        """Points with the one result `got`, whose verdict cannot change and change back between the ends."""
        self._queue(self._runs, _Entries(np.array([first, last]), [np.repeat(got, 2)], *np.zeros((2, 2), int)))

    def add_steps(self, numbers: Array, before: Array, got: Array) -> None:
        """Points whose result is on the wrong side of the one before, perhaps by too much."""
        pairs, results = (np.stack(pair, axis=1).ravel() for pair in ((numbers - 1, numbers), (before, got)))
        self._queue(self._steps, _Entries(pairs, [results], *np.ones((2, len(pairs)), int)))

    def count_settled(self, histogram: Sequence[int]) -> None:
        """Points that a screen has judged, by their bins."""
        self.tally.points += sum(histogram)
        self.tally.add_to_histogram(enumerate(histogram))

    def _queue(self, queue: list[_Entries], entries: _Entries) -> None:
        if len(entries.numbers):
            queue.append(entries)
            self._waiting += len(entries.numbers)
        if self._waiting >= BATCH:
            self.settle()

    def settle(self) -> None:
        if single := [*self._single, *self._split_runs()]:
            entries = _joined(single)
            order = np.argsort(entries.numbers, kind="stable")
            for start in range(0, len(order), 2 * BATCH):
                self._record(entries[order[start : start + 2 * BATCH]])
        if self._steps:
            entries = _joined(self._steps)
            for start in range(0, len(entries.numbers), 2 * BATCH):
                self._record_steps(entries[start : start + 2 * BATCH])
        self._single, self._runs, self._steps, self._waiting = [], [], [], 0

    def _refined(self, scored: Scored, errors: Array, index: Array) -> Array:
        """The errors, with those at `index` from the exact oracle."""
        errors = errors.copy()
        if index.size:
            args, got = take(scored.columns[: self.domain.arity], index), scored.columns[-1][index]
            finer = self.subject.finest_errors(scored.output, args, got)
            errors[index] = np.where(np.isnan(finer), errors[index], finer)
        return errors

    def _binned(self, output: SweptOutput) -> tuple[Array, Array]:
        """The errors, as exactly as it takes to tell their bins, and those bins."""
        scores = output.scored.scores
        near = np.searchsorted(EDGES, scores.error - _BLUR) != np.searchsorted(EDGES, scores.error + _BLUR)
        errors = self._refined(
            output.scored, scores.error, np.flatnonzero((near | output.unit_in_doubt) & scores.measured)
        )
        return errors, bins_of(errors, output.rounded)

    def _split_runs(self) -> Iterator[_Entries]:
        """The ends of runs that fare alike, the first standing for all but the last. Others are halved."""
        runs = _joined(self._runs) if self._runs else None
        while runs is not None and len(runs.numbers):
            (output,), broken = self.subject.score(self.domain.at(runs.numbers), runs.results)
            scores, breaks = output.scored.scores, np.zeros(len(runs.numbers), bool)
            for scored in broken:
                breaks[scored.positions] = True
            fate = np.array(
                [scores.judged, scores.kind, scores.severity * scores.failing, self._binned(output)[1], breaks]
            )
            first, last = runs.numbers[::2], runs.numbers[1::2]
            alike = (fate[:, ::2] == fate[:, 1::2]).all(axis=0) | (last - first < 2)
            runs.weights = runs.failures = np.stack([last - first, np.ones_like(last)], axis=1).ravel()
            yield runs[np.repeat(alike, 2)]
            middle = (first + last) // 2
            runs = runs[np.repeat(np.flatnonzero(~alike) * 2, 4)]
            runs.numbers = np.stack([first, middle, middle + 1, last], axis=1)[~alike].ravel()

    def _record(self, entries: _Entries) -> None:
        outputs, broken = self.subject.score(self.domain.at(entries.numbers), entries.results)
        tally, weights, before = self.tally, entries.weights, self.tally.points
        for output in outputs:
            scored, scores, (errors, bins) = output.scored, output.scored.scores, self._binned(output)
            shown = scores.judged & (scores.kind != KIND["flush"])
            tally.points += int(weights[scores.judged].sum())
            tally.add_to_histogram(enumerate(map(int, np.bincount(bins[shown], weights[shown]))))
            tally.add(replace(scored, counted=False, weights=entries.failures))
            self._find_worst(scored, errors)
            if self.domain.arity == 1:
                self._mark(scored, errors, shown, entries.numbers)
        tally.leave_out(int(weights.sum()) * len(entries.results) - (tally.points - before), NO_REFERENCE)
        for scored in broken:
            tally.add(replace(scored, weights=weights[scored.positions]))

    def _record_steps(self, entries: _Entries) -> None:
        is_second = entries.numbers[1::2]
        entries = entries[np.unique(entries.numbers, return_index=True)[1]]
        fallen = self.subject.falls(self.domain.at(entries.numbers), cast(Array, entries.results[0]))
        fallen.scores.leave_out(~np.isin(entries.numbers[fallen.positions], is_second))
        self.tally.add(fallen)

    def _find_worst(self, scored: Scored, errors: Array) -> None:
        index, worst = np.flatnonzero(scored.scores.measured), self.tally.worst
        index = index[errors[index] >= errors[index].max(initial=(worst and worst.error) or 0.0) - 2 * _BLUR]
        if index.size > FINALISTS:
            # Errors that small, or that alike, grow towards one end if at all.
            index = np.unique([index[0], *index[np.argsort(-errors[index], kind="stable")[:FINALISTS]], index[-1]])
        finalists = np.full(len(errors), -1.0)
        finalists[index] = self._refined(scored, errors, index)[index]
        self.tally.note_worst(replace(scored, finer_errors=finalists))

    def _mark(self, scored: Scored, errors: Array, shown: Array, numbers: Array) -> None:
        """The point of each binade that the plot gets."""
        x, scores = np.nan_to_num(scored.columns[0].astype(np.float64), posinf=0, neginf=0), scored.scores
        if not (index := np.flatnonzero(shown)).size:
            return
        stretches = numbers // (BINADE if self.domain.is_float32 else max(len(self.domain) // 128, 1))
        heights = over_budget(errors, scores.budget)
        index = np.array(
            [at[heights[at].argmax()] for at in np.split(index, np.flatnonzero(np.diff(stretches[index])) + 1)]
        )
        budgets = self.subject.plotted_budgets([scored.columns[0][index]], scored.columns[-1][index], scores[index])
        for at, budget in zip(index, np.fmin(budgets, ERROR_CAP), strict=True) if budgets is not None else ():
            self.tally.add_mark(int(stretches[at]), Mark(*map(float, (heights[at], x[at], scores.error[at], budget))))
