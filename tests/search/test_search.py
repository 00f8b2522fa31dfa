"""`conformance search` finds faults that sampling misses, shrinks them, and saves them for later runs."""

import itertools
import json
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from conformance.catalog.tables import load_catalog
from conformance.errors import UsageError
from conformance.report.findings import finding_rows
from conformance.runner.executor import Executor
from conformance.runner.plan import plan
from conformance.runner.replay_file import Found, read_found, write_found
from conformance.runner.request import Options, resolve
from conformance.search import climb
from conformance.search.driver import Search

# Each error rises gently towards one point, and passes 60 ULP only within about a ten-thousandth of it.
NEEDLES = """
import numpy as np

def needle(distance):
    return 1 + 2.0**-52 * 2 * -np.log2(np.clip(distance, 2.0**-40, 1))

def exp(x):
    return np.exp(x) * needle(np.abs(x - 3.7123456789))

def hypot(x, y):
    return np.hypot(x, y) * needle(np.abs(x - 5.4321) / 8 + np.abs(y + 2.3456) / 8)

def sqrt(z):
    return np.sqrt(z) * needle(np.abs(z - (1.2345 - 2.3456j)) / 4)
"""


@pytest.fixture
def search(monkeypatch, tmp_path):
    """Searches one case here, by a clock that counts calls, so that every machine finds the same."""
    ticks = itertools.count()
    monkeypatch.setattr(climb, "time", SimpleNamespace(monotonic=lambda: next(ticks) * 0.002))
    monkeypatch.chdir(tmp_path)

    def run(source, op, dtype, seconds=1.0, check="forward", backend="numpy", **options):
        (tmp_path / "kernels.py").write_text(source)
        impl = "kernels.py" if source else ""
        request = resolve(Options(op=op, dtype=dtype, check=check, backend=backend, impl=impl, **options))
        (case,) = plan(request.selection, request.catalog)
        with Executor(request.settings) as executor:
            return next(Search(case, seconds)(executor))

    return run


def command(folder, *arguments):
    words = [sys.executable, "-m", "conformance", *arguments]
    return subprocess.run(words, capture_output=True, text=True, cwd=folder, timeout=300)


def numbers(inputs):
    return [float.fromhex(part) for value in inputs for part in ([value] if isinstance(value, str) else value)]


def simplest(catch):
    return [numbers(entry.inputs) for entry in catch.found if entry.note.startswith("simplest")]


@pytest.mark.parametrize(
    ("op", "dtype", "needle"),
    [
        ("hypot", "float64", [5.4321, -2.3456]),
        ("sqrt", "complex128", [1.2345, -2.3456]),
    ],
)
@pytest.mark.slow
def test_it_climbs_to_a_needle(search, op, dtype, needle):
    catch = search(NEEDLES, op, dtype, seconds=2.5, max_ulp=60)
    assert catch.result.status == "fail"
    assert numbers(catch.worst_inputs) == pytest.approx(needle, abs=1e-4)


def test_a_sound_function_passes_and_its_worst_input_is_saved(search, tmp_path):
    catch = search("", "tanh", "float64", seconds=0.5)
    assert catch.result.status == "pass"
    assert 0.5 < catch.result.max_ulp < 5
    assert [entry.inputs for entry in catch.found] == [catch.worst_inputs]
    assert not (tmp_path / ".hypothesis").exists()


def test_a_failure_shrinks_to_a_round_number(search):
    source = "import numpy as np\ndef atan(x):\n    return np.arctan(x) * (1 + (abs(x - 37.6) < 1.3))"
    catch = search(source, "atan", "float64", seconds=0.3)
    (finding,) = catch.result.findings
    assert simplest(catch) in ([[37.0]], [[38.0]])
    assert finding.mildest
    assert dict(finding_rows(catch.result, finding))["note"].endswith(f"x = {simplest(catch)[0][0]}")


def test_an_integer_argument_stays_an_integer(search):
    source = "import numpy as np\ndef ldexp(x, n):\n    return np.ldexp(x, np.where(n == 5, 4, n).astype(n.dtype))"
    catch = search(source, "ldexp", "float32", seconds=0.3)
    assert {entry.inputs[1] for entry in catch.found} == {"5"}


def test_each_value_of_a_small_format_counts_once(search):
    run, hunted = (search("", "sqrt", "float8_e4m3fn", seconds=seconds).result for seconds in (0, 1e6))
    assert hunted.points == run.points > 200


@pytest.mark.parametrize(
    ("fault", "layout"),
    [("(x > 700) & (x < 709.9)", None), ("np.full(x.shape, x.size == 3)", "short")],
)
def test_with_no_time_it_still_fails_what_a_run_fails(search, tmp_path, fault, layout):
    source = f"import numpy as np\ndef exp(x):\n    return np.exp(x) * np.where({fault}, 0.999, 1)"
    catch = search(source, "exp", "float64", seconds=0)
    request = resolve(Options(op="exp", dtype="float64", check="forward", impl="kernels.py"))
    with Executor(request.settings) as executor:
        run = executor.run(*plan(request.selection, request.catalog))
    assert catch.result.status == run.status == "fail"
    assert (catch.result.points, catch.result.max_ulp) == (run.points, run.max_ulp)
    assert layout in {finding.layout for finding in catch.result.findings}
    assert layout or 700 < numbers(catch.worst_inputs)[0] < 709.9


