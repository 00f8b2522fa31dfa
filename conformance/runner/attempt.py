"""Makes one case's calls, and deals with whatever comes back that is not a value."""

import hashlib
from collections import deque
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from conformance.backends.protocol import Failure, NoGradient, Outcome, Values
from conformance.formats import Array, format_of
from conformance.judge.tally import Tally, Witness
from conformance.runner.case import Bench, Case, Trial

# How many calls may go into telling the inputs on which a kernel raises from the rest.
MAX_PARTS = 128


class Attempt:
    def __init__(self, case: Case, bench: Bench) -> None:
        self.case, self.bench = case, bench
        self.tally = Tally(bench.settings.profile.tolerate)
        self.digest = hashlib.blake2b(digest_size=8)
        self.result_dtype = ""
        self._failed_parts: list[Trial] = []

    def make(self, trials: Iterable[Trial]) -> Failure | None:
        """Gives the failure, if there is one, that leaves the case unsupported or an error."""
        tally = self.tally
        for position, planned in enumerate(trials):
            trial = planned.avoiding(self._failed_parts) if planned.avoiding and self._failed_parts else planned
            if trial is None:
                tally.leave_out(_points(planned), "an earlier call failed on such inputs")
                continue
            outcome = self.bench.call(trial.call)
            if isinstance(outcome, Failure) and outcome.kind == "hang" and trial.call.row_seconds:
                # A pause of the library's can use up one element's second. An endless loop does so every time.
                outcome = self.bench.call(trial.call)
            if isinstance(outcome, Failure) and (
                outcome.kind == "error" or (outcome.kind == "unsupported" and not position)
            ):
                return outcome
            if position:
                self._take(trial, outcome)
            elif not self._take_first(trial, outcome) or (not tally.points and tally.missing):
                break
        return None

    def _take_first(self, trial: Trial, outcome: Outcome) -> bool:
        """Whether the other calls are worth making. A known fault in this one must not hide theirs."""
        if isinstance(outcome, Values):
            self.tally.past_former_end = not screen_outcome(trial, outcome, self.tally)
            if not self._judge(trial, outcome):
                return False
            if self.case.target.impl and self.tally.missing:
                self._require_gradients(trial, outcome)
            return True
        # After a hang, and a crash that costs a compilation, the others would mostly repeat it, each at that cost.
        cheap = outcome.kind == "exception" or (outcome.kind == "crash" and not self.bench.traits.compile_seconds)
        if trial.may_raise or not cheap:
            self._take(trial, outcome)
            return trial.may_raise
        self._take_in_parts(trial, outcome)
        return True

    def _take_in_parts(self, whole: Trial, failure: Failure) -> None:
        """Halves the points of a call that failed, until those that can be judged are."""
        waiting: deque[tuple[Trial, Outcome]] = deque([(whole, failure)])
        done, calls = [], 0
        while waiting:
            trial, outcome = waiting.popleft()
            failed = isinstance(outcome, Failure) and outcome.kind in ("exception", "crash")
            if failed and calls < MAX_PARTS and (halves := trial.halves()):
                waiting += [(half, self.bench.call(half.call)) for half in halves]
                calls += len(halves)
            else:
                done.append((trial, outcome))
        alike = [(t, o) for t, o in done if isinstance(o, Failure) and _cause(o) == _cause(failure)]
        # A call that fails in every part, or only when it is whole, has no narrower region.
        narrowed = alike if 0 < len(alike) < len(done) else []
        for trial, outcome in narrowed or [(whole, failure)]:
            self._take(trial, outcome)
        self._failed_parts = [trial for trial, _ in narrowed]
        self.tally.past_former_end = True
        for trial, outcome in done:
            if not any(trial is other for other, _ in alike):
                self._take(trial, outcome)

    def _take(self, trial: Trial, outcome: Outcome) -> None:
        sound, before = screen_outcome(trial, outcome, self.tally), self.tally.past_former_end
        if isinstance(outcome, Values):
            self.tally.past_former_end |= not sound
            self._judge(trial, outcome)
            self.tally.past_former_end = before

    def _judge(self, trial: Trial, outcome: Values) -> bool:
        """Whether there were values to judge."""
        if (arrays := _as_expected(trial, outcome)) is None:
            self.tally.leave_out(_points(trial), "the call gave no values that can be compared")
            return False
        trial.judge(arrays, self.tally)
        self.result_dtype = self.result_dtype or outcome.declared_dtype or trial.expect[0][0].name
        for array in outcome.arrays:
            self.digest.update(b"" if isinstance(array, NoGradient) else array.tobytes())
        return True

    def _require_gradients(self, trial: Trial, outcome: Values) -> None:
        """Code that silently leaves a gradient out trains wrongly. Code with none has none to offer, unless asked."""
        case, tally = self.case, self.tally
        gives_some = case.check == "grad" and not all(isinstance(value, NoGradient) for value in outcome.arrays)
        if not gives_some and case.check not in self.bench.settings.asked.checks:
            return
        before, tally.past_former_end = tally.past_former_end, tally.past_former_end or not gives_some
        for wrt, value in zip(trial.call.wrt, outcome.arrays, strict=True):
            if isinstance(value, NoGradient) and not value.refused and f"wrt {list(wrt)}" in tally.refused:
                message = f"gave no derivative for {case.op.argument_names[wrt[-1]]}, on which the result depends"
                tally.fail_call("no_gradient", trial.label, lambda text=message: Witness(message=text), wrt=wrt)  # type: ignore[misc]
        tally.past_former_end = before


