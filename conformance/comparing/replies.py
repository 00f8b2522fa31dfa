"""The second stage of a comparison: calls the kernel on one set of inputs, and sorts what comes back."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from conformance.comparing.answers import NOT_MADE, AnswerFault, answer_for
from conformance.comparing.calls import PlannedCall, Setting
from conformance.comparing.reference import TracedReference
from conformance.engine.stopping import Answer
from conformance.formats import Array, format_of
from conformance.judge.limits import LARGE_ERROR
from conformance.libraries.caller import Called, FunctionCall
from conformance.libraries.ways import FORWARD_ONLY, PLAIN, Way
from conformance.results import Check


@dataclass
class KernelAnswer(Answer):
    call: PlannedCall = field(kw_only=True)


@dataclass
class Reply:
    """How one call went."""

    call: PlannedCall
    answers: list[KernelAnswer] = field(default_factory=list)
    copies: list[KernelAnswer] = field(default_factory=list)  # where the answers for equal slices of the inputs differ
    faults: dict[int, AnswerFault] = field(default_factory=dict)  # by quantity
    refused: list[int] = field(
        default_factory=list
    )  # the quantities for which it raised, on a call that it need not take
    overwritten: list[str] = field(default_factory=list)  # what only the kernel writes into, and may
    mutations: list[str] = field(default_factory=list)  # a sentence on each change that it may not make
    strays: list[str] = field(default_factory=list)  # as `Called` has them, and so is the next
    configurations: int = 1
    is_interpreted: bool = False  # by Triton's interpreter
    is_outside_the_domain: bool = False  # the reference raises too

    @property
    def is_plain(self) -> bool:
        """The call did nothing but answer."""
        return not (self.faults or self.refused or self.mutations or self.strays or self.is_outside_the_domain)


def _allowing(names: list[str]) -> str:
    return f"if that is meant, pass may_write={tuple(names)!r} (--may-write {','.join(names)})"


def _is_far(a: Array, b: Array) -> bool:
    a, b = (np.nan_to_num(format_of(x.dtype).widen(x) + 0.0, posinf=0, neginf=0) for x in (a, b))
    with np.errstate(all="ignore"):
        return bool(np.linalg.norm(a - b) > LARGE_ERROR * np.linalg.norm(a))


class Caller:
    def __init__(
        self, setting: Setting, reference: TracedReference, first: PlannedCall,
        change_cotangent: Callable[[int, Array], Array] | None = None,
    ) -> None:  # fmt: skip
        self._setting, self._reference, self._judged = setting, reference.whole, reference
        variant, self._way = first.variant, FORWARD_ONLY if first.variant.has_nan else PLAIN
        call = reference.completed(setting.example.call(variant.changed, variant.settings), variant.cotangents)
        if change_cotangent and not call.expands_cotangents:
            call.cotangents = {at: change_cotangent(at, x) for at, x in call.cotangents.items()}
        self.call = reference.as_called(call)
        self._first: Reply | None = None

    def _made(self, way: Way) -> FunctionCall:
        return replace(self.call, way=way, cotangents={} if way == FORWARD_ONLY else self.call.cotangents)

    def _call_the_reference(self, way: Way) -> Called | AnswerFault:
        setting = self._setting
        try:
            return setting.example.library.call(setting.function, self._made(way), setting.function)
        except Exception:
            return AnswerFault("exception", "")

    @cached_property
    def _own_call(self) -> Called | AnswerFault:
        return (
            AnswerFault("exception", "") if self._setting.options.is_one_call else self._call_the_reference(self._way)
        )

    def _values_of(self, called: Called | AnswerFault) -> list[Array | None]:
        return [answer_for(quantity, called, self._reference)[0] for quantity in self._reference.quantities]

    @cached_property
    def _own_values(self) -> list[Array | None]:
        return self._judged.emulated(self.call) or self._values_of(self._own_call)

    def as_written(self) -> list[Array | None]:
        """What the reference itself gives for each quantity, in its own dtypes."""
        return self._own_values

    def has_the_answers_of(self, other: "Caller") -> bool:
        """Whether the reference gives the same bits for both."""
        own, theirs = ([None if x is None else x.tobytes() for x in each.as_written()] for each in (self, other))
        return own == theirs

    def differs_too(self, planned: PlannedCall) -> bool:
        """Whether the reference gives something else in that way, by more than any rounding."""
        pairs = zip(self.as_written(), self._values_of(self._call_the_reference(planned.way)), strict=True)
        return any(
            usual is not None and (other is None or _is_far(usual, other))
            for at, (usual, other) in enumerate(pairs)
            if self._is_asked(at, planned.way)
        )

    def _is_asked(self, at: int, way: Way) -> bool:
        quantity = self._reference.quantities[at]
        return quantity.check == Check.FORWARD or way.gradients is None or quantity.position in way.gradients

    def reply(self, planned: PlannedCall) -> Reply:
        """What went wrong in the first call is not the fault of a layout, or of a later call, and is left out."""
        setting, reply, first = self._setting, Reply(planned), self._first
        if setting.kernel.given_up:
            return reply
        call = replace(self._made(planned.way), is_optional=planned.may_be_refused)
        called, self._first = setting.kernel.call(setting.number, call), first or reply
        if called == NOT_MADE:
            return reply
        # A harder input may be one that the op does not take, such as a probability above 1.
        has_raised = isinstance(called, AnswerFault) and called.kind == "exception"
        if has_raised and not planned.variant.is_example and all(own is None for own in self.as_written()):
            reply.is_outside_the_domain = True
            return reply
        # The trace is the example's, and a NaN may change the reference's own shapes too, as in `x[x > 0]`.
        is_reshaped = planned.variant.has_nan and _shapes(called) == _shapes(self._own_call)
        if isinstance(called, Called) and planned.way.gradients:  # an output may depend on none of those
            called.detached = []
        answered = {answer.quantity for answer in first.answers} if first else range(len(self._reference.quantities))
        for at, quantity in enumerate(self._reference.quantities):
            got, fault = (
                answer_for(quantity, called, self._reference) if self._is_asked(at, planned.way) else (None, None)
            )
            if fault and fault.kind == "shape" and is_reshaped:
                continue
            if fault and fault.kind == "exception" and planned.may_be_refused:
                reply.refused += [at] if at in answered else []
            elif fault and not (first and at in first.faults and first.faults[at].kind == fault.kind):
                reply.faults[at] = fault
            if got is not None and at in answered:
                own, *copies = self._judged.to_judge(at, got)
                reply.answers.append(KernelAnswer(at, own, call=planned))
                reply.copies += [KernelAnswer(at, each, call=replace(planned, is_repeat=True)) for each in copies]
        if isinstance(called, Called):
            reply.strays, reply.configurations = [] if first and first.strays else called.strays, called.configurations
            reply.is_interpreted = called.accesses > 0
            if not first:
                self._sort_writes(called, reply)
        return reply

    def _sort_writes(self, called: Called, reply: Reply) -> None:
        """A forward pass must leave what the reference reads, unless it returns that memory."""
        example, reference = self._setting.example, self._reference
        written = {each.name for each in reference.quantities if each.check == Check.FORWARD}
        written |= {self.call.leaves[at].name for at in self.call.written}
        changed = [name for name in (*called.changed, *called.changed_later) if name not in written]
        free = example.may_write | {name for _, name in called.aliases}
        free |= {leaf.name for at, leaf in enumerate(example.leaves) if leaf.name in changed and not reference.uses(at)}
        lost = [name for name in called.changed if name in changed and name not in free]
        # With `outputs`, what the reference writes may have been left out.
        if (lost or called.aliases) and reply.call.variant.is_example and isinstance(own := self._own_call, Called):
            if lost := [name for name in lost if name not in own.changed]:
                reply.mutations.append(f"the call overwrote {', '.join(lost)}, which the reference leaves alone")
                reply.mutations.append(_allowing(lost))
            theirs = {name for _, name in own.aliases} | {*called.changed, *example.may_write}
            if len(called.outputs) == len(own.outputs) and (
                shared := sorted({name for _, name in called.aliases} - theirs)
            ):
                reply.mutations.append(
                    f"an output shares the memory of {', '.join(shared)}, and the reference's is a copy"
                )
                reply.mutations.append(_allowing(shared))
        if called.spoiled:
            reply.mutations.append(f"the call changed {', '.join(called.spoiled)}, which the reference leaves alone")
        reply.overwritten = [name for name in changed if name not in lost and name not in example.may_write]

    def has_left_unwritten(self, answer: Answer) -> bool:
        """Whether this is an array that the reference writes into, and the kernel has left it as it was."""
        quantity, call = self._reference.quantities[answer.quantity], self.call
        among_the_written = quantity.position - len(call.outputs) + len(call.written)
        if quantity.check != Check.FORWARD or among_the_written < 0:
            return False
        return bool(answer.got.tobytes() == call.values[call.written[among_the_written]].tobytes())


def _shapes(called: Called | AnswerFault) -> list[tuple[int, ...]] | None:
    return [np.shape(output) for output in called.outputs] if isinstance(called, Called) else None
