"""Convolution without padding, and its two gradients, as matrix products.

A convolution relates a signal (batch, channel, *space), a filter (out, channel of its group, *window) and a response
(batch, out, *space). Each of the three is computed from the other two.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from conformance.formats import Array
from conformance.program.arrays.strides import Shape

SIGNAL, FILTER, RESPONSE = 0, 1, 2
_ELEMENTS_AT_ONCE = 2**22
_IN_A_SLAB = 2**19
_FEWEST_PLACES = 1024  # in a slab, or its products would be too narrow to be quick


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
        if not self.stride:  # slabs need an axis of space
            a, b, c = self.shapes
            one_place = Convolution(((*a, 1), (*b, 1), (*c, 1)), (1,), (1,), self.groups)
            return one_place.compute(wanted, first[..., None], second[..., None])[..., 0]
        given = [first, second]
        given.insert(wanted, np.zeros_like(first, order="C", shape=self.shapes[wanted]))
        signal, weights, response = given
        if not (signal.size and weights.size and response.size):
            return given[wanted]
        (batch, outs, *space), (_, channels, *window) = response.shape, weights.shape
        grouped = (self.groups, outs // self.groups)
        weights = weights.reshape(*grouped, channels, math.prod(window))
        response, row = response.reshape(batch, *grouped, math.prod(space)), math.prod(space[1:])
        for some, rows in self._slabs() if isinstance(first, np.ndarray) else [(slice(0, batch), range(space[0]))]:
            slab = response[some, :, :, rows.start * row : rows.stop * row]
            for taps, places in self._taps(some, rows):
                matrix = weights[..., taps].reshape(*grouped, -1)
                if wanted == SIGNAL:
                    parts = (matrix.swapaxes(1, 2) @ slab).reshape(len(slab), -1, len(places), len(rows), *space[1:])
                    for tap, place in enumerate(places):
                        signal[place] += parts[:, :, tap]
                    continue
                columns = np.stack([signal[place] for place in places], axis=2)
                columns = columns.reshape(len(slab), self.groups, -1, slab.shape[-1])
                if wanted == RESPONSE:
                    slab += matrix @ columns
                else:
                    weights[..., taps] += (slab @ columns.swapaxes(2, 3)).sum(0).reshape(*grouped, channels, -1)
        return given[wanted]

    def _slabs(self) -> list[tuple[slice, range]]:
        """Parts of the response, by batch and first axis of space, whose matrices stay in the CPU's cache."""
        (batch, channels, *_), (_, _, *window), (_, _, length, *rest) = self.shapes
        places = max(_IN_A_SLAB // (channels * math.prod(window)), _FEWEST_PLACES)
        if some := places // (length * math.prod(rest)):
            return [(slice(at, min(at + some, batch)), range(length)) for at in range(0, batch, some)]
        rows = max(places // math.prod(rest), 1)
        starts = itertools.product(range(batch), range(0, length, rows))
        return [(slice(at, at + 1), range(start, min(start + rows, length))) for at, start in starts]

    def _taps(self, some: slice, rows: range) -> Iterator[tuple[slice, list[Any]]]:
        """Runs of the window's positions, each with the part of the signal that it meets in one slab."""
        (_, channels, *_), (_, _, *window), (_, _, _, *rest) = self.shapes
        spans = [rows, *map(range, rest)]
        along_axes = [
            [slice(at * gap + span[0] * step, at * gap + span[-1] * step + 1, step) for at in range(width)]
            for width, gap, step, span in zip(window, self.dilation, self.stride, spans, strict=True)
        ]
        places = [(some, slice(None), *parts) for parts in itertools.product(*along_axes)]
        run = max(_ELEMENTS_AT_ONCE // ((some.stop - some.start) * channels * math.prod(map(len, spans))), 1)
        for start in range(0, len(places), run):
            yield slice(start, start + run), places[start : start + run]
