"""The last stage of a comparison: explains the verdicts for one set of inputs, and adds them to the results."""

from functools import cached_property

from conformance.comparing.calls import Setting
from conformance.comparing.causes import cause_in_words, cause_of, in_percent
from conformance.comparing.element_resolution import element_resolution
from conformance.comparing.explain import Explainer
from conformance.comparing.judging import AnswerVerdict
from conformance.comparing.places import error_map
from conformance.comparing.record import BLIND, FindingKey, ResultDraft, finite
from conformance.comparing.reference import TracedReference
from conformance.comparing.remarks import NOT_WRITTEN
from conformance.comparing.replies import Caller, KernelAnswer
from conformance.comparing.reply_recorder import ReplyRecorder
from conformance.comparing.tiled import TiledReference
from conformance.engine.allowance import Allowance
from conformance.engine.leniency import tolerated_rounding
from conformance.engine.sampler import Sampler
from conformance.engine.scores import Score, ratios, score
from conformance.inputs.harder import Cotangents
from conformance.judge.limits import NOISE_GROWTH
from conformance.judge.scores import round_up

_TESTS_REPEATS_SINCE = 4
_TOO_WIDE = "its allowance is so wide that even an error of 50% might pass"
_NOT_EVERY_CALL = "only a later call fails, as after a race, or when memory is read before it is written"


