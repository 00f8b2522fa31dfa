"""Convolution without padding, and its two gradients, as matrix products.

A convolution relates a signal (batch, channel, *space), a filter (out, channel of its group, *window) and a response
(batch, out, *space). Each of the three is computed from the other two.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from conformance.formats import Array
from conformance.program.arrays.strides import Shape

SIGNAL, FILTER, RESPONSE = 0, 1, 2
_ELEMENTS_AT_ONCE = 2**22


@dataclass(frozen=True)
class Convolution:
    shapes: tuple[Shape, Shape, Shape]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int

    def terms(self, wanted: int) -> int:
        """The most that one element is a sum of."""
        _, (outs, channels, *window), (batch, _, *space) = self.shapes
        across = {SIGNAL: outs // self.groups, FILTER: batch, RESPONSE: channels}[wanted]
        return across * math.prod(space if wanted == FILTER else window)

    def compute(self, wanted: int, first: Array, second: Array) -> Array:
        """`first` and `second` are the other two, in the order signal, filter, response."""
        given = [first, second]
        given.insert(wanted, np.zeros_like(first, order="C", shape=self.shapes[wanted]))
        signal, weights, response = given
        (batch, _, *space), (outs, channels, *window) = response.shape, weights.shape
        if not (signal.size and weights.size and response.size):
            return given[wanted]
        grouped = (self.groups, outs // self.groups)
        weights = weights.reshape(*grouped, channels, math.prod(window))
        response = response.reshape(batch, *grouped, math.prod(space))
        for taps, places in self._taps():
            matrix = weights[..., taps].reshape(*grouped, -1)
            if wanted == SIGNAL:
                parts = (matrix.swapaxes(1, 2) @ response).reshape(batch, -1, len(places), *space)
                for tap, place in enumerate(places):
                    signal[place] += parts[:, :, tap]
                continue
            columns = np.stack([signal[place] for place in places], axis=2)
            columns = columns.reshape(batch, self.groups, -1, response.shape[-1])
            if wanted == RESPONSE:
                response += matrix @ columns
            else:
                weights[..., taps] = (response @ columns.swapaxes(2, 3)).sum(0).reshape(*grouped, channels, -1)
        return given[wanted]

    def _taps(self) -> Iterator[tuple[slice, list[Any]]]:
        """Runs of the window's positions, each with the part of the signal that it meets."""
        (batch, channels, *_), (_, _, *window), (_, _, *space) = self.shapes
        places = []
        for tap in np.ndindex(*window):
            axes = zip(tap, self.dilation, self.stride, space, strict=True)
            places.append(
                (..., *(slice(at * gap, at * gap + (size - 1) * step + 1, step) for at, gap, step, size in axes))
            )
        run = max(_ELEMENTS_AT_ONCE // (batch * channels * math.prod(space)), 1)
        for start in range(0, len(places), run):
            yield slice(start, start + run), places[start : start + run]
