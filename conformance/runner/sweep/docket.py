"""The points that a screen could not settle. They are judged in batches, as a sampled run judges them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from conformance.formats import Array
from conformance.judge.elementwise import take
from conformance.judge.regions import NAN, Axis, cell_name
from conformance.judge.scores import CORRECTLY_ROUNDED, KIND
from conformance.oracle.settle import FILTER_ULP
from conformance.results import ERROR_CAP, KINDS
from conformance.runner.sweep.domain import BINADE, Domain
from conformance.runner.sweep.ledger import BOUNDS, EDGES, WORST, Champion, Ledger, Point, cell_key
from conformance.runner.sweep.subject import Judged, Outputs, Subject

BATCH = 2**14
# Of the points that the float64 filter cannot tell from a batch's worst, this many get the exact oracle.
FINALISTS = 16
# The most that the filter's error in ULP can be off by.
_BLUR = 1.5 * FILTER_ULP


@dataclass
class _Entries:
    numbers: Array
    outputs: Outputs
    weights: Array  # how many points each stands for; 0 if the screen has counted it

    def __getitem__(self, index: Array | slice) -> "_Entries":
        return _Entries(self.numbers[index], select(self.outputs, index), self.weights[index])

    def point(self, at: int) -> Point:
        return int(self.numbers[at]), tuple(
            "" if got is None else got[at : at + 1].tobytes().hex() for got in self.outputs
        )


def select(outputs: Outputs, index: Array | slice) -> Outputs:
    return [None if got is None else got[index] for got in outputs]


def _joined(parts: Sequence[_Entries]) -> _Entries:
    columns = zip(*(part.outputs for part in parts), strict=True)
    return _Entries(
        np.concatenate([part.numbers for part in parts]),
        [None if column[0] is None else np.concatenate(column) for column in columns],
        np.concatenate([part.weights for part in parts]),
    )


class Docket:
    """The arrays that it is given must be its own."""

    def __init__(self, subject: Subject, domain: Domain) -> None:
        self.subject, self.domain, self.ledger = subject, domain, Ledger()
        self._single: list[_Entries] = []
        self._runs: list[_Entries] = []
        self._steps: list[_Entries] = []
        self._waiting = 0

    def add(self, numbers: Array, outputs: Outputs, *, counted: bool = False) -> None:
        """Points that are already `counted` are only candidates for a place in the result."""
        self._queue(self._single, _Entries(numbers, outputs, np.full(len(numbers), int(not counted))))

    def add_run(self, first: int, last: int, got: Array) -> None:
        """Points with the one result `got`, whose verdict cannot change and change back between the ends."""
        self._queue(self._runs, _Entries(np.array([first, last]), [np.repeat(got, 2)], np.zeros(2, int)))

    def add_steps(self, numbers: Array, before: Array, got: Array) -> None:
        """Points whose result is on the wrong side of the one before, perhaps by too much."""
        pairs = np.stack([numbers - 1, numbers], axis=1).ravel()
        self._queue(self._steps, _Entries(pairs, [np.stack([before, got], axis=1).ravel()], np.ones(len(pairs), int)))

    def cell(self, number: int) -> str:
        """The cell of the grid that a point of one argument lies in."""
        (x,) = self.domain.at(np.array([number]))
        axis = Axis(self.subject.case.op.argument_names[0], x.astype(np.float64))
        return cell_name([axis.name], axis.cells(np.array([0])).tolist())

    def _queue(self, queue: list[_Entries], entries: _Entries) -> None:
        if len(entries.numbers):
            queue.append(entries)
            self._waiting += len(entries.numbers)
        if self._waiting >= BATCH:
            self.settle()

    def settle(self) -> None:
        self._single += self._split_runs()
        for queue, record in ((self._single, self._record), (self._steps, self._record_steps)):
            if queue:
                entries = _joined(queue)
                for start in range(0, len(entries.numbers), 2 * BATCH):
                    record(entries[start : start + 2 * BATCH])
        self._single, self._runs, self._steps, self._waiting = [], [], [], 0

    def _judge(self, entries: _Entries) -> tuple[list[Array], list[Judged | None]]:
        args = self.domain.at(entries.numbers)
        judged = self.subject.judge(args, entries.outputs)
        for output, each in enumerate(judged):
            if each is not None:
                error = each.scores.error
                near = np.searchsorted(EDGES, error - _BLUR) != np.searchsorted(EDGES, error + _BLUR)
                self._refine(output, each, args, entries, np.flatnonzero((near | each.unit_in_doubt) & _measured(each)))
        return args, judged

    def _refine(self, output: int, judged: Judged, args: list[Array], entries: _Entries, index: Array) -> None:
        if index.size and (got := entries.outputs[output]) is not None:
            finer = self.subject.finest_error(output, take(args, index), got[index])
            judged.scores.error[index] = np.where(np.isnan(finer), judged.scores.error[index], finer)

    def _split_runs(self) -> Iterator[_Entries]:
        """The ends of runs that fare alike, the first standing for all but the last. Others are halved."""
        runs = _joined(self._runs) if self._runs else None
        while runs is not None and len(runs.numbers):
            args, judged = self._judge(runs)
            assert judged[0] is not None
            scores, breached = judged[0].scores, np.zeros(len(runs.numbers), bool)
            for index in self.subject.breaches(args, runs.outputs, judged):
                breached[index] = True
            fate = np.array([scores.judged, scores.kind, scores.severity * scores.failing, _bins(judged[0]), breached])
            first, last = runs.numbers[::2], runs.numbers[1::2]
            alike = (fate[:, ::2] == fate[:, 1::2]).all(axis=0) | (last - first < 2)
            runs.weights = np.stack([last - first, np.ones_like(last)], axis=1).ravel()
            yield runs[np.repeat(alike, 2)]
            middle = (first + last) // 2
            runs = runs[np.repeat(np.flatnonzero(~alike) * 2, 4)]
            runs.numbers = np.stack([first, middle, middle + 1, last], axis=1)[~alike].ravel()

    def _record(self, entries: _Entries) -> None:
        entries = entries[np.argsort(entries.numbers, kind="stable")]
        args, judged = self._judge(entries)
        ledger, weights = self.ledger, entries.weights
        for output, each in enumerate(judged):
            count = int(weights[each.scores.judged].sum()) if each else 0
            ledger.points += count
            ledger.not_judged += int(weights.sum()) - count
            if each is None:
                continue
            shown = each.scores.judged & (each.scores.kind != KIND["flush"])
            for position, count in enumerate(np.bincount(_bins(each)[shown], weights[shown]).tolist()):
                ledger.histogram[position] += int(count)
            self._find_worst(output, each, args, entries)
            self._record_failing(each, each.scores.kind, np.flatnonzero(each.scores.failing), entries)
            if self.domain.arity == 1:
                self._keep_for_the_plot(each, np.flatnonzero(shown), entries)
        if judged[0] is not None:
            for index in self.subject.breaches(args, entries.outputs, judged):
                self._record_failing(judged[0], np.full(len(weights), KIND["property"]), index, entries)

    def _record_steps(self, entries: _Entries) -> None:
        is_second = np.unique(entries.numbers[1::2])
        entries = entries[np.unique(entries.numbers, return_index=True)[1]]
        assert entries.outputs[0] is not None
        index = self.subject.falls(self.domain.at(entries.numbers), entries.outputs[0])
        if (index := index[np.isin(entries.numbers[index], is_second)]).size:
            judged = self._judge(entries)[1][0]
            assert judged is not None
            kinds = np.full(len(entries.numbers), KIND["property"])
            self._record_failing(judged, kinds, index, entries, with_the_one_before=True)

    def _find_worst(self, output: int, judged: Judged, args: list[Array], entries: _Entries) -> None:
        error, index = judged.scores.error, np.flatnonzero(_measured(judged))
        if not index.size:
            return
        champion = self.ledger.champions.get(WORST)
        to_beat = max(float(error[index].max()), champion.score[0] if champion else 0.0)
        index = index[error[index] >= to_beat - 2 * _BLUR]
        if index.size > FINALISTS:
            # Errors that small, or that alike, grow towards one end if at all.
            index = np.unique([index[0], *index[np.argsort(-error[index], kind="stable")[:FINALISTS]], index[-1]])
        self._refine(output, judged, args, entries, index)
        for at in index.tolist():
            self.ledger.enter(WORST, Champion((float(error[at]), -output), (entries.point(at),)))

    def _record_failing(
        self,
        judged: Judged,
        kinds: Array,
        index: Array,
        entries: _Entries,
        *,
        with_the_one_before: bool = False,
    ) -> None:
        """Counts them by kind and cell, and keeps each one that a finding's figures could come from."""
        if not index.size:
            return
        scores, axes, excess = judged.scores, judged.axes, _excess(judged)
        places = (kinds[index].astype(np.int64), *(axis.cells(index) for axis in axes))
        shape = (len(KINDS) + 1, *[NAN + 1] * len(axes))
        codes = np.ravel_multi_index(places, shape)
        for code in np.flatnonzero(np.bincount(codes)):
            kind, *place = map(int, np.unravel_index(code, shape))
            key = cell_key(judged.wrt, KINDS[kind - 1], cell_name([axis.name for axis in axes], place))
            members = index[codes == code]
            self.ledger.count_failing(key, int(entries.weights[members].sum()))
            severity = int(scores.severity[members].max())
            contests = {"error": scores.error[members], "excess": excess[members]}
            contests["witness"] = np.where(scores.severity[members] == severity, excess[members], -1.0)
            contests |= _span_contests(axes, members)
            for name, values in contests.items():
                at = int(members[best := np.argmax(values)])
                score = (severity * (name == "witness"), float(values[best]))
                points = (entries.point(at), entries.point(at - 1)) if with_the_one_before else (entries.point(at),)
                self.ledger.enter(f"{key} {name}", Champion(score, points))

    def _keep_for_the_plot(self, judged: Judged, index: Array, entries: _Entries) -> None:
        """The worst point of each binade."""
        per_band = BINADE if self.domain.is_float32 else max(len(self.domain) // 128, 1)
        bands, excess = entries.numbers[index] // per_band, _excess(judged)
        for members in np.split(index, np.flatnonzero(np.diff(bands)) + 1) if index.size else ():
            at = int(members[np.argmax(excess[members])])
            key = f"plot {entries.numbers[at] // per_band}"
            self.ledger.enter(key, Champion((float(excess[at]),), (entries.point(at),)))


def _measured(judged: Judged) -> Array:
    """The points that `max_ulp` is taken over."""
    scores = judged.scores
    return np.asarray(scores.judged & np.isfinite(scores.distance) & (scores.kind != KIND["flush"]))


def _bins(judged: Judged) -> Array:
    beyond = np.minimum(1 + np.searchsorted(EDGES, judged.scores.error), len(BOUNDS) - 1)
    return np.where(judged.rounded, 0, beyond)


def _excess(judged: Judged) -> Array:
    return np.asarray(np.fmin(judged.scores.error / np.fmax(judged.scores.budget, CORRECTLY_ROUNDED), ERROR_CAP))


def _span_contests(axes: Sequence[Axis], members: Array) -> dict[str, Array]:
    values = {axis.name: np.nan_to_num(axis.values[members]) for axis in axes}
    return {f"{end} {name}": sign * v for name, v in values.items() for end, sign in (("least", -1), ("most", 1))}
