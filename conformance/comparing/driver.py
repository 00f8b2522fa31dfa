"""A whole comparison: every example, and the harder inputs that are made from it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from conformance.backends.refusals import describe
from conformance.comparing import saved_inputs
from conformance.comparing.answers import Fault
from conformance.comparing.example import Example, name_of
from conformance.comparing.libraries import library_for
from conformance.comparing.libraries.base import Call, Called, same_bits
from conformance.comparing.options import Options, Subject
from conformance.comparing.record import Record
from conformance.comparing.reference import Quantity, Reference
from conformance.comparing.trial import Setting, Trial
from conformance.errors import UsageError
from conformance.formats import format_of
from conformance.inputs import harder
from conformance.inputs.harder import EXAMPLE, ZERO_ROWS, Variant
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
        self._note_other_parameters()
        info = self._library.info(self._examples[0].leaves[0].original)
        info.impl = self._subject.kernel_name or name_of(self._subject.kernel)
        return Outcome([record.finish() for record in self._records.values()], self._library.name, info)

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

    def _traced(self, example: Example, variant: Variant, earlier: Reference | None) -> Reference:
        if earlier and not earlier.trace.depends_on_values:
            return earlier
        options = self._options
        return Reference(self._subject.reference, example, example.call(variant.changed), options.checks, options.seed)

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
        if first and not setting.number and not self._replayed:
            self._recognise_narrow_parts(setting, first)

    def _record(self, example: Example, quantity: Quantity, reference: Reference) -> Record:
        floats = [x.values.dtype.name for x in example.leaves if format_of(x.values.dtype).inexact]
        dtype = floats[0] if floats else example.leaves[0].values.dtype.name
        if (key := (dtype, quantity.check, quantity.name)) not in self._records:
            is_gradient = quantity.check == "grad"
            result = Result(
                backend=self._library.name, mode="eager", op=self._name, dtype=dtype, check=quantity.check,
                status="pass", params={"wrt" if is_gradient else "output": quantity.name} if quantity.name else {},
                result_dtype=quantity.fmt.name, arguments=example.names,
            )  # fmt: skip
            self._records[key] = Record(result, example.place_of(quantity.position) if is_gradient else None)
        return self._records[key]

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

    def _note_other_parameters(self) -> None:
        own = self._library.parameters(self._subject.kernel)
        for leaf in self._examples[0].leaves if any(record.fails for record in self._records.values()) else ():
            if (
                not leaf.argument
                and leaf.name in own
                and not same_bits(self._library.to_numpy(own[leaf.name]), leaf.values)
            ):
                for record in self._records.values():
                    record.remark(
                        f"the kernel's parameter {leaf.name} does not hold the same values as the reference's"
                    )
                return


def gated(outcome: Outcome, gate: Gate, options: Options, command: str = "") -> Run:
    found = environment()
    found.backends[outcome.backend] = outcome.info
    for result in outcome.results:
        gate.apply(result, found, options.seed, "default")
    judged = {result.check for result in outcome.results if result.was_judged}
    unmet = [f"the check {name} was asked for, and is judged nowhere" for name in options.checks if name not in judged]
    is_partial = options.replay is not None
    return Run(
        revision=REVISION, seed=options.seed, command=command, baseline=gate.name, environment=found, quick=is_partial,
        stale=[] if is_partial else gate.stale(outcome.results, found, "default"), results=outcome.results,
        unmet=unmet,
    )  # fmt: skip
