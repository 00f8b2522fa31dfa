"""The gradients of an array's slices are put in place together, wherever they lie apart."""

import numpy as np
import pytest
from array_graphs import variable

from conformance.program.arrays import moving, reducing
from conformance.program.arrays.evaluation import Program
from conformance.program.arrays.node import placeholder
from conformance.program.arrays.reverse import pull_back
from conformance.program.arrays.strides import Strides

CUTS = {
    "columns": [np.s_[:, at : at + 1] for at in range(12)],
    "some columns, out of order": [np.s_[:, at : at + 1] for at in (7, 0, 2, 4, 11, 10)],
    "one twice": [np.s_[:, at : at + 1] for at in (3, 3, 4)],
    "windows that overlap": [np.s_[:, at : at + 4] for at in range(0, 9, 2)],
    "rows and columns": [np.s_[0:1, :], np.s_[2:3, :], np.s_[:, 0:1], np.s_[:, 5:6]],
    "reversed": [np.s_[::-1, at : at + 3] for at in (0, 3, 9)],
    "across the end of a row": [np.s_[0:2, 10:11], np.s_[0:2, 11:12], np.s_[1:3, 0:1], np.s_[1:3, 10:11]],
    "halves": [np.s_[:, :6], np.s_[:, 6:]],
    "interleaved": [np.s_[:, ::2], np.s_[:, 1::2]],
    "empty": [np.s_[:, 3:3], np.s_[:, 4:4], np.s_[:, 4:5]],
}


def gradient_of(x, parts):
    """With the cotangents, which are whole numbers so that any order of adding them is exact."""
    generator = np.random.default_rng(0)
    cotangents = {placeholder(part.shape, part.fmt): generator.integers(1, 99, part.shape) + 0.0 for part in parts}
    program = Program(pull_back(list(zip(parts, cotangents, strict=True)), [x]))
    return program, cotangents


@pytest.mark.parametrize("cuts", CUTS.values(), ids=CUTS)
def test_each_cotangent_arrives_at_its_slice(cuts):
    x = variable(3, 12)
    program, cotangents = gradient_of(x, [moving.slices(x, cut) for cut in cuts])
    expected = np.zeros(x.shape)
    for cut, values in zip(cuts, cotangents.values(), strict=True):
        expected[cut] += values
    np.testing.assert_array_equal(program.run(cotangents)[0], expected)


def test_single_elements_arrive_too():
    x = variable(4)
    program, cotangents = gradient_of(x, [moving.strided(x, Strides((), (), at)) for at in (1, 3)])
    first, second = cotangents.values()
    np.testing.assert_array_equal(program.run(cotangents)[0], [0, first, 0, second])


def test_a_loop_over_an_axis_makes_no_whole_array_for_each_step():
    x = variable(3, 12)
    program, _ = gradient_of(x, [moving.slices(x, cut) for cut in CUTS["columns"]])
    assert sum(node.size == x.size for node in program.nodes) < 6


def test_the_gradient_of_a_transposed_weight_is_made_in_the_order_of_its_memory():
    x, weight = placeholder((2, 5), variable().fmt), variable(3, 5)
    program, cotangents = gradient_of(weight, [reducing.matmul(x, moving.transpose(weight, (1, 0)))])
    (found,) = program.run(cotangents | {x: (values := np.arange(10.0).reshape(2, 5))})
    np.testing.assert_array_equal(found, next(iter(cotangents.values())).T @ values)
    assert found.flags.c_contiguous
