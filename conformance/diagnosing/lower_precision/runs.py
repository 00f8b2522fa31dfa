"""The function on its example in a lower precision: really run where that can be done, and otherwise emulated."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module

import numpy as np

from conformance.backends.refusals import describe
from conformance.diagnosing.attempt import Attempt
from conformance.diagnosing.events import relative_error
from conformance.diagnosing.lower_precision import stores
from conformance.diagnosing.lower_precision.peaks import Peaks
from conformance.diagnosing.lower_precision.rounding import InPrecision, Picks, every
from conformance.engine.precision import Precision
from conformance.formats import Array
from conformance.program.arrays.evaluation import Program


@dataclass(frozen=True)
class LowerRun:
    """The first two are by the position of each float output."""

    values: Mapping[int, Array]
    errors: Mapping[int, float]  # relative, in norm
    widths: stores.Widths

    @property
    def worst(self) -> int:
        return max(self.errors, key=self.errors.__getitem__)

    @property
    def error(self) -> float:
        return max(self.errors.values(), default=math.inf)


class LowerRuns:
    def __init__(self, example: Attempt, precision: Precision) -> None:
        self.example, self.precision, self.inputs = example, precision, example.conditioning.inputs
        outputs = example.outputs
        # Then the user has chosen what stays wide, as with autocast.
        self.is_as_written = stores.has_products_in(outputs, precision)
        real, self.why_emulated = self._first_real_run()
        self._widths = real[1] if real else stores.widths_in_the_graph(outputs, converts=not self.is_as_written)
        if precision.works_in:
            self.program = Program(stores.at_calls(outputs, self._widths, converts=not self.is_as_written))
        else:
            self.program = Program(stores.at_products(outputs))
        exact = self.program.run(self.inputs, peaks := Peaks(self.program))
        self.peaks = peaks.of_stores
        # An output of zeros has no relative error.
        self.truths = {
            at: value
            for at, (node, value) in enumerate(zip(outputs, exact, strict=True))
            if node.fmt.inexact and node.fmt.bits > 8 and node.is_variable and value[np.isfinite(value)].any()
        }
        self.in_emulation = self.emulated(every, every)
        self.plain = self._scored(*real) if real else self.in_emulation

    def _first_real_run(self) -> tuple[tuple[list[Array], stores.Widths] | None, str]:
        if not self.precision.works_in:
            return None, f"no dtype makes a model's products take {self.precision.name}"
        if self.example.subject.example.library.name != "torch":
            return None, "only PyTorch code can be converted"
        try:
            return self._really(()), ""
        except Exception as error:
            return None, f"in {self.precision.name} it raised {describe(error).splitlines()[0][:200]}"

    def _really(self, kept: Collection[str]) -> tuple[list[Array], stores.Widths]:
        outputs, widths = import_module("conformance.libraries.torch.narrowing").run_narrowed(
            self.example.subject.function, self.example.call, self.precision.works_in,
            lambda source: stores.layer_of(source) in kept, converts=not self.is_as_written,
        )  # fmt: skip
        if [np.shape(y) for y in outputs] != [node.shape for node in self.example.outputs]:
            raise ValueError("its outputs have other shapes")
        return outputs, widths

    def _scored(self, outputs: Sequence[Array], widths: stores.Widths) -> LowerRun:
        values = {at: np.asarray(outputs[at]).astype(truth.dtype) for at, truth in self.truths.items()}
        return LowerRun(values, {at: relative_error(x, self.truths[at]) for at, x in values.items()}, widths)

    def emulated(self, rounds: Picks, overflows: Picks) -> LowerRun:
        outputs = self.program.run(self.inputs, InPrecision(self.precision, rounds, overflows))
        return self._scored(outputs, self._widths)

    def keeping(self, kept: Collection[str]) -> LowerRun:
        """With these layers in float32. The error is infinite if the function does not run that way."""
        if self.why_emulated:
            return self.emulated(lambda store: stores.layer_of(store.source) not in kept, every)
        try:
            return self._scored(*self._really(kept))
        except Exception:
            return LowerRun({}, {}, self._widths)
