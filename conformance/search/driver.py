"""A search of many cases within one limit of time."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from conformance.errors import OracleError, UsageError
from conformance.families.case import Case
from conformance.isolation.pool import Pool, WorkerDied
from conformance.results import TOGETHER, BackendInfo, Result, Run, Scalar
from conformance.runner.executor import Executor, blank_result, executors
from conformance.runner.replay_file import Found
from conformance.runner.session import Session


@dataclass
class SearchOutcome:
    """What the search of one case brings back."""

    result: Result
    info: BackendInfo | None = None
    worst_inputs: list[Scalar] = field(default_factory=list)  # where the result's `max_ulp` is
    found: list[Found] = field(default_factory=list)
    fixed_seconds: float = 0.0  # taken by the start and by a run's trials


@dataclass(frozen=True)
class Search:
    """The task for one case. Its time starts once it has been through the trials of a run."""

    case: Case
    seconds: float

    def __call__(self, executor: Executor) -> Iterator[SearchOutcome]:
        began, backend = time.monotonic(), executor.backend(self.case.target)
        # Imported while the backend starts, and only in workers.
        from conformance.search.climb import Climber

        case = self.case
        climber = Climber(case, executor.context(case.target), self.seconds)
        result = executor.attempt(case, climber.make_calls)
        info = backend.info
        outcome = SearchOutcome(result, info, fixed_seconds=max(time.monotonic() - began - climber.seconds_spent, 0.0))

        def save(inputs: list[Scalar], what: str) -> None:
            note = f"{what}; {case.check} on {info.impl or case.target.backend}"
            # A replay puts its inputs in one call, which one that is too slow would hang.
            if len(climber.space.admitted(climber.space.decode([inputs]))):
                outcome.found.append(Found(op=case.op.name, dtype=case.fmt.name, inputs=inputs, note=note))

        for finding in outcome.result.findings:
            if finding.tolerated or not finding.inputs or finding.kind in TOGETHER:
                continue
            save(finding.inputs, f"worst failure ({finding.kind})")
            if finding.error is None or finding.layout not in (None, "vector"):
                continue
            try:
                with np.errstate(all="ignore"):
                    row = climber.simplest(finding)
            except OracleError as error:
                yield SearchOutcome(blank_result(case, "error", str(error)), info)
                return
            if climber.space.encode(row) != finding.inputs:
                finding.message = f"the simplest input found that fails so: {climber.space.describe(row)}"
                if finding.mildest:
                    finding.mildest.message = finding.message
                save(climber.space.encode(row), f"simplest failure ({finding.kind})")
        if result.max_ulp and (worst := climber.worst) is not None:
            outcome.worst_inputs = climber.space.encode(worst)
            save(outcome.worst_inputs, f"largest error ({result.max_ulp:.4g} ULP)")
        yield outcome


def searchable(cases: Sequence[Case]) -> list[Case]:
    chosen = [case for case in cases if case.op.family == "elementwise" and case.fmt.inexact]
    if not chosen:
        raise UsageError("a search needs an elementwise op and a float or complex dtype; `run` checks the others")
    return chosen


def search_cases(
    cases: Sequence[Case], session: Session, seconds: float, jobs: int, on_result: Callable[[Result], None]
) -> tuple[Run, list[SearchOutcome]]:
    """Each case gets an even share of the time that is left to search. Ctrl-C gives the cases that have ended."""
    deadline = time.monotonic() + seconds

    def tasks() -> Iterator[Search]:
        for done, case in enumerate(cases):
            rounds = -(-(len(cases) - done) // jobs)
            yield Search(case, max(deadline - time.monotonic(), 0.0) / rounds)

    outcomes: dict[str, SearchOutcome] = {}
    complete = True
    try:
        with Pool(executors(session.settings), jobs) as pool:
            for task, item in pool.run(tasks()):
                assert isinstance(task, Search)
                if isinstance(item, WorkerDied):
                    item = SearchOutcome(blank_result(task.case, "error", str(item)))
                outcomes[task.case.id] = item
                deadline += item.fixed_seconds / min(jobs, len(cases))
                on_result(session.add(item.result, item.info))
    except KeyboardInterrupt:
        complete = False
    order = [case.id for case in cases]
    run = session.finish(order, complete=complete, partial_inputs=True)
    return run, [outcomes[name] for name in order if name in outcomes]
