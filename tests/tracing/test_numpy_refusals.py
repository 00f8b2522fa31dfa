"""What a NumPy reference does out of the tracer's sight is refused, and never taken for a constant."""

import contextlib
import pickle
import random
from types import ModuleType

import numpy as np
import pytest
import scipy.special
from numpy import zeros
from traced_references import refused_line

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