def _cause(failure: Failure) -> tuple[str, str]:
    return failure.kind, failure.message.partition(":")[0]


def _points(trial: Trial) -> int:
    if trial.axes:
        return len(trial.axes[0].values) * len(trial.expect)
    return sum(int(np.prod(shape)) for _, shape in trial.expect)


def screen_outcome(trial: Trial, outcome: Outcome, tally: Tally) -> bool:
    """Records all that is not a value, and says whether the values are as the trial expects them."""

    def fail(kind: str, message: str, cause: str = "") -> None:
        where = trial.axes or trial.label
        tally.fail_call(kind, where, lambda: replace(trial.blame(outcome), message=message), cause=cause)

    if isinstance(outcome, Failure):
        if outcome.kind == "exception" and trial.may_raise:
            tally.conventions[trial.label] = "raises"
            tally.leave_out(_points(trial), "the standards allow the error that the call raised")
        elif outcome.kind == "unsupported":
            tally.refused.add(trial.label)
            tally.leave_out(_points(trial), f"refused: {outcome.message}")
        else:
            fail(outcome.kind, outcome.message, cause=" ".join(_cause(outcome)))
            tally.leave_out(_points(trial), f"the call failed ({outcome.kind})")
        return False
    if outcome.mutated:
        fail("mutation", "the call changed its input" + " or its cotangent" * (trial.call.seed is not None))
    if outcome.nondeterministic:
        fail("nondeterminism", "the same call gave another result the second time")
    if mismatch := _mismatch(trial, outcome):
        kind, message = mismatch
        fail(kind, message, cause=message if kind == "dtype" else "")
    return not mismatch and not outcome.nondeterministic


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


def _as_expected(trial: Trial, outcome: Values) -> list[Array | NoGradient] | None:
    """The values, with floats of too wide a dtype rounded to the right one. None if they cannot be judged."""
    if len(outcome.arrays) != len(trial.expect):
        return None
    arrays: list[Array | NoGradient] = []
    for array, (fmt, shape) in zip(outcome.arrays, trial.expect, strict=True):
        if isinstance(array, np.ndarray) and array.dtype.name not in (fmt.name, outcome.declared_dtype):
            given = format_of(array.dtype)
            if not fmt.inexact or given.kind != fmt.kind or given.bits <= fmt.bits:
                return None
            array = fmt.array(given.widen(array))
        if isinstance(array, np.ndarray) and array.shape != tuple(shape):
            return None
        arrays.append(array)
    return arrays
