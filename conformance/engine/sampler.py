"""The exact run of a graph on one set of inputs, and as many noise runs as the judge asks for."""

from collections.abc import Callable, Collection, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from conformance.engine.allowance import Allowance, Choices
from conformance.engine.exact_run import ExactRun, raised
from conformance.engine.model import Model
from conformance.engine.noise import Key, Noise, WatchedNoise
from conformance.engine.rescaling import RangeWatch, Rescaled
from conformance.engine.ties import Ties
from conformance.engine.watched import WatchedValues
from conformance.formats import Array
from conformance.judge.limits import INDEPENDENT_RUNS, STEADY, WORST_FACTOR, least_error
from conformance.program.arrays.devices.device import Device, agrees
from conformance.program.arrays.evaluation import InFloat64, Rounding, nearest
from conformance.program.arrays.node import Node

NoiseRun = tuple[list[Array], dict[Node, Array]]  # the outputs, and the keys of the orderings among them
# Gives what a function gives, perhaps from a cache. The text names the step.
Remember = Callable[[str, Callable[[], list[Array]]], list[Array]]


class Sampler:
    """With `is_quick`, the first runs, which settle most kernels, are made in float32 if the graph has nothing wider.

    That rounds less than the noise does, but it has no more range than the graph as written.

    With a `device`, the exact run and the noise runs of a graph that suits one are made there, all in float64. The
    probes stay with NumPy. If the device is not trusted in the end, the job must begin again without it.
    """

    def __init__(
        self, model: Model, inputs: Mapping[Node, Array], seed: Key, *, is_quick: bool = False,
        remember: Remember | None = None, device: Device | None = None,
    ) -> None:  # fmt: skip
        self.model, self.inputs, self.seed, self.count = model, inputs, seed, 0
        self._is_quick, self._range = is_quick and model.quickest is np.float32, RangeWatch()
        self.device = device if model.suits_a_device else None
        outputs = model.program.outputs
        self._remember = None if any(map(_is_choice, outputs)) else remember
        found = self._remember("truth", self._truth) if self._remember else self._truth()
        self.truths = [self._truth_of(at, found[at], found[len(outputs) + at]) for at in range(len(outputs))]

    @cached_property
    def _first_run(self) -> tuple[ExactRun, WatchedValues]:
        model, ranges = self.model, InFloat64(self._range) if self.model.is_wide else None
        rough = model.sites.recomputed if self._is_quick else []
        if self.device:
            watched = WatchedValues(model.watch_on_a_device, self.inputs, self.device, rough, None)
            found = model.run_on(self.device, self.inputs, watched)
            self.device = self.device if self.device.is_trusted else None
        if not self.device:
            watched = WatchedValues(model.watch, self.inputs, model.real, rough, ranges)
            found = model.program.values(self.inputs, watched, model.real)
        watched.finish()
        return ExactRun.of(model.real, found), watched

    @cached_property
    def exact(self) -> ExactRun:
        return self._first_run[0]

    @property
    def _watched(self) -> WatchedValues:
        return self._first_run[1]

    def _truth(self) -> list[Array]:
        """Each output, and then the digits of each beyond float64."""
        excess = (np.zeros(0) if each is None else each for each in self.exact.excess)
        return [each.reshape(-1) for each in (*self.exact.values, *excess)]

    def _truth_of(self, at: int, value: Array, excess: Array) -> Allowance | Choices:
        node = self.model.program.outputs[at]
        if not _is_choice(node):
            return Allowance(node.fmt, node.shape, value, excess=excess if excess.size else None)
        return Choices(node.fmt, node.shape, value, is_index=self.model.is_index[at], ties=self._ties(at))

    def _ties(self, at: int) -> Ties | None:
        if not (origin := self.model.origins.get(at)):
            return None
        floor = least_error(origin.keys.fmt) if origin.keys.fmt.inexact else 0.0
        return Ties(origin, self._watched.whole[origin.keys], floor, WORST_FACTOR)

    @property
    def allowances(self) -> dict[int, Allowance]:
        return {at: truth for at, truth in enumerate(self.truths) if isinstance(truth, Allowance)}

    @cached_property
    def _has_numpys_truth(self) -> bool:
        return all(map(agrees, self.exact.values, self.model.program.run(self.inputs)))

    def run(
        self, rounding: Rounding | None, real: Any = np.float64, outputs: Collection[int] | None = None
    ) -> list[Array]:
        """If `outputs` are given, the others may be left empty."""
        if self.device:  # a probe would take a fault of the device's truth for one of the reference, and excuse it
            self.device.is_trusted &= self._has_numpys_truth
        program = self.model.program
        if outputs is not None and len(outputs) < len(program.outputs):
            program = self.model.leading_to(frozenset(outputs))
        found = dict(zip(program.outputs, program.run(self.inputs, rounding, real), strict=True))
        return [found.get(node, np.zeros(0)).reshape(-1) for node in self.model.program.outputs]

    def noisy(self, noise: Noise, real: Any = np.float64, outputs: Collection[int] | None = None) -> list[Array]:
        """Float64 rounds far less than the noise does, so it will do wherever it has the range."""
        if self.device:
            return [x.reshape(-1) for x in self.model.run_on(self.device, self.inputs, noise)]
        if not self._range.is_extreme:
            return self.run(noise, real, outputs)
        values = self.model.program.values(self.inputs, Rescaled(noise), self.model.real)
        return [nearest(value).reshape(-1) for value in values]

    def extend(self, count: int, outputs: Collection[int]) -> None:
        """Up to this many noise runs, which only these outputs need."""
        if not self._remember or self.count >= count:
            self._add_runs(count, outputs)
            return

        def states() -> list[Array]:
            self._add_runs(count, self.allowances)
            return [part for truth in self.allowances.values() for part in truth.state]

        found, self.count = iter(self._remember(f"{count} runs", states)), count
        for truth in self.allowances.values():
            truth.restore(count, [next(found) for _ in truth.state])

    def _add_runs(self, count: int, outputs: Collection[int]) -> None:
        while self.count < count:
            is_quick = self._is_quick and self.count < STEADY and not self.device
            (noisy, keys), (smooth, smooth_keys) = self._noise_run(np.float32 if is_quick else np.float64, outputs)
            if is_quick and any(_has_overflowed(noisy[at], self.truths[at].value) for at in outputs):
                self._is_quick = False
                continue
            with np.errstate(all="ignore"):
                for at in outputs:
                    (truth := self.truths[at]).add(noisy[at], smooth[at])
                    if isinstance(truth, Choices) and (ties := truth.ties):
                        ties.add(keys[ties.origin.ordering], smooth_keys[ties.origin.ordering])
            self.count += 1
            del noisy, smooth  # or they would be held during the next run

    def _noise_run(self, real: Any, outputs: Collection[int]) -> tuple[NoiseRun, NoiseRun]:
        """The outputs, and what they would be with every decision made as in the exact run."""
        batch, within = divmod(self.count, INDEPENDENT_RUNS)
        seed, mirrored = (*self.seed, batch // 2, within), bool(batch % 2)
        noise = partial(WatchedNoise, self.model.sites, seed, self._watched, mirrored=mirrored)
        free, held = noise(held=False), noise(held=True)
        noisy = self.noisy(free, real, outputs), free.keys
        return noisy, (self.noisy(held, real, outputs), held.keys) if free.jumped else noisy

    def allow_for_lost_terms(self) -> None:
        """A huge term swallows a small one in one arithmetic and not in another, as in a row that is wholly masked.

        Noise need not bridge that gap. The code as written is right there, and so is the maths.
        """
        best = raised(self.exact, self.model.program, self.inputs)
        as_written = self.run(None, self.model.quickest)
        with np.errstate(all="ignore"):
            for at, truth in self.allowances.items():
                if truth.doubt is None:
                    others = [best.values[at].reshape(-1), as_written[at]]
                    gap = np.nan_to_num(np.abs(others - truth.value), posinf=0).max(axis=0)
                    if (is_beyond := gap > truth.limit).any():
                        truth.doubt = np.where(is_beyond, gap, 0)


def _is_choice(node: Node) -> bool:
    return not node.fmt.inexact or node.fmt.bits <= 8


def _has_overflowed(noisy: Array, truth: Array) -> bool:
    finite = np.isfinite(noisy)
    return not finite.all() and bool(np.isfinite(truth[~finite]).any())
