"""Where a graph rounds, and how coarsely. docs/concepts/compare-rules.md gives the reasons."""

from collections import Counter
from collections.abc import Iterable

from conformance.engine.precision import AS_WRITTEN, Precision
from conformance.formats import Format
from conformance.program.arrays.evaluation import Program
from conformance.program.arrays.node import Node, in_order


def is_given(node: Node) -> bool:
    return (node.op == "input" and not node.params.get("is_exact")) or bool(node.params.get("is_data"))


def _is_continuous(node: Node) -> bool:
    return node.fmt.inexact and not node.operation.is_discrete and (node.fmt.bits > 8 or node.operation.selects)


def _looks_up_rows(node: Node) -> bool:
    if node.op != "gather" or len(node.operands) != 2:
        return False
    table = node.operands[0]
    return is_given(table) and table.fmt.kind == "float" and table.ndim == 2


class Sites:
    def __init__(self, program: Program, forward: Iterable[Node], precision: Precision = AS_WRITTEN) -> None:
        """`forward` are the function's own outputs, as opposed to its gradients."""
        self.program, self.precision = program, precision
        # Taking gradients must not widen the allowance of the values, so their readings are counted apart.
        self._forward = set(in_order(forward))
        self._forward_readings = Counter(operand for node in self._forward for operand in node.operands)
        self._shared_in_forward: set[Node] = set()
        self.number = {node: number for number, node in enumerate(program.nodes)}
        self.rounding = {node for node in program.nodes if node.rounds}
        # Looking up rows is a product with a matrix of zeros and ones, so quantisers scale embedding tables too.
        self.lookups = {node for node in self._forward if precision.operand_step and _looks_up_rows(node)}
        # The coarsest float dtype that a value came from.
        self.grain: dict[Node, Format] = {}
        # Inputs, and values that several nodes read. Each reading by a node that rounds gets noise of its own.
        self._shared: set[Node] = set()
        self.noisy: set[Node] = set()
        # Nodes that jump: comparisons, orderings, and the roundings that are part of the maths.
        self.decisions: list[Node] = []
        # Roundings in float32 of a value whose every element has noise of 16 bits already.
        self.negligible: set[Node] = set()
        self._coarse: set[Node] = set()
        # Values that a backward pass may well compute anew, or in another way, because a product went into them.
        # Each has the number of terms in the last such product.
        self.from_products: dict[Node, int] = {}
        self._grains_of_readings: dict[tuple[Node, int], Format | None] = {}
        for node in program.nodes:
            self._add(node)
        # Differences such as `x - max(x)`. Rounding a huge argument `x` would excuse any result, so it is no excuse.
        exponents = (node.operands[0] for node in program.nodes if node.op == "exp")
        self.exponents = {node for node in exponents if node.op == "-" and self.noisy.isdisjoint(node.operands)}
        # An allowance always has room for the last rounding, and that has a bound.
        self.negligible.update(node for node in program.outputs if node.op == "cast" and not program.readings[node])
        self.feeds_rounding: set[Node] = set()
        for node in reversed(program.nodes):
            if node in self.rounding or node in self.feeds_rounding:
                self.feeds_rounding.update(node.operands)
        backward = (node for node in program.nodes if node in self.rounding and node not in self._forward)
        readings = [
            (node, at) for node in backward for at, x in enumerate(node.operands)
            if x in self.from_products and x in self._shared
        ]  # fmt: skip
        self.recomputed = list(dict.fromkeys(node.operands[at] for node, at in readings))
        # Readings that may inherit other errors than another reading of the same value does.
        self.recomputing = set(readings)

    def _add(self, node: Node) -> None:
        floats = [operand for operand in node.operands if operand.fmt.inexact]
        if rounds := node in self.rounding:
            shared = self._shared_in_forward if node in self._forward else self._shared
            for at, operand in enumerate(node.operands):
                if operand in shared or node.operation.is_product:
                    self._grains_of_readings[node, at] = self.grain.get(operand)
        has_own_noise = rounds or node in self.lookups or node.op in ("kink", "with_error") or node.params.get("slack")
        if has_own_noise or not self.noisy.isdisjoint(node.operands):
            self.noisy.add(node)
        if not _is_continuous(node):
            if floats and (node.operation.orders or not self.noisy.isdisjoint(floats)):
                self.decisions.append(node)
                self.noisy.add(node)
            return
        grains = [self.grain[x] for x in floats if x in self.grain]
        if rounds or is_given(node):
            grains.append(node.fmt.part)
        if grains:
            self.grain[node] = min(grains, key=lambda fmt: fmt.precision)
            for shared, readings in (
                (self._shared, self.program.readings),
                (self._shared_in_forward, self._forward_readings),
            ):
                if is_given(node) or readings[node] > 1 or not (rounds or shared.isdisjoint(floats)):
                    shared.add(node)
        self._follow_coarse_noise(node)
        # Errors grow at each such reading, so in the backward pass only a product's own result is followed.
        follows = node in self._forward or node.operation.selects or node.operation.keeps_relative_errors
        sources = floats if node in self._forward else [x for x in floats if x not in self._forward]
        if node.operation.is_product:
            self.from_products[node] = node.count_terms()
        elif follows and (terms := max((self.from_products.get(x, 0) for x in sources), default=0)):
            self.from_products[node] = terms

    def _follow_coarse_noise(self, node: Node) -> None:
        coarse = [
            operand.shape == node.shape
            and (operand in self._coarse or bool((grain := self.grain_of_reading(node, at)) and grain.narrow))
            for at, operand in enumerate(node.operands)
        ]
        inherits = all(coarse) if node.op in ("+", "-") else node.operation.keeps_relative_errors and any(coarse)
        if inherits or (node in self.rounding and node.fmt.narrow and node.operation.keeps_relative_errors):
            self._coarse.add(node)
        if inherits and not node.fmt.narrow:
            self.negligible.add(node)

    def grain_of_reading(self, node: Node, position: int) -> Format | None:
        return self._grains_of_readings.get((node, position))
