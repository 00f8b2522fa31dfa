"""The truth is wider than the result on every platform, and gets more digits where it cancels."""

import subprocess
import sys

import numpy as np
import pytest

import conformance
from conformance.engine.exact_run import exact_run
from conformance.engine.model import Model
from conformance.engine.sampler import Sampler
from conformance.formats import FORMATS
from conformance.program.arrays import formulas, moving, reducing
from conformance.program.arrays.evaluation import Program
from conformance.program.arrays.node import apply, cast, data, placeholder
from conformance.program.arrays.wide.doubled import Doubled

DTYPES = ["float32", "float64"]


def random(dtype, *shape):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def exactly(build, x):
    node = placeholder(x.shape, FORMATS[x.dtype.name])
    return exact_run(Program([build(node)]), {node: x})


def allowance(model, inputs):
    (sampler := Sampler(model, inputs, ())).extend(8, [0])
    return sampler.truths[0]


def softmax(x):
    powers = apply("exp", formulas.less_peak(x, [1]))
    return powers / reducing.reduce("sum", powers, [1])


def plain_softmax(x):
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def lost_three_times(x, terms=(1e12, 1e24, 1e38)):
    return sum(terms, x) - sum(terms, x * 0)


def lost_in_a_sum(x):
    huge = moving.full(x.shape, 1e30, x.fmt)
    return moving.reshape(reducing.reduce("sum", moving.stack([huge, x, -huge], 0), [0]), x.shape)


# Each gives x.
CANCELLING = {
    "a huge term": lambda x: x + 1e20 - 1e20,
    "a large term": lambda x: x / 3 * 3 + 1e13 - 1e13,
    "three terms": lost_three_times,
    "within a sum": lost_in_a_sum,
    "within a function": lambda x: (apply("exp", x * 2.0**-100) - 1) * 2.0**100,
    "in a divisor": lambda x: 1 / (1 / x + 1e25 - 1e25),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("build", CANCELLING.values(), ids=CANCELLING)
def test_a_truth_that_cancels_gets_more_digits(build, dtype):
    x = random(dtype, 4, 9)
    found = exactly(build, x)
    assert found.unsure == [None]
    np.testing.assert_allclose(found.values[0], x, rtol=0, atol=2.0**-24)


def test_float64_terms_of_every_size_take_the_most_digits():
    x = random("float64", 5)
    found = exactly(lambda x: lost_three_times(x, (1e100, 1e200, 1e300)), x)
    assert found.values[0].tolist() == x.tolist() and found.unsure == [None]


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_softmax_beside_the_least_float(dtype):
    x = random(dtype, 4, 9)
    found = exactly(lambda node: softmax(node + float(np.finfo(dtype).min)), x)
    np.testing.assert_allclose(found.values[0], plain_softmax(x.astype(float)), rtol=1e-13)


def test_what_is_too_large_to_mend_is_marked():
    x = random("float32", 100_000)
    (unsure,) = exactly(lost_three_times, x).unsure
    assert unsure.mean() > 0.99


@pytest.mark.parametrize(("dtype", "real"), [("float32", np.float64), ("float64", Doubled)])
def test_masks_and_outputs_that_are_always_zero_take_no_more_digits(dtype, real):
    x, mask = random(dtype, 8, 33), np.where(np.arange(33) < 20, 0, np.finfo(dtype).min).astype(dtype)
    for build in (lambda x: softmax(x + data(mask)), lambda x: reducing.reduce("sum", softmax(x), [1]) - 1):
        found = exactly(build, x)
        assert found.real is real and found.unsure == [None]


@pytest.mark.parametrize("dtype", DTYPES)
def test_an_index_at_a_tie_does_not_depend_on_the_precision(dtype):
    def resized(x):
        places = (cast(moving.positions((6,), 0), x.fmt) + 0.5) * (2 / 3)
        return moving.gather(x, [cast(apply("floor", places), FORMATS["int64"])])

    found = exactly(resized, np.arange(4, dtype=dtype))
    assert found.values[0].tolist() == [0, 1, 1, 2, 3, 3] and found.unsure == [None]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("fill", [-1e9, -1e30])
def test_a_wholly_masked_row_may_be_as_written_or_as_the_maths_has_it(dtype, fill):
    x, columns = random(dtype, 4, 128), np.where(np.arange(128) < 100, 0, fill).astype(dtype)
    whole, none = np.tile(columns, (2, 4, 1))
    whole[1], none[1] = fill, 0

    def passes(kernel):
        (result,) = conformance.compare(kernel, lambda x: plain_softmax(x + whole), (x,), vary=())
        return result.status == "pass"

    assert passes(lambda x: plain_softmax(x + whole)) and passes(lambda x: plain_softmax(x + none))
    assert not passes(lambda x: plain_softmax(x * 1.001 + whole))


@pytest.mark.parametrize("scale", [2.0**600, 2.0**-600], ids=["huge", "tiny"])
def test_an_array_formula_has_the_same_limits_where_its_squares_leave_the_range(scale):
    node, x = placeholder((4, 50), FORMATS["float64"]), random("float64", 4, 50)
    model = Model([node / apply("sqrt", reducing.reduce("sum", node * node, [1]))])
    usual, far = (allowance(model, {node: each}) for each in (x, x * scale))
    assert far.value.tolist() == usual.value.tolist()
    assert np.median(far.limit / usual.limit) == pytest.approx(1, abs=0.1)


def test_an_exact_complex_zero_of_an_array_formula_is_judged():
    node = placeholder((2,), FORMATS["complex128"])
    limit = allowance(Model([node * 3]), {node: np.array([0, 1j])}).limit
    assert limit[0] < 1e-300 and limit[1] < 1e-13


WHERE_LONGDOUBLE_IS_FLOAT64 = """
import numpy as np
np.longdouble, np.clongdouble = np.float64, np.complex128
import conformance

x = np.random.default_rng(0).uniform(1e-9, 2e-9, 200)
for results in (
    conformance.diagnose(lambda x: np.exp(x) - 1, (x,), vary=(), quiet=True),
    conformance.diagnose(np.expm1, (x,), vary=(), quiet=True),
    conformance.compare(lambda x: np.exp(x) * (1 + 24 * 2.0**-52), np.exp, (x,), vary=()),
    conformance.compare(np.exp, np.exp, (x,), vary=()),
):
    print(results[0].status)
"""


def test_float64_is_judged_where_longdouble_is_no_wider(tmp_path):
    command = [sys.executable, "-c", WHERE_LONGDOUBLE_IS_FLOAT64]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=tmp_path)
    assert done.stdout.split() == ["fail", "pass", "fail", "pass"], done.stderr
