"""A whole sweep: deals out chunks, folds their tallies in order, and keeps a checkpoint."""

import copy
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

from conformance.backends.protocol import Target
from conformance.errors import UsageError
from conformance.families.case import Case
from conformance.files import require_ours
from conformance.isolation.pool import Task, WorkerDied
from conformance.judge.baselines.coverage import UNEXCUSED, fail_unjudged
from conformance.judge.tally import Tally
from conformance.results import Result, Run
from conformance.runner.executor import Executor, blank_result
from conformance.runner.session import Session
from conformance.sweep import checkpoint
from conformance.sweep.checkpoint import Checkpoint, Progress, target_name
from conformance.sweep.chunk import Chunk, is_given_up
from conformance.sweep.conclusion import Conclusion
from conformance.sweep.conditions import terms_of
from conformance.sweep.domain import Domain, domain_of
from conformance.sweep.format1_ledger import Migration
from conformance.sweep.open_backends import MAX_OPEN_BACKENDS, backends_for
from conformance.sweep.provenance import Provenance, code_digest, digest
from conformance.sweep.subject import sweepable
from conformance.sweep.upgrade import carry_over

SAVE_SECONDS = 1.0

AnyTask = TypeVar("AnyTask", Chunk, Conclusion, Migration)


class Workers(Protocol):
    """A `Pool`, or a `Cluster`."""

    def run(self, tasks: Iterable[Task[Any]]) -> Iterator[tuple[Task[Any], Any]]: ...


@dataclass(frozen=True)
class CaseGroup:
    """Cases that differ in their target alone."""

    cases: tuple[Case, ...]
    domain: Domain


@dataclass(frozen=True)
class Identify:
    target: Target

    def __call__(self, executor: Executor) -> Iterator[Provenance]:
        yield backends_for([self.target], executor.settings)[0].provenance


def choose(cases: Sequence[Case], *, dtypes_named: bool) -> list[Case]:
    """Those that can be swept: by default, in float32 for one argument and 16-bit floats for two."""

    def usual(case: Case) -> bool:
        return case.fmt.name in (("float32",) if len(case.op.argument_names) == 1 else ("float16", "bfloat16"))

    chosen = [case for case in cases if sweepable(case) and (dtypes_named or usual(case))]
    if not chosen:
        raise UsageError(
            f"{cases[0].op.name} cannot be swept in {cases[0].fmt.name}: "
            "a sweep takes an elementwise op or astype, with one argument in float32, "
            "or one or two in a dtype of 16 bits or fewer; use `conformance run`"
        )
    return chosen


