"""A region that is computed piece by piece gives what whole arrays give, and shows a rounding the right places."""

import random
from collections import defaultdict

import numpy as np
import pytest
from array_graphs import attention, heads, softmax, variable, with_gradients

from conformance.formats import FORMATS
from conformance.program.arrays import moving, pieces, reducing, schedule
from conformance.program.arrays.evaluation import Program, Rounding
from conformance.program.arrays.node import Node, apply, where
from conformance.program.arrays.wide.doubled import Doubled


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "PIECE", 48)
    monkeypatch.setattr(schedule, "BLOCK", 32)


def regions(program):
    return [step for step in program.steps if isinstance(step.stage, pieces.GraphRegion)]


def masked(scores):
    rows, columns = (moving.positions(scores.shape[-2:], axis) for axis in (0, 1))
    return where(rows < columns, -np.inf, scores + variable(scores.shape[0], 1, 1, scores.shape[-1]))


def two_layers():
    x = variable(4, 12, 4)
    for _ in range(2):
        q, k, v = (reducing.matmul(x, variable(4, 4)) for _ in range(3))
        mixed = attention(*(moving.transpose(moving.reshape(y, (4, 12, 2, 2)), (0, 2, 1, 3)) for y in (q, k, v)))
        x = x + moving.reshape(moving.transpose(mixed, (0, 2, 1, 3)), x.shape)
    return x


def one_head():
    q, k, v = heads(48, 2)
    return reducing.matmul(softmax(reducing.matmul(q, moving.transpose(k, (1, 0)))), v)


def drawn(seed):
    """Steps that keep the pieces apart, among others that do not."""
    choose, found = random.Random(seed).choice, [reducing.matmul(variable(6, 4, 12, 2), variable(6, 4, 2, 12))]
    steps = [
        lambda x: x * choose(found),
        lambda x: apply("tanh", x) + variable(*(choose([1, size]) for size in x.shape[choose(range(4)) :])),
        lambda x: x - reducing.reduce(choose(["sum", "max"]), x, [choose(range(4))]),
        lambda x: reducing.cumsum(x, choose(range(4))),
        lambda x: reducing.matmul(x, choose([*found, variable(12, 12), variable(4, 12, 12)])) / 12,
        lambda x: moving.reshape(softmax(moving.reshape(x, choose([(24, 144), (4, 6, 144), (9, 384)]))), x.shape),
        lambda x: moving.reshape(moving.transpose(x, choose([(0, 1, 3, 2), (0, 2, 1, 3), (1, 0, 2, 3)])), x.shape),
    ]
    for _ in range(5):
        found.append(choose(steps)(found[-1]))
    return reducing.reduce("sum", found[-1], [3])


GRAPHS = {
    "attention": lambda: attention(*heads(2, 3, 12, 2)),
    "several heads in a piece": lambda: attention(*heads(4, 6, 4, 1)),
    "a mask and a bias": lambda: attention(*heads(2, 3, 12, 2), masked),
    "two layers": two_layers,
}


class _Checking(Rounding):
    """Holds what it is shown to the whole values."""

    def __init__(self, whole):
        self.whole, self.numbers = whole, defaultdict(list)
        self.made = {node: np.zeros(node.shape, int) for node in whole}
        self.readings = {(node, at): np.zeros(x.shape, int) for node in whole for at, x in enumerate(node.operands)}

    def _check(self, node, value, place, count):
        np.testing.assert_allclose(value, place.of(self.whole[node]), rtol=1e-9, atol=1e-9)
        place.of(count)[...] += 1
        return value

    def read(self, node, position, value, place):
        return self._check(node.operands[position], value, place, self.readings[node, position])

    def result(self, node, operands, value, place):
        self.numbers[node].append(place.number)
        return self._check(node, value, place, self.made[node])


def assert_pieces_change_nothing(outputs, inputs):
    program = Program(outputs)
    whole = dict(zip(program.nodes, Program(program.nodes, in_pieces=False).run(inputs), strict=True))
    for node, got in zip(outputs, program.run(inputs, checking := _Checking(whole)), strict=True):
        np.testing.assert_allclose(got, whole[node], rtol=1e-9, atol=1e-9, strict=True)
    # An element that was read twice would get two different errors, and two parts with one number the same errors.
    assert all((count == 1).all() for count in (*checking.made.values(), *checking.readings.values()))
    assert all(len(set(numbers)) == len(numbers) and 0 in numbers for numbers in checking.numbers.values())
    return regions(program)


@pytest.mark.parametrize("build", GRAPHS.values(), ids=GRAPHS)
def test_pieces_change_nothing(build):
    assert assert_pieces_change_nothing(*with_gradients(build()))


def test_one_head_is_cut_by_its_queries_if_there_is_no_gradient():
    outputs, inputs = with_gradients(one_head())
    (step,) = assert_pieces_change_nothing(outputs[:1], inputs)
    assert step.kept == outputs[:1]


def test_pieces_change_nothing_in_graphs_drawn_at_random(monkeypatch):
    monkeypatch.setattr(pieces, "PIECE", 400)
    monkeypatch.setattr(schedule, "BLOCK", 300)
    counts = [len(assert_pieces_change_nothing(*with_gradients(drawn(seed)))) for seed in range(8)]
    assert sum(map(bool, counts)) > 4


def test_no_array_of_scores_leaves_attention():
    outputs, _ = with_gradients(attention(*heads(2, 3, 12, 2)))
    (step,) = regions(Program(outputs))
    assert set(step.kept) == set(outputs)


def test_pieces_of_wide_arrays():
    outputs, inputs = with_gradients(attention(*heads(2, 1, 8, 1, fmt=FORMATS["float64"])))
    program = Program(outputs)
    assert regions(program)
    wanted = Program(outputs, in_pieces=False).run(inputs, real=Doubled)
    for got, want in zip(program.run(inputs, real=Doubled), wanted, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_a_store_stays_whole():
    def stored(scores):
        return Node("reshape", (scores,), scores.shape, scores.fmt, is_store=True)

    program = Program([attention(*heads(2, 3, 12, 2), stored)])
    assert not any(node.params.get("is_store") for step in regions(program) for node in step.stage.nodes)
