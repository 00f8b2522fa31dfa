"""A whole comparison: every example, and the harder inputs that are made from it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from conformance.backends.refusals import describe
from conformance.comparing import remarks, saved_inputs
from conformance.comparing.answers import Fault
from conformance.comparing.example import Example, name_of
from conformance.comparing.libraries import library_for
from conformance.comparing.libraries.base import Call, Called
from conformance.comparing.options import Options, Subject
from conformance.comparing.record import Record
from conformance.comparing.reference import Quantity, Reference
from conformance.comparing.trial import Setting, Trial
from conformance.errors import UsageError
from conformance.formats import format_of
from conformance.inputs import harder
from conformance.inputs.harder import EXAMPLE, ZERO_ROWS, Variant, Varied
from conformance.judge.baselines.gate import Gate
from conformance.judge.compared import patterns
from conformance.program.arrays.operations import NoValue
from conformance.results import REVISION, BackendInfo, Result, Run
from conformance.runner.session import environment

# Runs one call of the kernel, which the text names. An isolated comparison reports on it, or knows how it ends.
Watch = Callable[[str, Callable[[], Called | Fault]], Called | Fault]


@dataclass
class Outcome:
    results: list[Result]
    backend: str
    info: BackendInfo


class Comparison:
    def __init__(self, subject: Subject, options: Options, watch: Watch = lambda name, call: call()) -> None:
        self._replayed = saved_inputs.load(options.replay) if options.replay else None
        self._options = replace(options, seed=self._replayed.seed) if self._replayed else options
        self._subject, self._watch = subject, watch
        self._library = library_for((subject.examples[0], subject.kwargs))
        self._name = subject.reference_name or name_of(subject.reference)
        self._examples = [
            Example(self._library, subject.reference, args, subject.kwargs, options) for args in subject.examples
        ]
        self._records: dict[tuple[str, str, str], Record] = {}

    def run(self) -> Outcome:
        if self._replayed and self._replayed.example >= len(self._examples):
            raise UsageError(f"the saved inputs are from example {self._replayed.example + 1}, which was not given")
        for number, example in enumerate(self._examples):
            if not self._replayed or number == self._replayed.example:
                self._run_example(
                    Setting(self._subject.reference, self._name, example, number, self._options, self._call_kernel)
                )
        if "grad" in self._options.checks and not any(check == "grad" for _, check, _ in self._records):
            raise UsageError("there is no gradient to check: no output of the reference has one")
        records = list(self._records.values())
        failing = [record for record in records if record.fails]
        for sentence in remarks.on_failures(self._subject, self._examples[0], failing) if failing else ():
            for record in failing:
                record.remark(sentence)
        info = self._library.info(self._examples[0].leaves[0].original)
        info.impl = self._subject.kernel_name or name_of(self._subject.kernel)
        is_judged = any(record.result.points for record in records)
        return Outcome([record.finish(beside_others=is_judged) for record in records], self._library.name, info)

    def _call_kernel(self, call: Call, name: str) -> Called | Fault:
        def run() -> Called | Fault:
            try:
                return self._library.call(self._subject.kernel, call, self._subject.reference)
            except Exception as error:
                return Fault("exception", describe(error))

        return self._watch(name, run)

    def _variants(self, example: Example) -> Iterator[Variant]:
        if saved := self._replayed:
            names, values = [leaf.name for leaf in example.leaves], [leaf.values for leaf in example.leaves]
            yield Variant(saved.label, saved.is_hard, saved.for_leaves(names, values))
            return
        yield Variant(EXAMPLE)
        has_cotangents = any(leaf.has_gradient for leaf in example.leaves)
        yield from harder.variants(example.varied, self._options.seed, has_cotangents=has_cotangents)
        yield from harder.all_small(example.varied, self._options.seed)
        if constant := self._constant_parameters(example):
            yield harder.made_uneven(constant, self._options.seed)

    def _constant_parameters(self, example: Example) -> list[Varied]:
        """Those that the kernel has too. One that holds copies, as an exported model does, would not see a change."""
        own = self._library.parameters(self._subject.kernel) if self._options.vary is None else {}
        return [
            Varied(at, leaf.name, leaf.values)
            for at, leaf in enumerate(example.leaves)
            if not leaf.argument and leaf.name in own and leaf.is_float and harder.is_trivial(leaf.values)
        ]

    def _traced(self, example: Example, variant: Variant, earlier: Reference | None) -> Reference:
        if earlier and not earlier.trace.depends_on_values:
            return earlier
        options = self._options
        call = example.call(variant.changed)
        trace = partial(Reference, self._subject.reference, example, call, options.checks, options.seed)
        reference = trace()
        # A write may be part of the job, as into a cache, or only a way to save memory. The kernel shows which.
        if not earlier and reference.trace.unchecked:
            called = self._call_kernel(reference.completed(call, positive=False), f"{variant.label}, a first look")
            changed = called.changed if isinstance(called, Called) else []
            example.written_by_the_kernel = [at for at, leaf in enumerate(example.leaves) if leaf.name in changed]
        return trace() if not earlier and example.written_by_the_kernel else reference

    def _run_example(self, setting: Setting) -> None:
        first: Reference | None = None
        for variant in self._variants(setting.example):
            # On a row of zeros all indices tie, and each choice leads to another answer that is as right.
            if first and first.picks_indices and variant.label == ZERO_ROWS:
                continue
            try:
                reference = self._traced(setting.example, variant, first)
                records = [self._record(setting.example, quantity, reference) for quantity in reference.quantities]
                if not (records and Trial(setting, reference, variant).run(records)) and not first:
                    return
            except (UsageError, NoValue) as error:
                if not first:
                    raise UsageError(str(error)) from error.__cause__
                for quantity, node in zip(first.quantities, first.model.program.outputs, strict=True):
                    self._record(setting.example, quantity, first).left_out[str(error).partition("\n")[0]] += node.size
                continue
            first = first or reference
        if first and first.quantities and not setting.number and not self._replayed:
            varied = [each.position for each in (*setting.example.varied, *self._constant_parameters(setting.example))]
            warnings = remarks.blind_spots(self._subject, setting.example, first, varied)
            self._record(setting.example, first.quantities[0], first).compared.warnings += warnings * (
                self._options.vary != ()
            )
            self._recognise_narrow_parts(setting, first)

    def _record(self, example: Example, quantity: Quantity, reference: Reference) -> Record:
        record = new_record(example, self._name, quantity)
        return self._records.setdefault((record.result.dtype, quantity.check, quantity.name), record)

    def _recognise_narrow_parts(self, setting: Setting, reference: Reference) -> None:
        """One more call, on slightly scaled inputs, tells rounding errors from those of a wrong formula."""
        records = [self._record(setting.example, quantity, reference) for quantity in reference.quantities]
        for label, variant in {r.studied.label: r.studied for r in records if r.errors and r.studied}.items():
            changed = {
                x.position: harder.slightly_scaled(variant.changed.get(x.position, x.values), x.bounds)
                for x in setting.example.varied
            }
            if reference.trace.depends_on_values or not (changed or reference.cotangents):
                return
            try:
                others = Trial(
                    setting, reference, Variant(label, changed={**variant.changed, **changed}), scaled=True
                ).errors()
            except NoValue:
                return
            for record, quantity, other in zip(records, reference.quantities, others, strict=True):
                if (
                    record.errors
                    and record.studied
                    and record.studied.label == label
                    and other is not None
                    and patterns.are_like_noise(record.errors, other)
                ):
                    of_sums, of_operands = zip(*record.widths, strict=True)
                    record.remark(patterns.narrow_part(of_sums, of_operands, quantity.fmt.precision))


def new_record(example: Example, op: str, quantity: Quantity) -> Record:
    floats = [x.values.dtype.name for x in example.leaves if format_of(x.values.dtype).inexact]
    is_gradient = quantity.check == "grad"
    result = Result(
        backend=example.library.name, mode="eager", op=op, dtype=(floats or [example.leaves[0].values.dtype.name])[0],
        check=quantity.check, params={"wrt" if is_gradient else "output": quantity.name} if quantity.name else {},
        status="pass", result_dtype=quantity.fmt.name, arguments=example.names,
    )  # fmt: skip
    return Record(result, example.place_of(quantity.position) if is_gradient else None)


def _described(result: Result) -> str:
    if result.check == "grad":
        return f"the gradient of {result.params['wrt']}"
    return f"output {result.params['output']}" if result.params else "the output"


def gated(outcome: Outcome, gate: Gate, options: Options, command: str = "") -> Run:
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
    is_partial = options.replay is not None
    return Run(
        revision=REVISION, seed=options.seed, command=command, baseline=gate.name, environment=found, quick=is_partial,
        stale=[] if is_partial else gate.stale(outcome.results, found, "default"), results=outcome.results,
        unmet=unmet,
    )  # fmt: skip
