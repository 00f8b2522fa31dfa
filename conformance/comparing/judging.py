"""The fourth stage of a comparison: the verdict on each answer for one set of inputs. It calls no kernel."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from conformance.comparing.at_kinks import excuse_norms_of_zeros, objections_at_kinks
from conformance.comparing.overflow import leave_out_overflow
from conformance.comparing.reference import TracedReference
from conformance.comparing.replies import Caller, KernelAnswer
from conformance.comparing.second_opinion import Objection, agrees_with_neither, is_doubtful, kept_narrow, objection
from conformance.comparing.slight import is_slight
from conformance.engine.allowance import Allowance, Choices
from conformance.engine.leniency import Leniency, typical_deviation
from conformance.engine.sampler import Sampler
from conformance.engine.scores import Score, score, small_part
from conformance.engine.stopping import Answer, Tests
from conformance.engine.sums import allow_for_drift
from conformance.formats import Array
from conformance.inputs.harder import Variant
from conformance.judge.limits import AS_SHARP, EXPLODES, INDEPENDENT_RUNS, LARGE_ERROR, SLACK, STEADY, SURELY_SHARP
from conformance.results import Check
from conformance.tracing.trace import Guard

# In limits. Once a quantity fails, so large an error gets no further runs.
_GROSS = 10
_FEW = 8
_OVERFLOWS = (
    "the reference as written overflows on the example, and there the kernel agrees neither with it nor with the "
    "exact answer; use smaller values, or a wider dtype in the reference"
)


@dataclass(frozen=True)
class Repetition:
    """How an answer's errors behave on nearby inputs. The sizes are relative errors."""

    is_formula: bool
    resolution: float
    repeatable: float
    random: float
    limit: float  # of what may repeat


@dataclass(frozen=True)
class OnTiles:
    """What a large example's tiles have shown of one quantity, with all the runs that an example gets."""

    truth: Allowance | Choices
    counted: Score
    repetition: Repetition | None
    as_written: Array | None

    @property
    def resolution(self) -> float:
        return min(self.counted.resolution, self.repetition.resolution if self.repetition else 1)


@dataclass
class AnswerVerdict:
    answer: KernelAnswer
    counted: Score | None = None  # for what it adds to a result's figures, with small parts allowed
    kind: str = ""  # of its finding, if it has one
    is_tolerated: bool = False
    leniency: Leniency | None = None  # if it is tolerated only as long as its errors are random
    assumption: str = ""  # if it is tolerated since the example has this property, and these inputs do not
    repetition: Repetition | None = None
    on_tiles: OnTiles | None = None
    objection: Objection | None = None  # a failure that the allowance lets through
    unsteady: str = ""  # why a failure cannot be laid at the kernel's door
    cannot_tell: str = ""

    @property
    def fails(self) -> bool:
        return bool(self.kind) and not self.is_tolerated

    @property
    def loses_bits(self) -> bool:
        return self.is_tolerated and self.leniency is not None and not self.leniency.is_for_quiet_elements

    def fail(self) -> None:
        self.kind, self.is_tolerated = self.answer.score.fault, False


@dataclass
class History:
    """What the earlier inputs for an example have shown. The keys are quantities."""

    failing: set[int] = field(default_factory=set)
    deviations: dict[int, float] = field(default_factory=dict)  # the typical ones, on the example
    scores: dict[int, Score] = field(default_factory=dict)  # of its first call
    peak: float = 0.0  # the largest value on the example
    assumptions: set[str] = field(default_factory=set)
    wrong: set[int] = field(default_factory=set)  # in the example's first call
    faults: dict[int, str] = field(default_factory=dict)  # their kinds, where it is not the values that are wrong
    strays: bool = False  # that call does

    def explains(self, answer: Answer) -> bool:
        """It fails, but about as it does on the example."""
        found, then = answer.score, self.scores.get(answer.quantity)
        if not (found.fault and then and answer.quantity in self.wrong):
            return False
        return bool(then.nonfinite or not found.nonfinite) and found.worst <= SLACK * max(then.worst, 1)


def is_as_sharp(on_tiles: Score, whole: Score) -> bool:
    tiled, own = (each.in_norm(each.variances) for each in (on_tiles, whole))
    return whole.zeros_would_pass or (not on_tiles.zeros_would_pass and tiled <= AS_SHARP * own)


