"""Makes one case's calls, and deals with whatever comes back that is not a value."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from conformance.backends.protocol import Failure, NoGradient, Outcome, Values
from conformance.families.case import Case, Context, Explainer, Outputs, Trial
from conformance.judge.ordinary import is_milder_than_its_label
from conformance.judge.scored import Point, Scored
from conformance.judge.tally import Tally
from conformance.results import Check
from conformance.runner.outcome import as_expected, cause_of, faults_of
from conformance.runner.tried import kinds_of_input

# How many calls may go into telling the inputs on which a kernel raises from the rest.
MAX_PARTS = 128


class CaseAttempt:
    """`on_scored` sees the scores of each output, once they are in the tally."""

    def __init__(self, case: Case, context: Context, on_scored: Callable[[Scored], None] = lambda scored: None) -> None:
        self.case, self.context, self.on_scored = case, context, on_scored
        self.tally = Tally()
        self.digest = hashlib.blake2b(digest_size=8)
        self.result_dtype = ""
        self.inputs: dict[str, None] = {}  # the kinds that were judged
        self.explainers: dict[int, Explainer] = {}  # of the trials that the tally's witnesses come from
        self._failed_parts: list[Trial] = []

    def make(self, trials: Iterable[Trial]) -> None:
        """A case's own trials, the plainest first."""
        trials, tally = iter(trials), self.tally
        first = next(trials, None)
        if first and self._make_first(first) and (tally.points or not tally.missing):
            while not tally.ended and (trial := next(trials, None)):
                self._make_clear_of_failures(trial)

    def make_another(self, trial: Trial) -> None:
        """One that the case did not plan. Its inputs are tried even where others made a call fail."""
        if isinstance(outcome := self._call(trial), Failure) and self._failed_parts:
            self._make_clear_of_failures(trial)
        else:
            self.take(trial, outcome)

    def _make_clear_of_failures(self, planned: Trial) -> None:
        if trial := planned.avoiding(self._failed_parts) if planned.avoiding and self._failed_parts else planned:
            self.take(trial, self._call(trial))
        else:
            self.tally.leave_out(_points(planned), "an earlier call failed on such inputs")

    def _call(self, trial: Trial) -> Outcome:
        outcome = self.context.call(trial.call)
        if isinstance(outcome, Failure) and outcome.kind == "hang" and trial.call.row_seconds:
            # A pause of the library's can use up one element's second. An endless loop does so every time.
            return self.context.call(trial.call)
        return outcome

    def _make_first(self, trial: Trial) -> bool:
        """Says whether the other calls are worth making. A known fault in this one must not hide theirs."""
        outcome, tally = self._call(trial), self.tally
        if isinstance(outcome, Values):
            had_values = self.take(trial, outcome)
            if had_values and self.case.target.impl and tally.missing:
                self._require_gradients(trial, outcome)
            return had_values
        if outcome.kind == "unsupported":
            tally.ended = "unsupported", outcome.message
            return False
        # After a hang, and a crash that costs a compilation, the others would mostly repeat it, each at that cost.
        cheap = outcome.kind == "exception" or (outcome.kind == "crash" and not self.context.traits.compile_seconds)
        if trial.may_raise or not cheap:
            self.take(trial, outcome)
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
                waiting += [(half, self.context.call(half.call)) for half in halves]
                calls += len(halves)
            else:
                done.append((trial, outcome))
        alike = [(t, o) for t, o in done if isinstance(o, Failure) and cause_of(o) == cause_of(failure)]
        # A call that fails in every part, or only when it is whole, has no narrower region.
        narrowed = alike if 0 < len(alike) < len(done) else []
        for trial, outcome in narrowed or [(whole, failure)]:
            self.take(trial, outcome)
        self._failed_parts = [trial for trial, _ in narrowed]
        for trial, outcome in done:
            if not any(trial is other for other, _ in alike):
                self.take(trial, outcome)

    def take(self, trial: Trial, outcome: Outcome) -> bool:
        """Says whether there were values to judge."""
        tally, faults = self.tally, faults_of(trial.call, outcome, trial.expect)
        tally.trial += 1
        arrays = as_expected(outcome, trial.expect) if isinstance(outcome, Values) else None
        if isinstance(outcome, Failure) and outcome.kind == "error":
            tally.ended = "error", outcome.message
        elif isinstance(outcome, Failure) and outcome.kind == "unsupported":
            tally.refused.add(trial.label)
            tally.leave_out(_points(trial), f"refused: {outcome.message}")
        elif isinstance(outcome, Failure) and outcome.kind == "exception" and trial.may_raise:
            tally.conventions[trial.label] = "raises"
            tally.leave_out(_points(trial), "the standards allow the error that the call raised")
        else:
            for fault in faults:
                fault.record(tally, trial.axes or trial.label)
            if isinstance(outcome, Failure):
                tally.leave_out(_points(trial), f"the call failed ({outcome.kind})")
            elif arrays is None:
                tally.leave_out(_points(trial), "the call gave no values that can be compared")
            else:
                self._score(trial, outcome, arrays)
                self._score_second(trial, outcome)
        known = self.explainers | {tally.trial: trial.explain}
        self.explainers = {point.trial: known[point.trial] for point in tally.witnesses()}
        return arrays is not None

    def _score(self, trial: Trial, outcome: Values, arrays: Outputs) -> None:
        for scored in trial.score(arrays, self.tally):
            if scored.scores.failing.any():
                scored.has_ordinary_inputs = is_milder_than_its_label(scored.where, trial.call.args)
            self.tally.add(scored)
            self.inputs |= dict.fromkeys(kinds_of_input(scored, trial.label))
            self.on_scored(scored)
        self.result_dtype = self.result_dtype or outcome.declared_dtype or trial.expect[0][0].name
        for array in outcome.arrays:
            self.digest.update(b"" if isinstance(array, NoGradient) else array.tobytes())

    def _score_second(self, trial: Trial, outcome: Values) -> None:
        """Sums in another order round otherwise, so each answer need only be right."""
        if outcome.second is None:
            return
        second = replace(outcome, arrays=outcome.second)
        if (arrays := as_expected(second, trial.expect)) is not None:
            self._score(trial, second, arrays)

    def _require_gradients(self, trial: Trial, outcome: Values) -> None:
        """Code that silently leaves a gradient out trains wrongly. Code with none has none to offer, unless asked."""
        case, tally = self.case, self.tally
        gives_some = case.check == Check.GRAD and not all(isinstance(value, NoGradient) for value in outcome.arrays)
        if not gives_some and case.check not in self.context.settings.asked.checks:
            return
        for wrt, value in zip(trial.call.wrt, outcome.arrays, strict=True):
            if isinstance(value, NoGradient) and not value.refused and f"wrt {list(wrt)}" in tally.refused:
                message = f"gave no derivative for {case.op.argument_names[wrt[-1]]}, on which the result depends"
                tally.fail_call("no_gradient", trial.label, Point(message=message), wrt=wrt)
                self.explainers[tally.trial] = trial.explain


def _points(trial: Trial) -> int:
    if trial.axes:
        return len(trial.axes[0].values) * len(trial.expect)
    return sum(int(np.prod(shape)) for _, shape in trial.expect)
