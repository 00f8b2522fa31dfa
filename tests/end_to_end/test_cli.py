"""`run`, `eval` and `list`: exit statuses, repeatable results, and mistakes."""

import json
import os
import signal
import subprocess
import time

import psutil
import pytest
from shell import COMMAND, conformance, saved


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run --op tahn", "did you mean tan"),
        ("run --dtype flaot32", "did you mean float32"),
        ("run --backend nunpy", "did you mean numpy"),
        ("run --backend numpy:jit", "eager"),
        ("run --check gard", "did you mean grad"),
        ("run --profile stirct", "did you mean strict"),
        ("run --backend numpy --op sin --dtype int8", "nothing to compare"),
        ("run --backend numpy --op sin --dtype float32 --check grad", "no automatic differentiation"),
        ("run --backend numpy --baseline absent.toml", "absent.toml: cannot be read"),
        ("run --backend numpy --max-ulp -1", "ULP limit"),
        ("run --backend numpy --op exp --impl=", "--impl names nothing"),
        ("run --backend numpy --op exp --dtype float64 --param axis=0", "no parameter to choose by"),
        ("run --backend numpy --op astype --param dtpye=int8", "did you mean dtype"),
        ("run --backend numpy --op astype --param dtype=flaot16", "did you mean dtype=float16"),
        ("eval sin one --backend numpy", "'one' is not a value of float64"),
        ("eval atan2 1 --backend numpy", "takes 2 value(s)"),
        ("eval sin 1 --op cos", "eval takes one op"),
        ("report absent.json", "absent.json: cannot be read"),
    ],
)
def test_a_mistake_is_exit_2_and_names_its_cause(tmp_path, line, message):
    assert message in conformance(tmp_path, line, 2)


@pytest.mark.slow
def test_results_depend_on_neither_workers_nor_cache_nor_oracle(tmp_path, monkeypatch):
    monkeypatch.setenv("CONFORMANCE_CACHE", str(tmp_path / "cache"))
    line = "run --backend numpy --op i0,log1p,hypot --dtype float32,complex64 --quick --no-baseline"

    def results(options):
        conformance(tmp_path, f"{line} {options}", 1)
        return saved(tmp_path)["results"]

    def verdicts(found):
        return [(r["status"], r["points"], [(f["count"], f["region"]) for f in r["findings"]]) for r in found]

    cold = results("--jobs 1")
    assert results("--jobs 2") == cold
    entries = list((tmp_path / "cache" / "references").iterdir())
    assert entries
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:-9] + b"123456789")
    assert results("--jobs 1") == cold
    assert verdicts(results("--oracle mpmath")) == verdicts(cold)


def test_eval_takes_negative_values_and_shows_the_reference(tmp_path):
    output = conformance(tmp_path, "eval expm1 -0x1.4p+3 --backend numpy --check forward")
    assert "-0.9999546000702375" in output


def test_diff_passes_only_what_it_compared_and_keeps_its_inputs(tmp_path):
    case = {"backend": "numpy", "mode": "eager", "op": "exp", "dtype": "float32", "check": "forward", "status": "pass"}
    runs = {
        "old": {"results": [case]},
        "other": {"results": [case | {"op": "sin"}]},
        "cut": {"results": [case], "complete": False},
    }
    for name, run in runs.items():
        (tmp_path / f"{name}.json").write_text(json.dumps({"format": 1, **run}))
    assert "no case in common" in conformance(tmp_path, "diff old.json other.json", 2)
    assert "interrupted" in conformance(tmp_path, "diff old.json cut.json", 2)
    assert "also an input" in conformance(tmp_path, "diff cut.json old.json --out old.json", 2)
    assert "NO WORSE" in conformance(tmp_path, "diff cut.json old.json")


def test_settings_come_from_pyproject(tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        '[tool.conformance]\nbackend = "numpy"\nop = ["exp"]\ndtype = "float32"\nmax-ulp = 0.1\nquick = true\n'
        "no-baseline = true\n"
    )
    conformance(tmp_path, "run", 1)
    conformance(tmp_path, "run --max-ulp 8")
    assert {result["op"] for result in saved(tmp_path)["results"]} == {"exp"}


def test_ctrl_c_keeps_the_results_so_far_and_leaves_no_process(tmp_path):
    (tmp_path / "kernel.py").write_text(
        "import pathlib\n"
        "def abs(x): return x.__abs__()\n"
        "def sin(x):\n    pathlib.Path('reached').touch()\n    while True: pass\n"
    )
    arguments = ["run", "--impl", "kernel.py", "--dtype", "float32", "--jobs", "1", "--timeout", "200"]
    with subprocess.Popen([*COMMAND, *arguments], cwd=tmp_path, stdout=subprocess.DEVNULL) as running:
        while not (tmp_path / "reached").exists():
            assert running.poll() is None
            time.sleep(0.05)
        children = psutil.Process(running.pid).children(recursive=True)
        os.kill(running.pid, signal.SIGINT)
        assert running.wait(60) == 130
    _, alive = psutil.wait_procs(children, timeout=2)
    assert children
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
    results = saved(tmp_path)
    assert results["complete"] is False
    assert results["results"][0]["status"] == "pass"
