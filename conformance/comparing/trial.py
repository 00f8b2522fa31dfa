"""Takes one set of inputs through the stages of a comparison."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conformance.comparing.calls import PlannedCall, Setting, other_ways
from conformance.comparing.judging import Judge
from conformance.comparing.record import ResultDraft
from conformance.comparing.recorder import Recorder
from conformance.comparing.reference import TracedReference
from conformance.comparing.repeats import worst_of_repeats
from conformance.comparing.replies import Caller, KernelAnswer, Reply
from conformance.engine.sampler import Sampler
from conformance.engine.sums import bound_plain_sums
from conformance.formats import Array
from conformance.inputs.harder import Variant, slightly_scaled
from conformance.judge.limits import STEADY
from conformance.results import Check


def try_inputs(setting: Setting, reference: TracedReference, variant: Variant, records: Sequence[ResultDraft]) -> bool:
    """`records` has one for each of the reference's quantities. Says whether there was anything to judge."""
    first = PlannedCall(setting.number, variant)
    caller = Caller(setting, reference, first)
    sampler = _truth(setting, reference, caller, is_example=variant.is_example)
    replies = [caller.reply(first)]
    answers = list(replies[0].answers)
    if variant.is_example and answers:
        answers += _other_answers(setting, caller, sampler, replies)
    recorder = Recorder(setting, reference, caller, sampler, records)
    for reply in replies:
        recorder.add_reply(reply)
    failing = {at for at, record in enumerate(records) if record.fails}
    for verdict in Judge(sampler, reference, caller, variant, failing).verdicts(answers):
        recorder.add_verdict(verdict)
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
    if setting.options.is_one_call:
        return others
    sampler.extend(STEADY, same)
    again = replace(first.call, is_repeat=True)
    return others + worst_of_repeats(lambda: differing(again), lambda: bool(replies[-1].faults), sampler)


def errors_when_scaled(setting: Setting, reference: TracedReference, variant: Variant) -> list[Array | None]:
    """The kernel's, with nothing judged. The cotangents are scaled a little, as the variant's arrays are."""
    caller = Caller(setting, reference, first := PlannedCall(setting.number, variant))
    caller.call.cotangents = {at: slightly_scaled(x) for at, x in caller.call.cotangents.items()}
    truths = _truth(setting, reference, caller, is_example=False).allowances
    got = {answer.quantity: answer.got for answer in caller.reply(first).answers if answer.quantity in truths}
    return [
        truths[at].fmt.widen(got[at]) - truths[at].value if at in got else None
        for at in range(len(reference.quantities))
    ]
