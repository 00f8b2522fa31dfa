"""The exact run of a graph on one set of inputs, and as many noise runs as the judge asks for."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from conformance.formats import Array
from conformance.oracle.rounding.allowance import WORST_FACTOR, Allowance, Choices, least_error
from conformance.oracle.rounding.exact_run import ExactRun, first_real, narrowest_real, raised, run_in
from conformance.oracle.rounding.noise import Key, WatchedNoise
from conformance.oracle.rounding.sites import Sites
from conformance.oracle.rounding.ties import Ties, origin_of
from conformance.program.arrays.elementwise import wide_dtype
from conformance.program.arrays.evaluation import Program, Rounding, is_wide
from conformance.program.arrays.node import Node, in_order

# Later runs come in such batches too, and every other batch mirrors the one before it.
INDEPENDENT_RUNS = 16
# The first runs, which settle most kernels, are made in float32 if they can be. It rounds less than the noise.
_QUICK_RUNS = 8

_Run = tuple[list[Array], dict[Node, Array]]  # the outputs, and the keys of the orderings among them


class Model:
    """What is the same for all inputs."""

    def __init__(self, outputs: Sequence[Node], forward: Sequence[Node] | None = None) -> None:
        """If there are gradients among the outputs, `forward` has the function's own."""
        self.program = Program(outputs)
        self.sites = Sites(self.program, forward or outputs)
        self.origins = {at: origin for at, output in enumerate(outputs) if (origin := origin_of(output))}
        keys = [origin.keys for origin in self.origins.values()]
        self.watched = [*self.sites.decisions, *self.sites.recomputed, *keys]
        self.with_watched = Program([*outputs, *self.watched]) if self.watched else self.program
        self.may_jump = bool(self.sites.decisions) or any(node.operation.may_jump for node in self.program.nodes)
        self.real, self.quickest = first_real(self.program), narrowest_real(self.program)
        self.is_wide = is_wide(self.real)
        self.is_index = [x.fmt.kind == "int" and any(node.operation.orders for node in in_order([x])) for x in outputs]


class Runs:
    def __init__(self, model: Model, inputs: Mapping[Node, Array], seed: Key) -> None:
        self.model, self.inputs, self.seed, self.count = model, inputs, seed, 0
        outputs = model.program.outputs
        exact = run_in(model.real, model.with_watched, inputs)
        self._exact = dict(zip(model.watched, exact.values[len(outputs) :], strict=True))
        self._ties = {}
        for at, origin in model.origins.items():
            floor = least_error(origin.keys.fmt) if origin.keys.fmt.inexact else 0.0
            self._ties[at] = Ties(origin, self._exact[origin.keys], floor, WORST_FACTOR)
        with np.errstate(all="ignore"):
            for node in model.sites.recomputed:  # they only give a size, so half the digits will do
                self._exact[node] = self._exact[node].astype(wide_dtype(node.fmt, model.quickest))
        self._is_quick = model.quickest is np.float32
        count = len(outputs)
        self._first = ExactRun(model.real, exact.values[:count], exact.excess[:count], exact.unsure[:count])
        self.truths = [
            truth_of(*each) for each in zip(outputs, exact.values, model.is_index, exact.excess, strict=False)
        ]
        for at, truth in enumerate(self.truths):
            if isinstance(truth, Choices):
                truth.ties = self._ties.get(at)

    def run(self, rounding: Rounding, real: Any = np.float64) -> list[Array]:
        return [value.reshape(-1) for value in self.model.program.run(self.inputs, rounding, real)]

    def extend(self, count: int, outputs: Collection[int]) -> None:
        """Up to this many noise runs, which only these outputs need."""
        while self.count < count:
            is_quick = self._is_quick and self.count < _QUICK_RUNS
            (noisy, keys), (smooth, smooth_keys) = self._noise_run(np.float32 if is_quick else np.float64)
            if is_quick and any(_has_overflowed(noisy[at], self.truths[at].value) for at in outputs):
                self._is_quick = False
                continue
            with np.errstate(all="ignore"):
                for at in outputs:
                    self.truths[at].add(noisy[at], smooth[at])
                    if ties := self._ties.get(at):
                        ties.add(keys[ties.origin.ordering], smooth_keys[ties.origin.ordering])
            self.count += 1

    def allow_for_lost_terms(self) -> None:
        """A huge term swallows a small one in one arithmetic and not in another, as in a row that is wholly masked.

        Noise need not bridge that gap. The code as written is right there, and so is the maths.
        """
        program = self.model.program
        best = raised(self._first, program, self.inputs)
        as_written = self.run(Rounding(), self.model.quickest)
        with np.errstate(all="ignore"):
            for truth, exact, written in zip(self.truths, best.values, as_written, strict=True):
                if isinstance(truth, Allowance) and truth.doubt is None:
                    gaps = np.nan_to_num(np.abs([exact.reshape(-1) - truth.value, written - truth.value]), posinf=0)
                    limit = truth.margins(slice(None), np.abs(truth.value))[0]
                    if (is_beyond := gaps.max(axis=0) > limit).any():
                        truth.doubt = np.where(is_beyond, gaps.max(axis=0), 0)

    def _noise_run(self, real: Any) -> tuple[_Run, _Run]:
        """The outputs, and what they would be with every decision made as in the exact run."""
        batch, within = divmod(self.count, INDEPENDENT_RUNS)
        seed, mirrored = (*self.seed, batch // 2, within), bool(batch % 2)
        noise = partial(WatchedNoise, self.model.sites, seed, self._exact, mirrored=mirrored)
        free, held = noise(held=False), noise(held=True)
        noisy = self.run(free, real), free.keys
        return noisy, (self.run(held, real), held.keys) if free.jumped else noisy


def _has_overflowed(noisy: Array, truth: Array) -> bool:
    finite = np.isfinite(noisy)
    return not finite.all() and bool(np.isfinite(truth[~finite]).any())


def truth_of(node: Node, exact: Array, is_index: bool, excess: Array | None = None) -> Allowance | Choices:
    if not node.fmt.inexact or node.fmt.bits <= 8:
        return Choices(node.fmt, node.shape, exact.reshape(-1), is_index=is_index)
    return Allowance(node.fmt, node.shape, exact.reshape(-1), excess=None if excess is None else excess.reshape(-1))
