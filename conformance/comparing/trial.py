"""Takes one set of inputs through the stages of a comparison."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property, partial

import numpy as np

from conformance.comparing.calls import PlannedCall, Setting, first_call, other_ways
from conformance.comparing.formula_or_rounding import FormulaOrRounding
from conformance.comparing.judging import AnswerVerdict, History, Judge, OnTiles
from conformance.comparing.nearby import Nearby
from conformance.comparing.nonfinite import judge_by_nan
from conformance.comparing.record import ResultDraft
from conformance.comparing.recorder import Recorder
from conformance.comparing.reference import TracedReference
from conformance.comparing.repeats import worst_of_repeats
from conformance.comparing.replies import Caller, KernelAnswer, Reply
from conformance.comparing.reply_recorder import ReplyRecorder
from conformance.engine.sampler import Sampler
from conformance.engine.scores import Score
from conformance.engine.sums import bound_sums
from conformance.inputs.harder import Variant
from conformance.judge.limits import bias_limit
from conformance.results import Check


class Ending(Enum):
    PASSED = auto()
    FAILED = auto()  # in a way that the example does not, though that may only be an assumption
    REFUSED = auto()
    UNJUDGED = auto()


class InputTrial:
    """It makes its calls and reaches its verdicts at once. Nothing is in the results until it is recorded."""

    def __init__(
        self, setting: Setting, reference: TracedReference, variant: Variant, history: History,
        try_tiles: Callable[[], Mapping[int, OnTiles]] = dict,
    ) -> None:  # fmt: skip
        """`try_tiles` gives what the tiles of an example show, if they leave no doubt."""
        self._setting, self.reference, self.variant, self._history = setting, reference, variant, history
        self.caller, self.note = Caller(setting, reference, first := first_call(setting, variant)), ""
        start = time.perf_counter()
        self._replies = [reply := self.caller.reply(first)]
        self.seconds = time.perf_counter() - start  # of that call
        self._verdicts: list[AnswerVerdict] = []
        self._device = setting.example.library.device_of([leaf.original for leaf in setting.example.leaves])
        self._assumption, self.has_answers = variant.breaks, bool(reply.answers)
        if variant.has_usual_values:
            reply.faults = {at: fault for at, fault in reply.faults.items() if history.faults.get(at) != fault.kind}
        if variant.has_nan:
            judge_by_nan(setting, reference, self.caller, reply)
        if reply.answers and not variant.is_example and self._has_no_value:
            reply.answers, reply.is_outside_the_domain, self.has_answers = [], True, False
        answers = reply.answers and [*reply.answers, *reply.copies]
        has_other_ways = (variant.is_example and not reference.is_tiled) or (
            variant.is_resized and reply.is_interpreted
        )
        on_tiles = try_tiles() if answers else {}
        if answers and has_other_ways and not setting.options.is_a_layer:
            answers += self._other_answers()
        if answers:
            self._judge(answers, on_tiles)
        if variant.is_example:
            history.wrong, history.strays = self._wrong, bool(reply.strays)
            history.faults = {at: fault.kind for at, fault in reply.faults.items()}

    def _judge(self, answers: Sequence[KernelAnswer], on_tiles: Mapping[int, OnTiles]) -> None:
        """A device can only pass the answers. Anything else is NumPy's to say, from the beginning."""
        judge = Judge(self._sampler, self.reference, self.caller, self.variant, self._history)
        self._verdicts, self._assumption = judge.verdicts(answers, on_tiles), judge.assumption
        self._nearby.revise(self._verdicts)
        if (device := self._sampler.device) and not (device.is_trusted and all(map(self._passes, self._verdicts))):
            del judge, self._sampler, self._nearby
            self._device = None
            self._judge([replace(answer, score=Score(), failing={}) for answer in answers], on_tiles)

    def _passes(self, verdict: AnswerVerdict) -> bool:
        is_set_aside = verdict.assumption or verdict.unsteady or verdict.cannot_tell
        return not (verdict.fails or is_set_aside or (self._setting.options.strict and verdict.loses_bits))

    @cached_property
    def _sampler(self) -> Sampler:
        reference, call = self.reference, self.caller.call
        seed = (self._setting.options.seed,)
        sampler = Sampler(reference.model, reference.inputs(call), seed, is_quick=True, device=self._device)
        if self.variant.is_example:
            bound_sums(sampler)
            has_nan = any(np.isnan(x).any() for x in call.values)
            for quantity, truth in zip(reference.quantities, sampler.truths, strict=True):
                truth.nan_is_meant = quantity.check == Check.FORWARD and (has_nan or reference.fills_with_nan(quantity))
        return sampler

    @property
    def _has_no_value(self) -> bool:
        """As a mean over labels that are all ignored has not. Its gradients then mean nothing either."""
        pairs = zip(self.reference.quantities, self._sampler.truths, strict=True)
        values = [truth.value for quantity, truth in pairs if quantity.check == Check.FORWARD]
        return bool(values) and all(x.size and x.dtype.kind in "fc" and np.isnan(x).all() for x in values)

    @cached_property
    def _nearby(self) -> FormulaOrRounding:
        nearby = partial(Nearby, self._setting, self.reference, self.variant, self._replies, self._sampler.device)
        return FormulaOrRounding(self._sampler, nearby)

    def _other_answers(self) -> list[KernelAnswer]:
        """Those that differ from the first call's."""
        first, options = self._replies[0], self._setting.options
        same = {answer.quantity: answer.got.tobytes() for answer in first.answers}

        def differing(call: PlannedCall) -> list[KernelAnswer]:
            reply = self.caller.reply(call)
            reply.answers = [answer for answer in reply.answers if answer.got.tobytes() != same[answer.quantity]]
            if call.is_another_mode and (reply.answers or reply.faults) and self.caller.differs_too(call):
                return []
            self._replies.append(replace(reply, answers=[]))
            return reply.answers + reply.copies

        ways = other_ways(self._setting, self.reference, first.call, first.configurations)
        others = [answer for call in ways for answer in differing(call)]
        if options.is_one_call or options.is_tryout or not self.variant.is_example:
            return others
        again = replace(first.call, is_repeat=True)
        return others + worst_of_repeats(
            lambda: differing(again), lambda: bool(self._replies[-1].faults), self._sampler, same
        )

    @property
    def _wrong(self) -> set[int]:
        """The quantities that fail. On the example, only the first call counts."""
        failed = (each.answer for each in self._verdicts if each.fails or each.assumption)
        return {
            *self._replies[0].faults,
            *(answer.quantity for answer in failed if answer.call.is_first or not self.variant.is_example),
        }

    @property
    def first_reply(self) -> Reply:
        return self._replies[0]

    @property
    def ending(self) -> Ending:
        reply = self.first_reply
        if self._wrong - self._history.wrong or (self.has_strayed and not self._history.strays):
            return Ending.FAILED
        return Ending.REFUSED if reply.refused else Ending.PASSED if self.has_answers else Ending.UNJUDGED

    @property
    def leaves_no_doubt(self) -> bool:
        """Every call was answered, and nothing in the answers could fail or had to be set aside."""
        return (
            self.has_answers
            and all(reply.is_plain for reply in self._replies)
            and all(map(self._passes, self._verdicts))
            and not any(self._would_lean_in_the_whole(x) for x in self._verdicts if x.answer.call.is_first)
        )

    def _would_lean_in_the_whole(self, verdict: AnswerVerdict) -> bool:
        """Among fewer elements, chance is allowed a larger mean error. On a hard input, a slight one is tolerated."""
        found, at = verdict.answer.score, verdict.answer.quantity
        if found.fault or self.variant.is_hard or not found.inexact:
            return False
        in_the_whole = found.inexact * self.reference.whole.results[at].size // verdict.answer.got.size
        return abs(found.bias) > found.bias_limit - bias_limit(found.inexact, 0) + bias_limit(in_the_whole, 0)

    @property
    def findings_on_tiles(self) -> dict[int, OnTiles]:
        return {
            at: OnTiles(self._sampler.truths[at], each.counted, each.repetition, self.caller.as_written()[at])
            for each in self._verdicts
            for at in [each.answer.quantity]
            if each.counted
        }

    @property
    def has_strayed(self) -> bool:
        return any(reply.strays for reply in self._replies)

    @property
    def has_ended_its_process(self) -> bool:
        return any(fault.kind in ("crash", "hang") for reply in self._replies for fault in reply.faults.values())

    def record(self, records: Sequence[ResultDraft]) -> None:
        """`records` has one for each of the reference's quantities."""
        setting, history = self._setting, self._history
        verdicts = [each for each in self._verdicts if each.answer.call.is_first or not self.reference.is_tiled]
        new = [each for each in verdicts if each.fails and each.answer.quantity not in history.failing]
        if new and not setting.options.is_tryout:
            self._nearby.name_causes(new)
        findings = ReplyRecorder(setting, self.reference, self.caller, records, self.note)
        for reply in self._replies:
            findings.add_reply(reply, self._assumption)
        if verdicts:
            recorder = Recorder(setting, self.reference, self.caller, self._sampler, findings)
            # What is wrong on the example is no assumption.
            for verdict in (x for x in verdicts if not (x.assumption and x.answer.quantity in history.wrong)):
                recorder.add_verdict(verdict)
        if self._wrong:
            history.assumptions.add(self.variant.breaks)
