"""What one layer's difference would do to the rest of the reference.

A model may move a step into the next layer, as when a norm is folded into a convolution. It may also differ where
nothing depends on it.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch

from conformance.formats import Array
from conformance.judge.limits import MADE_UP_FOR, NO_EFFECT
from conformance.libraries.torch.layers.hooks import Arguments, Borders, CallKey, Module, Tensors, inputs_of
from conformance.libraries.torch.tracing.tensors import Tensor, to_tensor

# Further on, other roundings would hide a slight effect.
_NEXT_CALLS = 6
# A difference is magnified to this share of a layer's output, so that its effect stands out from the rounding.
_MAGNIFIED = 0.5


class _Disturbed(Borders):
    """Adds something to the outputs of one call, and keeps the inputs of others."""

    def __init__(self, key: CallKey, added: Tensors, watched: Sequence[CallKey] = ()) -> None:
        super().__init__()
        self._key, self._added, self._watched = key, added, watched
        self.inputs: dict[CallKey, Tensors] = {}

    def enter(self, key: CallKey, module: Module, arguments: Arguments) -> Tensors:
        if key in self._watched:
            self.inputs[key] = {place: x.detach().clone() for place, x in inputs_of(module, arguments).items()}
        return {}

    def leave(self, key: CallKey, outputs: Tensors) -> Tensors:
        return {place: outputs[place] + x for place, x in self._added.items()} if key == self._key else {}


class Effects:
    def __init__(
        self, run: Callable[[Borders], list[Array]], key: CallKey, inputs: Mapping[CallKey, Tensors],
        outputs: Sequence[Array],
    ) -> None:  # fmt: skip
        """`run` calls the reference. `inputs` and `outputs` are those of a plain call of it."""
        self._run, self._key, self._inputs, self._outputs = run, key, inputs, _tensors(outputs)

    def is_made_up_for(self, added: Tensors, inputs: Mapping[CallKey, Tensors], outputs: Sequence[Array]) -> bool:
        """`inputs` are the kernel's in the later calls, and `outputs` its own."""
        disturbed = _Disturbed(self._key, added, list(inputs)[:_NEXT_CALLS])
        last = list(zip(_tensors(outputs), _tensors(self._run(disturbed)), self._outputs, strict=False))
        near = [
            (inputs[key][place], found[place], plain)
            for key, found in disturbed.inputs.items()
            for place, plain in self._inputs[key].items()
            if place in found
        ]
        # Far on, only an effect that is well above the kernel's whole error tells anything.
        far = [each for each in last if len(inputs) < _NEXT_CALLS or _gap(*each[::2]) < MADE_UP_FOR * _gap(*each[1:])]
        return any(_share_present(*each) < MADE_UP_FOR for each in (*near, *far))

    def has_none(self, added: Tensors, outputs: Tensors) -> bool:
        """Beside a random difference. `outputs` are the layer's."""
        size, whole = (math.hypot(*(float(each[at].double().norm()) for at in added)) for each in (added, outputs))
        if not (size and math.isfinite(whole)):
            return False
        magnified = {place: max(_MAGNIFIED * whole / size, 1) * x for place, x in added.items()}
        return self._effect(magnified) <= NO_EFFECT * self._effect(_scrambled(magnified)) < math.inf

    def _effect(self, added: Tensors) -> float:
        """In the output where it is largest."""
        found = _tensors(self._run(_Disturbed(self._key, added)))
        return max(map(_gap, found, self._outputs), default=0.0)


def _tensors(arrays: Sequence[Array]) -> list[Tensor]:
    return [to_tensor(np.asarray(x)) for x in arrays]


def _change(x: Tensor, plain: Tensor) -> Tensor:
    wide = torch.complex128 if plain.is_complex() else torch.float64
    return torch.where(x.to(plain) == plain, 0, x.to(plain.device, wide) - plain.to(wide)).flatten()


def _gap(x: Tensor, plain: Tensor) -> float:
    if x.shape != plain.shape:
        return math.inf
    size = float(plain.to((change := _change(x, plain)).dtype).abs().nan_to_num(0, 0, 0).norm())
    return float(change.norm().nan_to_num(math.inf)) / (size or 1)


def _share_present(kernels: Tensor, disturbed: Tensor, plain: Tensor) -> float:
    """Of the disturbance's effect, in the kernel's values. It is 1 where that effect is too small to tell."""
    if not plain.is_floating_point() or kernels.shape != plain.shape:
        return 1.0
    eps = max(torch.finfo(x.dtype).eps for x in (kernels, plain) if x.is_floating_point())
    if not eps < _gap(disturbed, plain) < math.inf:
        return 1.0
    effect = _change(disturbed, plain)
    return abs(float(_change(kernels, plain) @ effect / (effect @ effect)))


def _scrambled(tensors: Tensors) -> Tensors:
    """In another order, and with other signs."""
    generator, found = torch.Generator().manual_seed(0), {}
    for place, x in tensors.items():
        order = torch.randperm(x.numel(), generator=generator, device="cpu").to(x.device)
        found[place] = (x.flatten()[order] * (order.flip(0) % 2 * 2 - 1)).reshape(x.shape)
    return found
