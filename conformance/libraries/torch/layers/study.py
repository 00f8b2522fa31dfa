"""What three runs show of the modules that a kernel and a reference have in common."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from conformance.formats import Array
from conformance.libraries.caller import Called, Function, FunctionCall
from conformance.libraries.torch.caller import LIBRARY
from conformance.libraries.torch.layers.alone import on_its_own
from conformance.libraries.torch.layers.effects import Effects
from conformance.libraries.torch.layers.guided import GuidedRun, OwnError, distance
from conformance.libraries.torch.layers.hooks import Borders, CallKey
from conformance.libraries.torch.layers.pairing import PairedCall, paired_calls
from conformance.libraries.torch.layers.recording import ModuleRecording, is_compiled
from conformance.libraries.torch.tracing.tensors import Tensor, to_tensor


class LayerStudy:
    def __init__(
        self, kernel: Function, kernels_call: FunctionCall, reference: Function, call: FunctionCall, unit: float
    ) -> None:
        """`unit` is a rounding that the kernel is allowed beside those of its dtypes."""
        self._reference, self._call = reference, call
        own, self._theirs = ModuleRecording(kernel, keeps_results=True), ModuleRecording(reference, keeps_results=False)
        self._plain = self._forward(self._theirs)
        with own.around(own.modules):
            self._kernels = LIBRARY.call(kernel, kernels_call, reference)
        self.pairs = paired_calls(own, self._theirs)
        self._plain_inputs = {key: {x: pair.theirs.inputs[x] for x in pair.shared} for key, pair in self.pairs.items()}
        self.inherited = {
            key: max(distance(pair.own.inputs[place], x)[0] for place, x in self._plain_inputs[key].items())
            for key, pair in self.pairs.items()
        }
        self._guided = GuidedRun(self.pairs, unit)
        self._parameters: set[int] = set()
        with self._guided.around(self._theirs.modules):
            self._add_parameters(LIBRARY.call(reference, call, reference), unit)

    def _forward(self, borders: Borders) -> list[Array]:
        with borders.around(self._theirs.modules):
            return LIBRARY.call(self._reference, replace(self._call, cotangents={}), self._reference).outputs

    def _add_parameters(self, guided: Called, unit: float) -> None:
        at_of = {id(leaf.original): at for at, leaf in enumerate(self._call.leaves) if at in guided.gradients}
        for key, pair in self.pairs.items():
            for at in (at_of[id(x)] for x in pair.theirs.module.parameters(recurse=False) if id(x) in at_of):
                got, want = self._kernels.gradients.get(at), guided.gradients[at]
                if want is not None and self._kernels.gradients:
                    got = np.zeros_like(want) if got is None or got.shape != want.shape else got
                    self._guided.errors[key].add(to_tensor(got), to_tensor(want), unit)
                    self._parameters |= {at} if self._guided.outputs.get(key) else set()

    def covered_gradients(self, plain: Called) -> set[int]:
        """The leaves whose gradients are right if every module is. None is, if the code between modules differs.

        `plain` is a call of the kernel without the study, in which compiled code runs eagerly.
        """

        def is_as_studied(at: int) -> bool:
            got, studied = plain.gradients.get(at), self._kernels.gradients.get(at)
            if got is None or studied is None or got.shape != studied.shape:
                return False
            (error := OwnError()).add(to_tensor(got), to_tensor(studied), 0.0)
            return not error.is_over_a_rounding

        return set() if self._guided.outside.is_over_a_rounding else set(filter(is_as_studied, self._parameters))

    def own_error(self, key: CallKey) -> float:
        return self._guided.errors[key].of_values

    def suspects(self) -> set[CallKey]:
        """The others are within a rounding of the reference's own answers. Compiled code has not run yet."""
        return self._chosen(lambda error, pair: error.is_over_a_rounding or is_compiled(pair.own.module))

    def differing(self) -> set[CallKey]:
        return self._chosen(lambda error, pair: error.differs)

    def _chosen(self, is_chosen: Callable[[OwnError, PairedCall], bool]) -> set[CallKey]:
        errors, outputs = self._guided.errors, self._guided.outputs
        return {key for key, pair in self.pairs.items() if outputs.get(key) and is_chosen(errors[key], pair)}

    def on_its_own(self, key: CallKey) -> tuple[Function, Function, tuple[Tensor, ...]]:
        return on_its_own(self.pairs[key], self._guided.outputs[key])

    def is_harmless(self, key: CallKey) -> bool:
        """Whether the rest of the model makes up for this call's difference, or does not depend on it."""
        differences = self._guided.errors[key].differences
        if not differences or not all(x.isfinite().all() for x in differences.values()):
            return False
        later = [each for each in self._theirs.began_after(key) if each in self.pairs]
        own = {each: self.pairs[each].own.inputs for each in later}
        effects = Effects(self._forward, key, self._plain_inputs, self._plain)
        return effects.is_made_up_for(differences, own, self._kernels.outputs) or effects.has_none(
            differences, self.pairs[key].own.outputs
        )
