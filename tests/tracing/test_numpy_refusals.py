"""What a NumPy reference does out of the tracer's sight is refused, and never taken for a constant."""

import contextlib
import math
import pickle
import random
from types import ModuleType

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from numpy import zeros
from traced_references import refused_line, statuses

import conformance
from conformance.errors import UsageError

ARGS = (np.linspace(-1, 2, 6, dtype=np.float32),)
GENERATOR, WORKSPACE = np.random.default_rng(0), np.zeros(6, np.float32)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda v: v + np.random.default_rng().normal(size=6), "random numbers"),
        (lambda v: v + GENERATOR.normal(size=6) + np.empty(6).size, "random numbers"),
        (lambda v: v + np.random.rand(), "random numbers"),
        (lambda v: v if random.random() < 2 else -v, "random numbers"),
        (lambda v: v if GENERATOR.random() < 2 else -v, "random numbers"),
        (lambda v: np.r_[v, 1.0], "takes the values out"),
        (lambda v: pickle.loads(pickle.dumps(v)), "takes the values out"),
        (lambda v: np.frombuffer(v.tobytes(), v.dtype), "tobytes is not supported"),
        (lambda v: np.frombuffer(memoryview(v), v.dtype), "needs real arrays"),
        (lambda v: np.exp(v, out=WORKSPACE), "array that is not traced"),
        (lambda v: np.clip(v, -9, 9, v), "pass that as `out=`"),
        (lambda v: np.median(-v, overwrite_input=True), "writes into an argument"),
        (lambda v: np.maximum.at(v, [0], 1), "maximum.at is not supported"),
        (lambda v: np.vectorize(lambda a: float(a * v[0]))(v), "uses traced arrays"),
        (lambda v: np.spacing(v), "depends on the dtype"),
        (lambda v: v.astype(object), "array of object"),
    ],
)
def test_refusals_name_the_line(function, reason):
    assert refused_line(function, ARGS, reason).startswith("(lambda v: ")


TABLE = (1000 + np.random.default_rng(0).standard_normal((20, 6))).astype(np.float32)
IDS = np.array([7, 3, 19, 4, 11, 2])


def compiled(ids):
    """It takes plain arrays, as an extension does."""
    rows = TABLE[memoryview(ids.__array__())]
    return (rows * rows).mean(-1) - rows.mean(-1) ** 2


@pytest.mark.parametrize(
    "function",
    [
        lambda v, i: v + TABLE[i].var(-1),
        lambda v, i: v + np.array([math.sin(each) for each in i.tolist()], np.float32),
        lambda v, i: v + np.array([math.sin(each) for each in (i / 3).tolist()], np.float32),
        lambda v, i: v + np.exp(TABLE[:, 0][(3 * v).astype(int)] / 1000),
        lambda v, i: v + np.array([math.exp(each) - 1 for each in v]),
    ],
)
def test_work_on_values_that_left_the_arrays_is_refused(function):
    assert refused_line(function, (*ARGS, IDS), "the result comes back").startswith("lambda v, i: ")


@pytest.mark.parametrize(
    "function",
    [
        lambda v: v / math.sqrt(sum(each * each for each in v.tolist())),
        lambda v: v * (float((v * v).mean()) - float(v.mean()) ** 2),
        lambda v: v * (complex(v[0]) ** 2).real,
        lambda v: scipy.special.boxcox(v + 2, v.max().item() / 3),
    ],
)
def test_one_number_that_python_computes_will_do_for_a_reference_but_cannot_be_diagnosed(function):
    assert statuses(function, function, ARGS) == {"pass"}
    assert statuses(lambda v: function(v) * np.float32(1.01), function, ARGS) == {"fail"}
    with pytest.raises(UsageError, match="the result comes back"):
        conformance.diagnose(function, ARGS)


def test_an_output_that_python_computes_is_refused():
    with pytest.raises(UsageError, match="no traced operation leads from the arguments to output 1"):
        conformance.compare(np.sin, lambda v: (v, np.float32(math.exp(v[1]))), ARGS)


@pytest.mark.parametrize("check", [lambda f, args: conformance.compare(f, f, args), conformance.diagnose])
def test_integers_that_go_into_compiled_code_are_refused(check):
    with pytest.raises(UsageError, match="takes the values out"):
        check(lambda v, i: v + compiled(i), (*ARGS, IDS))


class Embedding:
    def __init__(self):
        self.weights = {"tokens": TABLE.astype(float) / 3}

    def __call__(self, v, i):
        return self.weights["tokens"][i].astype(np.float32) * v


def segments(v, i):
    ends = np.sort(i[[1, 3, 5]]).tolist()
    return np.stack([v[start:stop].sum() / (stop - start + 1) for start, stop in zip([0, *ends], ends, strict=False)])


def until_it_settles(v, i):
    root = np.ones_like(v)
    while float(np.abs(root * root - (v + 2)).max()) > 1e-3:
        root = (root + (v + 2) / root) / 2
    return root


@pytest.mark.parametrize(
    "function",
    [
        lambda v, i: TABLE[i] * v,
        lambda v, i: TABLE[int(i[0]) : int(i[0]) + 2] * v,
        lambda v, i: v[: int(i[1])].sum() * (1 / int(i[1])),
        lambda v, i: v[: i[3]] * np.hanning(int(i[3])),
        lambda v, i: v + np.where(np.arange(6) < int(i[1]), 0.5, -1e9),
        lambda v, i: v * np.array([(0.1,), (0.3,)][int(i[1]) // 2]),
        lambda v, i: v / v.max().item() + float(v.mean()),
        lambda v, i: v / scipy.linalg.norm(v),
        Embedding(),
        segments,
        until_it_settles,
    ],
)
def test_values_may_leave_to_slice_to_branch_or_to_come_straight_back(function):
    assert statuses(function, function, (*ARGS, IDS)) == {"pass"}
    assert statuses(lambda v, i: function(v, i) * np.float32(1.001), function, (*ARGS, IDS)) == {"fail"}


def test_a_float_that_comes_straight_back_keeps_its_error():
    def one_pass(v):
        return np.ones_like(v) * float((v * v).mean() - v.mean() ** 2)

    (result,) = conformance.diagnose(one_pass, (TABLE[0],), vary=(), quiet=True)
    assert result.status == "fail"


def test_catching_a_refusal_does_not_hide_it():
    def reference(v):
        with contextlib.suppress(Exception):
            WORKSPACE[:] = v
        return v + WORKSPACE

    assert refused_line(reference, ARGS, "takes the values out") == "WORKSPACE[:] = v"


def test_a_masked_array_is_refused():
    with pytest.raises(UsageError, match="MaskedArray"):
        conformance.compare(np.exp, np.exp, (np.ma.masked_less(ARGS[0], 0),))


def test_the_libraries_are_as_they_were_after_a_refusal():
    refused_line(lambda v: v.flat[0] + zeros(1), ARGS, "flat is not supported")
    assert type(np) is type(scipy.special) is ModuleType
    assert zeros is np.zeros
