"""The last stage of a comparison: explains the verdicts for one set of inputs, and adds them to the results."""

from collections.abc import Sequence
from functools import cached_property

from conformance.comparing.calls import PlannedCall, Setting
from conformance.comparing.explain import Explainer
from conformance.comparing.judging import AnswerVerdict
from conformance.comparing.places import error_map
from conformance.comparing.record import BLIND, ResultDraft, finite
from conformance.comparing.reference import TracedReference
from conformance.comparing.remarks import NOT_WRITTEN
from conformance.comparing.replay import replay_line
from conformance.comparing.replies import Caller, KernelAnswer, Reply
from conformance.engine.allowance import Allowance
from conformance.engine.sampler import Sampler
from conformance.engine.scores import Score, ratios, score
from conformance.inputs.harder import Cotangents
from conformance.results import ArrayWitness, Finding

_SHAPES_SHOWN = 6
_NOT_EVERY_CALL = "only a later call fails, as after a race, or when memory is read before it is written"


class Recorder:
    def __init__(
        self, setting: Setting, reference: TracedReference, caller: Caller, sampler: Sampler,
        records: Sequence[ResultDraft],
    ) -> None:  # fmt: skip
        self._setting, self._reference, self._caller = setting, reference, caller
        self._sampler, self._records = sampler, records
        self._replay_line = ""

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self._sampler, self._caller.as_written)

    def add_reply(self, reply: Reply) -> None:
        """All of it but the values."""
        call, records = reply.call, self._records
        for record, truth in zip(records, self._sampler.truths, strict=True) if reply.is_outside_the_domain else ():
            record.left_out["the reference raises on these inputs too"] += truth.value.size
        for at in reply.refused:
            records[at].result.refused = sorted({*records[at].result.refused, call.layout})
        for at, fault in reply.faults.items():
            self._add(records[at], Finding(kind=fault.kind, severity="wrong", message=fault.message), call)
        for answer in reply.answers if call.variant.is_example else ():
            records[answer.quantity].saw(answer.got.tobytes())
        if reply.overwritten:
            message = f"the call wrote into {', '.join(reply.overwritten)}"
            records[0].add(Finding(kind="mutation", severity="minor", tolerated=True, message=message), call.label)
        if reply.spoiled:
            message = f"the call changed {', '.join(reply.spoiled)}, which the reference leaves alone"
            self._add(records[0], Finding(kind="mutation", severity="wrong", message=message), call)

    def add_verdict(self, verdict: AnswerVerdict) -> None:
        answer, record = verdict.answer, self._records[verdict.answer.quantity]
        record.cannot_tell = record.cannot_tell or verdict.cannot_tell
        if verdict.unsteady:
            record.left_out[verdict.unsteady] += answer.got.size
        elif found := verdict.objection:
            finding = self._explainer.at(answer, found.score, found.index)
            finding.message = found.message
            self._add(record, finding, answer.call, found.score)
            if verdict.counted:
                record.count(answer.call.label, found.score)
        else:
            if verdict.counted:
                self._count(answer, verdict.counted, record)
            if verdict.kind:
                self._add_failed_test(verdict, record)

    def _add_failed_test(self, verdict: AnswerVerdict, record: ResultDraft) -> None:
        answer = verdict.answer
        if not verdict.is_tolerated:
            self._study(answer, record)
        if record.extends(verdict.kind, answer.call.label, answer.score, tolerated=verdict.is_tolerated):
            record.was_found_on(answer.call.variant, verdict.kind, tolerated=verdict.is_tolerated)
            return
        finding, has_pattern = self._explainer.finding(answer, verdict.kind)
        finding.tolerated = verdict.is_tolerated
        if verdict.kind == "nondeterminism":
            finding.message = f"{_NOT_EVERY_CALL}\n{finding.message}"
        if self._caller.has_left_unwritten(answer):
            finding.message, has_pattern = NOT_WRITTEN, True
        if has_pattern:
            record.errors = None
        self._add(record, finding, answer.call, answer.score)

    def _study(self, answer: KernelAnswer, record: ResultDraft) -> None:
        call = answer.call
        if not record.fails:
            self._draw(answer, record)
        is_plain = call.variant.is_example or call.variant.cotangents is Cotangents.POSITIVE
        if is_plain and call.is_first and not call.example and (studied := self._explainer.widths(answer)):
            record.widths.append(studied[1])
            record.errors = studied[0] if not record.fails else record.errors
            record.studied = record.studied or call.variant

    def _draw(self, answer: KernelAnswer, record: ResultDraft) -> None:
        truth = self._sampler.truths[answer.quantity]
        if answer.got.size:
            record.compared.map = error_map(ratios(truth, answer.got), truth.shape, answer.call.label)

    def _count(self, answer: KernelAnswer, found: Score, record: ResultDraft) -> None:
        truth, call = self._sampler.truths[answer.quantity], answer.call
        overflowed = 0 if truth.left_out is None else int(truth.left_out.sum())
        record.left_out["the reference is at fault: as written, it overflows or gives NaN"] += overflowed
        record.left_out["the reference has no steady finite value"] += answer.got.size - found.judged - overflowed
        if found.zeros_would_pass and not answer.score.fault:
            record.left_out[BLIND] += found.judged
            record.zeros += found.judged if found.truth_squares <= 1e-12 * found.variances else 0
            if call.variant.is_example and answer.got.size:
                record.compared.warnings.append(f"{call.label} is so weak that zeros would pass")
        elif found.judged:
            record.count(call.label, answer.score)
        if call.variant.is_example and not call.example:
            self._note_figures(answer, found, record)

    def _note_figures(self, answer: KernelAnswer, found: Score, record: ResultDraft) -> None:
        truth, compared = self._sampler.truths[answer.quantity], record.compared
        compared.fallbacks = self._reference.fallbacks(self._reference.quantities[answer.quantity])
        self._draw(answer, record)
        if truth.fmt.inexact and found.truth_squares:
            compared.error = None if found.nonfinite else finite(found.in_norm(found.error_squares))
            own = self._caller.as_written()[answer.quantity]
            if own is not None and not (theirs := score(truth, own)).nonfinite:
                compared.reference_error = finite(theirs.in_norm(theirs.error_squares))
        if isinstance(truth, Allowance) and not found.zeros_would_pass:
            compared.rounding_error = finite(found.in_norm(found.rounding_squares))
            record.result.resolution = float(f"{found.resolution:.2g}") if found.resolution < 1 else None
            if found.resolution >= 1 and not answer.score.fault:
                compared.warnings.append("its allowance is so wide that even an error of 50% might pass")

    def _add(self, record: ResultDraft, finding: Finding, call: PlannedCall, found: Score | None = None) -> None:
        setting = self._setting
        shapes = [list(leaf.values.shape) for leaf in self._caller.call.leaves if leaf.argument]
        index = finding.array.index if finding.array else []
        finding.array = ArrayWitness(call.label, shapes[:_SHAPES_SHOWN], setting.options.seed, index)
        if not (setting.options.is_one_call or finding.tolerated or (finding.kind, False) in record.findings):
            in_python = "conformance.assert_matches(kernel, reference, args"
            finding.rerun = self._replay_line = self._replay_line or replay_line(
                self._caller.call, call.variant, call.example, setting.name, setting.options, in_python
            )
        finding.wrt = record.wrt
        record.add(finding, call.label, found)
        record.was_found_on(call.variant, finding.kind, tolerated=finding.tolerated)
