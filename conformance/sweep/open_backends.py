"""A worker keeps a few backends alive at once, so that they can share one reference."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from importlib.metadata import version

from conformance.backends.protocol import Target
from conformance.families.case import Case, Settings
from conformance.isolation.messages import request
from conformance.isolation.supervisor import require_loaded
from conformance.runner.executor import Executor
from conformance.runner.session import environment
from conformance.sweep.provenance import Provenance, code_digest, process_facts
from conformance.sweep.stretch_call import keep_freed_memory
from conformance.sweep.subject import Subject, subject_of

# Each may hold a framework of several hundred MB.
MAX_OPEN_BACKENDS = 4

_environment = cache(environment)


class OpenBackend:
    def __init__(self, target: Target, settings: Settings) -> None:
        self.executor = Executor(settings)
        self.backend = self.executor.backend(target)
        self._subject: Subject | None = None

    @cached_property
    def provenance(self) -> Provenance:
        info = self.backend.info
        cpu_features, impl_code = require_loaded(self.backend.target.backend, self.backend.ask(request(process_facts)))
        return Provenance(
            backend=info,
            environment=_environment(),
            cpu_features=cpu_features,
            code=code_digest(),
            impl_code=impl_code,
            ml_dtypes=version("ml_dtypes"),
        )

    def adopt(self, settings: Settings) -> None:
        # No two batches of a sweep hold the same points, so cached references would never be read.
        if (settings := replace(settings, cache=False)) != self.executor.settings:
            self.executor.settings, self.backend.timeout, self._subject = settings, settings.timeout, None

    def subject(self, case: Case) -> Subject:
        if self._subject is None or self._subject.case != case:
            self._subject = subject_of(case, self.executor.context(case.target))
        return self._subject


_open: dict[Target, OpenBackend] = {}


def backends_for(targets: Sequence[Target], settings: Settings) -> list[OpenBackend]:
    keep_freed_memory()
    for target in targets:
        if target not in _open:
            if len(_open) >= MAX_OPEN_BACKENDS:
                _open.pop(next(old for old in _open if old not in targets)).executor.close()
            _open[target] = OpenBackend(target, settings)
    found = [_open[target] for target in targets]
    for opened in found:
        opened.adopt(settings)
        opened.provenance  # noqa: B018
    return found


def close_backends() -> None:
    while _open:
        _open.popitem()[1].executor.close()
