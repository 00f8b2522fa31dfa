"""One set of inputs: the kernel's calls on it, their verdicts, and what goes on record."""

from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np

from conformance.comparing.answers import AnswerFault, answer_for
from conformance.comparing.at_kinks import excuse_norms_of_zeros, objections_at_kinks
from conformance.comparing.example import UserExample
from conformance.comparing.explain import Explainer
from conformance.comparing.kernel import Kernel
from conformance.comparing.options import CompareOptions
from conformance.comparing.record import BLIND, ResultDraft, finite
from conformance.comparing.reference import TracedReference
from conformance.comparing.remarks import NOT_WRITTEN
from conformance.comparing.repeats import worst_of_repeats
from conformance.comparing.replay import replay_line
from conformance.comparing.second_opinion import Objection, agrees_with_neither, is_doubtful, objection
from conformance.comparing.slight import is_slight
from conformance.comparing.verdict import STEADY, Answer, settle
from conformance.formats import Array
from conformance.inputs.harder import EXAMPLE, ONE_SIGN, OTHER_COTANGENTS, Variant, other_cotangent, slightly_scaled
from conformance.judge.compared.places import error_map
from conformance.judge.compared.scores import Score, ratios, score, small_part
from conformance.libraries.caller import Called, Function, FunctionCall
from conformance.oracle.rounding.allowance import Allowance
from conformance.oracle.rounding.runs import INDEPENDENT_RUNS, Runs
from conformance.results import ArrayWitness, Check, Finding
from conformance.tracing.trace import Guard

AGAIN = "called again"
_GROSS = 10
_SHAPES_SHOWN = 6
_NOT_EVERY_CALL = "only a later call fails, as after a race, or when memory is read before it is written"


@dataclass(frozen=True)
class Setting:
    """What all the trials of one example share."""

    function: Function  # the reference
    name: str
    example: UserExample
    number: int  # of the example, from 0
    options: CompareOptions
    kernel: Kernel


def _as_written(setting: Setting, reference: TracedReference, call: FunctionCall) -> list[Array | None]:
    """What the reference itself gives for each quantity, in its own dtypes."""
    if setting.options.is_one_call:
        return [None] * len(reference.quantities)
    try:
        called: Called | AnswerFault = setting.example.library.call(setting.function, call, setting.function)
    except Exception:
        called = AnswerFault("exception", "")
    return [answer_for(quantity, called, reference)[0] for quantity in reference.quantities]


