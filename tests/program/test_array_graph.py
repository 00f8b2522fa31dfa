"""What the audit's small arrays do not show of the graph: blocks, views of shared memory, folding and imports."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

from conformance.formats import FORMATS
from conformance.program.arrays import convolution, evaluation, formulas, moving, reducing, schedule
from conformance.program.arrays.evaluation import Program
from conformance.program.arrays.forward import push_forward
from conformance.program.arrays.node import INDEX, apply, cast, constant, data, number, placeholder, where
from conformance.program.arrays.reverse import pull_back
from conformance.program.arrays.schedule import BLOCK, Stage, blocks
from conformance.program.arrays.strides import Strides
from conformance.program.arrays.wide.doubled import Doubled

FLOAT16, FLOAT32, FLOAT64 = (FORMATS[f"float{bits}"] for bits in (16, 32, 64))


def variable(*shape, fmt=FLOAT32):
    return placeholder(shape, fmt, differentiated=True)


def random_inputs(*nodes):
    generator = np.random.default_rng(0)
    return {node: generator.standard_normal(node.shape) for node in nodes}


def with_gradients(output, *wrt):
    cotangent = placeholder(output.shape, output.fmt)
    return [output, *pull_back([(output, cotangent)], wrt)], random_inputs(*wrt, cotangent)


def run(node, inputs):
    return Program([node]).run(inputs)[0]


def assert_blocks_change_nothing(outputs, inputs, monkeypatch, real=np.float64):
    assert any(step.shape for step in schedule.schedule(Program(outputs).nodes))
    in_blocks = Program(outputs).run(inputs, real=real)
    monkeypatch.setattr(evaluation, "schedule", lambda nodes: [Stage((node,)) for node in nodes])
    for got, want in zip(in_blocks, Program(outputs).run(inputs, real=real), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def norm_then_masked_softmax(x, weight):
    """Reductions along and across rows, operands that broadcast, and integers and booleans on the way."""
    last = [x.ndim - 1]
    normed = x / apply("sqrt", formulas.mean(x * x, last) + 1e-5) * weight
    masked = where(apply("==", apply("%", moving.positions(x.shape, x.ndim - 1), 7), 1), -np.inf, normed)
    powers = apply("exp", formulas.less_peak(masked, last))
    return powers / reducing.reduce("sum", powers, last) * cast(x > 0, INDEX) - reducing.reduce("max", normed, [0])


LARGE = {
    "many short rows": (701, 101),
    "rows longer than a block": (3, BLOCK + 5),
    "rows so long that they are cut": (2, 4 * BLOCK + 3),
    "a vector in one block": (2 * BLOCK + 1,),
    "a vector that is cut": (4 * BLOCK + 1,),
    "a cut in the middle axis": (2, 1, 190, 181),
    "a column": (2 * BLOCK + 7, 1),
    "enough blocks for threads": (17, BLOCK // 2 + 1),
}


@pytest.mark.parametrize("shape", LARGE.values(), ids=LARGE)
def test_blocks_cover_each_element_once(shape):
    count = np.zeros(shape, int)
    for block in blocks(shape):
        count[block] += 1
    assert (count == 1).all()


@pytest.mark.parametrize("shape", LARGE.values(), ids=LARGE)
def test_evaluation_in_blocks_equals_that_of_whole_arrays(shape, monkeypatch):
    x, weight = variable(*shape), variable(shape[-1])
    assert_blocks_change_nothing(*with_gradients(norm_then_masked_softmax(x, weight), x, weight), monkeypatch)


@pytest.mark.parametrize("real", [np.float64, Doubled])
def test_blocks_of_views_broadcasts_and_complex_values(real, monkeypatch):
    x, row = variable(260, 260, fmt=FLOAT64), variable(260, fmt=FLOAT64)
    z = apply("complex", moving.transpose(x, (1, 0)) + x, moving.broadcast(row, x.shape))
    outputs, inputs = with_gradients(apply("real", z * moving.flip(z, [0])), x, row)
    assert_blocks_change_nothing([*outputs, z, x], inputs, monkeypatch, real)


@pytest.mark.parametrize("places", [2, 10, 30, 45], ids=["a row", "two rows", "two of the batch", "all"])
def test_a_convolution_in_slabs_and_runs_of_taps(places, monkeypatch):
    signal, weights = variable(3, 4, 6, 7), variable(6, 2, 3, 3)
    output = reducing.convolve(signal, weights, [(1, 1), (0, 2)], (2, 1), (1, 2), 2)
    outputs, inputs = with_gradients(output, signal, weights)
    at_once = Program(outputs).run(inputs)
    monkeypatch.setattr(convolution, "_ELEMENTS_AT_ONCE", 2 * 4 * places)
    monkeypatch.setattr(convolution, "_IN_A_SLAB", 0)
    monkeypatch.setattr(convolution, "_FEWEST_PLACES", places)
    for got, want in zip(Program(outputs).run(inputs), at_once, strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-13)


def test_a_convolution_with_no_axis_of_space_is_a_product():
    signal, weights = variable(3, 4), variable(5, 4)
    inputs = random_inputs(signal, weights)
    got = run(reducing.convolve(signal, weights, [], (), (), 1), inputs)
    np.testing.assert_allclose(got, inputs[signal] @ inputs[weights].T)


def test_every_small_view_and_its_gradient():
    """Those that overlap must add up their cotangents, and `may_overlap` decides which do."""
    for shape, steps in itertools.product([(2, 3), (3, 2), (1, 4)], itertools.product(range(-3, 4), repeat=2)):
        places = np.add.outer(*(np.arange(size) * step for size, step in zip(shape, steps, strict=True)))
        strides, places = Strides(shape, steps, -places.min()), places - places.min()
        x, cotangent = variable(places.max() + 1), placeholder(shape, FLOAT32)
        inputs = {x: np.arange(x.size) + 0.5, cotangent: 2.0 ** np.arange(places.size).reshape(shape)}
        view = moving.strided(x, strides)
        value, gradient = Program([view, *pull_back([(view, cotangent)], [x])]).run(inputs)
        assert value.tolist() == inputs[x][places].tolist(), strides
        assert gradient.tolist() == np.bincount(places.ravel(), inputs[cotangent].ravel()).tolist(), strides


@pytest.mark.parametrize(
    "stored",
    [np.arange(12.0)[::2], np.arange(6.0)[::-1], np.broadcast_to(3.0, 6)],
    ids=["with gaps", "reversed", "broadcast"],
)
def test_overlapping_windows_of_an_array_that_is_itself_a_view(stored):
    x = variable(6)
    assert run(moving.windows(x, [3], [1], [1]), {x: stored}).tolist() == [list(stored[at : at + 3]) for at in range(4)]


def test_writing_one_view_from_another_that_overlaps_it_changes_no_other_value():
    x, stored = variable(5), np.arange(5.0)
    head = moving.along(x, 0, 0, 4)
    shifted, after = Program([moving.overwrite(x, Strides((4,), (1,), 1), head), head]).run({x: stored})
    assert shifted.tolist() == [0, 0, 1, 2, 3]
    assert after.tolist() == [0, 1, 2, 3] and stored.tolist() == [0, 1, 2, 3, 4]


def test_exact_arithmetic_on_constants_is_folded():
    rows, columns = (moving.positions((3, 3), axis) for axis in (0, 1))
    assert where(rows < columns, -np.inf, 0.0).exact_value.tolist() == np.triu(np.full((3, 3), -np.inf), 1).tolist()
    assert reducing.cumsum(cast(rows, FLOAT32) * 0.5, 0).exact_value.tolist() == [[0], [0.5], [1.5]]
    assert (constant(6, FLOAT64) / 3).exact_value == 2


@pytest.mark.parametrize(
    "build",
    [
        lambda: constant(1, FLOAT32) / 3,
        lambda: constant(1, FLOAT64) / 3,
        lambda: constant(2048, FLOAT16) + 1,
        lambda: constant(300, FLOAT16) * 300,
        lambda: cast(constant(2049, INDEX), FLOAT16),
        lambda: number(0.1, FLOAT32) * 2,
        lambda: data(np.ones(2, np.float32)) + 1,
    ],
    ids=["a third", "a third in float64", "a sum", "an overflow", "a cast", "a rounded number", "a weight"],
)
def test_what_a_kernel_would_round_is_not_folded(build):
    node = build()
    assert node.operands and node.exact_value is None


@pytest.mark.parametrize("op", ["gammainc", "gammaincc", "zeta"])
def test_a_slope_with_no_closed_form_is_nan_and_not_zero(op):
    order, x, tangent = variable(1), variable(1), placeholder((1,), FLOAT32)
    (slope,) = push_forward([apply(op, order, x)], {order: tangent})
    assert np.isnan(run(slope, dict.fromkeys([order, x, tangent], np.array([2.5])))).all()


WITHOUT_TRACING = """
import sys
import numpy as np
from conformance.formats import FORMATS
from conformance.program.arrays import formulas
from conformance.program.arrays.evaluation import Program
from conformance.program.arrays.node import placeholder
from conformance.program.arrays.reverse import pull_back

x = placeholder((3,), FORMATS["float32"], differentiated=True)
y = formulas.variance(formulas.formula("tanh(x)", {"x": x}), [0], 1)
Program(pull_back([(y, y)], [x])).run({x: np.arange(3.0)})
print(sorted({"torch", "jax", "scipy", "mpmath", "conformance.tracing"} & set(sys.modules)))
"""


def test_the_graph_runs_without_any_tracer_or_framework():
    done = subprocess.run([sys.executable, "-c", WITHOUT_TRACING], capture_output=True, text=True, timeout=120)
    assert done.stdout.strip() == "[]", done.stderr
