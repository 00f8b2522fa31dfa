"""An earlier result is used again only where judging would give the same one."""

import os
import pickle
import zlib
from dataclasses import replace

import numpy as np
import pytest

from conformance.backends.protocol import Failure, Values
from conformance.runner import transcript
from conformance.runner.caching_executor import CachingExecutor
from conformance.runner.request import Options, resolve

# `spoilt` holds the number of the call that goes wrong, once. The kernel's file stays the same.
KERNEL = """
import os, numpy as np

def sqrt(x):
    with open("calls", "a") as log:
        print(x.dtype, x.shape, x.strides, x.tobytes()[:64].hex(), file=log)
    y = np.sqrt(x)
    if os.path.exists("spoilt") and open("spoilt").read() == str(len(open("calls").readlines())):
        os.remove("spoilt")
        return y * x.dtype.type(1.01)
    return y

def expm1(x): return np.exp(x) - 1
def sum(x, axis=None, keepdims=False): return np.sum(x, axis=axis, keepdims=keepdims) * x.dtype.type(1.01)
def log(x): raise ValueError("no")
"""


class Counting(CachingExecutor):
    judged = 0

    def attempt(self, case, make_calls):
        self.judged += 1
        return super().attempt(case, make_calls)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CONFORMANCE_CACHE", str(tmp_path / "cache"))
    (tmp_path / "kernel.py").write_text(KERNEL)

    def run(ops="sqrt", dtype="float32", **options):
        """The results, the number of cases that were judged, and the calls that `sqrt` got."""
        (calls := tmp_path / "calls").write_text("")
        request = resolve(Options(op=ops, dtype=dtype, impl="kernel.py", check="forward", quick=True, **options))
        with Counting(request.settings) as executor:
            return [executor.run(case) for case in request.cases()], executor.judged, calls.read_text().splitlines()

    return run


@pytest.mark.parametrize(
    "everything",
    [("sqrt,expm1", "float32"), pytest.param(("sqrt,expm1,sum,log", "float32,bfloat16"), marks=pytest.mark.slow)],
)
def test_no_cache_a_cold_a_warm_and_a_damaged_one_give_the_same_results_from_the_same_calls(run, tmp_path, everything):
    results, cases, calls = run(*everything, no_cache=True)
    assert {result.status for result in results} == {"pass", "fail"} and calls and not (tmp_path / "cache").exists()
    assert run(*everything) == (results, cases, calls)
    assert run(*everything) == (results, 0, calls)
    for entry in (tmp_path / "cache").glob("*/*"):
        entry.write_bytes(entry.read_bytes()[:-9] + b"123456789")
    assert run(*everything) == (results, cases, calls)


@pytest.mark.slow
def test_a_fault_that_shows_once_is_judged_and_gets_no_second_try(run, tmp_path):
    (sound,), _, calls = run()
    assert sound.status == "pass" and len(calls) > 3
    for number in (1, 3):
        (tmp_path / "spoilt").write_text(str(number))
        uncached = run(no_cache=True)
        (tmp_path / "spoilt").write_text(str(number))
        assert run() == uncached and uncached[0][0].status == "fail"
        assert run() == ([sound], 1, calls)


def test_another_budget_is_judged_anew(run):
    assert [run("expm1", range=(1, 2), max_ulp=limit)[0][0].status for limit in (100, 0.5)] == ["pass", "fail"]


def test_a_digest_sees_what_equality_does_not():
    zeros, failure = np.zeros(2000, np.float32), Failure("exception", "no")
    arrays = [zeros, -zeros, zeros.view(np.int32), zeros.reshape(2, -1), np.where(np.arange(2000) == 999, 1, zeros)]
    answers = [*(Values([array]) for array in arrays), Values([zeros], mutated=True), failure]
    answers.append(replace(failure, raised_at="elsewhere"))
    assert len({transcript.digest_of(answer) for answer in answers}) == len(answers)


def test_a_transcript_holds_nothing_but_records():
    with pytest.raises(pickle.UnpicklingError, match="getcwd"):
        transcript.loads(zlib.compress(pickle.dumps(os.getcwd)))


def test_a_repeated_value_is_kept_once_and_told_from_any_other():
    def repeated(value, shape=(2**20,), dtype="f4"):
        return Values([np.broadcast_to(np.array(value, dtype), shape)])

    assert len(content := transcript.dumps(repeated(0.1))) < 1000
    assert np.array_equal(transcript.loads(content).arrays[0], np.full(2**20, 0.1, "f4"))
    others = [repeated(0.0), repeated(-0.0), repeated(0.0, (2**19, 2)), repeated(0.0, dtype="i4")]
    assert len(set(map(transcript.digest_of, others))) == len(others)
