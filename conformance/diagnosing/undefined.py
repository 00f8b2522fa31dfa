"""Finds where a formula makes a NaN with no rounding at all, as `0 / 0` and `log(-1)` do."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from conformance.engine.probes import WithoutNewInfinities
from conformance.formats import Array
from conformance.program.arrays.evaluation import Place, Program, Rounding
from conformance.program.arrays.node import Node

_MOST_TRIED = 8


class WithPoles(WithoutNewInfinities):
    """An infinity that comes from a zero is meant, as in the logarithm of a mask."""

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        kept = super().result(node, operands, value, place)
        if kept is value or node.op not in ("/", "log", "log2", "log10"):
            return kept
        return np.where(operands[-1] == 0, value, kept)


class _Mended(Rounding):
    """Puts 1 in the place of each NaN that these nodes make of operands that have none."""

    replaces = True

    def __init__(self, nodes: Collection[Node]) -> None:
        self._nodes = nodes
        self.makers: set[Node] = set()

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        if not (node in self._nodes and (made := np.isnan(value)).any()):
            return value
        for operand in operands:
            made = made & ~(np.isnan(operand) if node.operation.is_elementwise else np.isnan(operand).any())
        if made.any():
            self.makers.add(node)
        return np.where(made, 1, value)


def origin_of_nan(
    program: Program, inputs: Mapping[Node, Array], real: Any = np.float64, *, only_quotients: bool
) -> Node | None:
    """The first node whose NaN gets to an output. One that is given, as an input or a constant, is meant."""

    def count(rounding: Rounding) -> int:
        return sum(int(np.isnan(value).sum()) for value in program.run(inputs, rounding, real))

    nodes = {node for node in program.nodes if node.rounds and (node.op in ("/", "*") or not only_quotients)}
    if not (total := count(Rounding())) or (meant := count(mended := _Mended(nodes))) >= total:
        return None
    makers = sorted(mended.makers, key=lambda node: node.serial)
    return next((node for node in makers[:_MOST_TRIED] if count(_Mended(nodes - {node})) > meant), makers[-1])
