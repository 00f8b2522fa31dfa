"""What a checkpoint of format 1 holds of a case under way, and how that becomes a tally."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np

from conformance.families.case import Case
from conformance.files import Record
from conformance.formats import Array
from conformance.judge.regions import ANYWHERE
from conformance.judge.scored import Point, values_at
from conformance.judge.tally import NO_REFERENCE, Tally
from conformance.results import Finding, Status
from conformance.runner.executor import Executor, recording_errors
from conformance.sweep.domain import Domain
from conformance.sweep.exact_queue import ExactQueue
from conformance.sweep.open_backends import backends_for

# A point's number, and the bytes of each value that the backend gave there, in hexadecimal.
SavedPoint = tuple[int, tuple[str, ...]]


class Ledger(Record, kw_only=True):
    points: int
    not_judged: int
    histogram: list[int]
    failing: dict[str, int]  # by "derivative kind cell"
    # The points that a result has to show, each with its rank. One that is out of order comes with the one before.
    champions: dict[str, tuple[list[float], list[SavedPoint]]]
    broken_calls: list[Finding]
    strikes: int
    missing: str
    ended: tuple[Status, str] | None


@dataclass(frozen=True)
class Migration:
    """A worker's task. The saved points are judged again, and the counts are taken over."""

    case: Case
    domain: Domain
    ledger: Ledger

    def __call__(self, executor: Executor) -> Iterator[Tally]:
        (opened,), ledger = backends_for([self.case.target], executor.settings), self.ledger
        queue = ExactQueue(opened.subject(self.case), self.domain)
        tally, dtype = queue.tally, queue.subject.fmt.dtype
        with recording_errors([tally]):
            for _, ((number, saved), *before) in ledger.champions.values():
                results = [np.frombuffer(bytearray.fromhex(text), dtype) if text else None for text in saved]
                queue.add(np.array([number]), results, counted=True)
                for _, (text,) in before:
                    queue.add_steps(
                        np.array([number]), np.frombuffer(bytes.fromhex(text), dtype), cast(Array, results[0])
                    )
            queue.settle()
        for cell, found in tally.failures():
            found.count = ledger.failing.get(f"{','.join(map(str, cell.wrt))} {found.kind} {cell.name}", found.count)
        for call in ledger.broken_calls:
            witness = Point(values=values_at([*map(self.domain.fmt.decode, call.inputs)], 0), message=call.message)
            cause = call.message if call.kind == "dtype" else f"{call.kind} {call.message.partition(':')[0]}"
            for _ in range(call.count):
                tally.fail_call(call.kind, ANYWHERE, witness, cause=cause if call.kind != "mutation" else "")
        tally.points, tally.missing, tally.histogram = ledger.points, ledger.missing, dict(enumerate(ledger.histogram))
        tally.leave_out(ledger.not_judged, NO_REFERENCE)
        yield tally
