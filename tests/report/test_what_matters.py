"""What leads a report, how it is worded, and the bug reports and tolerances that it offers."""

import re
import runpy
import subprocess
import sys

import ml_dtypes
import msgspec
import numpy as np
import pytest
from msgspec.structs import replace
from report_samples import HOSTILE, far_out, finding, hostile_comparison, hostile_run, result, run
from shell import conformance

from conformance.backends import registry
from conformance.catalog.tables import load_catalog
from conformance.formats import FORMATS
from conformance.inputs import fills, layouts, products, reductions
from conformance.judge.profile import load_profile
from conformance.judge.regions import Axis
from conformance.judge.scored import Scored
from conformance.judge.scores import score_discrete
from conformance.judge.tally import Tally
from conformance.report import allclose, words
from conformance.report.bug import bug_report
from conformance.report.diff import compare
from conformance.report.diff_text import render
from conformance.report.findings import extent, gist
from conformance.report.tables import accuracy_markdown
from conformance.report.terminal import failure_texts, finding_text, summary
from conformance.results import Mildest, Scope, read_run

FAULTY = """
import numpy as np

def gate(x, y):
    a, b = x.astype(np.float32), y.astype(np.float32)
    return (a * b / (1 + np.exp(-a))).astype(x.dtype)

def exp(x): return np.exp(x) * np.where(x >= 3.25, 1 + x / 1000, 1).astype(x.dtype)
def hypot(x, y): return np.sqrt(x * x + y * y)
def atan2(y, x): return np.arctan(y / x)
def negative(x): return 0 - x
def cos(x): return np.cos(x).astype(np.float64)

def multiply(x, y):
    assert x.shape == y.shape
    return x * y
"""
MENDED = "from numpy import arctan2 as atan2, cos, exp, hypot, multiply, negative"
OPS = "exp,hypot,atan2,negative,cos,multiply"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    (folder / "kernels.py").write_text(FAULTY)
    line = f"run --impl kernels.py --backend numpy --op {OPS} --dtype float32 --check forward --jobs 1 --out out"
    conformance(folder, line, 1)
    return folder


def only(folder, *ops):
    whole = read_run(folder / "out/results.json")
    return replace(whole, results=[each for each in whole.results if each.op in ops])


def test_a_gated_activation_that_fails_only_far_out_says_so_first(tmp_path):
    (tmp_path / "kernels.py").write_text(FAULTY)
    (tmp_path / "ops.toml").write_text('[gate]\nformula = "x * y / (1 + exp(-x))"\narguments = ["x", "y"]\n')
    line = "run --impl kernels.py --backend numpy --cases ops.toml --op gate --dtype bfloat16 --jobs 1"
    text = conformance(tmp_path, line, 1)
    first_screen = text.partition("\n\n")[0]
    assert "Nothing fails at ordinary inputs." in first_screen
    assert re.search(r"\n  kernels.py with numpy +eager", text)
    options = re.search("leave them out with `(.*)`", first_screen)[1]
    assert conformance(tmp_path, f"{line} {options}").splitlines()[1] == "  Limited to: inputs from -20 to 20."


def test_the_options_are_those_that_the_failures_need(folder):
    sample = only(folder, "hypot", "multiply")
    for text in (summary(sample, None), failure_texts(sample)[0], accuracy_markdown(sample)):
        assert "Nothing fails at ordinary inputs." in text
        assert "`--range -20 20 --no-broadcasting`" in text
        assert "No option leaves out values closer to zero" in text


@pytest.mark.parametrize(
    ("changes", "option"),
    [
        ({"least_magnitude": "inf"}, "--finite-only"),
        ({"layout": "transposed", "remoteness": 0.5}, "--contiguous-only"),
        ({"region": "non-finite, rows", "remoteness": None, "span": None, "cells": {}}, "--finite-only"),
        ({"region": "strided 4x128 layout", "remoteness": None, "span": None, "cells": {}}, "--contiguous-only"),
        ({"region": "huge, rows", "remoteness": None, "span": None, "cells": {}}, "--range -20 20"),
        ({"remoteness": None, "least_magnitude": None}, "--range -20 20"),  # as an earlier release saved it
    ],
)
def test_each_kind_of_unusual_input_has_its_option(changes, option):
    assert f"leave them out with `{option}`" in summary(run(result(far_out(**changes))), None)


