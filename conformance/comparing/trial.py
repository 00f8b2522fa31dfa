"""Takes one set of inputs through the stages of a comparison."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from conformance.comparing.calls import PlannedCall, Setting, other_ways
from conformance.comparing.formula_or_rounding import FormulaOrRounding
from conformance.comparing.judging import History, Judge
from conformance.comparing.nearby import Nearby
from conformance.comparing.record import ResultDraft
from conformance.comparing.recorder import Recorder
from conformance.comparing.reference import TracedReference
from conformance.comparing.repeats import worst_of_repeats
from conformance.comparing.replies import Caller, KernelAnswer, Reply
from conformance.engine.sampler import Sampler
from conformance.engine.sums import bound_plain_sums
from conformance.inputs.harder import Variant
from conformance.judge.limits import STEADY
from conformance.results import Check


def try_inputs(
    setting: Setting, reference: TracedReference, variant: Variant, records: Sequence[ResultDraft], history: History
) -> bool:
    """`records` has one for each of the reference's quantities. Says whether there was anything to judge."""
    first = PlannedCall(setting.number, variant)
    caller = Caller(setting, reference, first)
    sampler = _truth(setting, reference, caller, is_example=variant.is_example)
    replies = [caller.reply(first)]
    answers = list(replies[0].answers)
    if variant.is_example and answers:
        answers += _other_answers(setting, caller, sampler, replies)
    history.failing = {at for at, record in enumerate(records) if record.fails}
    verdicts = (judge := Judge(sampler, reference, caller, variant, history)).verdicts(answers)

    nearby = FormulaOrRounding(sampler, partial(Nearby, setting, reference, variant, replies))
    nearby.revise(verdicts)
    if not setting.options.is_tryout:
        nearby.name_causes([each for each in verdicts if each.fails and each.answer.quantity not in history.failing])

    recorder = Recorder(setting, reference, caller, sampler, records)
    for reply in replies:
        recorder.add_reply(reply, judge.assumption)
    for verdict in verdicts:
        recorder.add_verdict(verdict)
    if any(verdict.assumption for verdict in verdicts) or replies[0].faults:
        history.assumptions.add(variant.breaks)
    return bool(answers)


def _truth(setting: Setting, reference: TracedReference, caller: Caller, *, is_example: bool) -> Sampler:
    sampler = Sampler(reference.model, reference.inputs(caller.call), (setting.options.seed,), is_quick=True)
    if is_example:
        bound_plain_sums(sampler)
        has_nan = any(np.isnan(x).any() for x in caller.call.values)
        for quantity, truth in zip(reference.quantities, sampler.truths, strict=True):
            truth.nan_is_meant = quantity.check == Check.FORWARD and (has_nan or reference.fills_with_nan(quantity))
    return sampler


def _other_answers(setting: Setting, caller: Caller, sampler: Sampler, replies: list[Reply]) -> list[KernelAnswer]:
    """Those that differ from the first call's. The replies are added to the list."""
    first = replies[0]
    same = {answer.quantity: answer.got.tobytes() for answer in first.answers}

    def differing(call: PlannedCall) -> list[KernelAnswer]:
        reply = caller.reply(call)
        replies.append(replace(reply, answers=[]))
        return [answer for answer in reply.answers if answer.got.tobytes() != same[answer.quantity]]

    others = [answer for call in other_ways(setting, first.call) for answer in differing(call)]
    if setting.options.is_one_call or setting.options.is_tryout:
        return others
    sampler.extend(STEADY, same)
    again = replace(first.call, is_repeat=True)
    return others + worst_of_repeats(lambda: differing(again), lambda: bool(replies[-1].faults), sampler)
