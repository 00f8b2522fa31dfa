"""A worker keeps a few backends alive at once, so that they can share one reference."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from importlib.metadata import version

from conformance.backends.protocol import Failure, Target
from conformance.errors import UsageError
from conformance.runner.case import Case, Settings
from conformance.runner.executor import Executor
from conformance.runner.session import environment
from conformance.runner.sweep.provenance import Provenance, beside_the_backend, code_digest
from conformance.runner.sweep.subject import Subject, subject_of
from conformance.runner.sweep.window import Window, keep_freed_memory

# Each may hold a framework of several hundred MB.
MAX_STATIONS = 4

_environment = cache(environment)


class Station:
    def __init__(self, target: Target, settings: Settings) -> None:
        self.executor = Executor(settings)
        self.backend = self.executor.backend(target)
        self.window = Window(self.backend)
        self._subject: Subject | None = None

    @cached_property
    def provenance(self) -> Provenance:
        info, answer = self.backend.info, self.backend.apply(beside_the_backend)
        if isinstance(answer, Failure):
            raise UsageError(f"{self.backend.target.backend} cannot be loaded: {answer.message}")
        return Provenance(
            backend=info,
            environment=_environment(),
            cpu_features=answer[0],
            code=code_digest(),
            impl_code=answer[1],
            ml_dtypes=version("ml_dtypes"),
        )

    def adopt(self, settings: Settings) -> None:
        # No two batches of a sweep hold the same points, so cached references would never be read.
        if (settings := replace(settings, cache=False)) != self.executor.settings:
            self.executor.settings, self.backend.timeout, self._subject = settings, settings.timeout, None

    def subject(self, case: Case) -> Subject:
        if self._subject is None or self._subject.case != case:
            self._subject = subject_of(case, self.executor.bench(case.target))
        return self._subject


_open: dict[Target, Station] = {}


def stations(targets: Sequence[Target], settings: Settings) -> list[Station]:
    keep_freed_memory()
    for target in targets:
        if target not in _open:
            if len(_open) >= MAX_STATIONS:
                _open.pop(next(old for old in _open if old not in targets)).executor.close()
            _open[target] = Station(target, settings)
    found = [_open[target] for target in targets]
    for station in found:
        station.adopt(settings)
        station.provenance  # noqa: B018
    return found


def close_stations() -> None:
    while _open:
        _open.popitem()[1].executor.close()
