"""What `conformance diff` calls worse, and how it says so."""

import re
from copy import deepcopy
from itertools import permutations

import pytest
from report_samples import MINIMAL, SWEEP, finding, flush, hostile_run, result, run, unjudged
from shell import conformance

from conformance.errors import UsageError
from conformance.judge.baselines.baseline import record
from conformance.judge.baselines.file import write_baseline
from conformance.judge.baselines.gate import Gate
from conformance.judge.regions import region_of
from conformance.report.diff import compare
from conformance.report.diff_text import render
from conformance.results import REVISION, Finding, read_run


def sized(error, cell="x:10", **changes):
    return finding(error=error, cells={cell: (error, error / 4)}, **changes)


def category(old, new, **changes):
    diff = compare(run(old), run(new, **changes))
    assert diff.worse == any(change.category == "worse" for change in diff.changes)
    return diff.changes[0].category if diff.changes else None


CRASH = Finding(kind="crash", severity="wrong", message="SIGSEGV")
TWO_CELLS = finding(error=900.0, cells={"x:10": (10.0, 2.5), "x:11": (900.0, 225.0)})

WORSE = {
    "a first finding": (result(), result(finding())),
    "a new kind": (result(finding()), result(finding(), finding(kind="signed_zero", severity="minor"))),
    "a graver kind": (result(finding()), result(finding(kind="nonfinite", severity="wrong"))),
    "a worse severity": (result(finding()), result(finding(severity="wrong"))),
    "a new cell": (result(sized(900.0, "x:11")), result(TWO_CELLS)),
    "a larger error": (result(sized(10.0)), result(sized(21.0))),
    "a larger error beside a much larger one": (
        result(TWO_CELLS),
        result(finding(error=900.0, cells={**TWO_CELLS.cells, "x:10": (50.0, 12.5)})),
    ),
    "the other argument's gradient": (result(finding(wrt=0)), result(finding(wrt=0), finding(wrt=1))),
    "a finding that a baseline knows": (result(), result(finding(standing="known"), status="known")),
    "an unknown kind": (result(), result(finding(kind="novel"))),
    "lost support": (result(), unjudged()),
    "a crash": (result(finding()), result(CRASH, points=0, max_ulp=None)),
}


@pytest.mark.parametrize(("old", "new"), WORSE.values(), ids=WORSE)
def test_what_is_worse_one_way_is_better_the_other(old, new):
    assert category(old, new) == "worse"
    assert category(new, old) == "better"
    assert category(new, new) is None


# A baseline joins neighbouring cells under one cap, and a diff has each cell's own error.
JOINED = "a larger error beside a much larger one"


@pytest.mark.parametrize("name", [name for name in WORSE if name not in (JOINED, "an unknown kind")])
def test_the_gate_agrees_with_the_diff(tmp_path, name):
    for old, new in permutations(deepcopy(WORSE[name])):
        for each in (*old.findings, *new.findings):
            each.region = region_of(each.cells) if each.cells else each.region
        earlier, later = run(old, revision=REVISION), run(deepcopy(new), revision=REVISION)
        write_baseline(record([earlier]), tmp_path / "known.toml")
        Gate(tmp_path / "known.toml").apply(later.results[0], later.environment, 0, "default")
        assert (later.results[0].status == "fail") == (category(old, new) == "worse")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (result(), unjudged("error"), "worse"),
        (result(), result(points=2048, not_judged=2048), "worse"),
        (unjudged(), result(finding()), "worse"),
        (unjudged("error"), result(finding()), "appeared"),
        (result(), result(digest="b"), "bits"),
        (result(), result(digest="b", max_ulp=2.5), "drifted"),
        (result(max_ulp=2.5), result(digest="b"), "better"),
        (result(sized(10.0)), result(sized(19.0)), "drifted"),
        (result(finding(count=3)), result(finding(count=3000)), "drifted"),
        (result(), result(flush()), "drifted"),
        (result(conventions={"x = 0": "0"}), result(conventions={"x = 0": "1"}), "drifted"),
        (result(finding(standing="known"), status="known"), result(finding()), None),
        (unjudged(), unjudged(reason="in other words"), None),
    ],
)
def test_categories(old, new, expected):
    assert category(old, new) == expected


def test_a_mended_fault_does_not_excuse_a_new_one():
    assert category(result(sized(1e6, severity="wrong")), result(sized(9.0, "x:3"))) == "worse"


@pytest.mark.parametrize("other", [{"seed": 1}, {"cpu": "Other CPU"}])
def test_another_seed_or_cpu_has_more_room(other):
    assert category(result(), result(sized(15.0)), **other) == "drifted"
    assert category(result(), result(sized(17.0)), **other) == "worse"
    assert category(result(sized(100.0)), result(sized(390.0, severity="wrong")), **other) is None
    assert category(result(sized(100.0)), result(sized(410.0)), **other) == "worse"
    assert category(result(), result(sized(5.0, severity="wrong")), **other) == "worse"
    assert category(result(), result(sized(5.0, kind="nonfinite")), **other) == "worse"


