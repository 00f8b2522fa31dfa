"""`conformance diagnose`, its files and its baseline."""

import re
from pathlib import Path

import pytest
from shell import conformance, saved

LOSS = """\
import numpy as np

def naive(x):
    shifted = 1 + x * x  # <b>
    return np.log(shifted)

def stable(x):
    return np.log1p(x * x)

def get_inputs():
    return [np.random.randn(40)]
"""


def test_a_failure_its_replay_and_its_baseline(tmp_path):
    (tmp_path / "loss.py").write_text(LOSS)
    printed = conformance(tmp_path, "diagnose loss.py:naive --dtype float32 --out bad", 1)
    assert re.search(r"blame +loss.py:4 .*\n +add: rounds to float32", printed)
    assert "numpy.log1p(x) for log(1 + x) on line 5" in printed
    (finding,) = saved(tmp_path, "bad")["results"][0]["findings"]
    assert finding["blame"][0].items() >= {"line": 4, "op": "add", "share": 1}.items()
    assert saved(tmp_path, "bad")["command"] == "conformance diagnose loss.py:naive --dtype float32 --out bad"
    assert "<b>" not in (tmp_path / "bad" / "index.html").read_text()
    conformance(tmp_path, finding["rerun"].removeprefix("conformance "), 1)
    conformance(tmp_path, "baseline bad/results.json --out known.toml")
    assert "Known, in the output" in conformance(
        tmp_path, "diagnose loss.py:naive --dtype float32 --baseline known.toml"
    )


def test_a_stable_function_passes_and_an_unnamed_one_is_asked_for(tmp_path):
    (tmp_path / "loss.py").write_text(LOSS)
    assert conformance(tmp_path, "diagnose loss.py:stable").startswith("PASS")
    assert "it has naive, stable" in conformance(tmp_path, "diagnose loss.py", 2)


@pytest.mark.slow
def test_the_examples_in_the_docs_run_and_print_what_they_show(tmp_path, capsys):
    page = (Path(__file__).parents[2] / "docs/guides/diagnose.md").read_text()
    (file := tmp_path / "loss.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    exec(compile(file.read_text(), file, "exec"), {})
    printed = capsys.readouterr().out
    assert re.search(r"```\nFAIL .*?\n(.*?)```", page, re.DOTALL)[1] in printed
    assert re.search(r"```\n(In bfloat16.*?)```", page, re.DOTALL)[1] in printed
