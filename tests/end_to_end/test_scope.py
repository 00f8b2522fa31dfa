"""Saying what a kernel is for: on the command line, in the API, in pyproject.toml and under pytest."""

import json
import shlex
import subprocess
import sys

import numpy as np
import pytest
from shell import conformance, saved

from conformance import UsageError, check
from conformance.backends import registry
from conformance.runner.request import options_from, resolve

GATED = """
import numpy as np

def gated(x, y):
    if x.shape != y.shape:
        raise ValueError("the shapes differ")
    a, b = x.astype(np.float32), y.astype(np.float32)
    return (a * b / (1 + np.exp(-a))).astype(x.dtype)
"""
# It ends its process on any input that it was not promised, even in a call that only explains a finding.
PICKY = """
import os
import numpy as np

def exp(x):
    if x.shape not in [(4, 128), (7,)] or not x.flags.c_contiguous or not ((x >= -3) & (x <= 5)).all():
        open("strayed", "w").close()
        os.abort()
    return np.exp(x) * np.where(x > 4, np.float32(1.001), np.float32(1))
"""
PROMISE = "--range -3 5 --shape 4,128 --shape 7 --contiguous-only"


def failures(folder, out="reports/latest"):
    return [f for result in saved(folder, out)["results"] for f in result["findings"] if not f["tolerated"]]


def test_a_gated_activation_in_bfloat16_passes_once_its_use_is_stated(tmp_path):
    (tmp_path / "k.py").write_text(GATED)
    (tmp_path / "ops.toml").write_text('[gated]\nformula = "x * y / (1 + exp(-x))"')
    command = "run --impl k.py --cases ops.toml --dtype bfloat16 --check forward --jobs 1"
    conformance(tmp_path, f"{command} --range -20 20 --no-broadcasting")
    assert saved(tmp_path)["scope"] == {"range": [-20, 20], "no_broadcasting": True}
    assert saved(tmp_path)["results"][0]["points"] > 5000
    conformance(tmp_path, f"{command} --no-broadcasting", status=1)
    assert "exception" not in {finding["kind"] for finding in failures(tmp_path)}


@pytest.mark.slow
@pytest.mark.parametrize("command", ["run --replay found.json", "search --seconds 1"])
def test_no_call_strays_and_the_rerun_command_keeps_the_scope(tmp_path, command):
    (tmp_path / "k.py").write_text(PICKY)
    found = [{"op": "exp", "dtype": "float32", "inputs": [value]} for value in ("0x1p+6", "0x1.2p+2")]
    (tmp_path / "found.json").write_text(json.dumps({"format": 1, "found": found}))
    conformance(tmp_path, f"{command} --impl k.py --dtype float32 --check forward --jobs 1 {PROMISE}", status=1)
    assert any("1 input(s) of --replay" in note for note in saved(tmp_path)["notes"]) == ("replay" in command)
    (finding,) = failures(tmp_path)
    assert 4 < float.fromhex(finding["inputs"][0]) <= 5
    conformance(tmp_path, finding["rerun"].removeprefix("conformance"), status=1)
    subprocess.run([sys.executable, "-c", finding["reproducer"]], cwd=tmp_path, check=True, capture_output=True)
    assert not (tmp_path / "strayed").exists()


@pytest.mark.slow
def test_a_fault_at_the_far_end_of_a_large_shape_is_found_and_reproduced(tmp_path):
    (tmp_path / "k.py").write_text("import numpy as np\ndef exp(x):\n y = np.exp(x)\n y[-1, -1] = 7\n return y")
    conformance(tmp_path, "run --impl k.py --dtype float32 --check forward --range -1 1 --shape 300,1000", status=1)
    finding = failures(tmp_path)[0]
    assert finding["layout"] == "300x1000"
    script = [sys.executable, "-c", finding["reproducer"]]
    assert "got  7.0" in subprocess.run(script, cwd=tmp_path, capture_output=True, text=True).stdout


