"""A whole comparison: every example, and the harder inputs that are made from it."""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial

from conformance.backends.user_code.identity import identity
from conformance.comparing import remarks, saved_inputs
from conformance.comparing.answers import narrower_formats, narrower_outputs
from conformance.comparing.axes import Axes
from conformance.comparing.calls import Setting, constant_arrays, harder_variants
from conformance.comparing.example import UserExample, examples_of, name_of
from conformance.comparing.inquiry import Inquiry
from conformance.comparing.isolated import IsolatedKernel
from conformance.comparing.kernel import Kernel, local_kernel
from conformance.comparing.keywords import other_options
from conformance.comparing.locating import locate
from conformance.comparing.named_sizes import NamedSizes
from conformance.comparing.options import CompareOptions, FunctionPair
from conformance.comparing.other_values import other_values
from conformance.comparing.record import ResultDraft
from conformance.comparing.reference import ComparedQuantity, TracedReference
from conformance.comparing.room import OUT_OF_MEMORY
from conformance.comparing.sameness import SAME_CODE
from conformance.comparing.sizes import SizeSearch
from conformance.engine.precision import PRECISIONS, TF32
from conformance.errors import UsageError
from conformance.formats import Format, format_of
from conformance.inputs.harder import SHAPES, THE_EXAMPLE, VALUES, Variant
from conformance.judge.baselines.gate import Gate
from conformance.program.arrays.node import NoValue
from conformance.results import REVISION, BackendInfo, Check, Result, Run
from conformance.runner.session import environment
from conformance.steps import stage

# A precision is named only if the kernel's error is this share of what it allows.
_OF_ITS_ROOM = 1 / 16


@dataclass
class Outcome:
    results: list[Result]
    backend: str
    info: BackendInfo
    complete: bool = True  # it was not interrupted
    untried: list[str] = field(default_factory=list)  # a sentence on each reason why some inputs were never tried