def test_other_inputs_explain_other_bits():
    assert category(result(), result(digest="b", max_ulp=0.9), seed=1) is None
    assert category(result(), result(digest="b", max_ulp=0.9, exhaustive=SWEEP)) is None
    assert category(result(), result(digest="b", points=512), quick=True) is None
    assert category(result(), result(digest="b"), cpu="Other CPU") == "bits"


def test_another_selection_is_not_worse():
    diff = compare(run(result(), result(op="exp")), run(result(), result(finding(), op="log")))
    assert [(c.category, c.result.op) for c in diff.changes] == [("appeared", "log"), ("vanished", "exp")]
    assert not diff.worse
    assert render(compare(run(result()), run(result(op="exp"))), "text").startswith("NOTHING COMPARED")


def test_parameters_tell_results_apart():
    old = run(result(finding(), params={"to": "float16"}), result(params={"to": "int8"}))
    new = run(result(params={"to": "float16"}), result(finding(), params={"to": "int8"}))
    assert [change.result.params for change in compare(old, new).of("worse")] == [{"to": "int8"}]


@pytest.mark.parametrize(
    ("before", "after", "worse"),
    [
        ("16777215.0", "16777215.0", False),
        ("16777215.0", "1e9", True),
        ("1 <= x < 1024", "1 <= |x| < 1024", True),
        ("1 <= x < 1024", "any", True),
        ("1 <= x < 1024", "3 < x", True),
        ('"inaccurate"', '"wrong"', True),
    ],
)
def test_minimal_files_are_compared_by_region_and_worst_error(tmp_path, before, after, worse):
    (tmp_path / "old.json").write_text(MINIMAL)
    (tmp_path / "new.json").write_text(MINIMAL.replace(before, after))
    old, new = read_run(tmp_path / "old.json"), read_run(tmp_path / "new.json")
    assert compare(old, new).worse == worse
    if after != "3 < x":
        assert not compare(new, old).worse


@pytest.mark.parametrize("format", ["text", "markdown", "html"])
def test_each_format_tells_the_whole_story(format):
    old = run(result(sized(10.0)), result(finding(), op="exp"), result(op="log"), result(op="sin"))
    changed = [result(sized(50.0)), result(op="exp"), result(op="log", digest="b"), result(op="cos")]
    text = render(compare(old, run(*changed, version="2.14.0", profile="strict")), format)
    for words in [
        "1 worse, 1 better, 1 appeared, 1 vanished, 1 changed bits only",
        "tanh forward float32 on torch",
        "error grew from 10 to 50 ULP",
        "conformance eval tanh 0x1.4p+3",
        *("2.13.0", "2.14.0", "strict", "sin forward", "cos forward"),
    ]:
        assert words in text


def test_identical_runs_differ_in_nothing():
    diff = compare(hostile_run(), hostile_run())
    assert (diff.changes, diff.differences) == ([], [])
    assert re.fullmatch("NO WORSE: 3 cases in both runs; no result changed\n  old: .*\n  new: .*", render(diff, "text"))


def test_markdown_fits_in_a_comment():
    old, new = ([result(*found, op=f"op{at}") for at in range(3000)] for found in ([], [finding()]))
    text = render(compare(run(*old), run(*new)), "markdown")
    assert len(text) < 65_000
    assert "and 2,960 more" in text


@pytest.mark.parametrize("format", ["text", "markdown", "html"])
def test_users_text_stays_text(format):
    old, new = hostile_run(), hostile_run()
    old.results[0].findings, old.profile = [], "default"
    text = render(compare(old, new), format)
    assert "onerror" in text
    assert not re.search("[\x00\x1b\u202e]", text)
    if format != "text":
        assert not re.search(r"(?<!\\)<img", re.sub("`` .* ``", "", text))


def test_an_unknown_format_is_named():
    with pytest.raises(UsageError, match="did you mean markdown"):
        render(compare(run(), run()), "markdwn")


@pytest.mark.slow
def test_a_function_that_left_the_module_is_worse_but_one_that_was_not_selected_is_not(tmp_path):
    def run_on(source, out, options=""):
        (tmp_path / "kernels.py").write_text(f"from numpy import {source}\n")
        conformance(tmp_path, f"run --impl kernels.py --dtype float32 --check forward --jobs 1 --out {out} {options}")

    run_on("negative, absolute", "old")
    run_on("negative, absolute", "narrower", "--op negative")
    run_on("negative, absolute as absolut", "renamed")
    assert "1 vanished" in conformance(tmp_path, "diff old/results.json narrower/results.json")
    shown = conformance(tmp_path, "diff old/results.json renamed/results.json", 1)
    assert "1 case of kernels.py in both runs; 1 worse" in shown
    assert "abs forward float32 on kernels.py with numpy\n    kernels.py no longer has a function for it" in shown