class Judge(Tests):
    def __init__(
        self, sampler: Sampler, reference: TracedReference, caller: Caller, variant: Variant, history: History
    ) -> None:
        super().__init__(sampler)
        self._reference, self._caller, self._variant, self._history = reference, caller, variant, history
        self._failing = history.failing
        self._values = {at for at, quantity in enumerate(reference.quantities) if quantity.check == Check.FORWARD}
        self._lenient: set[int] = set()  # the quantities whose first answers needed a leniency

    @cached_property
    def _peak(self) -> float:
        truths = (truth for at, truth in self.sampler.allowances.items() if at in self._values or not self._values)
        with np.errstate(all="ignore"):
            return max((float(np.abs(truth.value).max(initial=0)) for truth in truths), default=0.0)

    @cached_property
    def assumption(self) -> str:
        """What a kernel that fails here takes for granted. A mere range counts if the reference explodes beyond it."""
        variant = self._variant
        has_exploded = variant.leaves and not self._peak <= EXPLODES * self._history.peak
        return variant.breaks or (variant.leaves if has_exploded and np.isfinite(self._history.peak) else "")

    def verdicts(self, answers: Sequence[KernelAnswer], on_tiles: Mapping[int, OnTiles]) -> list[AnswerVerdict]:
        if not self._variant.is_example:
            excuse_norms_of_zeros(self.sampler, {each.quantity: each.got for each in answers})
        self.settle(answers, STEADY if self._variant.is_example and not on_tiles else 1)
        scores = {each.quantity: each.score for each in answers if each.call.is_first}
        if not all(is_as_sharp(on_tiles[at].counted, scores[at]) for at in on_tiles.keys() & scores.keys()):
            on_tiles = {}
            self.settle(answers, STEADY)
        found, failed = [], set()
        for answer in answers:
            # After the first call's failure, other layouts and later calls would only repeat it.
            if answer.quantity not in failed and not self._says_nothing_new(answer):
                found.append(verdict := self._verdict(answer))
                if answer.call.is_first and not verdict.fails and (known := on_tiles.get(answer.quantity)):
                    verdict.on_tiles, verdict.repetition = known, known.repetition
                if answer.call.is_first and answer.score.fault and (verdict.fails or answer.quantity in self._failing):
                    failed.add(answer.quantity)
        if self._variant.is_example:
            self._history.deviations = {at: typical_deviation(truth) for at, truth in self.sampler.allowances.items()}
            self._history.peak, self._history.scores = self._peak, scores
        found += [] if self._variant.is_hard else self._at_kinks(answers)
        found += self._kept_narrow(found) if self._variant.is_example else []
        for verdict in found:
            if verdict.fails and self.assumption:
                verdict.is_tolerated, verdict.assumption = True, self.assumption
        return found

    def _says_nothing_new(self, answer: Answer) -> bool:
        return self._variant.has_usual_values and self._history.explains(answer)

    def widen(self, quantities: Collection[int]) -> None:
        # On the example, the infinity of an exact zero, such as its logarithm, is judged.
        with_poles = self._values if self._variant.is_example else ()
        leave_out_overflow(self.sampler, quantities, self._caller.as_written(), with_poles)
        self.sampler.allow_for_lost_terms()
        allow_for_drift(self.sampler, quantities)

    def is_final(self, answer: Answer) -> bool:
        """It passes and zeros would not, it would be tolerated, or it is gross and its quantity fails already."""
        truth = self.sampler.truths[answer.quantity]
        if not answer.score.fault:
            return answer.score.in_norm(answer.score.variances) < SURELY_SHARP.get(answer.score.runs, 0)
        if self._says_nothing_new(answer):
            return True
        is_decided = answer.quantity in self._failing or self.assumption
        if truth.runs >= STEADY and is_decided and answer.score.worst > _GROSS:
            return True
        if not isinstance(truth, Allowance) or truth.runs < INDEPENDENT_RUNS:
            return False
        if self._variant.is_hard and is_slight(truth, answer, self._variant):
            return True
        # A few elements that are over their limits are more often cleared by further runs.
        is_widespread = answer.score.fault_together or answer.score.failing > _FEW
        return not score(truth, answer.got, small_part(truth)).fault or bool(is_widespread and self._leniency(answer))

    def _leniency(self, answer: Answer) -> Leniency | None:
        truth, variant = self.sampler.truths[answer.quantity], self._variant
        if not isinstance(truth, Allowance) or answer.score.nonfinite or answer.score.truncates:
            return None
        # A hard input may leave nothing but residues, as when a gate lets nothing through.
        at_least = self._history.deviations.get(answer.quantity, 0.0) if variant.is_hard and not variant.shrinks else 0
        return Leniency.that_passes(truth, answer.got, at_least)

    def _verdict(self, answer: KernelAnswer) -> AnswerVerdict:
        truth, found, variant = self.sampler.truths[answer.quantity], answer.score, self._variant
        raised = found
        if isinstance(truth, Allowance) and (found.fault or variant.is_example):
            raised = score(truth, answer.got, small_part(truth))
        if raised.fault and (excuse := self._unsteady(found)):
            return AnswerVerdict(answer, unsteady=excuse, cannot_tell=excuse if variant.is_example else "")
        verdict = AnswerVerdict(answer, raised if answer.call.is_first else None, is_tolerated=not raised.fault)
        if raised.fault and variant.is_hard and isinstance(truth, Allowance):
            verdict.is_tolerated = is_slight(truth, answer, variant) or self._is_no_worse_than_the_reference(answer)
        if found.fault:
            verdict.kind = "nondeterminism" if answer.call.is_repeat else found.fault
            verdict.kind = verdict.kind if raised.fault else "small_part"
        if not verdict.is_tolerated and (leniency := self._leniency(answer)):
            self._be_lenient(verdict, leniency)
        return self._second_opinion(verdict) if verdict.is_tolerated else verdict

    def _be_lenient(self, verdict: AnswerVerdict, leniency: Leniency) -> None:
        """Only a first call is repeated on nearby inputs, so a later one has to go by that."""
        answer = verdict.answer
        if answer.call.is_first:
            self._lenient.add(answer.quantity)
        elif self.sampler.truths[answer.quantity].fmt.narrow and answer.quantity not in self._lenient:
            return
        verdict.is_tolerated, verdict.leniency = True, leniency
        verdict.kind = "small_part" if leniency.is_for_quiet_elements else answer.score.fault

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

    def _kept_narrow(self, verdicts: Sequence[AnswerVerdict]) -> list[AnswerVerdict]:
        values = {at: truth for at, truth in self.sampler.allowances.items() if at in self._values}
        narrow = [truth.fmt for truth in values.values() if truth.fmt.narrow]
        if not narrow or self._reference.precision.works_in:
            return []
        return [
            AnswerVerdict(answer, kind=found.score.fault, objection=found)
            for answer in (each.answer for each in verdicts if each.answer.call.is_first and not each.fails)
            if (truth := values.get(answer.quantity)) and truth.fmt.kind == "float" and not truth.fmt.narrow
            if (own := self._caller.as_written()[answer.quantity]) is not None
            if (found := kept_narrow(truth, answer.got, own, narrow[0]))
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
