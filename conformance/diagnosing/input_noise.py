"""The noise that no formula avoids: that of rounding its inputs."""

from collections.abc import Collection, Mapping, Sequence

from conformance.formats import Array
from conformance.inputs.harder import is_mask
from conformance.oracle.rounding.noise import Key, Noise
from conformance.oracle.rounding.runs import Model
from conformance.oracle.rounding.sites import ORDERINGS, is_given
from conformance.program.arrays.evaluation import Place
from conformance.program.arrays.node import Node


def disturbed(model: Model, inputs: Mapping[Node, Array]) -> set[Node]:
    """Arguments and weights. An array that is filled with one number, or that is added as a mask, is exact."""

    def is_exact(node: Node) -> bool:
        if node.op == "input":
            return is_mask(inputs[node]) and bool((inputs[node] < 0).any())
        filled = (values := node.params["value"])[values != 0]
        return bool((filled == filled[:1]).all())

    given = (node for node in model.program.nodes if is_given(node) and node.fmt.inexact and node.fmt.bits > 8)
    return {node for node in given if not is_exact(node)}


class InputNoise(Noise):
    """Each input is as coarse as its own dtype, or as the result's if that is coarser."""

    def __init__(self, model: Model, seed: Key, nodes: Collection[Node], least_unit: float, times: float = 1) -> None:
        super().__init__(model.sites, seed)
        self._nodes, self._least_unit, self._times = nodes, least_unit, times

    def _disturbed(self, value: Array, like: Node, key: Key) -> Array:
        return self.rounded(value, max(like.fmt.eps / 2, self._least_unit) * self._times, key)

    def read(self, node: Node, position: int, value: Array, place: Place) -> Array:
        return super().read(node, position, value, place) if node.op in ORDERINGS else value  # for ties

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        if node in self._nodes:
            return self._disturbed(value, node, self._key(node, -3, place))
        # Sound implementations differ on the side of a kink.
        return super().result(node, operands, value, place) if node.op == "kink" else value


class DecisionNoise(InputNoise):
    """Also disturbs the floats that a comparison, an ordering or a rounding reads, since those must be stored."""

    def read(self, node: Node, position: int, value: Array, place: Place) -> Array:
        operand = node.operands[position]
        if operand.fmt.inexact and operand.fmt.bits > 8 and node in self.sites.decisions:
            value = self._disturbed(value, operand, self._key(node, 8 + position, place))
        return super().read(node, position, value, place)