@pytest.mark.parametrize(
    "sample",
    [
        run(result(far_out(), finding())),
        run(result(far_out(region="ordinary, short", remoteness=None, span=None, cells={}))),
        run(result(far_out(region="huge, rows or any", remoteness=None, span=None, cells={}))),
        run(result(far_out()), scope=Scope(range=(50, 100))),
        run(result(far_out()), complete=False),
    ],
)
def test_it_is_not_said_where_it_is_not_known(sample):
    assert "Nothing fails" not in summary(sample, None)


def test_a_fault_at_ordinary_inputs_leads_and_is_shown_at_its_mildest(folder):
    sample = only(folder, "hypot", "exp")
    assert re.findall(r"^FAIL (\w+)", summary(sample, None), re.MULTILINE)[0] == "exp"
    assert re.findall(r"^- (\w+) forward", accuracy_markdown(sample), re.MULTILINE)[0] == "exp"
    rows = dict(re.findall(r"^  (\w+) +(.*)", failure_texts(sample)[0], re.MULTILINE))
    x = float(rows["x"].split()[0])
    assert 3.25 <= x < 3.3 and rows["worst"].startswith("at x = 8")
    assert float(rows["got"].split()[0]) == pytest.approx(np.exp(x) * (1 + x / 1000))
    assert float(rows["want"].split()[0]) == pytest.approx(np.exp(x))
    assert re.fullmatch(r"absolute 0.08\d*, relative 0.0032\d: about 2 of 7 digits right \(.* ULP\)", rows["error"])
    assert f"x {rows['x']}" in " ".join(conformance(folder, rows["rerun"].removeprefix("conformance "), 1).split())


def test_the_mildest_point_outlasts_saving_and_merging_unless_a_part_lacks_it():
    def saved(*values):
        tally, x = Tally(), np.array(values)
        tally.add(Scored(score_discrete(x, x * 0), [Axis("x", x)], (x,)))
        return msgspec.json.decode(msgspec.json.encode(tally))

    def merged(*parts):
        total, later = (msgspec.convert(part, Tally, str_keys=True) for part in parts)
        total.absorb(later)
        ((_, found),) = total.failures()
        return found

    found = merged(saved(900.0, 30.0), saved(500.0, 7.0))
    assert (found.witness.arrays(), found.mildest.point.arrays()) == ([900.0], [7.0])
    older = saved(2.0)
    for cell in older["cells"].values():
        for failures in cell["failures"].values():
            del failures["mildest"]
    assert merged(saved(900.0, 30.0), older).mildest is None


def test_one_cause_is_one_item_but_two_faults_are_two():
    mirrored = finding(cells={"x:3": (10.0, 2.5)})
    alike = [result(finding(), mirrored), result(finding(), dtype="float64"), result(finding(), check="grad")]
    elsewhere = result(finding(cells={"x:9": (10.0, 2.5)}), check="grad2")
    first, *others = failure_texts(run(*alike, elsewhere, result(far_out(), dtype="float16")))
    assert "3 more findings of this kind, in other regions of this case, forward float64, grad float32" in first
    assert [text.split(" on ")[0] for text in others] == ["FAIL tanh grad2 float32", "FAIL tanh forward float16"]


def test_every_restriction_and_note_is_stated_and_a_diff_tells_them_apart():
    scope = Scope(
        range=(-20, 20), argument_ranges={"y": (0, 0.5)}, no_broadcasting=True, contiguous_only=True,
        finite_only=True, shapes=((4, 128),),
    )  # fmt: skip
    said = "y from 0 to 0.5; other inputs from -20 to 20; finite inputs; no broadcasting; contiguous arrays; the shape"
    limited = run(result(digest="b"), scope=scope, notes=["One op takes no shapes."])
    assert f"  Limited to: {said} [4, 128].\n  One op takes no shapes.\n" in summary(limited, None)
    assert said in accuracy_markdown(limited)
    for style in ("text", "markdown", "html"):
        text = render(compare(run(result()), limited), style)
        assert "limited to different inputs" in text and said in text and "Changed bits" not in text


def test_a_diff_gives_the_range_and_the_count_and_names_both_runs(folder):
    new = only(folder, "exp")
    old = replace(new, results=[replace(new.results[0], findings=[], status="pass")])
    text = render(compare(old, new, ("a.json", "b.json")))
    assert re.search("old: a.json, of kernels.py with numpy.*\n  new: b.json", text)
    assert re.search(r"exp forward float32 on kernels.py with numpy\n.* at x = 3.2.* inputs fail, for x in \[3.2", text)


