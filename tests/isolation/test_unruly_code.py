"""Code that crashes, hangs, prints or cannot be loaded gets a clear finding, with and without `fork`."""

import dataclasses
import os
import subprocess
import sys

import numpy as np
import psutil
import pytest
from backend_calls import call
from shell import conformance, saved

from conformance.backends.protocol import Target
from conformance.errors import UsageError
from conformance.formats import FORMATS
from conformance.isolation.messages import request
from conformance.isolation.remote import RemoteBackend

pytestmark = pytest.mark.usefixtures("both_ways")

UNRULY = """
import ctypes, os, sys
import numpy as np

def exp(x): raise ValueError("<b>no</b>")
def expm1(x): raise NotImplementedError("not yet")
def log(x): return ctypes.string_at(0) if (x == 1).any() else np.log(x)
def log2(x): sys.exit(3)
def log10(x): os._exit(0)
def log1p(x):
    while True: pass
def sqrt(x):
    print("chatter"), print("chatter", file=sys.stderr), os.write(1, b"chatter")
    return np.sqrt(x)
def negative(x): return np.negative(x, out=x)
def sin(x): return np.sin(x).ravel()[:-1]
def cos(x): return np.cos(x).astype(np.float32)
def tan(x): np.tan(x)
def tanh(x): return np.tanh(x).tolist()
def sinh(x): return np.sinh(x).astype(object)
def cosh(x): return np.cosh(x) * np.random.default_rng().uniform(1, 2)
def atan(x): return input()
def asin(x): raise KeyboardInterrupt
def trunc(x): return np.trunc(x)
def helper(x): return x
"""


@pytest.fixture(scope="module")
def unruly(both_ways, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unruly")
    (folder / "unruly.py").write_text(UNRULY)
    output = conformance(folder, "run --impl unruly.py --dtype float64 --quick --timeout 2 --jobs 1", 1)
    return {result["op"]: result for result in saved(folder)["results"] if result["check"] == "forward"}, output


@pytest.mark.parametrize(
    ("op", "kind", "words"),
    [
        ("exp", "exception", "ValueError: <b>no</b>"),
        ("log", "crash", "SIGSEGV"),
        ("log2", "exception", "SystemExit: 3"),
        ("log10", "crash", "exited with status 0"),
        ("log1p", "hang", "no result after 2 s"),
        ("negative", "mutation", "changed its input"),
        ("sin", "shape", "shape"),
        ("cos", "dtype", "float32"),
        ("tan", "dtype", "returned None"),
        ("tanh", "dtype", "returned a list"),
        ("sinh", "dtype", "object"),
        ("cosh", "nondeterminism", "second time"),
        ("atan", "exception", "EOFError"),
        ("asin", "exception", "KeyboardInterrupt"),
    ],
)
def test_unruly_code_gets_a_clear_finding(unruly, op, kind, words):
    result = unruly[0][op]
    assert result["status"] == "fail"
    assert words in next(finding["message"] for finding in result["findings"] if finding["kind"] == kind)


SLOW_WHEN_HUGE = """
import functools, time
import numpy as np, scipy.special

@functools.cache
def long_series():
    end = time.process_time() + 1.5
    while time.process_time() < end: pass

def gammainc(a, x):
    if a.size == 1 and 1e13 < a.item() < np.inf and 0.25 < x.item() / a.item() < 4:
        long_series()
        while a.dtype == np.float64: pass
    return scipy.special.gammainc(a, x)
"""


@pytest.mark.slow
def test_a_series_that_ends_with_its_float32_counter_is_no_hang(tmp_path):
    (tmp_path / "kernel.py").write_text(SLOW_WHEN_HUGE)
    conformance(tmp_path, "run --impl kernel.py --dtype float32,float64 --check forward", 1)
    hangs = {r["dtype"]: "hang" in {f["kind"] for f in r["findings"]} for r in saved(tmp_path)["results"]}
    assert hangs == {"float32": False, "float64": True}


def test_the_other_cases_still_run(unruly):
    results, output = unruly
    assert len(results) == UNRULY.count("\ndef ") - 1
    assert results["sqrt"]["status"] == results["trunc"]["status"] == "pass"
    assert (results["expm1"]["status"], results["expm1"]["reason"]) == ("unsupported", "not yet")
    assert "chatter" not in output


def test_a_crash_is_narrowed_to_its_input(unruly):
    assert [float.fromhex(text) for text in unruly[0]["log"]["findings"][0]["inputs"]] == [1.0]


@pytest.mark.parametrize(
    ("source", "impl", "words"),
    [
        ("", "nowhere.py", "no such file"),
        ("", "no_such_module:f", "cannot be imported"),
        ("", "nowhere.so:f", "cannot be loaded"),
        ("def exp(:", "mine.py", "SyntaxError"),
        ("raise SystemExit(0)", "mine.py", "SystemExit"),
        ("import os; os.abort()", "mine.py", "SIGABRT"),
        ("def my_exp(x): pass", "mine.py:my_exq", "did you mean my_exp"),
        ("rate = 3", "mine.py:rate", "not a function"),
    ],
)
def test_code_that_cannot_be_loaded_is_a_usage_error(tmp_path, monkeypatch, source, impl, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(source)
    with RemoteBackend(Target("numpy", impl=impl), 30) as backend, pytest.raises(UsageError, match=words):
        backend.run(call("exp", np.ones(1)))


def process_ids(backend):
    return os.getpid(), os.getppid()


def test_only_a_forked_copy_has_a_parent_other_than_us(both_ways):
    with RemoteBackend(Target("numpy"), 30) as backend:
        assert (backend.ask(request(process_ids))[1] != os.getpid()) == (both_ways == "fork")


def test_one_element_that_spins_is_a_hang_and_one_that_waits_is_not(tmp_path):
    (kernel := tmp_path / "mine.py").write_text(
        "import time\ndef exp(x):\n    time.sleep(0.6 * (x == 1))\n    while x == 2: pass\n    return x"
    )
    with RemoteBackend(Target("numpy", impl=str(kernel)), 60) as backend:
        outcome = backend.run(call("exp", np.arange(4.0), rows=True, row_seconds=0.3))
        assert (outcome.kind, outcome.row, "CPU time" in outcome.message) == ("hang", 2, True)
        assert backend.run(call("exp", 3.0)).arrays == [3]


def start_a_helper(backend):
    return subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]).pid


def test_closing_ends_what_the_users_code_started():
    with RemoteBackend(Target("numpy"), 30) as backend:
        started = [
            psutil.Process(backend.ask(request(start_a_helper))),
            psutil.Process(backend.ask(request(process_ids))[0]),
        ]
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in psutil.wait_procs(started, timeout=3)[1])


def echo(backend, *arrays):
    return [array[::-1] for array in arrays]


@pytest.mark.parametrize("size", [8, 2**16, 2**23])
def test_arrays_arrive_whole_and_stay_so_whatever_their_size(size):
    arrays = [np.arange(size, dtype="f4"), np.arange(size).astype(FORMATS["bfloat16"].dtype).reshape(2, -1).T]
    with RemoteBackend(Target("numpy"), 30) as backend:
        lent = backend.ask(dataclasses.replace(request(echo, *arrays), lends=True))
        copied = backend.ask(request(echo, *(-array for array in arrays)))
        backend.ask(request(echo, *map(np.zeros_like, arrays)))
        for sent, one, other in zip(arrays, lent, copied, strict=True):
            assert one.dtype == other.dtype == sent.dtype
            assert np.array_equal(one, sent[::-1]) and np.array_equal(other, -sent[::-1])
