"""Each layer's share of the error that a lower precision makes in one output."""

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from conformance.diagnosing.events import relative_error
from conformance.diagnosing.lower_precision.rounding import InPrecision
from conformance.diagnosing.lower_precision.stores import is_store, layer_of
from conformance.engine.precision import Precision
from conformance.formats import Array
from conformance.program.arrays.evaluation import Program
from conformance.program.arrays.node import Node, apply, in_order, placeholder
from conformance.program.arrays.rebuilding import rebuilt
from conformance.program.arrays.reducing import reduce
from conformance.program.arrays.reverse import pull_back

# Up to this many layers get a run each, which also sees what has no slope.
_RUN_ALONE = 12
_BACKWARD_PASSES = 4
_HUGE = 1e100


def shares(
    output: Node, truth: Array, inputs: Mapping[Node, Array], precision: Precision, seed: int
) -> dict[str, float]:
    """A share is the square of the error that a layer's roundings make alone, over the sum of those squares."""
    nodes = in_order([output])
    layers = dict.fromkeys(layer_of(node.source) for node in nodes if is_store(node))
    squares: dict[str, float] = {}
    if len(layers) > _RUN_ALONE and not any(node.operation.is_opaque for node in nodes):
        squares = _to_first_order(output, inputs, precision, seed)
    if not 0 < sum(squares.values()) < math.inf:
        (program := Program([output])).run(inputs, everywhere := InPrecision(precision))
        for layer in layers:
            own = {store for store in everywhere.changed if layer_of(store.source) == layer}
            (alone,) = program.run(inputs, InPrecision(precision, own.__contains__))
            squares[layer] = min(relative_error(alone, truth), _HUGE) ** 2
    total = sum(squares.values()) or 1
    return {layer: square / total for layer, square in squares.items()}


def _to_first_order(output: Node, inputs: Mapping[Node, Array], precision: Precision, seed: int) -> dict[str, float]:
    """A backward pass from random signs gives the slope at every store. Its square has the mean that is wanted."""
    probes: dict[Node, Node] = {}

    def probed(node: Node) -> Node:
        # An error goes forward whatever the user says of the gradient.
        if node.op in ("stop_gradient", "own_gradient"):
            return node.operands[0]
        if not is_store(node):
            return node
        probes[node] = placeholder(node.shape, node.fmt, differentiated=True)
        return node + probes[node]

    (output,), signs = rebuilt([output], probed), placeholder(output.shape, output.fmt)
    slopes = zip(probes, pull_back([(output, signs)], list(probes.values())), strict=True)
    # Only the sums are kept, since the slopes of the weights are as large as the model.
    effects = {store: _effect(store, slope) for store, slope in slopes if slope}
    program = Program(reduce("sum", effect, range(effect.ndim)) for effect in effects.values())
    zeros = {probe: np.broadcast_to(0.0, probe.shape) for probe in probes.values()}
    draws, squares = np.random.default_rng(abs(seed)), defaultdict[str, float](float)
    for _ in range(_BACKWARD_PASSES if output.size > 1 else 1):
        given = {**inputs, **zeros, signs: draws.choice([-1.0, 1.0], output.shape)}
        for store, square in zip(effects, program.run(given, InPrecision(precision)), strict=True):
            squares[layer_of(store.source)] += square.item()
    return squares


def _effect(store: Node, slope: Node) -> Node:
    """The square of what each element's rounding adds to the output. An infinite mask has no slope, and adds 0."""
    return apply("square", apply("*", slope, store - store.operands[0], zero_wins=True))
