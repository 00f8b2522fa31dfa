"""The function on one set of inputs: what it gives, and the verdict on each output and gradient."""

from collections.abc import Collection, Mapping
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from conformance.comparing.answers import AnswerFault, answer_for
from conformance.comparing.example import UserExample
from conformance.comparing.options import CompareOptions
from conformance.comparing.reference import TracedReference
from conformance.diagnosing.branches import false_turn, hold_exactly
from conformance.diagnosing.conditioning import Conditioning, ConditioningVerdict, norm
from conformance.diagnosing.custom_gradients import with_derivatives
from conformance.diagnosing.edge_inputs import Edge
from conformance.diagnosing.emulation import Emulation
from conformance.diagnosing.input_noise import disturbed
from conformance.diagnosing.meaning import with_literals, with_masks_as_fills, without_wrapping
from conformance.diagnosing.range_guards import without_range_guards
from conformance.diagnosing.undefined import WithPoles, origin_of_nan
from conformance.engine.model import Model
from conformance.errors import UsageError
from conformance.formats import Array
from conformance.inputs.harder import Variant
from conformance.libraries.caller import Called, Function, FunctionCall
from conformance.program.arrays.evaluation import Program, Rounding
from conformance.program.arrays.node import Node, Source
from conformance.results import Check
from conformance.steps import trying

# Up to this many operations, an example that overflows float64 is tried again with a wider range.
_MOST_FOR_WIDE_RANGE = 10**6


@dataclass
class DiagnosisSubject:
    """What all attempts share."""

    function: Function
    name: str
    example: UserExample
    options: CompareOptions
    first: TracedReference | None = None
    failed: set[int] = field(default_factory=set)  # the quantities that fail on the example
    scales: Mapping[int, float] = field(default_factory=dict)