class Recorder:
    def __init__(
        self, setting: Setting, reference: TracedReference, caller: Caller, sampler: Sampler, findings: ReplyRecorder
    ) -> None:
        self._setting, self._reference, self._caller = setting, reference, caller
        self._sampler, self._findings = sampler, findings

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self._sampler, self._caller.as_written)

    def add_verdict(self, verdict: AnswerVerdict) -> None:
        answer, record = verdict.answer, self._findings.records[verdict.answer.quantity]
        record.cannot_tell = record.cannot_tell or verdict.cannot_tell
        if verdict.unsteady:
            record.left_out[verdict.unsteady] += answer.got.size
        elif found := verdict.objection:
            finding = self._explainer.at(answer, found.score, found.index)
            finding.message, finding.blames = found.message, "rounding" if found.is_of_rounding else ""
            self._findings.add(record, finding, answer.call, verdict.assumption, found.score)
            if verdict.counted:
                record.count(answer.call.label, found.score)
        else:
            if verdict.counted:
                self._count(answer, verdict.counted, record)
                if answer.call.variant.is_example and not answer.call.example:
                    self._note_errors(verdict, verdict.counted, record)
                    self._note_resolution(verdict, verdict.counted, record)
                self._note_repetition(verdict, record)
            if verdict.kind:
                self._add_failed_test(verdict, record)

    def _add_failed_test(self, verdict: AnswerVerdict, record: ResultDraft) -> None:
        answer, options = verdict.answer, self._setting.options
        is_tolerated = verdict.is_tolerated and not (options.strict and (verdict.assumption or verdict.loses_bits))
        if not (is_tolerated or options.is_tryout):
            self._study(answer, record)
        cause = cause_of(verdict)
        key = FindingKey(verdict.kind, is_tolerated, verdict.assumption or (cause if is_tolerated else ""))
        if record.extends(key, answer.call.label, answer.score):
            record.was_found_on(answer.call, key)
            if not (is_tolerated or verdict.loses_bits):
                self._note_if_wrong(answer, key, record)
            # Beside a fault of values, a size may fail only because its values happen to be such.
            if record.first_failing_call and record.first_failing_call.variant.is_resized:
                record.note(key, self._findings.note)
            return
        finding, has_pattern = self._explainer.finding(answer, verdict.kind)
        finding.tolerated, finding.blames = is_tolerated, cause
        if isinstance(self._reference, TiledReference) and finding.array:  # its words are of places among the tiles
            finding.message = ""
            finding.array.index = self._reference.index_in_whole(answer.quantity, finding.array.index)
        if verdict.loses_bits:
            finding.severity = "minor" if is_tolerated else "inaccurate"
        if verdict.kind == "nondeterminism":
            finding.message = f"{_NOT_EVERY_CALL}\n{finding.message}"
        if self._caller.has_left_unwritten(answer):
            finding.message, has_pattern = NOT_WRITTEN, True
        else:
            finding.message = f"{cause_in_words(verdict)}\n{finding.message}".strip()
        record.has_pattern |= has_pattern and not is_tolerated
        since = _TESTS_REPEATS_SINCE if answer.score.repeatable else 1
        self._findings.add(record, finding, answer.call, verdict.assumption, answer.score, since)

    def _note_if_wrong(self, answer: KernelAnswer, key: FindingKey, record: ResultDraft) -> None:
        """The witness is the mildest, and must not make the whole fault look mild."""
        finding, found = record.findings[key], answer.score
        if finding.severity != "wrong" and self._explainer.severity(answer, key.kind) == "wrong":
            finding.severity, error = "wrong", in_percent(found.in_norm(found.error_squares))
            record.note(key, f"on {answer.call.label} it is wrong, by {error} in norm")

    def _study(self, answer: KernelAnswer, record: ResultDraft) -> None:
        call = answer.call
        if not record.fails:
            self._draw(answer, record)
        is_plain = call.variant.is_example or call.variant.cotangents is Cotangents.POSITIVE
        if is_plain and call.is_first and not call.example and (widths := self._explainer.widths(answer)):
            record.widths.append(widths)

    def _note_repetition(self, verdict: AnswerVerdict, record: ResultDraft) -> None:
        call, result = verdict.answer.call, record.result
        if (found := verdict.repetition) and call.variant.is_example and not call.example:
            record.compared.repeatable_error, record.compared.random_error = (
                finite(found.repeatable),
                finite(found.random),
            )
            if found.resolution < (result.resolution or 1) and not verdict.fails:
                result.resolution = round_up(found.resolution)
                record.compared.warnings[:] = [each for each in record.compared.warnings if each != _TOO_WIDE]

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

    def _note_errors(self, verdict: AnswerVerdict, found: Score, record: ResultDraft) -> None:
        answer, tiles = verdict.answer, verdict.on_tiles
        truth, compared = self._sampler.truths[answer.quantity], record.compared
        compared.fallbacks = self._reference.fallbacks(self._reference.quantities[answer.quantity])
        compared.precision = self._reference.precision.name
        self._draw(answer, record)
        if truth.fmt.inexact and found.truth_squares:
            compared.error = None if found.nonfinite else finite(found.in_norm(found.error_squares))
            own = tiles.as_written if tiles else self._caller.as_written()[answer.quantity]
            if own is not None and not (theirs := score(tiles.truth if tiles else truth, own)).nonfinite:
                compared.reference_error = finite(theirs.in_norm(theirs.error_squares))
        if isinstance(truth, Allowance) and not found.zeros_would_pass:
            compared.rounding_error = finite(found.in_norm(found.rounding_squares))

    def _note_resolution(self, verdict: AnswerVerdict, found: Score, record: ResultDraft) -> None:
        """It takes more runs than a large example gets at full size."""
        answer, compared = verdict.answer, record.compared
        truth = self._sampler.truths[answer.quantity]
        if verdict.on_tiles:
            truth, found = verdict.on_tiles.truth, verdict.on_tiles.counted
        if isinstance(truth, Allowance) and not found.zeros_would_pass:
            record.result.resolution = float(f"{found.resolution:.2g}") if found.resolution < 1 else None
            if found.resolution >= 1 and not answer.score.fault:
                compared.warnings.append(_TOO_WIDE)
            allowed = max(NOISE_GROWTH * found.in_norm(found.variances), tolerated_rounding(truth))
            compared.random_resolution = round_up(allowed) if allowed < 1 else None
            compared.element_resolution = element_resolution(truth)
