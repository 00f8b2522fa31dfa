"""A baseline: what was judged, and what of it is known to be broken today."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse
from pathlib import Path, PurePosixPath

from msgspec import structs

from conformance.catalog.tables import load_catalog
from conformance.errors import UsageError
from conformance.files import FrozenRecord
from conformance.judge.baselines.entries import BaselineEntry, entries_for, in_order, with_notes_of
from conformance.judge.baselines.regression import BY_SIZE, regression
from conformance.judge.baselines.scopes import covers, in_words, same_points
from conformance.results import CHECKS, REVISION, Check, Result, Run, Scope, params_text

# The first revision whose baselines list what was judged.
LISTS_JUDGED = 2

# The op of a comparison is the reference's name, then this mark, then its identity. Before revision 4 it had none.
MARK = "@"
# In a test suite, the test's name stands for the reference's. Only a test's has this in it.
_OF_A_TEST = "::"

Key = tuple[str, str, str]  # backend, mode, and "op dtype check params"


class Recording(FrozenRecord, kw_only=True, frozen=True):
    version: str = ""
    device: str = "cpu"
    cpu_path: str = ""
    cpu: str = ""
    seed: int = 0
    profile: str = "default"
    checks: tuple[str, ...] = (Check.FORWARD, Check.GRAD, Check.JVP, Check.GRAD2)  # where a file names none
    revision: int = 1  # the oldest that any case was recorded by
    scope: Scope = Scope()

    def with_checks(self, more: Iterable[str]) -> "Recording":
        together = {*self.checks, *more}
        return structs.replace(self, checks=tuple(check for check in CHECKS if check in together))


@dataclass(frozen=True)
class Judged:
    """Of a case that was judged."""

    impl: str = ""  # the user's code, with at most one folder
    refused: tuple[str, ...] = ()  # see `refusals_of`


def refusals_of(result: Result) -> list[str]:
    return [*result.refused, *sorted(set(result.compared.refused_kinds if result.compared else ()))]


def key_of(result: Result) -> Key:
    identity = result.compared.identity if result.compared else ""
    return _key_under(f"{_name_of(result)}{MARK}{identity}" if identity else result.op, result)


def _name_of(result: Result) -> str:
    """A key's words are apart by spaces."""
    return result.subject.replace("%", "%25").replace(" ", "%20") if result.test else result.op


def is_of_a_test(op: str) -> bool:
    return _OF_A_TEST in op and MARK in op


def _key_under(op: str, result: Result) -> Key:
    return result.backend, result.mode, f"{op} {result.dtype} {result.check} {params_text(result.params)}".strip()


def _op_of(key: Key) -> str:
    return key[2].partition(" ")[0]


def impl_name(impl: str) -> str:
    return "/".join(PurePosixPath(impl.replace("\\", "/")).parts[-2:]).lstrip("/")


def _likeness(one: str, other: str) -> int:
    """How well two names of modules agree from their ends, as files or as imports. 0 if they name different ones."""
    ours, theirs = (re.split("[./]", name.removesuffix(".py"))[::-1] for name in (one, other))
    shared = min(len(ours), len(theirs))
    return shared + (ours == theirs) if ours[:shared] == theirs[:shared] else 0