class KernelTrial:
    def __init__(self, setting: Setting, reference: TracedReference, variant: Variant, *, scaled: bool = False) -> None:
        self._setting, self._reference, self._variant = setting, reference, variant
        self.label = (
            f"example {setting.number + 1}, {variant.label}".removesuffix(f", {EXAMPLE}")
            if setting.number
            else variant.label
        )
        self._call = reference.completed(setting.example.call(variant.changed), positive=variant.label == ONE_SIGN)
        if variant.label == OTHER_COTANGENTS:
            self._call.cotangents = {at: other_cotangent(x) for at, x in self._call.cotangents.items()}
        if scaled:
            self.label += ", slightly scaled"
            self._call.cotangents = {at: slightly_scaled(x) for at, x in self._call.cotangents.items()}
        self._runs = Runs(reference.model, reference.inputs(self._call), (setting.options.seed,))
        self._as_written = cache(partial(_as_written, setting, reference, self._call))
        self._is_example = variant.label == EXAMPLE
        # What went wrong in the first call is not the fault of a layout, or of a later call.
        self._first_faults: set[tuple[int, str]] = set()
        self._unanswered: set[int] = set()
        if self._is_example:
            has_nan = any(np.isnan(x).any() for x in self._call.values)
            for quantity, truth in zip(reference.quantities, self._runs.truths, strict=True):
                if quantity.check == Check.FORWARD:
                    truth.nan_is_meant = has_nan or reference.fills_with_nan(quantity)

    def errors(self) -> list[Array | None]:
        """The kernel's, with nothing judged."""
        called = self._setting.kernel.call(self._setting.number, self._call)
        given = (answer_for(quantity, called, self._reference)[0] for quantity in self._reference.quantities)
        pairs = zip(given, self._runs.truths, strict=True)
        return [
            None if got is None or not truth.fmt.inexact else truth.fmt.widen(got) - truth.value for got, truth in pairs
        ]

    def run(self, records: list[ResultDraft]) -> bool:
        """`records` has one for each of the reference's quantities. Says whether there was anything to judge."""
        answers = self._answers(records, "", self._call)
        if self._is_example and answers:
            answers += self._other_calls(records, answers)
        changes_nothing = partial(self._changes_nothing, records)
        values = {at for at, quantity in enumerate(self._reference.quantities) if quantity.check == Check.FORWARD}
        if self._is_example:
            settle(self._runs, answers, self._as_written, changes_nothing, fewest=STEADY, with_poles=values)
        else:
            excuse_norms_of_zeros(self._runs, {each.quantity: each.got for each in answers})
            settle(self._runs, answers, self._as_written, changes_nothing, fewest=1)
        failed = set()
        for answer in answers:
            if answer.quantity not in failed:
                self._put_on_record(answer, record := records[answer.quantity])
                if answer.score.fault and record.fails and not answer.call:
                    failed.add(answer.quantity)
        if not self._variant.is_hard:
            self._judge_kinks([each for each in answers if not each.call and each.quantity not in values], records)
        return bool(answers)

    def _judge_kinks(self, gradients: list[Answer], records: list[ResultDraft]) -> None:
        got = {answer.quantity: answer.got for answer in gradients if not answer.score.fault}
        objections = objections_at_kinks(self._runs, got, self._as_written, is_example=self._is_example)
        for answer in gradients:
            if (found := objections.get(answer.quantity)) and not self._unsteady(found.score):
                self._object(answer, records[answer.quantity], found)

    def _other_calls(self, records: list[ResultDraft], answers: list[Answer]) -> list[Answer]:
        """Those of their answers that differ from the first call's."""
        setting, first = self._setting, {answer.quantity: answer.got.tobytes() for answer in answers}
        calls = {AGAIN: replace(self._call, spoils_memory=True)}
        if setting.options.layouts and setting.example.varied:
            calls |= {layout: replace(self._call, layout=layout) for layout in setting.example.library.layouts}
        others = [answer for name, call in calls.items() for answer in self._answers(records, name, call)]
        others = [answer for answer in others if answer.got.tobytes() != first.get(answer.quantity)]
        if setting.options.is_one_call:
            return others
        self._runs.extend(STEADY, {answer.quantity for answer in (*answers, *others)})
        return others + worst_of_repeats(partial(self._answers, records, AGAIN, self._call), self._runs, first)

    def _changes_nothing(self, records: list[ResultDraft], answer: Answer) -> bool:
        """It would be tolerated, or it is gross and its quantity fails already."""
        truth, found = self._runs.truths[answer.quantity], answer.score
        if records[answer.quantity].fails and found.worst > _GROSS:
            return True
        if not isinstance(truth, Allowance) or truth.runs < INDEPENDENT_RUNS:
            return False
        if self._variant.is_hard and is_slight(truth, answer):
            return True
        return not score(truth, answer.got, small_part(truth)).fault

    def _label(self, call: str) -> str:
        return f"{self.label}, {call}" if call else self.label

    def _answers(self, records: list[ResultDraft], name: str, call: FunctionCall) -> list[Answer]:
        if self._setting.kernel.given_up:
            return []
        called, answers = self._setting.kernel.call(self._setting.number, call), []
        if self._is_outside_the_domain(called):
            for record, truth in zip(records, self._runs.truths, strict=True):
                record.left_out["the reference raises on these inputs too"] += truth.value.size
            return []
        for at, (quantity, record) in enumerate(zip(self._reference.quantities, records, strict=True)):
            got, fault = answer_for(quantity, called, self._reference)
            if fault and fault.kind == "exception" and call.layout:
                record.result.refused = sorted({*record.result.refused, call.layout})
            elif fault and not (name and (at, fault.kind) in self._first_faults):
                if not name:
                    self._first_faults.add((at, fault.kind))
                finding = Finding(kind=fault.kind, severity="wrong", message=fault.message, array=self._witness(name))
                self._add(record, finding, name)
            if got is not None and not (name and at in self._unanswered):
                answers.append(Answer(at, got, name))
                record.saw(got.tobytes() if self._is_example and not name else b"")
        if not name:
            self._unanswered = set(range(len(records))) - {answer.quantity for answer in answers}
        if isinstance(called, Called) and not name:
            self._note_writes(called, records[0])
        return answers

    def _note_writes(self, called: Called, record: ResultDraft) -> None:
        written = {quantity.name for quantity in self._reference.quantities if quantity.check == Check.FORWARD}
        written |= {self._call.leaves[at].name for at in self._call.written}
        if changed := [each for each in called.changed if each not in written]:
            message = f"the call wrote into {', '.join(changed)}"
            record.add(Finding(kind="mutation", severity="minor", tolerated=True, message=message), self.label)
        if called.spoiled:
            message = f"the call changed {', '.join(called.spoiled)}, which the reference leaves alone"
            self._add(record, Finding(kind="mutation", severity="wrong", message=message, array=self._witness("")), "")

    def _is_outside_the_domain(self, called: Called | AnswerFault) -> bool:
        """A harder input may be one that the op does not take, such as a probability above 1."""
        has_raised = isinstance(called, AnswerFault) and called.kind == "exception"
        return has_raised and not self._is_example and all(own is None for own in self._as_written())

    def _witness(self, call: str) -> ArrayWitness:
        shapes = [list(leaf.values.shape) for leaf in self._call.leaves if leaf.argument]
        return ArrayWitness(self._label(call), shapes[:_SHAPES_SHOWN], self._setting.options.seed)

    def _put_on_record(self, answer: Answer, record: ResultDraft) -> None:
        truth, found = self._runs.truths[answer.quantity], answer.score
        raised = (
            score(truth, answer.got, small_part(truth))
            if isinstance(truth, Allowance) and (found.fault or self._is_example)
            else found
        )
        if raised.fault and (excuse := self._unsteady(found)):
            record.left_out[excuse] += answer.got.size
            if self._is_example:
                record.cannot_tell = record.cannot_tell or excuse
            return
        is_excused = (
            bool(found.fault)
            and self._variant.is_hard
            and (is_slight(truth, answer) or self._is_no_worse_than_the_reference(answer))
        )
        tolerated = not raised.fault or (is_excused and isinstance(truth, Allowance))
        if tolerated and self._is_overruled(answer, record):
            return
        if not answer.call:
            self._count(answer, raised, record)
        if not found.fault:
            return
        kind = "small_part" if not raised.fault else "nondeterminism" if answer.call == AGAIN else found.fault
        if not tolerated:
            self._study(answer, record)
        if not record.extends(kind, self._label(answer.call), found, tolerated=tolerated):
            finding = self._explainer.finding(answer, kind)
            finding.tolerated, finding.array.generator = tolerated, self._label(answer.call)  # type: ignore[union-attr]
            if kind == "nondeterminism":
                finding.message = f"{_NOT_EVERY_CALL}\n{finding.message}"
            if self._is_left_unwritten(answer):
                finding.message, answer.has_pattern = NOT_WRITTEN, True
            if answer.has_pattern:
                record.errors = None
            self._add(record, finding, answer.call, found)

    def _is_left_unwritten(self, answer: Answer) -> bool:
        quantity, call = self._reference.quantities[answer.quantity], self._call
        among_the_written = quantity.position - len(call.outputs) + len(call.written)
        if quantity.check != Check.FORWARD or among_the_written < 0:
            return False
        return bool(answer.got.tobytes() == call.values[call.written[among_the_written]].tobytes())

    def _is_overruled(self, answer: Answer, record: ResultDraft) -> bool:
        """Whether values that the allowance lets through fail all the same. If so, that goes on record."""
        truth = self._runs.truths[answer.quantity]
        is_value = self._reference.quantities[answer.quantity].check == Check.FORWARD
        if not (is_value and isinstance(truth, Allowance) and is_doubtful(answer.score, answer.got.size)):
            return False
        if (own := self._as_written()[answer.quantity]) is None:
            return False
        if self._is_example and agrees_with_neither(truth, answer.got, own):
            record.cannot_tell = (
                "the reference as written overflows on the example, and there the kernel agrees neither with it nor "
                "with the exact answer; use smaller values, or a wider dtype in the reference"
            )
        found = objection(self._runs, answer.quantity, answer.got, own)
        if not found or self._unsteady(found.score):
            return False
        self._object(answer, record, found)
        if not answer.call:
            record.count(self.label, found.score)
        return True

    def _object(self, answer: Answer, record: ResultDraft, found: Objection) -> None:
        finding = self._explainer.at(answer, found.score, found.index)
        finding.message, finding.array.generator = found.message, self._label(answer.call)  # type: ignore[union-attr]
        self._add(record, finding, answer.call, found.score)

    def _is_no_worse_than_the_reference(self, answer: Answer) -> bool:
        if (own := self._as_written()[answer.quantity]) is None:
            return False
        theirs, found = score(self._runs.truths[answer.quantity], own), answer.score
        return bool(theirs.fault) and found.nonfinite <= theirs.nonfinite and found.worst <= 2 * theirs.worst

    def _study(self, answer: Answer, record: ResultDraft) -> None:
        if not record.fails:
            self._draw(answer, record)
        if (
            self._variant.label in (EXAMPLE, ONE_SIGN)
            and not answer.call
            and not self._setting.number
            and (studied := self._explainer.widths(answer))
        ):
            record.widths.append(studied[1])
            record.errors = studied[0] if not record.fails else record.errors
            record.studied = record.studied or self._variant

    def _draw(self, answer: Answer, record: ResultDraft) -> None:
        truth = self._runs.truths[answer.quantity]
        if answer.got.size:
            record.compared.map = error_map(ratios(truth, answer.got), truth.shape, self._label(answer.call))

    def _count(self, answer: Answer, found: Score, record: ResultDraft) -> None:
        truth, compared = self._runs.truths[answer.quantity], record.compared
        overflowed = 0 if truth.left_out is None else int(truth.left_out.sum())
        record.left_out["the reference is at fault: as written, it overflows or gives NaN"] += overflowed
        record.left_out["the reference has no steady finite value"] += answer.got.size - found.judged - overflowed
        if found.zeros_would_pass and not answer.score.fault:
            record.left_out[BLIND] += found.judged
            record.zeros += found.judged * (found.truth_squares <= 1e-12 * found.variances)
            if self._is_example and answer.got.size:
                compared.warnings.append(f"{self.label} is so weak that zeros would pass")
        elif found.judged:
            record.count(self.label, answer.score)
        if self._is_example and not self._setting.number:
            compared.fallbacks = self._reference.fallbacks(self._reference.quantities[answer.quantity])
            self._draw(answer, record)
            if truth.fmt.inexact and found.truth_squares:
                compared.error = None if found.nonfinite else finite(found.in_norm(found.error_squares))
                if (own := self._as_written()[answer.quantity]) is not None and not (
                    theirs := score(truth, own)
                ).nonfinite:
                    compared.reference_error = finite(theirs.in_norm(theirs.error_squares))
            if isinstance(truth, Allowance) and not found.zeros_would_pass:
                compared.rounding_error = finite(found.in_norm(found.rounding_squares))
                record.result.resolution = float(f"{found.resolution:.2g}") if found.resolution < 1 else None
                if found.resolution >= 1 and not answer.score.fault:
                    compared.warnings.append("its allowance is so wide that even an error of 50% might pass")

    def _unsteady(self, found: Score) -> str:
        if (guard := self._guard) is None:
            return ""
        # A float that went through Python is only a little off, and excuses no gross error.
        if guard.node.fmt.inexact and (
            found.nonfinite or found.in_norm(found.error_squares) > min(64 * guard.node.fmt.eps, 0.05)
        ):
            return ""
        return (
            f"the kernel differs, but {guard.source} takes a value into Python that depends on rounding, so a sound "
            "kernel might too; keep it in an array, as `where` does"
        )

    @cached_property
    def _guard(self) -> Guard | None:
        return self._reference.unsteady_guard(self._call)

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self._runs, self._as_written, self._witness(""))

    def _add(self, record: ResultDraft, finding: Finding, call: str, found: Score | None = None) -> None:
        if (
            not self._setting.options.is_one_call
            and not finding.tolerated
            and (finding.kind, False) not in record.findings
        ):
            finding.rerun = self._replay_line
        finding.wrt = record.wrt
        record.add(finding, self._label(call), found)

    @cached_property
    def _replay_line(self) -> str:
        setting, in_python = self._setting, "conformance.assert_matches(kernel, reference, args"
        return replay_line(self._call, self._variant, setting.number, setting.name, setting.options, in_python)
