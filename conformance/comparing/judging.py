"""The fourth stage of a comparison: the verdict on each answer for one set of inputs. It calls no kernel."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from conformance.comparing.at_kinks import excuse_norms_of_zeros, objections_at_kinks
from conformance.comparing.overflow import leave_out_overflow
from conformance.comparing.reference import TracedReference
from conformance.comparing.replies import Caller, KernelAnswer
from conformance.comparing.second_opinion import Objection, agrees_with_neither, is_doubtful, objection
from conformance.comparing.slight import is_slight
from conformance.engine.allowance import Allowance
from conformance.engine.sampler import Sampler
from conformance.engine.scores import Score, score, small_part
from conformance.engine.stopping import Answer, Tests
from conformance.inputs.harder import Variant
from conformance.judge.limits import INDEPENDENT_RUNS, LARGE_ERROR, STEADY
from conformance.results import Check
from conformance.tracing.trace import Guard

# In limits. Once a quantity fails, so large an error gets no further runs.
_GROSS = 10
_OVERFLOWS = (
    "the reference as written overflows on the example, and there the kernel agrees neither with it nor with the "
    "exact answer; use smaller values, or a wider dtype in the reference"
)


@dataclass
class AnswerVerdict:
    answer: KernelAnswer
    counted: Score | None = None  # for what it adds to a result's figures, with small parts allowed
    kind: str = ""  # of its finding, if it has one
    is_tolerated: bool = False
    objection: Objection | None = None  # a failure that the allowance lets through
    unsteady: str = ""  # why a failure cannot be laid at the kernel's door
    cannot_tell: str = ""

    @property
    def fails(self) -> bool:
        return bool(self.kind) and not self.is_tolerated


class Judge(Tests):
    """`failing` are the quantities that have failed on other inputs."""

    def __init__(
        self, sampler: Sampler, reference: TracedReference, caller: Caller, variant: Variant, failing: Collection[int]
    ) -> None:
        super().__init__(sampler)
        self._reference, self._caller, self._variant, self._failing = reference, caller, variant, failing
        self._values = {at for at, quantity in enumerate(reference.quantities) if quantity.check == Check.FORWARD}

    def verdicts(self, answers: Sequence[KernelAnswer]) -> list[AnswerVerdict]:
        if not self._variant.is_example:
            excuse_norms_of_zeros(self.sampler, {each.quantity: each.got for each in answers})
        self.settle(answers, STEADY if self._variant.is_example else 1)
        found, failed = [], set()
        for answer in answers:
            # After the first call's failure, other layouts and later calls would only repeat it.
            if answer.quantity not in failed:
                found.append(verdict := self._verdict(answer))
                if answer.call.is_first and answer.score.fault and (verdict.fails or answer.quantity in self._failing):
                    failed.add(answer.quantity)
        return found if self._variant.is_hard else found + self._at_kinks(answers)

    def widen(self, quantities: Collection[int]) -> None:
        # On the example, the infinity of an exact zero, such as its logarithm, is judged.
        with_poles = self._values if self._variant.is_example else ()
        leave_out_overflow(self.sampler, quantities, self._caller.as_written(), with_poles)
        self.sampler.allow_for_lost_terms()
        super().widen(quantities)

    def is_final(self, answer: Answer) -> bool:
        """It would be tolerated, or it is gross and its quantity fails already."""
        truth = self.sampler.truths[answer.quantity]
        if truth.runs >= STEADY and answer.quantity in self._failing and answer.score.worst > _GROSS:
            return True
        if not isinstance(truth, Allowance) or truth.runs < INDEPENDENT_RUNS:
            return False
        if self._variant.is_hard and is_slight(truth, answer):
            return True
        return not score(truth, answer.got, small_part(truth)).fault

    def _verdict(self, answer: KernelAnswer) -> AnswerVerdict:
        truth, found, variant = self.sampler.truths[answer.quantity], answer.score, self._variant
        raised = found
        if isinstance(truth, Allowance) and (found.fault or variant.is_example):
            raised = score(truth, answer.got, small_part(truth))
        if raised.fault and (excuse := self._unsteady(found)):
            return AnswerVerdict(answer, unsteady=excuse, cannot_tell=excuse if variant.is_example else "")
        verdict = AnswerVerdict(answer, raised if answer.call.is_first else None, is_tolerated=not raised.fault)
        if raised.fault and variant.is_hard and isinstance(truth, Allowance):
            verdict.is_tolerated = is_slight(truth, answer) or self._is_no_worse_than_the_reference(answer)
        if found.fault:
            verdict.kind = "nondeterminism" if answer.call.is_repeat else found.fault
            verdict.kind = verdict.kind if raised.fault else "small_part"
        return self._second_opinion(verdict) if verdict.is_tolerated else verdict

    def _second_opinion(self, verdict: AnswerVerdict) -> AnswerVerdict:
        """Values that the allowance lets through may fail all the same."""
        answer = verdict.answer
        truth, is_value = self.sampler.truths[answer.quantity], answer.quantity in self._values
        if not (is_value and isinstance(truth, Allowance) and is_doubtful(answer.score, answer.got.size)):
            return verdict
        if (own := self._caller.as_written()[answer.quantity]) is None:
            return verdict
        if self._variant.is_example and agrees_with_neither(truth, answer.got, own):
            verdict.cannot_tell = _OVERFLOWS
        if (found := objection(self.sampler, answer.quantity, answer.got, own)) and not self._unsteady(found.score):
            verdict.kind, verdict.is_tolerated, verdict.objection = found.score.fault, False, found
        return verdict

    def _at_kinks(self, answers: Sequence[KernelAnswer]) -> list[AnswerVerdict]:
        gradients = [each for each in answers if each.call.is_first and each.quantity not in self._values]
        got = {answer.quantity: answer.got for answer in gradients if not answer.score.fault}
        found = objections_at_kinks(self.sampler, got, self._caller.as_written, is_example=self._variant.is_example)
        return [
            AnswerVerdict(answer, kind=each.score.fault, objection=each)
            for answer in gradients
            if (each := found.get(answer.quantity)) and not self._unsteady(each.score)
        ]

    def _is_no_worse_than_the_reference(self, answer: Answer) -> bool:
        if (own := self._caller.as_written()[answer.quantity]) is None:
            return False
        theirs, found = score(self.sampler.truths[answer.quantity], own), answer.score
        return bool(theirs.fault) and found.nonfinite <= theirs.nonfinite and found.worst <= 2 * theirs.worst

    def _unsteady(self, found: Score) -> str:
        if (guard := self._guard) is None:
            return ""
        # A float that went through Python is only a little off, and excuses no gross error.
        if guard.node.fmt.inexact and (
            found.nonfinite or found.in_norm(found.error_squares) > min(64 * guard.node.fmt.eps, LARGE_ERROR)
        ):
            return ""
        return (
            f"the kernel differs, but {guard.source} takes a value into Python that depends on rounding, so a sound "
            "kernel might too; keep it in an array, as `where` does"
        )

    @cached_property
    def _guard(self) -> Guard | None:
        return self._reference.unsteady_guard(self._caller.call)
