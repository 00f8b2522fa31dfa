"""The calls of `assert_matches` in a pytest run: each is named after its test, and together they make one run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import structs

from conformance.judge.baselines.gate import Gate
from conformance.results import REVISION, BackendInfo, Result, Run
from conformance.runner.session import environment
from conformance.running_test import RunningTest


@dataclass(frozen=True)
class SuiteCall:
    """With no `test`, it is a call outside pytest, and changes nothing."""

    test: RunningTest | None = None
    name: str = ""

    @classmethod
    def next(cls) -> "SuiteCall":
        if (test := RunningTest.current) is None:
            return cls()
        test.calls += 1
        # A node id need not be UTF-8, and results.json must be.
        name = test.name.encode(errors="backslashreplace").decode()
        return cls(test, name if test.calls == 1 else f"{name}#{test.calls}")

    @property
    def baseline(self) -> Path | None:
        return self.test.baseline if self.test else None

    @property
    def inputs_folder(self) -> Path | None:
        return self.test.out / "inputs" if self.test and self.test.out else None

    def label(self, results: Iterable[Result], kernel: str, gate: Gate) -> None:
        """Only where the name is of use: in the run's report, or to find the test's entries in a baseline."""
        if self.test and (self.test.out or gate.lists_tests):
            for compared in filter(None, (result.compared for result in results)):
                compared.test, compared.kernel = self.name, kernel

    def keep(self, run: Run) -> None:
        if self.test and self.test.out:
            self.test.ended += 1
            unmet = [f"{self.name}: {sentence}" for sentence in run.unmet]
            self.test.runs.append(msgspec.json.encode(structs.replace(run, unmet=unmet)).decode())


def gathered(calls: Sequence[Run], command: str, cases: Run | None, *, complete: bool) -> Run:
    """One run, with the catalogue's `cases` if the same pytest run had any. Its order is not that of the workers."""
    calls = sorted(calls, key=lambda run: [result.subject for result in run.results[:1]])
    whole = cases or Run(revision=REVISION, command=command, environment=environment(), results=[])
    runs = [whole, *calls]
    infos: dict[str, list[BackendInfo]] = {}
    for run in calls:
        for name, info in run.environment.backends.items():
            infos.setdefault(name, []).append(info)
    backends = {name: _of_all(each) for name, each in infos.items()} | whole.environment.backends
    return structs.replace(
        whole,
        complete=complete and all(run.complete for run in runs),
        quick=any(run.quick for run in runs),
        baseline=_each_once(run.baseline for run in runs),
        stale=[entry for run in runs for entry in run.stale],
        unmet=[sentence for run in runs for sentence in run.unmet],
        environment=structs.replace(whole.environment, backends=backends),
        results=[result for run in runs for result in run.results],
    )


def _of_all(infos: Sequence[BackendInfo]) -> BackendInfo:
    """Each result names its own kernel, and its own precision."""
    devices = {key: _each_once(getattr(info, key) for info in infos) for key in ("device", "device_name", "cpu_path")}
    return structs.replace(infos[0], impl="", tf32=False, **devices)


def _each_once(names: Iterable[str]) -> str:
    return ", ".join(sorted(set(filter(None, names))))
