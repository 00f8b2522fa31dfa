"""A search of many cases within one limit of time."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from conformance.errors import OracleError, UsageError
from conformance.results import TOGETHER, BackendInfo, Result, Run, Scalar
from conformance.runner.case import Case
from conformance.runner.executor import Executor, blank_result
from conformance.runner.pool import Pool, WorkerDied
from conformance.runner.search_file import Found
from conformance.runner.session import Session


@dataclass
class Catch:
    """What the search of one case brings back."""

    result: Result
    info: BackendInfo | None = None
    worst_inputs: list[Scalar] = field(default_factory=list)  # where the result's `max_ulp` is
    found: list[Found] = field(default_factory=list)
    unhunted_seconds: float = 0.0  # taken by the start and by a run's trials


@dataclass(frozen=True)
class Search:
    """The task for one case. Its time starts once it has been through the trials of a run."""

    case: Case
    seconds: float

    def __call__(self, executor: Executor) -> Iterator[Catch]:
        began, backend = time.monotonic(), executor.backend(self.case.target)
        # Imported while the backend starts, and only in workers.
        from conformance.runner.search_hunt import Hunt

        case = self.case
        hunt = Hunt(case, executor.bench(case.target), self.seconds)
        result = executor.run(case, hunt.trials())
        info = backend.info
        catch = Catch(result, info, unhunted_seconds=max(time.monotonic() - began - hunt.seconds_spent, 0.0))

        def save(inputs: list[Scalar], what: str) -> None:
            note = f"{what}; {case.check} on {info.impl or case.target.backend}"
            # A replay puts its inputs in one call, which one that is too slow would hang.
            if len(hunt.space.admitted(hunt.space.decode([inputs]))):
                catch.found.append(Found(op=case.op.name, dtype=case.fmt.name, inputs=inputs, note=note))

        for finding in catch.result.findings:
            if finding.tolerated or not finding.inputs or finding.kind in TOGETHER:
                continue
            save(finding.inputs, f"worst failure ({finding.kind})")
            if finding.error is None or finding.layout not in (None, "vector"):
                continue
            try:
                with np.errstate(all="ignore"):
                    row = hunt.simplest(finding)
            except OracleError as error:
                yield Catch(blank_result(case, "error", str(error)), info)
                return
            if hunt.space.encode(row) != finding.inputs:
                finding.message = f"the simplest input found that fails so: {hunt.space.describe(row)}"
                save(hunt.space.encode(row), f"simplest failure ({finding.kind})")
        if hunt.worst and hunt.worst.height == catch.result.max_ulp:
            catch.worst_inputs = hunt.space.encode(hunt.worst.row)
            save(catch.worst_inputs, f"largest error ({hunt.worst.height:.4g} ULP)")
        yield catch


def searchable(cases: Sequence[Case]) -> list[Case]:
    chosen = [case for case in cases if case.op.family == "elementwise" and case.fmt.inexact]
    if not chosen:
        raise UsageError("a search needs an elementwise op and a float or complex dtype; `run` checks the others")
    return chosen


def search_cases(
    cases: Sequence[Case], session: Session, seconds: float, jobs: int, on_result: Callable[[Result], None]
) -> tuple[Run, list[Catch]]:
    """Each case gets an even share of the time that is left to hunt. Ctrl-C gives the cases that have ended."""
    deadline = time.monotonic() + seconds

    def tasks() -> Iterator[Search]:
        for done, case in enumerate(cases):
            rounds = -(-(len(cases) - done) // jobs)
            yield Search(case, max(deadline - time.monotonic(), 0.0) / rounds)

    catches: dict[str, Catch] = {}
    complete = True
    try:
        with Pool(session.settings, jobs) as pool:
            for task, item in pool.run(tasks()):
                assert isinstance(task, Search)
                if isinstance(item, WorkerDied):
                    item = Catch(blank_result(task.case, "error", f"a worker of ours died: {item}"))
                catches[task.case.id] = item
                deadline += item.unhunted_seconds / min(jobs, len(cases))
                on_result(session.add(item.result, item.info))
    except KeyboardInterrupt:
        complete = False
    order = [case.id for case in cases]
    run = session.finish(order, complete=complete, partial_inputs=True)
    return run, [catches[name] for name in order if name in catches]