def test_a_range_takes_in_no_sound_inputs():
    span, cells = [["-inf", "inf"]] * 2, dict.fromkeys(["x:0 y:14", "x:14 y:0"], (1e300, 1e300))
    beside_nan = finding(count=4, span=span, cells=cells, region="|x| = inf, y is nan or x is nan, |y| = inf")
    assert extent(result(), beside_nan).endswith("among those with |x| = inf, y is nan; or x is nan, |y| = inf")
    assert extent(result(), finding(count=2)).endswith("for x = 3.0 and 44.0")


def test_a_table_does_not_hide_an_overflow_behind_a_small_figure():
    assert "| tanh | NaN/inf, else 1.19 **w** |" in accuracy_markdown(run(result(far_out(), max_ulp=1.19)))


def test_a_vast_count_of_ulp_gives_way_to_absolute_sizes():
    found = finding(got="0x1p-20", want="0x0p+0", error=9e37, budget=7.1e36, why="")
    text = finding_text(result(found), found, run().environment)
    assert "error  absolute 9.5e-7\n  budget 9.9e-9 here\n" in text


def test_our_labels_and_budgets_have_plain_words():
    cotangents = ["one-hot"]  # which no finding names
    assert [name for name in (*fills.FILLS, *products.PAIRS) if words.contents(name) == name] == cotangents
    sizes = {
        each.size_class
        for each in (*reductions.LAYOUTS, *reductions.EVERY_FILL, *reductions.BATCH_LAYOUTS, *products.SIZES)
    }
    labels = [*(f"ordinary, {size}" for size in sizes), *(f"{name} layout" for name in layouts.LAYOUTS)]
    labels += ["4x128 layout", "strided 4x128 layout"]
    assert [label for label in labels if re.search(r", \w+$| layout$", words.region_part(label))] == []
    budgets = [words.budget_source(rule.why) for rule in load_profile("default", load_catalog()).rules]
    assert [text for text in budgets if re.search("sound|score|eps of|random walk|condition number", text)] == []


def test_a_reproducer_uses_the_names_on_the_card(folder):
    (case,) = only(folder, "atan2").results
    found, scope = next(each for each in case.findings if each.kind == "accuracy"), {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "path", sys.path[:])
        exec(found.reproducer, scope)
    assert [scope[name][0] for name in case.arguments] == [float.fromhex(value) for value in found.inputs]
    assert case.arguments == ["y", "x"] and found.inputs[0] != found.inputs[1]
    assert scope["got"][0] == float.fromhex(found.got)


def script_of(report):
    return re.search("```python\n(.*?)```", report, re.DOTALL)[1]


def exit_status(script, folder):
    return subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True).returncode


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_bug_reports_script_fails_until_the_fault_is_mended(folder, tmp_path, monkeypatch):
    sample = only(folder, "exp", "hypot", "atan2", "negative", "multiply")
    faults = [(case, found) for case in sample.results for found in case.findings if not found.tolerated]
    assert {found.kind for _, found in faults} >= {"accuracy", "nonfinite", "special", "signed_zero", "exception"}
    (tmp_path / "kernels.py").write_text(MENDED)
    monkeypatch.setattr(sys, "path", sys.path[:])
    for case, found in faults:
        script = script_of(bug_report(case, found, sample.environment))
        assert "conformance" not in script
        monkeypatch.chdir(folder)
        with pytest.raises(AssertionError):
            exec(script, {})
        monkeypatch.chdir(tmp_path)
        exec(script, {})


@pytest.mark.slow
@pytest.mark.parametrize(("op", "kind"), [("hypot", "flush"), ("cos", "dtype")])
def test_a_fault_that_no_one_value_shows_has_a_script_too(folder, tmp_path, op, kind):
    sample = only(folder, op)
    (case,) = sample.results
    found = next(each for each in case.findings if each.kind == kind)
    script = script_of(bug_report(case, found, sample.environment))
    (tmp_path / "kernels.py").write_text(MENDED)
    assert (exit_status(script, folder), exit_status(script, tmp_path)) == (1, 0)