def test_the_first_releases_file_opens_and_is_replayed():
    path = Path(__file__).parents[1] / "released/format1/found.json"
    request = resolve(Options(backend="numpy", op="exp", replay=str(path)))
    assert request.settings.extra_inputs == {("exp", "float32"): [["0x1p+1"]]}


def test_a_custom_gradient(search):
    pytest.importorskip("torch")
    source = """
import torch
class Asinh(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return torch.asinh(x)
    @staticmethod
    def backward(context, cotangent):
        return cotangent / torch.sqrt(context.saved_tensors[0] ** 2 + 1)
def asinh(x):
    return Asinh.apply(x)
"""
    catch = search(source, "asinh", "float64", seconds=0.3, check="grad", backend="torch")
    assert {finding.wrt for finding in catch.result.findings} == {0}
    # The square overflows from 1.35e154.
    assert all(1.3e154 < abs(x) < 1e155 for (x,) in simplest(catch)) and simplest(catch)


def test_an_exception_is_traced_to_its_input(search):
    source = """
import numpy as np
def sin(x):
    if np.any((x > 100) & (x < 200)):
        raise ValueError("out of my table")
    return np.sin(x)
"""
    catch = search(source, "sin", "float64", seconds=0.3)
    (finding,) = catch.result.findings
    assert finding.kind == "exception"
    assert 100 < numbers(finding.inputs)[0] < 200


def test_a_bias_fails_a_search_as_it_does_a_run(search):
    source = "import numpy as np\ndef softplus(x): return (np.logaddexp(x.astype('f4'), 0) * 1.003).astype(x.dtype)"
    catch = search(source, "softplus", "float16", seconds=0.1)
    assert "bias" in {finding.kind for finding in catch.result.findings}


SELECTION = "--impl kernels.py --op exp --dtype float64 --check forward --jobs 1".split()  # noqa: SIM905


@pytest.mark.slow
def test_what_is_found_fails_a_later_run_that_would_have_passed(search, tmp_path):
    catch = search(NEEDLES, "exp", "float64", seconds=2.5, max_ulp=60)
    assert numbers(catch.worst_inputs) == pytest.approx([3.7123456789], abs=1e-4)
    write_found(catch.found, tmp_path / "found.json")
    assert command(tmp_path, "run", *SELECTION, "--max-ulp", "60").returncode == 0
    assert command(tmp_path, "run", *SELECTION, "--max-ulp", "60", "--replay", "found.json").returncode == 1


def test_the_command_saves_what_it_finds_and_leaves_nothing_else(tmp_path):
    (tmp_path / "kernels.py").write_text(NEEDLES)
    earlier = Found(op="sin", dtype="float32", inputs=["0x1.8p+1"])
    write_found([earlier], tmp_path / "found.json")
    done = command(tmp_path, "search", *SELECTION, "--seconds", "2", "--replay", "found.json", "--out", "hunt")
    assert done.returncode == 1, done.stderr
    assert "--replay hunt/found.json" in done.stdout
    assert {path.name for path in tmp_path.iterdir()} <= {"kernels.py", "found.json", "hunt", "__pycache__"}
    (result,) = json.loads((tmp_path / "hunt/results.json").read_text())["results"]
    saved = read_found([tmp_path / "hunt/found.json"], load_catalog())
    assert earlier in saved
    assert result["findings"][0]["inputs"] in [entry.inputs for entry in saved]
    assert command(tmp_path, *shlex.split(result["findings"][0]["rerun"])[1:]).returncode == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--op", "sum"], "needs an elementwise op"),
        (["--op", "exp", "--seconds", "nan"], "--seconds must be above 0"),
    ],
)
def test_wrong_usage(tmp_path, arguments, message):
    done = command(tmp_path, "search", "--backend", "numpy", *arguments)
    assert done.returncode == 2
    assert message in done.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"op": "epx"}, r"found\[0\]: unknown op 'epx'; did you mean"),
        ({"op": "sum"}, "not an elementwise op"),
        ({"dtype": "int8"}, "not checked in int8"),
        ({"inputs": ["1", "2"]}, "takes 1 input"),
        ({"inputs": ["one"]}, "'one' is not a value of float32"),
        ({"inputs": [["1"]]}, r"is written \[re, im\]"),
        ({"input": []}, "did you mean inputs"),
    ],
)
def test_a_mistake_in_a_saved_file_is_named(tmp_path, change, message):
    entry = {"op": "exp", "dtype": "float32", "inputs": ["1"]} | change
    (tmp_path / "found.json").write_text(json.dumps({"format": 1, "found": [entry]}))
    with pytest.raises(UsageError, match=message):
        read_found([tmp_path / "found.json"], load_catalog())


def test_a_saved_file_of_a_later_format_is_refused(tmp_path):
    (tmp_path / "found.json").write_text('{"format": 2, "found": {}}')
    with pytest.raises(UsageError, match="format 2 is later"):
        read_found([tmp_path / "found.json"], load_catalog())
