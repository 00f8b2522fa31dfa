"""What three runs show of the modules that a kernel and a reference have in common."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from conformance.formats import Array, format_of
from conformance.libraries.caller import Called, Function, FunctionCall
from conformance.libraries.torch.caller import LIBRARY
from conformance.libraries.torch.layers.alone import on_its_own
from conformance.libraries.torch.layers.guided import Disturbed, GuidedRun, distance
from conformance.libraries.torch.layers.hooks import Borders, CallKey, Tensors
from conformance.libraries.torch.layers.pairing import paired_calls
from conformance.libraries.torch.layers.recording import ModuleRecording, is_compiled
from conformance.libraries.torch.tracing.tensors import Tensor, to_tensor

# A difference is magnified to this share of a layer's output, so that its effect stands out from the rounding.
_MAGNIFIED = 0.5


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
        self.inherited = {
            key: max(distance(pair.own.inputs[place], pair.theirs.inputs[place])[0] for place in pair.shared)
            for key, pair in self.pairs.items()
        }
        self._guided = GuidedRun(self.pairs, unit)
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

    def own_error(self, key: CallKey) -> float:
        return self._guided.errors[key].of_values

    def suspects(self) -> Iterator[CallKey]:
        """The others are within a rounding of the reference's own answers. Compiled code has not run yet."""
        for key, pair in self.pairs.items():
            is_unproven = self._guided.errors[key].is_over_a_rounding or is_compiled(pair.own.module)
            if is_unproven and self._guided.outputs.get(key):
                yield key

    def on_its_own(self, key: CallKey) -> tuple[Function, Function, tuple[Tensor, ...]]:
        return on_its_own(self.pairs[key], self._guided.outputs[key])

    def share_that_arrives(self, key: CallKey) -> float:
        """The kernel's whole error, over what this layer's would cause. It is small if the next one makes up for it."""
        differences = self._guided.errors[key].differences
        return _ratio(self._distance(self._kernels.outputs), self._effect(key, differences) if differences else 0)

    def weight(self, key: CallKey) -> float:
        """The effect of this layer's error, over that of a random one. It is small if nothing depends on that part."""
        differences, outputs = self._guided.errors[key].differences, self.pairs[key].own.outputs
        sizes = [(_norm(x), _norm(outputs[place])) for place, x in differences.items()]
        if not 0 < (size := math.hypot(*(x for x, _ in sizes))) < math.inf:
            return math.inf
        factor = max(_MAGNIFIED * math.hypot(*(y for _, y in sizes)) / size, 1)
        magnified = {place: factor * x for place, x in differences.items()}
        return _ratio(self._effect(key, magnified), self._effect(key, _shuffled(magnified)))

    def _effect(self, key: CallKey, added: Tensors) -> float:
        return self._distance(self._forward(Disturbed(key, added)))

    def _distance(self, outputs: list[Array]) -> float:
        """From the reference's, in the output where that is largest."""
        return max(
            distance(to_tensor(got), to_tensor(want))[0] if got.shape == want.shape else math.inf
            for got, want in zip(map(np.asarray, outputs), map(np.asarray, self._plain), strict=False)
            if format_of(want.dtype).inexact or len(self._plain) == 1
        )


def _norm(x: Tensor) -> float:
    return float(x.double().norm())


def _ratio(a: float, b: float) -> float:
    return a / b if 0 < b < math.inf else math.inf


def _shuffled(tensors: Tensors) -> Tensors:
    generator = torch.Generator().manual_seed(0)
    orders = {place: torch.randperm(x.numel(), generator=generator, device="cpu") for place, x in tensors.items()}
    return {place: x.flatten()[orders[place].to(x.device)].reshape(x.shape) for place, x in tensors.items()}
