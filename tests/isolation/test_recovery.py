"""A kernel that raises may leave its process broken, as CUDA does. Later calls are not blamed for that."""

import numpy as np
import pytest
from backend_calls import call
from shell import conformance, saved

from conformance.backends.protocol import Target
from conformance.isolation.remote import RemoteBackend

pytestmark = pytest.mark.usefixtures("both_ways")

KERNEL = """
import numpy as np

with open("loads", "a") as loads:
    loads.write(".")
broken = False

def guarded(y):
    if broken:
        {later}
    return y

def log(x):
    global broken
    if (x < 0).any():
        broken = {breaks}
        raise {error}("an illegal memory access")
    return guarded(np.log(x))

def sqrt(x): return guarded(np.sqrt(x))
def cbrt(x): return undefined
def floor(x):
    global broken
    broken = True
    return np.floor(x)
"""
RAISES, ZEROS = "raise RuntimeError('an illegal memory access')", "return np.zeros_like(y)"
BAD, ONE, TWO, FOUR = (call(op, np.array([x])) for op, x in [("log", -1.0), ("log", 1.0), ("log", 2.0), ("sqrt", 4.0)])


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(later=RAISES, breaks=True, error="RuntimeError"):
        (tmp_path / "mine.py").write_text(KERNEL.format(later=later, breaks=breaks, error=error))
        return Target("numpy", impl="mine.py")

    return write


def test_the_next_op_passes_and_the_input_at_fault_is_named(kernel, tmp_path):
    kernel()
    conformance(tmp_path, "run --impl mine.py --op log,sqrt --dtype float32 --check forward --quick --jobs 1", 1)
    log, sqrt = saved(tmp_path)["results"]
    assert sqrt["status"] == "pass"
    assert {finding["kind"] for finding in log["findings"]} == {"exception"}
    assert float.fromhex(log["findings"][0]["inputs"][0]) < 0


@pytest.mark.parametrize("error", ["RuntimeError", "NotImplementedError"])
@pytest.mark.parametrize("later", [RAISES, ZEROS])
def test_later_calls_get_their_own_values(kernel, later, error):
    with RemoteBackend(kernel(later, error=error), 30) as backend:
        for failures, good, want in [(6, TWO, np.log(2)), (1, TWO, np.log(2)), (1, FOUR, 2), (1, FOUR, 2)]:
            for _ in range(failures):
                assert "illegal memory access" in backend.run(BAD).message
            assert backend.run(good).arrays[0] == want


def test_an_error_that_surfaces_in_the_next_case_is_not_that_ones(kernel):
    with RemoteBackend(kernel(), 30) as backend:
        assert backend.run(call("floor", np.array([1.5]))).arrays[0] == 1
        assert backend.run(FOUR).arrays[0] == 2


def test_code_that_raises_cleanly_is_seldom_loaded_again(kernel, tmp_path):
    with RemoteBackend(kernel(breaks=False), 30) as backend:
        assert backend.run(ONE).arrays[0] == 0
        assert {backend.run(BAD).kind for _ in range(64)} == {"exception"}
        assert (tmp_path / "loads").read_text() == "."
        assert {backend.run(call("cbrt", np.ones(1))).kind for _ in range(64)} == {"exception"}
        assert len((tmp_path / "loads").read_text()) <= 10
