"""The function on one set of inputs: what it gives, and the verdict on each output and gradient."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from conformance.comparing.answers import Fault, answer_for
from conformance.comparing.example import Example
from conformance.comparing.libraries.base import Called, Function
from conformance.comparing.options import Options
from conformance.comparing.reference import Reference
from conformance.diagnosing.conditioning import Conditioning, Verdict, norm
from conformance.diagnosing.emulation import Emulation
from conformance.errors import UsageError
from conformance.formats import Array
from conformance.inputs.harder import EXAMPLE, ONE_SIGN, Variant
from conformance.oracle.rounding.probes import WithoutNewInfinities
from conformance.program.arrays.evaluation import Program, Rounding

# Up to this many operations, an example that overflows float64 is tried again in longdouble.
_MOST_FOR_LONGDOUBLE = 10**6


@dataclass
class Subject:
    """What all attempts share."""

    function: Function
    name: str
    example: Example
    options: Options
    first: Reference | None = None
    failed: set[int] = field(default_factory=set)  # the quantities that fail on the example
    scales: Mapping[int, float] = field(default_factory=dict)


class Attempt:
    """It raises `UsageError` or `NoValue` if the function has no value on these inputs."""

    def __init__(self, subject: Subject, variant: Variant) -> None:
        self.subject, self.variant, options = subject, variant, subject.options
        call, reference = subject.example.call(variant.changed), subject.first
        if not reference or reference.trace.depends_on_values:
            try:
                reference = Reference(subject.function, subject.example, call, options.checks, options.seed)
            except UsageError as error:
                raise UsageError(str(error).replace("the reference", "the function")) from error.__cause__
        if subject.first and reference.quantities != subject.first.quantities:
            raise UsageError("the function has other outputs on these inputs")
        self.reference, self.call = reference, reference.completed(call, positive=variant.label == ONE_SIGN)
        self.conditioning = self._conditioning()
        if not subject.first:
            subject.first, subject.scales = reference, self._scales()
        # A gradient that saturates is harmless, and so is a value that does so because the inputs have spread.
        self.conditioning.scales = {
            at: scale
            for at, scale in subject.scales.items()
            if variant.spreads or reference.quantities[at].check == "grad"
        }

    def _conditioning(self) -> Conditioning:
        model, inputs, seed = self.reference.model, self.reference.inputs(self.call), self.subject.options.seed
        found = Conditioning(model, inputs, seed)
        undefined = {at for at, truth in found.truths.items() if not np.isfinite(truth.value).all()}
        if undefined and self.variant.label == EXAMPLE and _work(model.program) < _MOST_FOR_LONGDOUBLE:
            found = Conditioning(model, inputs, seed, widest=True)
        outputs = Program(self.reference.trace.outputs.values())
        # Where every value is finite, a NaN gradient is a slope at a kink or an infinite one times zero.
        if undefined and all(
            np.isfinite(value).all() for value in outputs.run(inputs, WithoutNewInfinities(), found.real)
        ):
            found.must_be_defined = undefined
        return found

    def _scales(self) -> dict[int, float]:
        """Each quantity's norm on the example."""
        return {at: norm(truth.value[np.isfinite(truth.value)]) for at, truth in self.conditioning.truths.items()}

    @cached_property
    def got(self) -> dict[int, Array]:
        """What the function really gives, flat, by quantity."""
        function, library = self.subject.function, self.subject.example.library
        try:
            called: Called = library.call(function, self.call, function)
        except Exception as error:
            raise UsageError(f"the function raised {type(error).__name__}: {error}") from error
        found = {}
        for at in self.conditioning.truths:
            values, fault = answer_for(self.reference.quantities[at], called, self.reference)
            if values is None and (fault or Fault("", "")).kind != "no_gradient":
                raise UsageError(f"the function does not run as it was traced: {fault and fault.message}")
            found[at] = np.zeros_like(self.conditioning.truths[at].value) if values is None else values
        return found

    @cached_property
    def verdicts(self) -> dict[int, Verdict]:
        failed = self.subject.failed
        return {at: self.conditioning.judge(at, got, has_failed=at in failed) for at, got in self.got.items()}

    @property
    def is_undefined(self) -> bool:
        """Somewhere even float64 gives no finite value."""
        return not all(np.isfinite(truth.value).all() for truth in self.conditioning.truths.values())

    def program(self, *quantities: int) -> Program:
        return Program(self.reference.model.program.outputs[at] for at in quantities)

    def emulation(self, *args: Any, **kwargs: Any) -> Emulation:
        return Emulation(*args, flushes=self.subject.example.library.name == "jax", **kwargs)

    def run(self, program: Program, rounding: Rounding | None) -> list[Array]:
        values = program.run(self.conditioning.inputs, rounding, self.conditioning.real)
        return [value.reshape(-1) for value in values]


def _work(program: Program) -> int:
    return sum(node.size * (node.operands[0].shape[-1] if node.op == "matmul" else 1) for node in program.nodes)
