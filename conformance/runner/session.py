"""A whole run: cases in, gated results out."""

import platform
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib import metadata
from itertools import groupby
from pathlib import Path

from conformance.backends.registry import BUILTIN, traits
from conformance.families.case import Case, Settings
from conformance.inputs.scope import changes_the_points
from conformance.isolation.child import can_fork
from conformance.isolation.kept_workers import KeptPool
from conformance.isolation.pool import Pool, WorkerDied
from conformance.judge.baselines.coverage import require_a_value_of_each_function
from conformance.judge.baselines.gate import Gate
from conformance.judge.baselines.scopes import NO_INPUT_IN_SCOPE
from conformance.oracle.cache import prune_if_due
from conformance.results import REVISION, BackendInfo, Environment, Result, Run
from conformance.runner.caching_executor import CachingExecutor
from conformance.runner.executor import Executor, blank_result

OPS_PER_COMPILATION = 6

_version = cache(metadata.version)


@cache
def cpu_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().split("\n\n")[0].splitlines() if cpuinfo.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    if "model name" not in fields:
        return platform.processor() or platform.machine()
    return f"{fields['model name']} (family {fields.get('cpu family')}, model {fields.get('model')})"


def environment() -> Environment:
    return Environment(
        conformance=_version("op-conformance"),
        python=platform.python_version(),
        platform=" ".join([platform.system(), platform.machine(), *platform.libc_ver()]).strip(),
        cpu=cpu_name(),
        oracle={name: _version(name) for name in ("mpmath", "python-flint", "numpy", "scipy")},
    )


class Session:
    """Gathers results in any order, and gives a `Run` whose order is that of the plan."""

    def __init__(self, settings: Settings, gate: Gate, command: str = "", notes: Sequence[str] = ()) -> None:
        self.settings, self.gate, self.command, self.notes = settings, gate, command, notes
        self.environment = environment()
        self.results: dict[str, Result] = {}

    def add(self, result: Result, info: BackendInfo | None) -> Result:
        if info is not None:
            # Each worker sees only the imports that its own cases led to.
            earlier = self.environment.backends.get(result.backend, info)
            info.imports = dict(sorted((earlier.imports | info.imports).items()))
            self.environment.backends[result.backend] = info
        self.results[result.id] = result
        settings = self.settings
        if changes_the_points(settings.scope) and result.reason == "no input could be judged":
            result.reason = NO_INPUT_IN_SCOPE
        self.gate.apply(result, self.environment, settings.seed, settings.profile.name, quick=settings.quick)
        return result

    def finish(
        self, order: Sequence[str], *, complete: bool, partial_inputs: bool = False, every_case: bool = True
    ) -> Run:
        """With `partial_inputs`, a baseline entry that did not occur may just not have been reached.

        Without `every_case`, `order` may be a choice among the cases that the options select.
        """
        results = [self.results[name] for name in order if name in self.results]
        self.environment.backends = {r.backend: i for r in results if (i := self.environment.backends.get(r.backend))}
        if self.settings.cache:
            prune_if_due()
        quick, profile = self.settings.quick or partial_inputs, self.settings.profile.name
        asked, strict = self.settings.asked, self.gate.strict
        if complete:
            require_a_value_of_each_function(results, self.environment)
        if complete and strict:
            asked.fail_the_unjudged(results, self.environment)
        return Run(
            revision=REVISION,
            unmet=asked.unmet(results, strict=strict, every_case=every_case) if complete else [],
            complete=complete,
            scope=self.settings.scope,
            quick=quick,
            seed=self.settings.seed,
            command=self.command,
            profile=profile,
            baseline=self.gate.name if self.gate.applies(results, self.environment) else "",
            ungated=self.gate.ungated(results),
            stale=[] if quick else self.gate.stale(results, profile),
            notes=[*self.notes, *self._unused_ranges(results), *self.gate.notes(results)],
            environment=self.environment,
            results=results,
        )

    def _unused_ranges(self, results: Sequence[Result]) -> list[str]:
        arguments = {name for result in results for name in result.arguments}
        unused = [name for name in self.settings.scope.argument_ranges if arguments and name not in arguments]
        return [f"No op that was judged has an argument {name}, so its range restricted nothing." for name in unused]


@dataclass(frozen=True)
class Bundle:
    """The cases of one op on one backend, or of several where they are compiled together."""

    cases: tuple[Case, ...]

    def __call__(self, executor: Executor) -> Iterator[tuple[Result, BackendInfo]]:
        executor.prepare(self.cases)
        for case in self.cases:
            yield executor.run(case), executor.backend(case.target).info


def bundled(cases: Sequence[Case]) -> list[Bundle]:
    rank = {name: position for position, name in enumerate(dict.fromkeys(case.op.name for case in cases))}
    batch = {target: OPS_PER_COMPILATION if traits(target).batches else 1 for target in {c.target for c in cases}}
    return [Bundle(tuple(g)) for _, g in groupby(cases, lambda c: (c.target, rank[c.op.name] // batch[c.target]))]


def run_cases(
    cases: Sequence[Case], session: Session, jobs: int, on_result: Callable[[Result], None] = lambda result: None,
    *, keep_worker: bool = False,
) -> Run:  # fmt: skip
    """Ctrl-C gives the results so far, marked incomplete. With `keep_worker`, a later run may use the same worker."""
    bundles = bundled(cases)
    if len(bundles) < 2 * jobs and not any(traits(case.target).batches for case in cases):
        bundles = [Bundle((case,)) for case in cases]
    complete, set_up = True, partial(CachingExecutor, session.settings)
    # A worker imports a plug-in's adapter, which may be code that the user is editing.
    keeps = keep_worker and jobs == 1 and can_fork() and all(case.target.backend in BUILTIN for case in cases)
    try:
        with KeptPool(set_up) if keeps else Pool(set_up, jobs) as pool:
            for bundle, item in pool.run(bundles):
                if not isinstance(item, WorkerDied):
                    on_result(session.add(*item))
                    continue
                assert isinstance(bundle, Bundle)
                for case in bundle.cases:
                    if case.id not in session.results:
                        on_result(session.add(blank_result(case, "error", str(item)), None))
    except KeyboardInterrupt:
        complete = False
    return session.finish([case.id for case in cases], complete=complete)
