"""The largest value that each place has to store."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from conformance.diagnosing.lower_precision.rounding import END_OF_THE_RANGE
from conformance.diagnosing.lower_precision.stores import is_store
from conformance.formats import Array
from conformance.program.arrays.evaluation import Place, Program, Rounding
from conformance.program.arrays.node import Node

_KEEP_A_MASK = ("+", "-", "*", "cast")


def _exponents(program: Program) -> set[Node]:
    """The nodes that reach the outputs only through `exp`, as the scores and the mask of a softmax do."""
    found, is_used_otherwise = set(), defaultdict(bool, dict.fromkeys(program.outputs, True))
    for node in reversed(program.nodes):
        if not is_used_otherwise[node]:
            found.add(node)
        passes = node in found and (node.operation.selects or node.op in _KEEP_A_MASK)
        if not (passes or node.op == "exp" or not node.fmt.inexact):
            # The second operand of that mark only says how the first may round.
            is_used_otherwise.update(dict.fromkeys(node.operands[: 1 if node.op == "via_logarithm" else None], True))
    return found


class Peaks(Rounding):
    """It leaves the values exact. Masks do not count, and nor do other negative exponents, whose overflow gives 0."""

    def __init__(self, program: Program) -> None:
        self._exponents = _exponents(program)
        self.of_stores = {node: 0.0 for node in program.nodes if is_store(node)}  # in the order that they run

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        if is_store(node):
            sizes = value if node in self._exponents else np.abs(value)
            self.of_stores[node] = float(sizes.max(initial=0, where=sizes < END_OF_THE_RANGE))
        return value