class Attempt:
    """It raises `UsageError` or `NoValue` if the function has no value on these inputs."""

    def __init__(self, subject: DiagnosisSubject, variant: Variant) -> None:
        trying(variant.label)
        self.subject, self.variant = subject, variant
        self.raised = ""  # what the function raised, if its values here are emulated for that reason
        self.reference = reference = self._traced()
        if subject.first and reference.quantities != subject.first.quantities:
            raise UsageError("the function has other outputs on these inputs")
        self.call = self._call_of(reference)
        # The step whose NaN, in exact arithmetic, fails the function.
        self.nan_origin: Node | None = None
        self.conditioning = self._conditioning(reference.model)
        self._require_values()
        if not subject.first:
            subject.first, subject.scales = reference, self._scales()
        self._set_rules(self.conditioning)

    def _call_of(self, reference: TracedReference) -> FunctionCall:
        call = self.subject.example.call(self.variant.changed)
        return reference.completed(call, self.variant.cotangents)

    def _traced(self) -> TracedReference:
        """If only rounding makes the function leave the example's path, the truth stays on that path."""
        subject, first, options = self.subject, self.subject.first, self.subject.options
        call = subject.example.call(self.variant.changed)
        if first and first.holds_for(call):
            return first

        def is_on_the_first_path() -> bool:
            return first is not None and hold_exactly(first.trace.guards, first.inputs(self._call_of(first)))

        try:
            reference = TracedReference(subject.function, subject.example, call, options, as_written=True)
            if reference.trace.unseen_number:
                raise reference.trace.unseen_number
        except UsageError as error:
            if first and error.__cause__ and is_on_the_first_path():
                return first
            raise UsageError(str(error).replace("the reference", "the function")) from error.__cause__
        turn = first and false_turn(reference.trace.guards, reference.inputs(self._call_of(reference)))
        if first and turn and is_on_the_first_path():
            return first
        _take_as_meant(reference, subject.example, self._call_of(reference))
        return reference

    def _conditioning(self, model: Model) -> Conditioning:
        inputs, seed = self.reference.inputs(self.call), self.subject.options.seed
        held, unit = _held(inputs, self.subject.example), self.reference.asked_for.unit
        found = Conditioning(model, inputs, held, seed, unit)
        if self.variant.is_example and _undefined(found) and _work(model.program) < _MOST_FOR_WIDE_RANGE:
            return Conditioning(model, inputs, held, seed, unit, widest=True)
        return found

    def _require_values(self) -> None:
        found, variant = self.conditioning, self.variant
        if not (undefined := _undefined(found)):
            return
        outputs = Program(self.outputs)
        # Where every value is finite, a NaN gradient is a slope at a kink or an infinite one times zero.
        if all(np.isfinite(value).all() for value in outputs.run(found.inputs, WithPoles(), found.real)):
            found.must_be_defined = undefined
        elif variant.is_example or (isinstance(variant, Edge) and variant.zero_over_zero_fails):
            self.nan_origin = origin_of_nan(outputs, found.inputs, found.real, only_quotients=not variant.is_example)
            if self.nan_origin:
                found.must_be_defined = {at for at in undefined if np.isnan(found.truths[at].value).any()}

    def _set_rules(self, conditioning: Conditioning) -> None:
        variant, quantities = self.variant, self.reference.quantities
        # A gradient that saturates is harmless, and so is a value that does so because the inputs have spread.
        conditioning.scales = {
            at: scale
            for at, scale in self.subject.scales.items()
            if variant.spreads or quantities[at].check == Check.GRAD
        }
        conditioning.is_example, conditioning.is_hard = variant.is_example, variant.is_hard
        if isinstance(variant, Edge) and variant.only is not None:
            conditioning.ignored |= set(range(len(quantities))) - variant.only

    def held_to_derivatives(self, calls: Collection[Source]) -> "Attempt":
        """The same run, with a truth that takes these calls' gradients from their forward passes."""
        other, outputs = copy(self), with_derivatives(self.outputs, calls)
        if outputs == self.outputs:
            return self
        other.conditioning = self._conditioning(Model(self.reference.with_outputs(outputs), outputs))
        other.conditioning.is_strict, other.got = True, self.got
        vars(other).pop("verdicts", None)
        self._set_rules(other.conditioning)
        return other

    @property
    def outputs(self) -> list[Node]:
        return list(self.reference.trace.outputs.values())

    def _scales(self) -> dict[int, float]:
        """Each quantity's norm on the example."""
        floats = {at: truth.value for at, truth in self.conditioning.allowances.items()}
        return {at: norm(value[np.isfinite(value)]) for at, value in floats.items()}

    @cached_property
    def got(self) -> dict[int, Array]:
        """What the function really gives, flat, by quantity."""
        function, library = self.subject.function, self.subject.example.library
        try:
            called: Called = library.call(function, self.call, function)
        except Exception as error:
            self.raised = f"the function raised {type(error).__name__}: {error}"
            if not self.variant.is_example and (emulated := self._emulated_failure()):
                return emulated
            raise UsageError(self.raised) from error
        found = {}
        for at in range(len(self.conditioning.truths)):
            values, fault = answer_for(self.reference.quantities[at], called, self.reference)
            if values is None and (fault or AnswerFault("", "")).kind != "no_gradient":
                raise UsageError(f"the function does not run as it was traced: {fault and fault.message}")
            found[at] = np.zeros_like(self.conditioning.truths[at].value) if values is None else values
        return found

    def _emulated_failure(self) -> dict[int, Array]:
        """What it would have given, if that has a NaN or an infinity that a check inside it may have seen."""
        values = dict(enumerate(self.run(self.conditioning.model.program, self.emulation())))
        verdicts = (self.conditioning.judge(at, x) for at, x in values.items())
        return values if any(each.nonfinite and not each.is_undefined for each in verdicts) else {}

    @cached_property
    def verdicts(self) -> dict[int, ConditioningVerdict]:
        judge, failed, quantities = self.conditioning.judge, self.subject.failed, self.reference.quantities
        values = {
            at: judge(at, got, is_brief=at in failed)
            for at, got in self.got.items()
            if quantities[at].check == Check.FORWARD
        }
        # Beside stable values, a gradient that loses bits on a hard input is only reported.
        is_stable = bool(values) and not any(each.fails for each in values.values())
        is_excused = is_stable and self.variant.is_hard and not self.conditioning.is_strict
        return {
            at: values[at] if at in values else judge(at, got, is_brief=is_excused or at in failed)
            for at, got in self.got.items()
        }

    @property
    def is_undefined(self) -> bool:
        """Somewhere even float64 gives no finite value."""
        return bool(_undefined(self.conditioning))

    def program(self, *quantities: int) -> Program:
        return Program(self.conditioning.model.program.outputs[at] for at in quantities)

    def emulation(self, *args: Any, **kwargs: Any) -> Emulation:
        return Emulation(*args, flushes=self.subject.example.library.name == "jax", **kwargs)

    def run(self, program: Program, rounding: Rounding | None) -> list[Array]:
        values = program.run(self.conditioning.inputs, rounding, self.conditioning.real)
        return [value.reshape(-1) for value in values]


def _held(inputs: Mapping[Node, Array], example: UserExample) -> set[Node]:
    """The arrays that the function holds and does not learn. The cotangents come after the leaves."""
    pairs = zip(inputs, example.leaves, strict=False)
    return {node for node, leaf in pairs if not (leaf.argument or example.library.wants_gradient(leaf.original))}


def _take_as_meant(reference: TracedReference, example: UserExample, call: FunctionCall) -> None:
    written, inputs = reference.trace.outputs, reference.inputs(call)
    outputs = with_masks_as_fills(
        list(written.values()), inputs, disturbed(reference.model, inputs, _held(inputs, example))
    )
    outputs = without_wrapping(with_literals(without_range_guards(outputs)), inputs)
    if outputs != list(written.values()):
        reference.trace.outputs = dict(zip(written, outputs, strict=True))
        reference.model = Model(reference.with_outputs(outputs), outputs)


def _undefined(conditioning: Conditioning) -> set[int]:
    return {at for at, truth in enumerate(conditioning.truths) if not np.isfinite(truth.value).all()}


def _work(program: Program) -> int:
    return sum(node.size * (node.operands[0].shape[-1] if node.op == "matmul" else 1) for node in program.nodes)
