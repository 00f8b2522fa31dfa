"""Noise for the roundings that stay the same when the inputs move a little."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import numpy as np

from conformance.engine.noise import Key, Noise
from conformance.engine.sites import Sites
from conformance.formats import Array, Format
from conformance.judge.limits import FIXED_FUNCTIONS, FIXED_OPERANDS, MOVES_ENOUGH
from conformance.program.arrays.devices.array import on_host
from conformance.program.arrays.evaluation import Place, Rounding
from conformance.program.arrays.node import Node

_SAMPLED = 256
# Such a value is a mask's fill, whose rounding reaches nothing.
_FILL = 1e4


class Movement(Rounding):
    """Watches the exact runs on nearby inputs, to see how far each value moves."""

    def __init__(self, sites: Sites) -> None:
        self._sites = sites
        # By node, a sample from each run: of its values, and of the smaller operand of an addition.
        self._values: dict[Node, list[Array]] = defaultdict(list)
        self._addends: dict[Node, list[Array]] = defaultdict(list)

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        if not place.number and (grain := self._sites.grain.get(node)) and grain.narrow:
            is_addition, step = node.op in ("+", "-") and node.fmt.narrow, value.size // _SAMPLED * 2 + 1
            shown = [value, *(np.broadcast_to(x, value.shape) for x in operands if is_addition)]
            sample, *addends = (on_host(x.flat[::step]).copy() for x in shown)
            self._values[node].append(sample)
            if is_addition:
                a, b = addends
                self._addends[node].append(np.where(np.abs(a) < np.abs(b), a, b))
        return value

    def stuck(self, node: Node, fmt: Format, *, of_its_step: bool) -> float:
        """The share of the size of its rounding to `fmt` that is the same in every run.

        The larger operand of an addition lies on the result's grid, so only the smaller one can change that step.
        """
        if len(values := self._values[node]) < 2:
            return 1.0
        moving, sizes = np.array(self._addends[node] if of_its_step and self._addends[node] else values), abs(values[0])
        with np.errstate(all="ignore"):
            steps = moving.std(axis=0, ddof=1) / fmt.ulp(sizes)
        counted = np.isfinite(steps) & (moving[0] != 0) & ((sizes < _FILL) | (sizes >= _FILL).all())
        return float(np.sqrt(np.clip(1 - steps[counted] / MOVES_ENOUGH, 0, 1).mean())) if counted.any() else 0.0


class FixedNoise:
    """In 32 and 64 bits every step counts, since the errors of libraries' polynomials repeat too."""

    def __init__(self, sites: Sites, movement: Movement) -> None:
        self.sites, self.stuck = sites, cache(movement.stuck)

    def run(self, seed: Key) -> Noise:
        return _FixedRun(self, seed)


class _FixedRun(Noise):
    def __init__(self, fixed: FixedNoise, seed: Key) -> None:
        super().__init__(fixed.sites, seed)
        self._stuck = fixed.stuck

    def read(self, node: Node, position: int, value: Array, place: Place) -> Array:
        share, grain = 1.0, self.sites.grain_of_reading(node, position)
        if node.operation.is_product and self.sites.precision.narrows_operands:
            share = FIXED_OPERANDS
        elif grain and grain.narrow:
            share = self._stuck(node.operands[position], grain, of_its_step=False)
        return _between(value, super().read(node, position, value, place), share) if share else value

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        share = 1.0
        if node in self.sites.rounding and node.fmt.narrow:
            share = self._stuck(node, node.fmt, of_its_step=True)
        elif node in self.sites.rounding and not node.operation.terms:
            share = FIXED_FUNCTIONS
        return _between(value, super().result(node, operands, value, place), share) if share else value


def _between(value: Array, noisy: Array, share: float) -> Array:
    if noisy is value or share == 1:
        return noisy
    return np.where(np.isfinite(value), value + share * (noisy - value), noisy).astype(noisy.dtype, copy=False)
