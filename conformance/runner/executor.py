"""Runs cases in this process, with the backend in another. Every front ends up here."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import numpy as np

from conformance.backends.protocol import Replay, Target
from conformance.errors import OracleError, UsageError
from conformance.judge.tally import BLIND, Tally
from conformance.results import Finding, Result, Status
from conformance.runner.attempt import Attempt
from conformance.runner.case import Bench, Case, Settings, Trial
from conformance.runner.families import family_of
from conformance.runner.remote import RemoteBackend
from conformance.runner.spelling import rerun_command

# Larger calls are not sent ahead to be compiled.
PREPARED_BYTES = 2**22


class Executor:
    """Keeps one backend process at a time. Its results are not yet compared with a baseline."""

    def __init__(self, settings: Settings, on_start: Callable[[RemoteBackend], None] = lambda backend: None) -> None:
        self.settings, self._on_start = settings, on_start
        self._backend: RemoteBackend | None = None
        self._prepared: Sequence[Case] = ()

    def __enter__(self) -> Self:
        return self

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
            self._on_start(self._backend)
        return self._backend

    def bench(self, target: Target) -> Bench:
        backend = self.backend(target)
        return Bench(self.settings, backend.traits, backend.run)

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
        return family_of(case.op).trials(case, self.bench(case.target))

    def run(self, case: Case, trials: Iterable[Trial] | None = None) -> Result:
        """The case's own trials, or these."""
        backend = self.backend(case.target)
        if reason := backend.missing(case.name, case.check):
            return blank_result(case, "unsupported", reason)
        try:
            with np.errstate(all="ignore"):
                return self._judge(case, self._trials(case) if trials is None else trials, backend)
        except UsageError:
            raise
        except OracleError as error:
            return blank_result(case, "error", str(error))
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{Path(frame.filename).name}:{frame.lineno}"
            return blank_result(case, "error", f"a fault in conformance: {type(error).__name__}: {error} ({place})")

    def _judge(self, case: Case, trials: Iterable[Trial], backend: RemoteBackend) -> Result:
        attempt = Attempt(case, Bench(self.settings, backend.traits, backend.run))
        if failure := attempt.make(trials):
            return blank_result(case, "error" if failure.kind == "error" else "unsupported", failure.message)
        tally = attempt.tally
        findings = self.findings(case, tally)
        if not findings and not tally.telling and (not tally.points or tally.left_out[BLIND]):
            if not (blind := tally.left_out[BLIND]):
                return blank_result(case, "unsupported", tally.missing or "no input could be judged")
            result = blank_result(case, "unsupported", "zeros would meet every budget")
            result.not_judged, result.not_judged_why = blind, {BLIND: blind}
            return result
        result = blank_result(case, "fail" if any(not f.tolerated for f in findings) else "pass", tally.missing)
        result.points, result.not_judged, result.max_ulp = tally.points, tally.not_judged, tally.max_ulp
        result.not_judged_why, result.refused = dict(tally.left_out.most_common()), sorted(tally.refused)
        result.findings, result.conventions, result.plot = findings, tally.conventions, tally.plot
        result.allclose, result.resolution = tally.allclose, tally.resolution
        result.digest, result.result_dtype = attempt.digest.hexdigest(), attempt.result_dtype
        result.arguments = tally.arguments or list(case.op.argument_names)
        return result

    def findings(self, case: Case, tally: Tally) -> list[Finding]:
        findings = []
        for finding, witness in tally.findings():
            finding.rerun = rerun_command(case, self.settings, witness.eval_arguments)
            finding.standing = "tolerated" if finding.tolerated else "new"
            if isinstance(witness.replay, Replay) and not finding.tolerated:
                finding.reproducer = self.backend(case.target).reproducer(witness.replay)
            findings.append(finding)
        return findings


def blank_result(case: Case, status: Status, reason: str = "") -> Result:
    return Result(
        backend=case.target.backend, mode=case.target.mode, op=case.op.name, dtype=case.fmt.name,
        check=case.check, params=case.params, status=status, reason=reason,
    )  # fmt: skip