class Sweep:
    def __init__(self, cases: Sequence[Case], ends: tuple[str, str] | None, session: Session, out: Path) -> None:
        self.cases, self.session, self.path = cases, session, out / checkpoint.NAME
        require_ours(out / checkpoint.OLD_NAME, checkpoint.is_checkpoint)
        self.groups = _groups(cases, ends)
        settings = {
            checkpoint.CODE: code_digest(),
            "the selection": digest(*(f"{case.id} {case.target}".encode() for case in cases)),
            "the case tables": digest(*{repr(case.op).encode(): 0 for case in cases}),
            "the range": digest(*(repr(group.domain.ends).encode() for group in self.groups)),
            "the budgets": digest(repr(session.settings.profile).encode()),
            "--oracle": str(session.settings.mpmath_only),
            "--timeout": str(session.settings.timeout),
        }
        terms = {
            case.id: terms_of(case, group.domain.ends, session.settings)
            for group in self.groups
            for case in group.cases
        }
        self.state, self._older = Checkpoint(settings=settings, terms=terms), checkpoint.load(self.path, settings)
        if self._older and self._older.settings == settings:
            self.state, self._older = self._older, None
        self._resumed = set(self.state.provenance)
        self._save_at = 0.0

    @property
    def total(self) -> int:
        return sum(len(group.domain) * len(group.cases) for group in self.groups)

    @property
    def done(self) -> int:
        return sum(self._reached(case, group) - group.domain.start for group in self.groups for case in group.cases)

    def _reached(self, case: Case, group: CaseGroup) -> int:
        if case.id in self.state.results:
            return group.domain.stop
        return self.state.progress.reached if case.id in self.state.progress.tallies else group.domain.start

    def _unfinished(self) -> list[CaseGroup]:
        """First the cases under way, since a checkpoint holds the progress of one group."""
        under_way, waiting = [], []
        for group in self.groups:
            left = [case for case in group.cases if case.id not in self.state.results]
            begun = tuple(case for case in left if case.id in self.state.progress.tallies)
            under_way.append(CaseGroup(begun, group.domain))
            waiting.append(CaseGroup(tuple(case for case in left if case not in begun), group.domain))
        return [group for group in (*under_way, *waiting) if group.cases]

    def resume(self, workers: Workers) -> list[str]:
        """Compares the checkpoint with the backends as they are now. Gives notes on what is swept again."""
        names = self._older.provenance if self._older else self._resumed
        targets = {case.target for case in self.cases if target_name(case.target) in names}
        found = {}
        for task, item in workers.run(map(Identify, sorted(targets, key=target_name))):
            assert isinstance(task, Identify)
            if isinstance(item, WorkerDied):
                raise UsageError(str(item))
            self._admit(task.target, item)
            found[task.target] = item
        self._resumed.clear()
        if self._older is None:
            return []
        again = carry_over(self._older, self.state, self.cases, self.session.settings.profile, found)
        self._migrate(workers)
        kept = {*self.state.results, *self.state.progress.tallies}
        notes = [f"{self.path} is of another release; {len(kept)} of its cases still hold and are kept"]
        notes += [f"swept again, as {reason}: {_listed(names)}" for reason, names in again.items()]
        if not kept.issuperset([*self._older.results, *self._older.progress.cases]):
            self.path.replace(aside := self.path.with_name(checkpoint.OLD_NAME))
            notes.append(f"the whole of it stays in {aside} until this sweep ends")
        self._older = None
        self.state.save(self.path)
        return notes

    def _migrate(self, workers: Workers) -> None:
        progress = self.state.progress
        cases = ((case, group.domain) for group in self.groups for case in group.cases if case.id in progress.ledgers)
        tasks = (Migration(case, domain, progress.ledgers[case.id]) for case, domain in cases)
        for task, item in _with_second_tries(workers, tasks):
            if not isinstance(item, WorkerDied) and not item.ended:
                progress.tallies[task.case.id] = item
        progress.ledgers = {}

    def run(self, workers: Workers, advance: Callable[[int, str], None] = lambda amount, doing: None) -> Run:
        """Ctrl-C gives the finished cases, marked incomplete, and keeps the checkpoint."""
        complete = False
        try:
            done = self.done
            for note in self.resume(workers):
                print(note, file=sys.stderr)
            advance(self.done - done, "")
            for group in self._unfinished():
                self._sweep(group, workers, advance)
                self._conclude(group, workers)
            complete = True
        except KeyboardInterrupt:
            if self._older is None:
                self.state.save(self.path)
        return self._finish(complete=complete)

    def forget(self) -> None:
        """Once the results are on disk."""
        self.path.unlink(missing_ok=True)
        self.path.with_name(checkpoint.OLD_NAME).unlink(missing_ok=True)

    def _admit(self, target: Target, found: Provenance) -> None:
        name = target_name(target)
        if found.code != code_digest():
            raise UsageError("a worker runs other code of conformance than this command; install the same release")
        if difference := self.state.provenance.setdefault(name, found).difference(found):
            if name in self._resumed:
                raise checkpoint.refusal(self.path, f"then and now differ in {difference}")
            raise UsageError(f"workers on {name} differ in {difference}, so their results cannot be merged")

    def _sweep(self, group: CaseGroup, workers: Workers, advance: Callable[[int, str], None]) -> None:
        state, domain = self.state, group.domain
        if group.cases[0].id not in state.progress.tallies:
            state.progress = Progress(domain.start, {case.id: Tally() for case in group.cases})
        counted, doing = state.progress.reached, f"{group.cases[0].op.name} {group.cases[0].check}"

        def chunks() -> Iterator[Chunk]:
            for start, stop in domain.cut(self._chunk_size(domain), state.progress.reached):
                cases = tuple(case for case in group.cases if not is_given_up(state.progress.tallies[case.id]))
                if cases and start < stop:
                    yield Chunk(cases, domain, start, stop)

        # Folding in order makes the result that of one worker, also where failed calls end a case early.
        ahead: dict[int, tuple[Chunk, list[Tally]]] = {}
        for chunk, item in _with_second_tries(workers, chunks()):
            if isinstance(item, WorkerDied):
                tallies = [Tally(ended=("error", str(item))) for _ in chunk.cases]
            else:
                for case, (_, provenance) in zip(chunk.cases, item, strict=True):
                    self._admit(case.target, provenance)
                tallies = [tally for tally, _ in item]
            ahead[chunk.start] = chunk, tallies
            counted += chunk.stop - chunk.start
            advance((chunk.stop - chunk.start) * len(group.cases), doing)
            while state.progress.reached in ahead:
                self._fold(*ahead.pop(state.progress.reached))
            self._save_now_and_then()
        advance((domain.stop - counted) * len(group.cases), doing)

    def _chunk_size(self, domain: Domain) -> int:
        if self.session.settings.mpmath_only:
            return 2**13
        if len(domain) < 2**27:
            return 2**22
        # Each chunk costs some milliseconds of exact samples and judging, as much as 2**22 smooth points do.
        return 2**25 if domain.is_float32 and len(domain) >= 2**28 else 2**24

    def _fold(self, chunk: Chunk, later: list[Tally]) -> None:
        tallies = dict(self.state.progress.tallies)
        for case, tally in zip(chunk.cases, later, strict=True):
            if not is_given_up(tallies[case.id]):
                tallies[case.id] = copy.deepcopy(tallies[case.id])
                tallies[case.id].absorb(tally)
        # One assignment, so that Ctrl-C cannot come between the counts and the place.
        self.state.progress = Progress(chunk.stop, tallies)

    def _conclude(self, group: CaseGroup, workers: Workers) -> None:
        tallies = self.state.progress.tallies
        conclusions = (Conclusion(case, group.domain, tallies[case.id]) for case in group.cases)
        for task, item in _with_second_tries(workers, conclusions):
            if isinstance(item, WorkerDied):
                result = blank_result(task.case, "error", str(item))
            else:
                result, provenance = item
                self._admit(task.case.target, provenance)
            self.state.results[task.case.id] = result
        self.state.progress = Progress()
        self._save_now_and_then()

    def _save_now_and_then(self) -> None:
        if (now := time.monotonic()) >= self._save_at:
            self.state.save(self.path)
            self._save_at = now + max(SAVE_SECONDS, 20 * (time.monotonic() - now))

    def _finish(self, *, complete: bool) -> Run:
        session, provenance = self.session, self.state.provenance
        if provenance:
            # The machine that matters is the workers'.
            session.environment = copy.deepcopy(provenance[min(provenance)].environment)
        for case in self.cases:
            result: Result | None = self.state.results.get(case.id)
            if result is not None:
                found = provenance.get(target_name(case.target))
                session.add(result, found.backend if found else None)
                if case.target.impl and result.status in ("known", "unreviewed") and not result.exhaustive:
                    fail_unjudged(result, "so many calls failed that the sweep ended early", UNEXCUSED)
        # A sweep tries one layout, so it cannot tell which of a baseline's entries are stale.
        run = session.finish([case.id for case in self.cases], complete=complete, partial_inputs=True)
        run.quick = False
        return run


def _with_second_tries(workers: Workers, tasks: Iterator[AnyTask]) -> Iterator[tuple[AnyTask, Any]]:
    """Hours of work are not given up because one worker was killed."""
    waiting: list[Any] = []
    tried_twice: list[Any] = []

    def in_order() -> Iterator[AnyTask]:
        while task := waiting.pop() if waiting else next(tasks, None):
            yield task

    while True:
        for task, item in workers.run(in_order()):
            if isinstance(item, WorkerDied) and task not in tried_twice:
                waiting.append(task)
                tried_twice.append(task)
            else:
                yield cast(AnyTask, task), item
        if not waiting:
            return


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")


def _groups(cases: Sequence[Case], ends: tuple[str, str] | None) -> list[CaseGroup]:
    targets = list(dict.fromkeys(case.target for case in cases))
    found: dict[tuple[int, str, str, str, str], list[Case]] = {}
    for case in cases:
        team = targets.index(case.target) // MAX_OPEN_BACKENDS
        found.setdefault((team, case.op.name, case.fmt.name, case.check, repr(case.params)), []).append(case)
    return [
        CaseGroup(tuple(members), domain_of(members[0].fmt, len(members[0].op.argument_names), ends))
        for members in found.values()
    ]
