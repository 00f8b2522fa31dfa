"""The bits that each line loses, and the error along a model's layers, with every call rounding as it is written."""

import linecache
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby

from conformance.diagnosing.attempt import Attempt
from conformance.diagnosing.emulation import Emulation, may_round, rounded
from conformance.diagnosing.events import relative_error, sampled
from conformance.formats import Array
from conformance.program.arrays.evaluation import Place, Program, Rounding
from conformance.program.arrays.node import Node, in_order
from conformance.results import ERROR_CAP, Layer, Line, Losses

MOST_LINES, MOST_LAYERS = 400, 400
# Lines that compute nothing are shown between others that are this near.
_CONTEXT = 6


def losses(attempt: Attempt, at: int) -> Losses:
    forward = Program(attempt.reference.trace.outputs.values())
    program = Program([*forward.outputs, *attempt.program(at).outputs])
    exact, emulated = sampled(attempt, program, Rounding()), sampled(attempt, program, attempt.emulation())
    errors = {node: relative_error(emulated[node], exact[node]) for node in exact}
    lines = _lines(program, set(forward.nodes), errors)
    return Losses(attempt.variant.label, lines[:MOST_LINES], _layers(attempt, forward)[:MOST_LAYERS])


def _lines(program: Program, forward: set[Node], errors: Mapping[Node, float]) -> list[Line]:
    # What a node inherits from other lines; a line's forward and backward parts count apart.
    inherited: dict[Node, float] = {}
    bits: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))

    def line_of(node: Node) -> tuple[str, int, bool]:
        return node.source.file, node.source.line, node in forward

    leaving = {x for node in program.nodes for x in node.operands if line_of(x) != line_of(node)}
    for node in program.nodes:
        own = [inherited[x] if line_of(x) == line_of(node) else errors.get(x, 0.0) for x in node.operands]
        inherited[node] = max(own, default=0.0)
        if node.source.file and node.operands and node in errors and (node in leaving or node in program.outputs):
            before, after = (min(max(size, node.fmt.eps / 2), 1) for size in (inherited[node], errors[node]))
            of_file = bits[node.source.file]
            of_file[node.source.line] = max(of_file[node.source.line], math.log2(after / before))
    found = []
    for file, of_file in bits.items():
        numbers = sorted(of_file)
        for number, previous in zip(numbers, [-math.inf, *numbers], strict=False):
            start = int(previous) + 1 if number - previous <= _CONTEXT else max(number - 1, 1)
            for each in range(start, number + 1):
                lost = round(of_file[each], 1) if each in of_file else None
                found.append(Line(file, each, linecache.getline(file, each).rstrip()[:200], lost))
    return found


class _FromExactInputs(Emulation):
    """Every layer gets its inputs as right as their dtype allows."""

    def __init__(self, layer_of: Mapping[Node, int], exact: Mapping[Node, Array]) -> None:
        super().__init__()
        self._layer_of, self._exact = layer_of, exact

    def read(self, node: Node, position: int, value: Array, place: Place) -> Array:
        operand = node.operands[position]
        if operand in self._exact and self._layer_of[operand] != self._layer_of[node]:
            return rounded(place.of(self._exact[operand]), operand.fmt)
        return value


def _layers(attempt: Attempt, forward: Program) -> list[Layer]:
    """A layer is a run of calls in one module."""
    computed = [node for node in in_order(forward.outputs) if node.operands]
    runs: list[Sequence[Node]] = [list(nodes) for _, nodes in groupby(computed, lambda node: node.source.module)]
    layer_of = {node: number for number, nodes in enumerate(runs) for node in nodes}
    ends = {nodes[0].source.module or "": None for nodes in runs}
    if len(ends) < 2:
        return []
    lasts = [rounding[-1] for nodes in runs if (rounding := [node for node in nodes if may_round(node)])]
    crossing = list(
        {
            x: None
            for node in computed
            for x in node.operands
            if x.fmt.inexact and x.operands and layer_of[x] != layer_of[node]
        }
    )
    program, inputs, real = Program([*lasts, *crossing]), attempt.conditioning.inputs, attempt.conditioning.real
    exact = dict(zip(program.outputs, program.run(inputs, None, real), strict=True))
    alone, together = (
        attempt.run(Program(lasts), each) for each in (_FromExactInputs(layer_of, exact), attempt.emulation())
    )
    found = []
    for node, own, whole in zip(lasts, alone, together, strict=True):
        truth = exact[node].reshape(-1)
        sizes = relative_error(own, truth), relative_error(whole - own + truth, truth)
        found.append(Layer(node.source.module, *(min(size, ERROR_CAP) for size in sizes)))
    return found
