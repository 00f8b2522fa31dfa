"""The bits that each line loses, and the error along a model's layers, with every call rounding as it is written."""

import linecache
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby

from conformance.diagnosing.attempt import Attempt
from conformance.diagnosing.emulation import may_round
from conformance.diagnosing.events import relative_error, sampled
from conformance.formats import Array, Format
from conformance.program.arrays.evaluation import Place, Program, Rounding
from conformance.program.arrays.node import Node
from conformance.results import ERROR_CAP, Blame, Layer, Line, Losses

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


def charge(found: Losses, blame: Sequence[Blame], error: float, fmt: Format) -> None:
    """A blamed line loses the bits that its share of the error costs, although they may only cancel on a later one."""
    lines = {(line.file, line.line): line for line in found.lines}
    for each in (each for each in blame if each.file):
        if not (line := lines.get((each.file, each.line))):
            found.lines.append(line := Line(each.file, each.line, each.code, None))
            lines[each.file, each.line] = line
            found.lines.sort(key=lambda line: (line.file, line.line))
        size = min(error * math.sqrt(each.share), 1) if error < math.inf else 1
        bits = math.log2(max(size / (fmt.eps / 2), 1)) if fmt.inexact else fmt.bits
        line.bits_lost = max(line.bits_lost or 0.0, round(bits, 1))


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


class _FromGivenInputs(Rounding):
    """What one layer reads from another is replaced."""

    replaces = True

    def __init__(self, inner: Rounding, layer_of: Mapping[Node, int], given: Mapping[Node, Array]) -> None:
        self._inner, self._layer_of, self._given = inner, layer_of, given

    def read(self, node: Node, position: int, value: Array, place: Place) -> Array:
        operand = node.operands[position]
        if operand in self._given and self._layer_of[operand] != self._layer_of[node]:
            return place.of(self._given[operand])
        return value

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        return self._inner.result(node, operands, value, place)


def _layers(attempt: Attempt, forward: Program) -> list[Layer]:
    """A layer is a run of calls in one module. Its own error is what it makes of exact inputs."""
    computed = [node for node in forward.nodes if node.operands]
    if len({node.source.module for node in computed}) < 2:
        return []
    runs = [list(nodes) for _, nodes in groupby(computed, lambda node: node.source.module)]
    layer_of = {node: number for number, nodes in enumerate(runs) for node in nodes}
    lasts = [rounding[-1] for nodes in runs if (rounding := list(filter(may_round, nodes)))]
    crossing = [x for node in computed for x in node.operands if x.operands and layer_of[x] != layer_of[node]]
    program = Program(dict.fromkeys([*lasts, *crossing]))

    def values(rounding: Rounding) -> dict[Node, Array]:
        found = program.run(attempt.conditioning.inputs, rounding, attempt.conditioning.real)
        return dict(zip(program.outputs, found, strict=True))

    def errors(rounding: Rounding, given: Mapping[Node, Array]) -> list[float]:
        found = values(_FromGivenInputs(rounding, layer_of, given))
        return [min(relative_error(found[node], exact[node]), ERROR_CAP) for node in lasts]

    exact = values(Rounding())
    own, inherited = errors(attempt.emulation(), exact), errors(Rounding(), values(attempt.emulation()))
    return [Layer(node.source.module, *sizes) for node, *sizes in zip(lasts, own, inherited, strict=True)]
