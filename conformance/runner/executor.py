"""Runs cases in this process, with the backend in another. Every front ends up here."""

import hashlib
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from conformance.backends.protocol import Failure, NoGradient, Outcome, Replay, Target, Values
from conformance.errors import OracleError, UsageError
from conformance.judge.tally import Tally, Witness
from conformance.results import Finding, Result, Status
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
        tally, digest, result_dtype = (
            Tally(self.settings.profile.tolerate),
            hashlib.blake2b(digest_size=8),
            "",
        )
        for position, trial in enumerate(trials):
            outcome = backend.run(trial.call)
            if isinstance(outcome, Failure) and (
                outcome.kind == "error" or (outcome.kind == "unsupported" and not position)
            ):
                return blank_result(case, "error" if outcome.kind == "error" else "unsupported", outcome.message)
            sound = screen_outcome(trial, outcome, tally)
            if isinstance(outcome, Values) and sound:
                trial.judge(outcome.arrays, tally)
                result_dtype = result_dtype or outcome.declared_dtype or trial.expect[0][0].name
                for array in outcome.arrays:
                    digest.update(b"" if isinstance(array, NoGradient) else array.tobytes())
                if not position and case.target.impl and tally.missing:
                    _require_every_gradient(case, trial, outcome, tally)
            # If the plainest call fails as a whole, the others would only repeat that, each at a cost.
            if not position and not sound and not trial.may_raise:
                break
            if not position and not tally.points and tally.missing:
                break
        findings = self.findings(case, tally)
        if not tally.points and not findings:
            return blank_result(case, "unsupported", tally.missing or "no input could be judged")
        result = blank_result(case, "fail" if any(not f.tolerated for f in findings) else "pass", tally.missing)
        result.points, result.not_judged, result.max_ulp = tally.points, tally.not_judged, tally.max_ulp
        result.findings, result.conventions, result.plot = findings, tally.conventions, tally.plot
        result.allclose, result.digest, result.result_dtype = tally.allclose, digest.hexdigest(), result_dtype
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


def screen_outcome(trial: Trial, outcome: Outcome, tally: Tally) -> bool:
    """Deals with all that is not a value, and says whether there are values to judge."""

    def fail(kind: str, message: str) -> None:
        tally.fail_call(kind, trial.label, replace(trial.blame(outcome), message=message))

    if isinstance(outcome, Failure):
        if outcome.kind == "exception" and trial.may_raise:
            tally.conventions[trial.label] = "raises"
        elif outcome.kind != "unsupported":
            fail(outcome.kind, outcome.message)
        tally.not_judged += sum(int(np.prod(shape)) for _, shape in trial.expect)
        return False
    if outcome.mutated:
        fail("mutation", "the call changed its input" + " or its cotangent" * (trial.call.seed is not None))
    if outcome.nondeterministic:
        fail("nondeterminism", "the same call gave another result the second time")
    mismatch = _mismatch(trial, outcome)
    if mismatch:
        fail(*mismatch)
    return not mismatch and not outcome.nondeterministic


def _require_every_gradient(case: Case, trial: Trial, outcome: Values, tally: Tally) -> None:
    """Code with no gradient at all has none to offer. Code that silently leaves one out trains wrongly."""
    if case.check != "grad" or all(isinstance(value, NoGradient) for value in outcome.arrays):
        return
    for wrt, value in zip(trial.call.wrt, outcome.arrays, strict=True):
        if isinstance(value, NoGradient) and not value.refused:
            message = f"gave no gradient for {case.op.argument_names[wrt[0]]}, on which the result depends"
            tally.fail_call("no_gradient", trial.label, Witness(message=message), wrt=wrt)


def _mismatch(trial: Trial, outcome: Values) -> tuple[str, str] | None:
    if len(outcome.arrays) != len(trial.expect):
        return "shape", f"gave {len(outcome.arrays)} output(s), not {len(trial.expect)}"
    for array, (fmt, shape) in zip(outcome.arrays, trial.expect, strict=True):
        if isinstance(array, NoGradient):
            continue
        if array.dtype.name not in (fmt.name, outcome.declared_dtype):
            return "dtype", f"gave {array.dtype.name}, not {outcome.declared_dtype or fmt.name}"
        if array.shape != tuple(shape):
            rows = int(trial.call.rows)
            return "shape", f"gave the shape {array.shape[rows:]}, not {tuple(shape[rows:])}"
    return None
