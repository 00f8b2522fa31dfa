"""A ledger's result: its few points are judged as one trial of a run, and given their true counts."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from conformance.backends.protocol import NoGradient
from conformance.formats import Array
from conformance.judge.tally import Tally
from conformance.results import TOGETHER, Exhaustive, Result
from conformance.runner.case import Case
from conformance.runner.executor import Executor, blank_result
from conformance.runner.families import elementwise
from conformance.runner.sweep.chunk import recording_errors
from conformance.runner.sweep.domain import Domain
from conformance.runner.sweep.ledger import BOUNDS, WORST, Ledger, Point, cell_key
from conformance.runner.sweep.provenance import Provenance
from conformance.runner.sweep.station import Station, stations
from conformance.runner.sweep.subject import Subject


@dataclass(frozen=True)
class Verdict:
    """A worker's task, since witnesses need the backend."""

    case: Case
    domain: Domain
    ledger: Ledger

    def __call__(self, executor: Executor) -> Iterator[tuple[Result, Provenance]]:
        (station,), ledger, result = stations([self.case.target], executor.settings), self.ledger, None
        with np.errstate(all="ignore"), recording_errors([ledger]):
            result = self._result(station) if ledger.ended is None else None
        yield result or blank_result(self.case, *(ledger.ended or ("error", ""))), station.provenance

    def _result(self, station: Station) -> Result:
        ledger, subject = self.ledger, station.subject(self.case)
        if not ledger.points and not ledger.broken_calls:
            return blank_result(self.case, "unsupported", ledger.missing or "no input could be judged")
        tally = self._tally(subject)
        findings = station.executor.findings(self.case, tally)
        for finding in findings:
            wrt = tuple(position for position in (finding.wrt, finding.wrt2) if position is not None)
            swept = sum(ledger.failing.get(cell_key(wrt, finding.kind, cell), 0) for cell in finding.cells)
            finding.count = swept or finding.count
        sampled = self._sampled(station)
        findings += [*ledger.broken_calls, *(f for f in sampled.findings if f.kind in TOGETHER)]

        result = blank_result(self.case, "pass" if all(f.tolerated for f in findings) else "fail", ledger.missing)
        result.findings, result.points, result.resolution = findings, ledger.points, sampled.resolution
        result.not_judged = len(self.domain) * len(subject.wrts) - ledger.points
        result.conventions = tally.conventions | subject.conventions
        result.result_dtype, result.arguments = subject.fmt.name, list(self.case.op.argument_names)
        result.plot = tally.plot if self.domain.arity == 1 else None
        result.max_ulp, worst_inputs = self._worst(subject)
        if ledger.broken_calls and ledger.points + ledger.not_judged < result.points + result.not_judged:
            result.reason = "not exhaustive: calls failed"
        else:
            result.exhaustive = Exhaustive(
                inputs=len(self.domain),
                range=self.domain.ends,
                worst_inputs=worst_inputs,
                correctly_rounded=ledger.histogram[0],
                histogram=list(zip(BOUNDS, ledger.histogram, strict=True)),
            )
        return result

    def _sampled(self, station: Station) -> Result:
        """A ledger keeps only the worst points, so the tests of many together take a run's points in the range."""
        case, executor = self.case, station.executor
        if case.op.family != "elementwise" or case.fmt.kind != "float" or self.ledger.broken_calls:
            return blank_result(case, "unsupported")
        low, high = map(float.fromhex, self.domain.ends or ("-inf", "inf"))
        return executor.run(case, islice(elementwise.trials(case, executor.bench(case.target), (low, high)), 1))

    def _tally(self, subject: Subject) -> Tally:
        tally = Tally(subject.bench.settings.profile.tolerate)
        tally.conventions.update(subject.conventions)
        if points := sorted({point for champion in self.ledger.champions.values() for point in champion.points}):
            trial = subject.trial(self.domain.at(np.array([number for number, _ in points])), final=True)
            values = [_values(subject, points, output) for output in range(len(subject.wrts))]
            padded = [v if isinstance(v, NoGradient) else np.resize(v, trial.expect[0][1]) for v in values]
            trial.judge(padded, tally)
        return tally

    def _worst(self, subject: Subject) -> tuple[float | None, list[str | list[str]]]:
        if (champion := self.ledger.champions.get(WORST)) is None:
            return None, []
        output, args = -int(champion.score[1]), self.domain.at(np.array([champion.points[0][0]]))
        got = _values(subject, list(champion.points), output)
        assert not isinstance(got, NoGradient)
        error = float(subject.finest_error(output, args, got, mpmath=True)[0])
        return champion.score[0] if np.isnan(error) else error, [self.domain.fmt.encode(x[0]) for x in args]


def _values(subject: Subject, points: list[Point], output: int) -> Array | NoGradient:
    content = bytearray.fromhex("".join(outputs[output] for _, outputs in points))
    return np.frombuffer(content, subject.fmt.dtype) if content else NoGradient("", refused=True)
