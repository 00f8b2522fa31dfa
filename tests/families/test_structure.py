"""The oracle of the ops that move elements, and how "no gradient" is judged."""

from itertools import product

import numpy as np
import pytest
from array_runs import assert_caught, assert_pass, faults, needs, run

from conformance.catalog.array_ops import Structure
from conformance.catalog.tables import load_catalog
from conformance.oracle.structure import FUNCTIONS, pulled_back

MOVING = [
    op
    for op in load_catalog([]).ops.values()
    if isinstance(op, Structure) and op.gradient == "follows" and op.values == "any"
]


def in_format(nhwc, data_format):
    nchw = nhwc.transpose(0, 3, 1, 2)
    if data_format == "NCHW_VECT_C":
        return np.stack([nchw[:, lane::4] for lane in range(4)], axis=-1)
    return nchw if data_format == "NCHW" else nhwc


@pytest.mark.parametrize("data_format", ["NHWC", "NCHW", "NCHW_VECT_C"])
def test_depth_and_space_agree_with_their_definition_by_indices(data_format):
    deep, wide = np.arange(2 * 2 * 3 * 32).reshape(2, 2, 3, 32), np.zeros((2, 4, 6, 8), int)
    for row, column, depth in product(range(4), range(6), range(8)):
        wide[:, row, column, depth] = deep[:, row // 2, column // 2, (row % 2 * 2 + column % 2) * 8 + depth]
    deep, wide = in_format(deep, data_format), in_format(wide, data_format)
    assert FUNCTIONS["depth_to_space"](deep, 2, data_format)[0].tolist() == wide.tolist()
    assert FUNCTIONS["space_to_depth"](wide, 2, data_format)[0].tolist() == deep.tolist()


def test_diagonals_above_rank_two():
    x = np.arange(1, 7).reshape(2, 3)
    (square,) = FUNCTIONS["diag"](x)
    assert square.tolist() == np.einsum("ij,ik,jl->ijkl", x, np.eye(2), np.eye(3)).tolist()
    assert FUNCTIONS["diag_part"](square)[0].tolist() == x.tolist()


def test_a_permutations_inverse():
    assert FUNCTIONS["invert_permutation"](np.array([1, 2, 0]))[0].tolist() == [2, 0, 1]


@pytest.mark.parametrize("op", MOVING, ids=lambda op: op.name)
def test_pulling_back_is_the_adjoint_of_the_op(op):
    stream = np.random.RandomState(0)
    for sample in op.samples:
        args = [np.asarray(stream.randint(-9, 9, shape), float) for shape in sample.shapes]
        output = FUNCTIONS[op.function](*args, **sample.params)[0]
        parts = stream.randint(-9, 9, (2, *output.shape)).astype(float)
        cotangent = np.asarray(parts[0] + 1j * parts[1] if np.iscomplexobj(output) else parts[0])
        pulled = [pulled_back(op.function, sample.shapes, sample.params, cotangent, i) for i in range(len(args))]
        assert sum(map(np.vdot, pulled, args)) == np.vdot(cotangent, output).real


def test_numpys_own_functions_pass():
    ops = "identity,zeros_like,ones_like,diag,diag_part,squeeze,unstack,rank,shape,size,bitcast"
    assert_pass(run(ops, "uint8,float32"))


@pytest.mark.parametrize(
    ("op", "dtype", "kernel"),
    [
        ("zeros_like", "float32", lambda x: x * 0),
        ("identity", "int64", lambda x: x.astype(float).astype(int)),
        ("unstack", "int8", lambda x, axis: list(np.moveaxis(x, axis, 0))[::-1]),
        ("invert_permutation", "int32", lambda x: x.copy()),
        ("complex", "float64", lambda re, im: re + 1j * im),
    ],
)
def test_a_planted_fault_is_found(op, dtype, kernel):
    assert_caught(run(op, dtype, kernel=kernel))


@needs("torch")
def test_no_gradient_is_zero_only_where_zero_is_the_truth(tmp_path):
    (tmp_path / "kernels.py").write_text(
        "identity = zeros_like = lambda x: x.detach()\n"
        "stop_gradient = prevent_gradient = lambda x: x.clone()\n"
        "identity_n = lambda x, y: (x.clone(), y.clone())\n"
    )
    results = run((), "float32", backend="torch", check="grad", impl=str(tmp_path / "kernels.py"))
    by_op = {result.op: result for result in results}
    assert [finding.kind for finding in faults([by_op["identity"]])] == ["no_gradient"]
    assert_pass([by_op["zeros_like"], by_op["identity_n"]])
    assert by_op["identity_n"].conventions == {"gradient for y": "none"}
    assert_caught([by_op["stop_gradient"]])
    assert [finding.kind for finding in faults([by_op["prevent_gradient"]])] == ["property"]
