"""Makes a result of a sweep's tally."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
from msgspec import structs

from conformance.families import elementwise
from conformance.families.case import Case, Witness
from conformance.judge.plots import curve
from conformance.judge.scored import Point
from conformance.judge.tally import Tally
from conformance.results import TOGETHER, Exhaustive, Finding, Result
from conformance.runner.executor import Executor, blank_result, recording_errors, result_of
from conformance.sweep.chunk import failed_calls
from conformance.sweep.domain import Domain
from conformance.sweep.histogram import BOUNDS
from conformance.sweep.open_backends import OpenBackend, backends_for
from conformance.sweep.provenance import Provenance
from conformance.sweep.subject import Subject


@dataclass(frozen=True)
class Conclusion:
    """A worker's task, since explaining a finding needs the backend."""

    case: Case
    domain: Domain
    tally: Tally

    def __call__(self, executor: Executor) -> Iterator[tuple[Result, Provenance]]:
        (opened,), tally, result = backends_for([self.case.target], executor.settings), self.tally, None
        with recording_errors([tally]):
            result = self._result(opened) if tally.ended is None else None
        yield result or blank_result(self.case, *(tally.ended or ("error", ""))), opened.provenance

    def _result(self, opened: OpenBackend) -> Result:
        tally, subject, sampled = self.tally, opened.subject(self.case), self._sampled(opened.executor)
        findings = opened.executor.findings(self.case, tally, partial(self._explain, subject))
        result = result_of(self.case, tally, findings + [f for f in sampled.findings if f.kind in TOGETHER])
        if result.status == "unsupported":
            return result
        result.not_judged = len(self.domain) * len(subject.wrts) - tally.points
        result.resolution, result.result_dtype = sampled.resolution, subject.fmt.name
        result.conventions = sampled.conventions | tally.conventions | subject.conventions
        if tally.marks:
            witnesses = (
                found.witness for _, found in tally.failures() if found.kind != "flush" and found.witness.error
            )
            points = [mark[1:] for mark in tally.marks.values()]
            points += [(float(p.arrays()[0][0]), p.error or 0, p.budget or 0) for p in witnesses]
            x, error, budget = np.array(sorted(point for point in points if math.isfinite(point[0]))).T
            result.plot = curve(result.arguments[0], x, error, budget, subject.fmt)
        worst_inputs = []
        if tally.worst:
            *columns, got = tally.worst.arrays()
            args = columns[: self.domain.arity]
            worst_inputs = [self.domain.fmt.encode(x[0]) for x in args]
            finest = float(subject.finest_errors(tally.worst.output, args, got, mpmath=True)[0])
            result.max_ulp = result.max_ulp if math.isnan(finest) else finest
        if failed_calls(tally) and tally.not_judged < result.not_judged:
            result.reason = "not exhaustive: calls failed"
        else:
            result.exhaustive = Exhaustive(
                inputs=len(self.domain),
                range=self.domain.ends,
                worst_inputs=worst_inputs,
                correctly_rounded=tally.histogram.get(0, 0),
                histogram=[(bound, tally.histogram.get(at, 0)) for at, bound in enumerate(BOUNDS)],
            )
        return result

    def _explain(self, subject: Subject, finding: Finding, point: Point) -> Witness:
        """As a run would that had this point alone."""
        if not point.values:
            return Witness()
        trial = subject.trial(point.arrays()[: self.domain.arity], final=True)
        return trial.explain(finding, structs.replace(point, index=0))

    def _sampled(self, executor: Executor) -> Result:
        """A screen scores few of its points, so the tests of many together take a run's points in the range."""
        case = self.case
        if case.op.family != "elementwise" or case.fmt.kind != "float" or failed_calls(self.tally):
            return blank_result(case, "unsupported")
        low, high = map(float.fromhex, self.domain.ends or ("-inf", "inf"))
        return executor.run(case, islice(elementwise.trials(case, executor.context(case.target), (low, high)), 1))
