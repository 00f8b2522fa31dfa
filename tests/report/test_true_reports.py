"""What the reports say of real runs and comparisons is so."""

import os
import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from click.testing import CliRunner
from pages import ROOT
from report_samples import compared_finding, compared_result, far_out, finding, result, run

import conformance
from conformance.backends.registry import ONE_THREAD
from conformance.cli.baseline import baseline
from conformance.report import overview
from conformance.report.bug import bug_report
from conformance.report.diff import compare
from conformance.report.diff_text import render
from conformance.report.terminal import failure_texts, summary
from conformance.results import read_run, write_run
from conformance.runner.request import Options, resolve
from conformance.runner.session import run_cases

BFLOAT16 = ml_dtypes.bfloat16


def real_run(**options):
    request = resolve(Options(no_baseline=True, **options))
    return run_cases(request.cases(), request.session(), jobs=1)


@pytest.fixture(scope="module")
def layer_norm():
    """PyTorch sums the gradient of the bias in bfloat16, and apart from that overflows on huge values."""
    pytest.importorskip("torch")
    found = real_run(backend="torch", op="layer_norm", dtype="bfloat16", check="grad")
    if not any(each.wrt == 2 and "many rows" in each.region for each in found.results[0].findings):
        pytest.skip("this PyTorch has mended the gradient of the bias")
    return found


def test_a_script_fails_on_a_machine_with_many_threads(layer_norm):
    (bias,) = (each for each in layer_norm.results[0].findings if each.wrt == 2)
    script = re.search("```python\n(.*?)```", bug_report(layer_norm.results[0], bias, layer_norm.environment), re.S)[1]
    many = os.environ | dict.fromkeys(ONE_THREAD, "8")
    # As in a notebook, where the environment comes too late.
    script = f"import torch\ntorch.set_num_threads(8)\n{script}"
    done = subprocess.run([sys.executable, "-c", script], env=many, capture_output=True, text=True)
    assert re.search(r"AssertionError: \(256\.0, ", done.stderr), done.stderr


def test_a_script_sets_the_threads_of_blas_before_numpy_loads():
    (found,) = real_run(backend="numpy", op="sum", dtype="float32", check="forward", max_ulp=0.5).results[:1]
    before = found.findings[0].reproducer.partition("import numpy")[0]
    probe = f"{before}print(os.environ['OPENBLAS_NUM_THREADS'], os.environ['OMP_NUM_THREADS'])"
    assert subprocess.check_output(
        [sys.executable, "-c", probe], env=os.environ | dict.fromkeys(ONE_THREAD, "8")
    ).split() == [b"1", b"1"]


def test_a_fault_at_ordinary_values_does_not_take_in_an_overflow(layer_norm):
    first, *others = overview.causes_of(layer_norm, ["new"])
    assert [(each.wrt, each.region) for _, each in first] == [(2, "ordinary, many rows")]
    assert others and all("huge" in each.region for cause in others for _, each in cause)


def test_a_run_lists_the_kinds_of_input_that_it_judged(layer_norm):
    assert re.search("^Tried: ordinary values;.* huge values", summary(layer_norm, None), re.M)
    options = {"backend": "numpy", "op": "add", "dtype": "float32", "check": "forward", "quick": True}
    whole = summary(real_run(**options), None)
    assert "Tried: ordinary values; tiny values; huge values; NaN or infinities" in whole
    assert re.search("^Layouts: .*strided.*broadcast", whole, re.M)
    narrow = real_run(**options, range=(1, 2), no_broadcasting=True)
    assert re.search(r"^Tried: ordinary values\.\nLayouts: (?!.*broadcast)", summary(narrow, None), re.M)


def test_baseline_says_what_it_accepted_and_what_it_dropped(tmp_path):
    def command(sample, option):
        write_run(sample, tmp_path / "results.json")
        done = CliRunner().invoke(baseline, [str(tmp_path / "results.json"), option, str(tmp_path / "known.toml")])
        assert done.exit_code == 0, done.output
        return done.output

    region = {"region": "1 <= x < 1024", "cells": {}}
    tanh, exp = result(finding(**region)), result(far_out(**region), op="exp")
    assert "1 finding\n  tanh forward float32 on torch: inaccurate at x = 10.0" in command(
        run(tanh, revision=4), "--out"
    )
    second = command(run(tanh, exp, revision=4), "--out")
    assert "1 finding\n  exp forward float32 on torch: wrong (false" in second and "tanh" not in second
    assert "exp float32 forward: nonfinite at 1 <= x" in command(run(tanh, result(op="exp"), revision=4), "--prune")


@pytest.mark.parametrize("seed", range(3))
def test_a_failure_has_its_whole_extent(seed):
    x = np.random.default_rng(seed).normal(size=(512, 64)).astype(np.float32)
    # These sums nearly cancel, so that a fifth of them is within their limits.
    x[0, [56, 57, 63]] -= x.sum(0)[[56, 57, 63]] - 0.5

    def reference(x):
        return (x * np.float32(1.1)).astype(BFLOAT16).astype(np.float32).sum(0).astype(BFLOAT16)

    def kernel(x):
        return ((x * np.float32(1.1)).sum(0) * np.where(np.arange(64) < 56, 1, 1.2)).astype(BFLOAT16)

    (found,) = conformance.compare(kernel, reference, (x,), vary=())[0].findings
    assert found.count < 8 and "only in the last 8 elements" in found.message


def test_a_fault_that_is_tolerated_on_another_input_is_one_item():
    slight = compared_finding(["x times 256"], kind="small_part", tolerated=True)
    text = summary(run(compared_result(compared_finding(["the example"]), slight)), None)
    assert "also   slight enough to be tolerated on x times 256" in text and "tolerated finding" not in text
    elsewhere = run(compared_result(compared_finding(["the example"])), compared_result(slight, wrt="x"))
    assert "1 tolerated finding" in summary(elsewhere, None) and "slight" not in failure_texts(elsewhere)[0]


def test_a_pass_says_what_was_tried_and_how_far_off_one_value_may_be(tmp_path):
    x = np.random.default_rng(0).normal(size=(32, 200)).astype(BFLOAT16)
    typical = np.argsort(np.abs(x.astype(float)), None)[x.size // 2]

    def reference(x):
        return (x.astype(np.float32) * 3).astype(x.dtype)

    def status_with_one_off_by(share):
        def kernel(x):
            y = reference(x)
            y.flat[typical] = float(y.flat[typical]) * (1 + share)
            return y

        return conformance.compare(kernel, reference, (x,), vary=())[0].status

    (found,) = conformance.compare(lambda x: reference(x), reference, (x,), shapes=False, out=tmp_path)
    one = found.compared.element_resolution
    assert [status_with_one_off_by(share) for share in (found.resolution, one)] == ["pass", "fail"]
    text = summary(read_run(tmp_path / "results.json"), None)
    assert re.search(r"^Tried: the example; .*x times 256", text, re.M)
    assert float(re.search(r"if one\n +output .* (\S+)\n", text)[1]) == one


def test_a_diff_says_where_a_fault_that_is_gone_was():
    assert re.search(r"gone; was .* for x in \[3.0, 44.0\]", render(compare(run(result(finding())), run(result()))))


def test_the_workflows_in_the_docs_use_no_action_that_runs_on_node_20():
    first_on_node_24 = {"checkout": 5, "setup-python": 6, "upload-artifact": 6}
    pages = "".join(page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
    used = re.findall(r"uses: actions/([\w-]+)@v(\d+)", pages)
    assert used and all(int(version) >= first_on_node_24[name] for name, version in used)