class Comparison:
    def __init__(self, subject: FunctionPair, options: CompareOptions) -> None:
        self._replayed = saved_inputs.load(options.replay) if options.replay else None
        self._options = replace(options, seed=self._replayed.seed) if self._replayed else options
        self._subject, self._name = subject, subject.reference_name or name_of(subject.reference)
        self._identity = identity(subject.reference, [subject.examples[0], dict(subject.kwargs)], "compare")
        self._examples = examples_of(subject, options)
        self._records: dict[tuple[str, str, str], ResultDraft] = {}
        self._untried: list[str] = []
        if self._replayed and self._replayed.example >= len(self._examples):
            raise UsageError(f"the saved inputs are from example {self._replayed.example + 1}, which was not given")

    def run(self) -> Outcome:
        """With the subject's kernel, in this process."""
        with local_kernel(self._subject, self._examples, self._options) as kernel:
            return self._run(kernel)

    def run_isolated(self, kernel: IsolatedKernel) -> Outcome:
        """The subject's own kernel is not used."""
        kernel.adopt(self._examples)
        if (outcome := self._run(kernel)).complete:
            kernel.finish()
        return outcome

    def _run(self, kernel: Kernel) -> Outcome:
        first = self._examples[0]
        library, leaf = first.kernel_library, first.leaves[0]
        info, is_complete = (
            library.info(library.array(leaf.values) if first.is_across_libraries else leaf.original),
            True,
        )
        info.impl = kernel.facts.name
        try:
            self._run_examples(kernel)
            self._add_advice(kernel)
        except KeyboardInterrupt:
            is_complete = False
        except MemoryError:
            raise UsageError(OUT_OF_MEMORY) from None
        if (
            is_complete
            and Check.GRAD in self._options.checks
            and not any(check == Check.GRAD for _, check, _ in self._records)
        ):
            raise UsageError("there is no gradient to check: no output of the reference has one")
        records = list(self._records.values())
        self._add_remarks(kernel, records)
        is_judged = any(record.result.points for record in records)
        info.tf32 = any(record.compared.precision == TF32.name for record in records)
        results = [record.finish(beside_others=is_judged) for record in records]
        return Outcome(results, library.name, info, is_complete, self._untried)

    def _run_examples(self, kernel: Kernel) -> None:
        for number, example in enumerate(self._examples):
            if not self._replayed or number == self._replayed.example:
                self._run_example(Setting(self._subject.reference, self._name, example, number, self._options, kernel))

    def _add_advice(self, kernel: Kernel) -> None:
        failing = [record for record in self._records.values() if record.fails]
        precision = self._precision_that_passes(kernel, failing) if failing and not kernel.given_up else ""
        for record in failing:
            record.remark(remarks.narrow_part(record))
            if precision:
                record.remark(f'it passes with precision="{precision}" (--precision {precision}), if you accept that')

    def _add_remarks(self, kernel: Kernel, records: Sequence[ResultDraft]) -> None:
        failing = [record for record in records if record.fails]
        for sentence in remarks.on_failures(self._examples[0], kernel.facts.pairings[0], failing) if failing else ():
            for record in failing:
                record.remark(sentence)
        if kernel.given_up:
            self._untried.append(f"{kernel.given_up}, so the calls after that were not made")
        for record in records[:1]:
            record.compared.warnings += [*self._subject.notes, *self._untried]
            is_a_copy = kernel.facts.pairings[0].differing or self._options.precision
            if kernel.facts.is_the_reference and not is_a_copy:
                record.compared.warnings.append(f"{SAME_CODE}, so only the library's rounding is judged")

    @property
    def _fails(self) -> bool:
        return any(record.fails for record in self._records.values())

    def _run_example(self, setting: Setting) -> None:
        example, saved, options = setting.example, self._replayed, setting.options
        variant = _saved_variant(saved, example) if saved else THE_EXAMPLE
        if setting.kernel.given_up:
            return
        try:
            first = setting.traced(THE_EXAMPLE if variant.has_nan else variant)
            if answers_in := _narrower_answers(setting, first, variant):
                first = (setting := replace(setting, answers_in=answers_in)).traced(
                    THE_EXAMPLE if variant.has_nan else variant
                )
        except NoValue as error:
            raise UsageError(str(error)) from None
        inquiry = Inquiry(setting, first, partial(self._record, example))
        if not inquiry.begin(variant) or options.is_a_layer:
            return
        if not saved and options.vary != ():
            self._try_harder(inquiry)
        if not options.is_one_call:
            locate(inquiry, variant, _results_of)

    def _try_harder(self, inquiry: Inquiry) -> None:
        setting, first, example = inquiry.setting, inquiry.reference, inquiry.setting.example
        for variant in harder_variants(setting, first):
            inquiry.record(inquiry.examine(variant))
        # More calls cannot change a failure, but once a baseline accepts it they must show any other.
        if not inquiry.is_over and (setting.options.may_be_gated or not inquiry.is_plainly_wrong):
            self._try_other_calls(inquiry)
        if not setting.number and not setting.kernel.given_up:
            varied = [each.position for each in (*example.varied, *constant_arrays(setting, first))]
            inquiry.records[0].compared.warnings += remarks.blind_spots(example, first, varied)

    def _try_other_calls(self, inquiry: Inquiry) -> None:
        setting, reference, subject = inquiry.setting, inquiry.reference, self._subject
        for variant in other_values(setting, reference):
            inquiry.record(inquiry.examine(variant))
        for variant in other_options(setting, reference) if setting.options.keywords else ():
            inquiry.record(inquiry.examine(variant))
        # Further examples are the user's own choice of sizes.
        if setting.options.shapes and not setting.number:
            named = subject.make_example and subject.sizes and NamedSizes(setting, subject.make_example, subject.sizes)
            SizeSearch(inquiry, named or Axes(setting, reference)).run()

    def _record(self, example: UserExample, quantity: ComparedQuantity, reference: TracedReference) -> ResultDraft:
        record = new_record(example, self._name, quantity)
        if (key := (record.result.dtype, quantity.check, quantity.name)) not in self._records:
            record.compared.identity, record.no_pass = self._identity, reference.why_not_judged(quantity)
        return self._records.setdefault(key, record)

    def _precision_that_passes(self, kernel: Kernel, failing: Sequence[ResultDraft]) -> str:
        """If all that fails is the rounding. A precision that is far coarser than the kernel is no explanation."""
        failures = [record.first_failure for record in failing]
        if self._options.is_a_layer or not all(
            each and (each.blames == "rounding" or each.kind == "dtype") for each in failures
        ):
            return ""
        names = list(PRECISIONS)
        given = failing[0].compared.precision
        unit = fmt.eps / 2 if (fmt := format_of(failing[0].result.dtype)).inexact and fmt.bits > 8 else 0
        for name in (name for name in names[names.index(given) + 1 if given else 0 :] if PRECISIONS[name].unit >= unit):
            tryout = copy(self)
            tryout._records, tryout._options = {}, replace(self._options, precision=name, is_tryout=True)
            with suppress(UsageError), stage(f"trying precision={name}"):
                tryout._run_examples(kernel)
                if not tryout._fails:
                    found = (record.compared for record in tryout._records.values())
                    is_needed = any(x.error and x.error > _OF_ITS_ROOM * (x.random_resolution or 1) for x in found)
                    return name if is_needed else ""
        return ""