def test_the_command_prints_a_whole_bug_report(folder):
    text = conformance(folder, "report out/results.json --bug exp")
    assert re.match(r"# kernels.py with numpy: exp in float32 gives 26.\d+, not 25.\d+, at x = 3.2", text)
    for words_in_it in ("`exp` is defined as `exp(x)`", "mpmath", f"numpy {np.__version__}", "assert np.abs(got"):
        assert words_in_it in text
    assert "did you mean exp" in conformance(folder, "report out/results.json --bug epx", 2)
    line = "report out/results.json --bug numpy-eager-negative-float32-forward --finding 9"
    assert "has 1 finding" in conformance(folder, line, 2)


def test_users_text_stays_text_in_a_bug_report():
    for sample in (hostile_run(), hostile_comparison()):
        case = replace(sample.results[0], definition=f"```\n{HOSTILE}", standard=HOSTILE)
        text = bug_report(case, replace(case.findings[0], message=f"```\n{HOSTILE}"), sample.environment)
        prose = re.sub(r"(?<!\\)(`+).*?(?<!`)\1(?!`)", "", text, flags=re.DOTALL)
        assert "img" in prose and not re.search(r"(?<!\\)<", prose)
        assert text.replace("\n", "").isprintable()


def holds_on_fresh_inputs(printed, kernel, exact, arity, dtype):
    rtol, atol = map(float, re.fullmatch("rtol=(.*), atol=(.*)", printed).groups())
    args = np.random.default_rng(5).uniform(-10, 10, (arity, 200_000)).astype(dtype)
    got, want = kernel(*args).astype(np.float64), exact(*args.astype(np.float64))
    return np.allclose(got, want, rtol=rtol, atol=atol) and rtol < 100 * FORMATS[np.dtype(dtype).name].eps


def test_the_printed_tolerances_hold_on_fresh_inputs_or_say_that_none_does(folder):
    ordinary, everywhere = allclose.tolerances(only(folder, "hypot").results[0])
    assert holds_on_fresh_inputs(ordinary, runpy.run_path(folder / "kernels.py")["hypot"], np.hypot, 2, np.float32)
    assert everywhere.startswith("none passes")
    assert allclose.tolerances(only(folder, "atan2").results[0])[0].startswith("none")


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_the_printed_tolerances_hold_where_results_cancel(tmp_path, dtype):
    formulas = {"rope": "x * cos(y) - y * sin(x)", "gate": "x * y / (1 + exp(-x))", "lerp": "x + 0.25 * (y - x)"}
    source = "from numpy import cos, exp, sin\n" + "".join(
        f"def {op}(x, y): return ({f}).astype(x.dtype)\n" for op, f in formulas.items()
    )
    (tmp_path / "kernels.py").write_text(source)
    table = "".join(f'[{op}]\nformula = "{formula}"\narguments = ["x", "y"]\n' for op, formula in formulas.items())
    (tmp_path / "ops.toml").write_text(table)
    line = f"run --impl kernels.py --backend numpy --cases ops.toml --dtype {np.dtype(dtype).name} --check forward"
    conformance(tmp_path, f"{line} --op {','.join(formulas)} --jobs 1 --out out", 1)
    kernels = runpy.run_path(tmp_path / "kernels.py")
    for case in read_run(tmp_path / "out/results.json").results:
        assert holds_on_fresh_inputs(allclose.tolerances(case)[0], kernels[case.op], kernels[case.op], 2, dtype), (
            case.op
        )


@pytest.mark.slow
@pytest.mark.skipif(not registry.installed("torch"), reason="needs PyTorch")
def test_the_bug_report_of_a_librarys_gradient_needs_only_the_library(tmp_path):
    conformance(tmp_path, "run --backend torch --op tanh --dtype float32 --check grad --no-baseline --jobs 1", 1)
    report = conformance(tmp_path, "report reports/latest/results.json --bug tanh")
    assert report.startswith("# torch: The gradient of tanh in float32 gives")
    done = subprocess.run([sys.executable, "-c", script_of(report)], capture_output=True, text=True)
    assert "AssertionError" in done.stderr and "conformance" not in script_of(report)


def test_an_input_that_is_only_inaccurate_is_not_called_wrong():
    tail = finding(severity="wrong", inputs=["0x1.4p+5"], mildest=Mildest(severity="inaccurate", inputs=["0x1.8p+1"]))
    assert re.match(r"inaccurate at x = 3\.0.*; wrong at x = 40\.0", gist(result(tail), tail))
