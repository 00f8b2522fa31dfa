"""Runs of a graph in which every kink that is met takes a slope that a sound kernel might."""

from collections.abc import Mapping, Sequence

import numpy as np

from conformance.engine.noise import Key, Noise
from conformance.engine.sampler import Sampler
from conformance.engine.watched import MOST_KEPT
from conformance.formats import Array
from conformance.program.arrays.evaluation import Place, Program, Rounding
from conformance.program.arrays.node import Node
from conformance.program.arrays.reducing import reduce

Slopes = Mapping[Node, Array | float]


class Kinks:
    """Those that one set of inputs meets exactly."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler
        kinks = [node for node in sampler.model.program.nodes if node.op == "kink"]
        if sum(node.size for node in kinks) > MOST_KEPT:  # most are met nowhere, and their masks need not be whole
            rows = Program(reduce("max", x.operands[0], range(x.ndim)[-1:]) for x in kinks).run(sampler.inputs)
            kinks = [node for node, is_met in zip(kinks, rows, strict=True) if is_met.any()]
        masks = Program([node.operands[0] for node in kinks]).run(sampler.inputs) if kinks else []
        self.met = {node: mask for node, mask in zip(kinks, masks, strict=True) if mask.any()}

    def _uniform(self, node: Node, run: int) -> Array:
        """Kinks with the same mask, as for the two operands of `maximum`, get the same values."""
        number = self._sampler.model.sites.number[node.operands[0]]
        return np.random.default_rng([run, number]).random(node.shape)

    def _slope(self, node: Node, way: Array | float, run: int) -> Array | float:
        """`way` is 0 for one side and 1 for the other. A kink without sides never has the same slope twice."""
        if "sides" not in node.params:
            return 1 + self._uniform(node, run)
        first, second = node.params["sides"]
        return np.asarray(first + (second - first) * way)

    def all_alike(self, way: float, run: int) -> Slopes:
        return {node: self._slope(node, way, run) for node in self.met}

    def at_random(self, run: int) -> Slopes:
        """Each element takes either side, whatever those that it ties with take."""
        return {node: self._slope(node, self._uniform(node, run) < 0.5, run) for node in self.met}

    def shared_unevenly(self) -> Slopes:
        """A true subgradient: the elements that tie for a maximum have shares that add up to 1."""
        slopes = {}
        for node, mask in self.met.items():
            way = self._uniform(node, 0)
            if axes := node.params.get("shared_along"):
                way = way / np.maximum((way * mask).sum(axes, keepdims=True), 1e-100)
            slopes[node] = self._slope(node, way, 0)
        return slopes

    def exact(self, slopes: Slopes) -> list[Array]:
        return self._sampler.run(_WithSlopes(Rounding(), slopes))

    def noisy(self, slopes: Slopes, seed: Key) -> list[Array]:
        return self._sampler.run(_WithSlopes(Noise(self._sampler.model.sites, seed), slopes))


def by_the_chain_rule(sampler: Sampler) -> list[Array] | None:
    """The outputs if a norm of zeros has the slope 0/0. None if the graph has no norm."""
    slopes = {
        node: np.nan for node in sampler.model.program.nodes if node.op == "kink" and node.params.get("of_a_norm")
    }
    return sampler.run(_WithSlopes(Rounding(), slopes)) if slopes else None


class _WithSlopes(Rounding):
    def __init__(self, inner: Rounding, slopes: Slopes) -> None:
        self._inner, self._slopes = inner, slopes

    def read(self, node: Node, position: int, value: Array, place: Place) -> Array:
        return self._inner.read(node, position, value, place)

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        if node in self._slopes:
            return np.where(operands[0], place.of(np.asarray(self._slopes[node])), 0).astype(value.dtype)
        return self._inner.result(node, operands, value, place)