def _results_of(subject: FunctionPair, options: CompareOptions) -> list[Result]:
    if not (outcome := Comparison(subject, options).run()).complete:
        raise KeyboardInterrupt
    return outcome.results


def _saved_variant(saved: saved_inputs.SavedInputs, example: UserExample) -> Variant:
    leave_out = SHAPES if saved.is_resized else VALUES
    return Variant.saved(
        saved.label, saved.is_hard, example.with_saved(saved), settings=saved.settings, leave_out=leave_out,
        has_usual_values=saved.has_usual_values,
    )  # fmt: skip


def _narrower_answers(setting: Setting, reference: TracedReference, variant: Variant) -> dict[int, Format]:
    """It takes a call to know them, which is made only if there can be any."""
    call = reference.completed(setting.example.call(variant.changed, variant.settings))
    given = {format_of(leaf.values.dtype) for leaf in call.leaves}
    given |= {reference.precision.works_in} if reference.precision.works_in else set()
    if not any(narrower_formats(output.fmt, given) for output in reference.trace.outputs.values()):
        return {}
    return narrower_outputs(setting.kernel.call(setting.number, replace(call, cotangents={})), reference, given)


def new_record(example: UserExample, op: str, quantity: ComparedQuantity) -> ResultDraft:
    floats = [x.values.dtype.name for x in example.leaves if format_of(x.values.dtype).inexact]
    dtype, is_gradient = (floats or [example.leaves[0].values.dtype.name])[0], quantity.check == Check.GRAD
    result = Result(
        backend=example.kernel_library.name, mode="eager", op=op, dtype=dtype,
        check=quantity.check, params={"wrt" if is_gradient else "output": quantity.name} if quantity.name else {},
        status="pass", result_dtype=quantity.fmt.name, arguments=example.names,
    )  # fmt: skip
    return ResultDraft(result, example.place_of(quantity.position) if is_gradient else None)


def _described(result: Result) -> str:
    if result.check == Check.GRAD:
        return f"the gradient of {result.params['wrt']}"
    return f"output {result.params['output']}" if result.params else "the output"


def gated(outcome: Outcome, gate: Gate, options: CompareOptions, command: str = "") -> Run:
    found = environment()
    found.backends[outcome.backend] = outcome.info
    for result in outcome.results:
        gate.apply(result, found, options.seed, "default")
    judged = {result.check for result in outcome.results if result.was_judged}
    unmet = [f"the check {name} was asked for, and is judged nowhere" for name in options.checks if name not in judged]
    if judged:
        unmet += [
            f"{_described(result)} is judged nowhere: {result.reason.partition(': ')[2]}"
            for result in outcome.results
            if result.status == "unsupported" and result.not_judged
        ]
    if not any(result.status == "fail" for result in outcome.results):
        unmet += outcome.untried
    is_partial = options.replay is not None
    return Run(
        revision=REVISION, seed=options.seed, command=command, baseline=gate.name, environment=found, quick=is_partial,
        stale=[] if is_partial else gate.stale(outcome.results, "default"), results=outcome.results,
        unmet=unmet, complete=outcome.complete,
    )  # fmt: skip
