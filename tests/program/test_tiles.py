"""On inputs that repeat a few slices, the small graph has the values of the whole one."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from conformance.comparing.example import examples_of
from conformance.comparing.options import CompareOptions, FunctionPair
from conformance.comparing.reference import TracedReference
from conformance.program.arrays.evaluation import Program
from conformance.program.arrays.node import in_order
from conformance.program.arrays.strides import Strides
from conformance.program.arrays.tiling.dimensions import Tracker
from conformance.program.arrays.tiling.tiles import Tiling


def attention(q, k, v):
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v


def causal(q, k, v):
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def rotated(x, angle):
    a, b = x.chunk(2, -1)
    return torch.cat([a * angle.cos() - b * angle.sin(), a * angle.sin() + b * angle.cos()], -1)


def looped(x):
    state = x[:, 0]
    for step in range(1, x.shape[1]):
        state = state.tanh() + x[:, step]
    return state


def labels(count, classes):
    return torch.arange(count) * 5 % classes


# Each has its arguments, and the lengths of the axes that are treated alike.
GRAPHS = {
    "attention": (attention, [(6, 7, 8, 9), (6, 7, 10, 9), (6, 7, 10, 11)], {6, 7, 8, 9, 10, 11}),
    "a causal mask": (causal, [(6, 7, 8, 9)] * 3, {6, 7, 9}),
    "a matrix against itself": (lambda x: x @ x.mT, [(6, 7, 8)], {6, 8}),
    "a linear layer": (functional.linear, [(6, 7, 8), (9, 8), (9,)], {6, 7, 8, 9}),
    "merged axes": (lambda x: x.reshape(6, 56).sum(1) * x.reshape(42, 8).sum(), [(6, 7, 8)], {6, 7, 8}),
    "a split axis": (lambda x: x.reshape(7, 2, 6).sum(1), [(7, 12)], {7}),
    "a norm": (lambda x, w: functional.layer_norm(x, (8,), w), [(6, 7, 8), (8,)], {6, 7, 8}),
    "halves": (rotated, [(6, 7, 8), (7, 4)], {6, 7}),
    "views": (lambda x: x[:, 1:].flip(1) * x[:, :-1, None, :].mean(2), [(6, 7, 8)], {6, 8}),
    "a diagonal": (lambda x: x.diagonal(0, 1, 2), [(6, 7, 7, 8)], {6, 8}),
    "a loop": (looped, [(6, 7, 8)], {6, 8}),
    "a running total": (lambda x: x.cumsum(1) + x.sort(2).values, [(6, 7, 8)], {6}),
    "a maximum's gradient": (lambda x: x.amax(1), [(6, 7, 8)], {6, 8}),
    "a convolution": (lambda x, w: functional.conv1d(x, w, padding=1), [(6, 7, 9), (8, 7, 3)], {6, 7, 8}),
    "groups": (lambda x, w: functional.conv1d(x, w, groups=7), [(6, 7, 9), (7, 1, 3)], {6}),
    "a loss": (functional.cross_entropy, [(7, 8), labels(7, 8)], {7}),
    "an embedding": (functional.embedding, [labels(7, 6), (6, 8)], {7, 8}),
    "a table of positions": (lambda x: x * torch.arange(7.0), [(6, 7)], {6}),
    "a transform": (lambda x: torch.fft.fft(x).abs(), [(6, 7)], {6}),
}


@pytest.mark.parametrize(("function", "shapes", "lengths"), GRAPHS.values(), ids=GRAPHS)
def test_the_small_graph_has_the_values_of_the_whole(function, shapes, lengths):
    torch.manual_seed(0)
    args = tuple(torch.randn(x, requires_grad=True) if isinstance(x, tuple) else x for x in shapes)
    (example,) = examples_of(FunctionPair(function, function, [args], {}), options := CompareOptions())
    reference = TracedReference(function, example, example.call({}), options)
    tracker, found = Tracker(in_order(reference.results)), []
    for leaf in reference.leaves:
        for length, step in zip(leaf.shape, Strides.dense(leaf.shape).steps, strict=True):
            new = tracker.dimension(leaf, length, step) if length >= 6 else None
            found += [new] if new and not any(map(new.overlaps, found)) else []
    assert {each.length for each in found} == lengths

    for dimensions in (found, *([each] for each in found)):
        tiles = Tiling(dict.fromkeys(dimensions, 3))
        small, chosen = tiles.graph(reference.results), dict.fromkeys(dimensions, np.array([3, 1, 5]))
        given = reference.inputs(reference.completed(example.call({})))
        taken = {node: tiles.taken(node, x, chosen) for node, x in given.items()}
        whole = Program(reference.results).run({node: tiles.repeated(node, x) for node, x in taken.items()})
        parts = Program([small[x] for x in reference.results]).run({small.get(x): taken[x] for x in taken})
        for node, want, part in zip(reference.results, whole, parts, strict=True):
            np.testing.assert_allclose(tiles.repeated(node, part), want, rtol=1e-9, atol=1e-11)
        sums = (node for node in small if node.operation.is_product or node.op == "sum")
        assert all(small[x].count_terms([None]) == pytest.approx(x.count_terms([None])) for x in sums)
