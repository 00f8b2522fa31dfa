"""The noise that no formula avoids: that of rounding its inputs."""

from collections.abc import Collection, Mapping, Sequence
from itertools import permutations

from conformance.engine.model import Model
from conformance.engine.noise import Key, Noise
from conformance.engine.sites import is_given
from conformance.formats import Array
from conformance.inputs.harder import is_mask
from conformance.program.arrays.evaluation import Place
from conformance.program.arrays.node import Node, in_order


def _flattens(node: Node) -> bool:
    return node.operation.is_step or node.operation.orders or node.op in ("maximum", "minimum", "where")


def disturbed(model: Model, inputs: Mapping[Node, Array], held: Collection[Node]) -> set[Node]:
    """Arguments and weights. An additive mask is exact, and so is a constant or a `held` input that has one number.

    The correction in a straight-through estimator counts too, since its rounding is the accepted price of that form.
    """

    def is_exact(node: Node) -> bool:
        if node.op == "input" and node not in held:
            return is_mask(inputs[node]) and bool((inputs[node] < 0).any())
        values = inputs[node] if node.op == "input" else node.params["value"]
        filled = values[values != 0]
        return bool((filled == filled[:1]).all())

    given = (node for node in model.program.nodes if is_given(node) and node.fmt.inexact and node.fmt.bits > 8)
    corrections = (found for node in model.program.nodes if (found := _straight_through_correction(node)))
    return {node for node in given if not is_exact(node)} | set(corrections)


def _straight_through_correction(node: Node) -> Node | None:
    """The `q - x` of `x + (q - x)`, where `q` is `x` quantised or clamped."""
    if node.op not in ("+", "-") or not node.fmt.inexact:
        return None
    for x, difference in permutations(map(_plain, node.operands)):
        if difference.op == "-" and x.is_variable and x in (terms := list(map(_plain, difference.operands))):
            reached = {x}
            for step in in_order(terms):
                if not reached.isdisjoint(step.operands):
                    reached.add(step)
            if any(map(_flattens, reached - {x})):
                return difference
    return None


def _plain(node: Node) -> Node:
    while node.op in ("stop_gradient", "reshape"):
        node = node.operands[0]
    return node


class InputNoise(Noise):
    """Each input is as coarse as its own dtype, or as the result's if that is coarser."""

    def __init__(self, model: Model, seed: Key, nodes: Collection[Node], least_unit: float, times: float = 1) -> None:
        super().__init__(model.sites, seed)
        self._nodes, self._least_unit, self._times = nodes, least_unit, times

    def _disturbed(self, value: Array, like: Node, key: Key) -> Array:
        return self.rounded(value, max(like.fmt.eps / 2, self._least_unit) * self._times, key)

    def read(self, node: Node, position: int, value: Array, place: Place) -> Array:
        return super().read(node, position, value, place) if node.operation.orders else value  # for ties

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        if node in self._nodes:
            return self._disturbed(value, node, self._key(node, -3, place))
        # Sound implementations differ on the side of a kink.
        return super().result(node, operands, value, place) if node.op == "kink" else value


class DecisionNoise(InputNoise):
    """Also disturbs the floats that a comparison, an ordering or a rounding reads, since those must be stored.

    What is too small for their dtype may be zero, so any choice among such values is right.
    """

    def read(self, node: Node, position: int, value: Array, place: Place) -> Array:
        operand = node.operands[position]
        if operand.fmt.inexact and operand.fmt.bits > 8 and node in self.sites.decisions:
            value = self._disturbed(value, operand, self._key(node, 8 + position, place))
            lost = operand.fmt.tiny if operand.fmt.emin < -100 else operand.fmt.least  # XLA flushes all but float16
            value = self.added(value, lost, self._key(node, 16 + position, place))
        return super().read(node, position, value, place)