def test_the_api_finds_a_fault_that_only_a_narrow_range_is_dense_enough_for():
    def sine(x):
        return np.where((x > 100.301) & (x < 100.302), np.float32(0), np.sin(x))

    assert check(sine, "sin", check="forward", range=(100, 100.3), shape=(8, 64))[0].status == "pass"
    assert check(sine, "sin", check="forward", range_of={"x": (100, 101)})[0].status == "fail"


def test_a_range_in_which_an_op_has_no_value_is_no_pass(tmp_path):
    output = conformance(tmp_path, "run --backend numpy --op log,exp --dtype float32 --range -9 -1 --jobs 1", status=2)
    assert "log was named, and is judged nowhere: the op has no finite value in the range" in output


@pytest.mark.slow
@pytest.mark.skipif(not registry.installed("tensorflow"), reason="only TensorFlow has these ops")
def test_casts_of_whole_arrays_take_a_range_and_shapes(tmp_path):
    scope = "--range 0.25 3 --shape 2,4,8 --shape ()"
    conformance(
        tmp_path, f"run --backend tensorflow --op quantize_and_dequantize,to_bool --dtype float32 --jobs 1 {scope}"
    )
    assert {result["status"] for result in saved(tmp_path)["results"]} == {"pass"}


def test_the_project_gives_a_scope_and_the_command_line_adds_to_it(tmp_path, monkeypatch):
    settings = "range = [-1e3, inf]\nrange-of = { y = [0.1, 2] }\nshape = [[4, 128], [3]]\nfinite-only = true"
    (tmp_path / "pyproject.toml").write_text(f"[tool.conformance]\nbackend = 'numpy'\n{settings}")
    monkeypatch.chdir(tmp_path)
    words = resolve(options_from({"range_of": {"x": ("-0x1p+2", "4")}}, scoped=True)).settings.rerun_options
    expected = "--range -1000 inf --range-of x -4 4 --range-of y 0.1 2 --finite-only --shape 3 --shape 4,128"
    assert shlex.join(words) == expected
    # A sweep has a range of its own, and must not claim this one.
    other = resolve(options_from({}))
    assert not other.settings.rerun_options
    assert "does not use range, range-of, finite-only, shape" in other.session().notes[0]


@pytest.mark.slow
def test_pytest_takes_the_scope(tmp_path):
    (tmp_path / "k.py").write_text(PICKY)
    options = "impl=k.py", "dtype=float32", "range -3 4", "range-of=y,-1e3,0", "shape=4,128", "contiguous-only"
    words = shlex.split(" ".join(f"--conformance-{option}" for option in options))
    command = [sys.executable, "-m", "pytest", "--pyargs", "conformance.cases", *words]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert saved(tmp_path)["scope"]["argument_ranges"] == {"y": [-1000, 0]}
    assert "has an argument y" in saved(tmp_path)["notes"][0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"range": (2, 1)}, "give the lower end first"),
        ({"range": (0, float("nan"))}, "holds no finite number"),
        ({"range": ("a", "b")}, "takes two numbers"),
        ({"range": 5}, "takes two numbers"),
        ({"range_of": {"gaet": (0, 1)}}, "unknown argument in --range-of: 'gaet'"),
        ({"range_of": (0, 1)}, "maps arguments' names"),
        ({"shape": "4x128"}, "sizes of 1 or more"),
        ({"shape": (4, 0)}, "sizes of 1 or more"),
        ({"shape": (2**20, 2**20)}, "may have 8 axes and"),
    ],
)
def test_a_bad_scope_is_refused(options, message):
    with pytest.raises(UsageError, match=message):
        check(np.exp, "exp", **options)


def test_a_finding_does_not_name_values_that_the_range_has_moved(tmp_path):
    (tmp_path / "k.py").write_text("import numpy as np\n\ndef sum(x, **given):\n    return 2 * np.sum(x, **given)\n")
    command = "run --impl k.py --op sum --dtype float32 --check forward --shape 4,8"
    assert "then moved into the allowed range" in conformance(tmp_path, f"{command} --range 1 2", 1)
    assert "moved" not in conformance(tmp_path, command, 1)