@dataclass
class Baseline:
    recorded: dict[str, Recording] = field(default_factory=dict)
    entries: dict[Key, list[BaselineEntry]] = field(default_factory=dict)
    base: "tuple[Path, Baseline] | None" = None
    judged: dict[Key, Judged] = field(default_factory=dict)
    revision: int = REVISION  # of the backends that have no recording
    over_known_faults: str = ""  # its `extends`, if that names a file of the libraries' known faults
    comments: list[str] = field(default_factory=list)  # that people wrote in its file

    def _keys(self) -> set[Key]:
        return {*self.entries, *self.judged, *(self.base[1]._keys() if self.base else ())}

    def key_for(self, result: Result) -> Key:
        """A comparison is also found under the name that its file had before, or with no identity.

        A test that is not listed has the entries of its reference, and never those of another test.
        """
        key = key_of(result)
        if result.compared and result.compared.identity and key not in (listed := self._keys()):
            ops = {_op_of(other) for other in listed}
            if result.test and _op_of(key) in ops:
                return key
            identity = MARK + result.compared.identity
            renamed = sorted(op for op in ops if op.endswith(identity) and not is_of_a_test(op))
            return next((other for op in (*renamed, result.op) if (other := _key_under(op, result)) in listed), key)
        return key

    @property
    def lists_tests(self) -> bool:
        return any(is_of_a_test(_op_of(key)) for key in self._keys())

    def lacks_the_test_of(self, result: Result) -> bool:
        ops = {_op_of(key) for key in self._keys()} if result.test else set()
        return any(map(is_of_a_test, ops)) and _op_of(self.key_for(result)) not in ops

    def _shares_entries(self, result: Result) -> bool:
        """A test that goes by the entries of its reference cannot speak for the others that do."""
        return bool(result.test) and self.key_for(result) != key_of(result)

    def has_only_namesakes_of(self, result: Result) -> bool:
        ops = {_op_of(key) for key in self._keys()} if result.compared else set()
        names = (result.op + MARK, _name_of(result) + MARK)
        return _op_of(self.key_for(result)) not in ops and any(op.startswith(names) for op in ops)

    def revision_of(self, backend: str) -> int:
        """Of the rules that recorded it."""
        recording = self.recording(backend)
        return recording.revision if recording else self.revision

    def is_older(self, backend: str) -> bool:
        return self.revision_of(backend) < REVISION

    def may_predate(self, result: Result) -> bool:
        """Whether the case may be missing only because the release that recorded the file did not have it."""
        if not self.is_older(result.backend) or self.key_for(result) in (listed := self._keys()):
            return False
        if result.compared:  # A reference that is new is the user's doing. A further output of an old one may be ours.
            case = [result.op, result.dtype, result.check]
            return any(key[0] == result.backend and key[2].split(" ")[:3] == case for key in listed)
        return not self._was_tried_unlisted(result)

    def _was_tried_unlisted(self, result: Result) -> bool:
        """Format 1 lists no cases. It tried the plain call of each op of its day, in the checks that it names."""
        recording = self.recording(result.backend) or Recording(revision=self.revision)
        op = load_catalog().ops.get(result.op)
        is_plain = result.params.keys() <= {"dtype"} and (op is None or op.since == 1)
        return recording.revision < LISTS_JUDGED and result.check in recording.checks and is_plain

    def applying_to(self, result: Result) -> list[BaselineEntry]:
        """A mode has its own entries and those of eager."""
        backend, mode, case = self.key_for(result)
        own = [
            entry for name in dict.fromkeys((mode, "eager")) for entry in self.entries.get((backend, name, case), [])
        ]
        return own + (self.base[1].applying_to(result) if self.base else [])

    def knows_a_fault_of(self, result: Result) -> bool:
        """Whether errors are known to be too large in any output or gradient of its op and dtype."""
        prefix = f"{_op_of(self.key_for(result))} {result.dtype} "
        own = any(
            entry.kind in BY_SIZE
            for (backend, _, case), entries in self.entries.items()
            if backend == result.backend and case.startswith(prefix)
            for entry in entries
        )
        return own or bool(self.base and self.base[1].knows_a_fault_of(result))

    def impls_of(self, op: str) -> set[str]:
        """The code that was judged as this op. An empty name stands for a library's own."""
        own = {judged.impl for key, judged in self.judged.items() if _op_of(key) == op}
        return own or (self.base[1].impls_of(op) if self.base else set())

    def recording(self, backend: str) -> Recording | None:
        return self.recorded.get(backend) or (self.base[1].recording(backend) if self.base else None)

    def judged_as(self, key: Key) -> Judged | None:
        return self.judged.get(key) or (self.base[1].judged_as(key) if self.base else None)

    def _modules(self, backend: str) -> set[tuple[str, str]]:
        """Each op that a whole module had, with that module."""
        own = {(j.impl, case.split(" ")[0]) for (name, _, case), j in self.judged.items() if name == backend}
        own = {(impl, op) for impl, op in own if impl and ":" not in impl and MARK not in op}
        return own | (self.base[1]._modules(backend) if self.base else set())

    def ops_of(self, backend: str, impl: str, offered: Collection[str] | None = None) -> set[str]:
        """Those that the module had.

        It is the recorded one with the closest name, or the only one. One that had none of the `offered` ops must have
        the very same name.
        """
        recorded, name = self._modules(backend), impl_name(impl)
        likeness = {module: _likeness(module, name) for module, _ in recorded}
        closest = [module for module in likeness if likeness[module] == max(*likeness.values(), len(likeness) > 1)]
        ops = {op for module, op in recorded if closest == [module]}
        return ops if offered is None or closest == [name] or ops & set(offered) else set()

    def is_for(self, backend: str, profile: str) -> bool:
        """Under other budgets, a finding may be gone with its fault still there."""
        recording = self.recording(backend)
        return recording is None or Path(recording.profile).name == Path(profile).name

    def scope_of(self, backend: str) -> Scope:
        recording = self.recording(backend)
        return recording.scope if recording else Scope()

    def is_within(self, backend: str, scope: Scope) -> bool:
        """Whether a run with this scope tries every input that the recorded one did."""
        return same_points(scope, self.scope_of(backend)) and covers(scope, self.scope_of(backend))

    def keep_the_rest_of(self, earlier: "Baseline", runs: Sequence[Run]) -> int:
        """Takes over the notes, and the cases that were not tried again in full. Counts those cases' entries."""
        self.comments, self.over_known_faults = earlier.comments, earlier.over_known_faults
        earlier._rename_for(result for run in runs for result in run.results)
        again = {key_of(r) for run in runs if not run.quick for r in run.results if r.status != "error"}
        again |= _left_their_module(earlier, runs)
        for key, entries in self.entries.items():
            self.entries[key] = in_order(with_notes_of(entry, earlier.entries.get(key, [])) for entry in entries)
        judged_again = {key_of(r) for run in runs if not run.quick for r in run.results if r.was_judged}
        rest = {key: entries for key, entries in earlier.entries.items() if key not in judged_again}
        for key, entries in rest.items():
            self.entries[key] = in_order({*entries, *self.entries.get(key, [])})
        self._keep_judged(earlier, again)
        for backend, then in earlier.recorded.items():
            now = self.recorded.get(backend, then)
            kept = any(key[0] == backend for key in rest)
            if kept and (now.seed != then.seed or not earlier.is_for(backend, now.profile)):
                raise UsageError(
                    f"its other entries for {backend} are of seed {then.seed} and profile {then.profile}, not of seed "
                    f"{now.seed} and profile {now.profile}; run with those, or write another file"
                )
            if now.scope != then.scope and (kept or not covers(now.scope, then.scope)):
                raise UsageError(
                    f"its entries for {backend} were recorded with {in_words(then.scope)}, and these results are of a "
                    f"run with {in_words(now.scope)}; run with the same scope, or write another file"
                )
            if kept or not set(then.checks) <= set(now.checks):
                now = structs.replace(now, revision=min(now.revision, then.revision))
            self.recorded[backend] = now.with_checks(then.checks)
        return sum(map(len, rest.values()))

    def _rename_for(self, results: Iterable[Result]) -> None:
        for result in filterfalse(self._shares_entries, results):
            then, now = self.key_for(result), key_of(result)
            if then in self.entries:
                self.entries[now] = self.entries.pop(then)
            if then in self.judged:
                self.judged[now] = self.judged.pop(then)

    def _keep_judged(self, earlier: "Baseline", again: set[Key]) -> None:
        for key, then in earlier.judged.items():
            if key not in again:
                now = self.judged.get(key, then)
                self.judged[key] = Judged(now.impl, tuple(sorted({*now.refused, *then.refused})))

    def stale(self, results: Iterable[Result]) -> Iterator[tuple[Key, BaselineEntry]]:
        """Entries of cases that were judged and no longer show them."""
        for result in results:
            if result.was_judged and not self._shares_entries(result):
                key = self.key_for(result)
                for entry in self.entries.get(key, []):
                    cells = (cell for f in result.findings if entry.concerns(f) for cell in f.cells or [f.region])
                    if not any(map(entry.reaches, cells)) and _was_tried(entry, result):
                        yield key, entry


