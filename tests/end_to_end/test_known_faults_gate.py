"""The shipped known faults gate a real library, whatever its version."""

import os

import pytest
from shell import conformance, saved

# SciPy as a later release might be. The oracle's processes get it too.
FAULTY = """
import numpy as np, scipy, scipy.special

scipy.__version__ = "9.9.9"
right = scipy.special.erf
scipy.special.erf = lambda x, **keywords: np.multiply(right(x), ({factor}).astype(x.dtype), **keywords)
"""
# Only logits over 10 show it, and those are in arrays that are labelled as of mixed magnitudes.
CLAMPING = """
import numpy as np, scipy.special

right = scipy.special.softmax
scipy.special.softmax = lambda x, **keywords: right(np.where(np.isfinite(x), np.minimum(x, 10), x), **keywords)
"""
TOO_LARGE = """
import numpy as np

right = np.{op}
np.{op} = lambda x, **keywords: right(x, **keywords) * (np.float32(1.01) if x.dtype == np.float32 else 1)
"""
RUN = "run --backend scipy --op erf --dtype float32,float64 --check forward --no-cache"


def install(folder, monkeypatch, code):
    (folder / "sitecustomize.py").write_text(code)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


def test_another_version_with_a_wrong_erf_fails(tmp_path, monkeypatch):
    # Near 1 it is only inaccurate, and its worst errors are at extreme inputs.
    install(tmp_path, monkeypatch, FAULTY.format(factor="1 + np.fmin(abs(x), 1e3) / 2e3"))
    output = conformance(tmp_path, RUN, 1)
    assert "scipy 9.9.9" in output and "not among the library's known faults" in output
    wrong = {r["dtype"] for r in saved(tmp_path)["results"] for f in r["findings"] if f["severity"] == "wrong"}
    assert wrong == {"float32", "float64"}


def test_a_fault_at_extreme_inputs_is_counted_and_fails_only_if_strict(tmp_path, monkeypatch):
    install(tmp_path, monkeypatch, FAULTY.format(factor="np.where(x > 1e6, 1.01, 1)"))
    first_line = conformance(tmp_path, RUN).splitlines()[0]
    assert first_line.startswith("PASS") and "unreviewed findings" in first_line
    conformance(tmp_path, f"{RUN} --strict", 1)


def test_an_array_is_ordinary_by_its_values_and_not_by_its_label(tmp_path, monkeypatch):
    install(tmp_path, monkeypatch, CLAMPING)
    output = conformance(tmp_path, "run --backend scipy --op softmax --dtype float32 --check forward --no-cache", 1)
    assert "wrong at ordinary inputs" in output and "Nothing fails at ordinary inputs" not in output


@pytest.mark.parametrize("op", ["mean", "cumulative_sum"])
def test_a_fault_of_long_sums_does_not_excuse_a_wrong_short_one(op, tmp_path, monkeypatch):
    install(tmp_path, monkeypatch, TOO_LARGE.format(op=op))
    output = conformance(tmp_path, f"run --backend numpy --op {op} --dtype float32 --check forward --quick", 1)
    assert "wrong at ordinary inputs" in output
