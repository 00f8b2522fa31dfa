"""The second stage of a comparison: calls the kernel on one set of inputs, and sorts what comes back."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from conformance.comparing.answers import AnswerFault, answer_for
from conformance.comparing.calls import PlannedCall, Setting
from conformance.comparing.reference import TracedReference
from conformance.engine.stopping import Answer
from conformance.formats import Array
from conformance.libraries.caller import Called
from conformance.results import Check


@dataclass
class KernelAnswer(Answer):
    call: PlannedCall = field(kw_only=True)


@dataclass
class Reply:
    """How one call went."""

    call: PlannedCall
    answers: list[KernelAnswer] = field(default_factory=list)
    faults: dict[int, AnswerFault] = field(default_factory=dict)  # by quantity
    refused: list[int] = field(default_factory=list)  # the quantities for which it raised on a layout
    overwritten: list[str] = field(default_factory=list)  # the arguments that only the kernel writes into
    spoiled: list[str] = field(default_factory=list)  # as those of `Called`
    is_outside_the_domain: bool = False  # the reference raises too


class Caller:
    def __init__(self, setting: Setting, reference: TracedReference, first: PlannedCall) -> None:
        self._setting, self._reference = setting, reference
        self.call = reference.completed(setting.example.call(first.variant.changed), first.variant.cotangents)
        self._first: Reply | None = None

    @cached_property
    def _own_values(self) -> list[Array | None]:
        setting, reference = self._setting, self._reference
        if setting.options.is_one_call:
            return [None] * len(reference.quantities)
        try:
            called: Called | AnswerFault = setting.example.library.call(setting.function, self.call, setting.function)
        except Exception:
            called = AnswerFault("exception", "")
        return [answer_for(quantity, called, reference)[0] for quantity in reference.quantities]

    def as_written(self) -> list[Array | None]:
        """What the reference itself gives for each quantity, in its own dtypes."""
        return self._own_values

    def reply(self, planned: PlannedCall) -> Reply:
        """What went wrong in the first call is not the fault of a layout, or of a later call, and is left out."""
        setting, reply, first = self._setting, Reply(planned), self._first
        if setting.kernel.given_up:
            return reply
        call = replace(self.call, layout=planned.layout, spoils_memory=planned.spoils_memory)
        called, self._first = setting.kernel.call(setting.number, call), first or reply
        # A harder input may be one that the op does not take, such as a probability above 1.
        has_raised = isinstance(called, AnswerFault) and called.kind == "exception"
        if has_raised and not planned.variant.is_example and all(own is None for own in self.as_written()):
            reply.is_outside_the_domain = True
            return reply
        answered = {answer.quantity for answer in first.answers} if first else range(len(self._reference.quantities))
        for at, quantity in enumerate(self._reference.quantities):
            got, fault = answer_for(quantity, called, self._reference)
            if fault and fault.kind == "exception" and planned.layout:
                reply.refused.append(at)
            elif fault and not (first and at in first.faults and first.faults[at].kind == fault.kind):
                reply.faults[at] = fault
            if got is not None and at in answered:
                reply.answers.append(KernelAnswer(at, got, call=planned))
        if isinstance(called, Called) and not first:
            written = {each.name for each in self._reference.quantities if each.check == Check.FORWARD}
            written |= {call.leaves[at].name for at in call.written}
            reply.overwritten, reply.spoiled = [name for name in called.changed if name not in written], called.spoiled
        return reply

    def has_left_unwritten(self, answer: Answer) -> bool:
        """Whether this is an array that the reference writes into, and the kernel has left it as it was."""
        quantity, call = self._reference.quantities[answer.quantity], self.call
        among_the_written = quantity.position - len(call.outputs) + len(call.written)
        if quantity.check != Check.FORWARD or among_the_written < 0:
            return False
        return bool(answer.got.tobytes() == call.values[call.written[among_the_written]].tobytes())