def _was_tried(entry: BaselineEntry, result: Result) -> bool:
    """`compare` can be told to make fewer kinds of input. A further call on one has that kind's name in front."""
    if not result.compared:
        return True
    return any(
        entry.reaches(kind) or any(part.startswith(f"{kind}, ") for part in entry.region.split(" or "))
        for kind in result.compared.inputs
    )


def _left_their_module(earlier: Baseline, runs: Sequence[Run]) -> set[Key]:
    """The cases of ops for which a module that was run again has no function any more."""
    spellings, gone = load_catalog().spellings, set()
    for run in runs:
        for backend, info in run.environment.backends.items():
            if info.functions is not None:
                offered = {spellings[name].name if name in spellings else name for name in info.functions}
                lost = earlier.ops_of(backend, info.impl, offered) - offered
                gone |= {key for key in earlier.judged if key[0] == backend and key[2].split(" ")[0] in lost}
    return gone


def record(runs: Iterable[Run], base: tuple[Path, Baseline] | None = None) -> Baseline:
    """Accepts every finding that the profile does not tolerate, but for those that eager or `base` has."""
    baseline = Baseline(base=base)
    results: dict[Key, Result] = {}
    for run in runs:
        results |= {key_of(result): result for result in run.results}
        for backend in {result.backend for result in run.results}:
            recording = _recording(run, backend)
            if baseline.recorded.setdefault(backend, recording) != recording:
                raise UsageError(
                    f"these runs of {backend} differ in version, device, CPU, seed, profile, scope or release"
                )
        for result in run.results if run.revision >= LISTS_JUDGED else ():
            info = run.environment.backends.get(result.backend)
            impl = (result.compared and result.compared.kernel) or (info.impl if info else "")
            judged = Judged(impl_name(impl), tuple(refusals_of(result)))
            if result.was_judged and baseline.judged_as(key_of(result)) != judged:
                baseline.judged[key_of(result)] = judged
    for backend, recording in baseline.recorded.items():
        baseline.recorded[backend] = recording.with_checks(r.check for r in results.values() if r.backend == backend)
    for key, result in sorted(results.items(), key=lambda item: item[1].mode != "eager"):
        inherited = baseline.applying_to(result)
        faults = (f for f in result.findings if not f.tolerated and f.kind != "not_judged")
        tailed = baseline.recorded[result.backend].revision >= LISTS_JUDGED and not result.exhaustive
        if new := {e for f in faults if regression(f, inherited) for e in entries_for(f, result, tailed=tailed)}:
            baseline.entries[key] = in_order(new)
    return baseline


def _recording(run: Run, backend: str) -> Recording:
    recording = Recording(
        cpu=run.environment.cpu, seed=run.seed, profile=run.profile, checks=(), revision=run.revision, scope=run.scope
    )
    if info := run.environment.backends.get(backend):
        return structs.replace(recording, version=info.version, device=info.device, cpu_path=info.cpu_path)
    return recording
