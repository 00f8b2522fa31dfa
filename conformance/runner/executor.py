"""Runs cases in this process, with the backend in another. Every front ends up here."""

import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
from msgspec import structs

from conformance.backends.protocol import Target
from conformance.errors import OracleError, UsageError
from conformance.families import family_of
from conformance.families.case import Case, Context, Explainer, Settings, Trial
from conformance.isolation.remote import RemoteBackend
from conformance.judge.tally import BLIND, Tally
from conformance.results import Finding, Result, Status
from conformance.runner.attempt import CaseAttempt
from conformance.runner.explain import explained_findings

# Larger calls are not sent ahead to be compiled.
PREPARED_BYTES = 2**22


class Executor(AbstractContextManager["Executor"]):
    """Keeps one backend process at a time. Its results are not yet compared with a baseline."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._backend: RemoteBackend | None = None
        self._prepared: Sequence[Case] = ()

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        if self._backend:
            self._backend.close()
            self._backend, self._prepared = None, ()

    def backend(self, target: Target) -> RemoteBackend:
        if self._backend is None or self._backend.target != target:
            self.close()
            self._backend = RemoteBackend(target, self.settings.timeout)
        return self._backend

    def context(self, target: Target) -> Context:
        backend = self.backend(target)
        return Context(self.settings, backend.traits, backend.run)

    def prepare(self, bundle: Sequence[Case]) -> None:
        """Lets a backend that compiles slowly see all of these cases' calls at once."""
        backend = self.backend(bundle[0].target)
        if backend.traits.batches and bundle is not self._prepared:
            self._prepared = bundle
            cases = [case for case in bundle if not backend.missing(case.name, case.check)]
            # A fault of ours shows again, as an error, when its case runs.
            with suppress(OracleError):
                calls = (trial.call for case in cases for trial in self._trials(case))
                backend.prepare([call for call in calls if sum(a.nbytes for a in call.args) <= PREPARED_BYTES])

    def _trials(self, case: Case) -> Iterator[Trial]:
        return family_of(case.op).trials(case, self.context(case.target))

    def run(self, case: Case, trials: Iterable[Trial] | None = None) -> Result:
        """The case's own trials, or these."""
        return self.attempt(case, lambda attempt: attempt.make(self._trials(case) if trials is None else trials))

    def attempt(self, case: Case, make_calls: Callable[[CaseAttempt], None]) -> Result:
        if reason := self.backend(case.target).missing(case.name, case.check):
            return blank_result(case, "unsupported", reason)
        attempt = CaseAttempt(case, self.context(case.target))
        with recording_errors([attempt.tally]):
            make_calls(attempt)
            if not attempt.tally.ended:
                return self._conclude(attempt)
        return blank_result(case, *(attempt.tally.ended or ("error", "")))

    def findings(self, case: Case, tally: Tally, explain: Explainer) -> list[Finding]:
        return explained_findings(case, tally, explain, self.settings, self.backend(case.target).reproducer)

    def _conclude(self, attempt: CaseAttempt) -> Result:
        case, tally = attempt.case, attempt.tally
        findings = self.findings(case, tally, lambda finding, point: attempt.explainers[point.trial](finding, point))
        blind = tally.left_out.get(BLIND, 0)
        if not findings and not tally.could_fail(self.settings.profile.tolerate) and blind:
            result = blank_result(case, "unsupported", "zeros would meet every budget")
            return structs.replace(result, not_judged=blind, not_judged_why={BLIND: blind})
        result = result_of(case, tally, findings)
        if result.status == "unsupported":
            return result
        return structs.replace(
            result,
            not_judged=tally.not_judged,
            inputs=list(attempt.inputs),
            refused=sorted(tally.refused),
            allclose=tally.allclose,
            allclose_ordinary=tally.allclose_ordinary,
            resolution=tally.resolution(self.settings.profile.tolerate),
            digest=attempt.digest.hexdigest(),
            result_dtype=attempt.result_dtype,
        )


def executors(settings: Settings) -> Callable[[], Executor]:
    """What each worker of a pool starts with."""
    return partial(Executor, settings)


@contextmanager
def recording_errors(tallies: Sequence[Tally]) -> Iterator[None]:
    """A fault of ours is the status of these cases, and the work goes on to others."""
    try:
        with np.errstate(all="ignore"):
            yield
    except UsageError:
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        fault = f"a fault in conformance: {type(error).__name__}: {error} ({Path(frame.filename).name}:{frame.lineno})"
        for tally in tallies:
            tally.ended = tally.ended or ("error", str(error) if isinstance(error, OracleError) else fault)


def result_of(case: Case, tally: Tally, findings: list[Finding]) -> Result:
    """What the results of a run, a sweep and a search have in common."""
    if not findings and not tally.points:
        raised = "the library raises for this call" if "raises" in tally.conventions.values() else ""
        return blank_result(case, "unsupported", tally.missing or raised or "no input could be judged")
    return structs.replace(
        blank_result(case, "pass" if all(finding.tolerated for finding in findings) else "fail", tally.missing),
        points=tally.points,
        not_judged_why=dict(Counter(tally.left_out).most_common()),
        max_ulp=tally.worst and tally.worst.error,
        findings=findings,
        arguments=list(case.op.argument_names),
        definition=case.op.description if findings else "",
        standard=case.op.source if findings else "",
        conventions=tally.conventions,
        plot=tally.plot,
    )


def blank_result(case: Case, status: Status, reason: str = "") -> Result:
    return Result(
        backend=case.target.backend, mode=case.target.mode, op=case.op.name, dtype=case.fmt.name,
        check=case.check, params=case.params, status=status, reason=reason,
    )  # fmt: skip
