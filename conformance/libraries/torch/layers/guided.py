"""Runs the reference with the kernel's values at the border of every module, which leaves each its own error alone."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from conformance.libraries.torch.layers.hooks import (
    Arguments,
    Borders,
    CallKey,
    Module,
    Tensors,
    inputs_of,
    set_apart,
)
from conformance.libraries.torch.layers.pairing import PairedCall
from conformance.libraries.torch.layers.recording import copied
from conformance.libraries.torch.tracing.tensors import Tensor


def distance(got: Tensor, want: Tensor) -> tuple[float, float]:
    """In norm and relative to `want`, and then that of the worst element, relative to the largest."""
    got = got.detach().to(want.device)
    if torch.equal(got, want := want.detach()):
        return 0.0, 0.0
    got, want = (x.to(torch.complex128 if x.is_complex() else torch.float64) for x in (got, want))
    gap = torch.where((got == want) | (got.isnan() & want.isnan()), 0, (got - want).abs()).nan_to_num(math.inf)
    size = want.abs().nan_to_num(0, 0, 0)
    in_norm, worst = (float((f(gap) / f(size)).nan_to_num(0, math.inf)) for f in (torch.norm, torch.max))
    return in_norm, worst


@dataclass
class OwnError:
    """Of one call, beside what the modules that it calls make. It is from the reference's answer, not the truth."""

    of_values: float = 0.0
    differs: bool = False
    is_over_a_rounding: bool = False
    # By output: the kernel's less the reference's.
    differences: dict[str, Tensor] = field(default_factory=dict)

    def add(self, got: Tensor, want: Tensor, unit: float) -> float:
        """Gives their distance. `unit` is a rounding that is allowed beside those of the two dtypes."""
        in_norm, worst = distance(got, want)
        unit += max(torch.finfo(x.dtype).eps / 2 if x.is_floating_point() else 0 for x in (got, want))
        self.differs |= in_norm > 0
        self.is_over_a_rounding |= in_norm > unit or worst > 2 * unit
        return in_norm


class _Replaced(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: Tensor, values: Tensor) -> Tensor:
        return torch.empty_like(x).copy_(values)

    @staticmethod
    def backward(context: Any, cotangent: Tensor) -> tuple[Tensor, None]:
        return cotangent, None


class GuidedRun(Borders):
    """What arrives at a border comes from the code that has run since the last one, and is charged to its module."""

    def __init__(self, pairs: Mapping[CallKey, PairedCall], unit: float) -> None:
        super().__init__()
        self._pairs, self._unit = pairs, unit
        self.errors = {key: OwnError() for key in pairs}
        self.outside = OwnError()  # of the code that is in no paired module
        self.outputs: dict[CallKey, dict[str, Any]] = {}  # those that both sides give, with the reference's dtypes

    @property
    def _around(self) -> OwnError:
        return next((self.errors[key] for key in reversed(self.running) if key in self.errors), self.outside)

    def enter(self, key: CallKey, module: Module, arguments: Arguments) -> Tensors:
        if not (pair := self._pairs.get(key)):
            return {}
        pair.theirs.arguments, inputs, own = copied(arguments), inputs_of(module, arguments), pair.own.inputs
        shared = {place: inputs[place] for place in pair.shared if place in inputs}
        new = self._followed(shared, own, self._around)
        self._follow_gradients(new, pair.own.input_gradients, self.errors[key])
        return new

    def leave(self, key: CallKey, outputs: Tensors) -> Tensors:
        if not (pair := self._pairs.get(key)):
            return {}
        own, error = pair.own.outputs, self.errors[key]
        shared = {place: y for place, y in outputs.items() if place in own and own[place].shape == y.shape}
        self.outputs[key] = {place: y.dtype for place, y in shared.items()}
        new = self._followed(shared, own, error)
        if error.differs:
            floats = ((place, y) for place, y in shared.items() if y.is_floating_point())
            error.differences = {place: own[place].to(y) - y.detach() for place, y in floats}
        self._follow_gradients(new, pair.own.cotangents, self._around)
        return new

    def _followed(self, theirs: Tensors, own: Tensors, error: OwnError) -> Tensors:
        new, made = set_apart(theirs), dict[tuple[int, int], Tensor]()
        for place, x in theirs.items():
            if own[place].shape == x.shape and (found := error.add(own[place], x, self._unit)):
                error.of_values = max(error.of_values, found)
                new[place] = made.setdefault((id(x), id(own[place])), _Replaced.apply(x, own[place]))
        return new

    def _follow_gradients(self, tensors: Tensors, own: Tensors, error: OwnError) -> None:
        def follow(place: str, gradient: Tensor) -> Tensor | None:
            if own[place].shape != gradient.shape or not error.add(own[place], gradient, self._unit):
                return None
            return torch.empty_like(gradient).copy_(own[place])

        for place in tensors.keys() & own.keys():
            self.on_gradient(tensors[place], partial(follow, place))
