"""The ratchet: what a recorded baseline lets pass, and what it does not."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from shell import conformance, saved

from conformance.errors import UsageError
from conformance.judge import regions
from conformance.judge.baselines.baseline import record
from conformance.judge.baselines.file import load_baseline, write_baseline
from conformance.judge.baselines.gate import Gate
from conformance.results import REVISION, BackendInfo, Environment, Finding, Result, Run, write_run

KERNEL = """
import numpy as np

def tanh(x):
    y = np.tanh(x.astype(np.float64))
    y = np.where((x > 0.01) & (x < 0.5), y * (1 + {near}), y)
    y = np.where(x < -2000, y * (1 - {far}), y)
    return y.astype(x.dtype)
"""
RUN = "run --impl kernel.py --dtype float32 --check forward"


def plant(folder, near, far=0):
    (folder / "kernel.py").write_text(KERNEL.format(near=near, far=far))


def test_the_ratchet(tmp_path):
    gated = f"{RUN} --baseline known.toml"
    plant(tmp_path, 1e-5)
    conformance(tmp_path, RUN, 1)
    conformance(tmp_path, "baseline reports/latest/results.json --out known.toml")
    assert "2^-10 <= x < 1" in (tmp_path / "known.toml").read_text()
    conformance(tmp_path, f"{gated} --seed 7")
    conformance(tmp_path, gated)
    assert [result["status"] for result in saved(tmp_path)["results"]] == ["known"]

    plant(tmp_path, 3.0e-5)
    assert "over the baseline's cap" in conformance(tmp_path, gated, 1)
    plant(tmp_path, 1e-5, far=1e-5)
    assert "region that the baseline does not list" in conformance(tmp_path, gated, 1)

    plant(tmp_path, 0)
    output = conformance(tmp_path, gated)
    assert "no longer occur" in output
    assert "tanh float32 forward: accuracy at 2^-10 <= x < 1" in output
    conformance(tmp_path, "baseline reports/latest/results.json --prune known.toml")
    assert not load_baseline(tmp_path / "known.toml").entries


def run_with(error=100.0, severity="inaccurate", kind="accuracy", cell=9, mode="eager", **info):
    region = regions.describe(["x"], [(cell,)])
    finding = Finding(kind=kind, severity=severity, region=region, cells={f"x:{cell}": (error, error / 4)})
    result = Result(
        backend="numpy", mode=mode, op="sin", dtype="float32", check="forward", status="fail", points=1,
        findings=[finding],
    )  # fmt: skip
    backends = {"numpy": BackendInfo(**{"version": "1", "cpu_path": "AVX2"} | info)}
    return Run(revision=REVISION, environment=Environment(cpu="one", backends=backends), results=[result])


def status(gate, run, seed=0):
    gate.apply(run.results[0], run.environment, seed, run.profile)
    return run.results[0].status


@pytest.fixture
def known(tmp_path):
    write_baseline(record([run_with()]), tmp_path / "numpy.toml")
    return tmp_path / "numpy.toml"


@pytest.mark.parametrize(
    ("change", "seed", "expected"),
    [
        ({"error": 200.0}, 0, "known"),
        ({"error": 201.0}, 0, "fail"),
        ({"error": 400.0}, 1, "known"),
        ({"error": 401.0}, 1, "fail"),
        ({"error": 5.0, "cell": 10}, 0, "fail"),
        ({"error": 16.0, "cell": 10}, 1, "known"),
        ({"error": 17.0, "cell": 10}, 1, "fail"),
        ({"severity": "wrong"}, 0, "fail"),
        ({"kind": "nonfinite"}, 1, "fail"),
        ({"mode": "jit"}, 0, "known"),
        ({"cell": 10, "version": "2"}, 0, "fail"),
    ],
)
def test_a_users_baseline_always_gates(known, change, seed, expected):
    assert status(Gate(known), run_with(**change), seed) == expected


@pytest.mark.parametrize(
    ("fixed", "seed", "expected"), [(None, 1, "unreviewed"), ((90.0, 22.0), 1, "fail"), (None, 0, "fail")]
)
def test_only_the_fixed_inputs_fail_a_known_case_under_another_seed(known, fixed, seed, expected):
    run = run_with(cell=10)
    run.results[0].findings[0].seed_cells = {"x:10": fixed}
    assert status(Gate(known), run, seed) == expected


@pytest.mark.parametrize(
    ("graver", "failing", "expected"), [("nonfinite", 20, "known"), ("nonfinite", 900, "fail"), ("dtype", 20, "fail")]
)
def test_a_fault_that_is_gone_excuses_a_milder_one_only_at_the_values_that_it_hid(tmp_path, graver, failing, expected):
    old, new = replace(run_with(kind=graver, severity="wrong"), revision=REVISION), run_with()
    old.results[0].findings[0].tails = {"x:9": [1000, 20]}
    new.results[0].findings[0].tails = {"x:9": [1000, failing]}
    write_baseline(record([old]), tmp_path / "known.toml")
    assert status(Gate(tmp_path / "known.toml"), new) == expected


def test_another_seed_excuses_nothing_under_other_budgets(known):
    run = replace(run_with(error=16.0, cell=10), profile="strict")
    assert status(Gate(known), run, 1) == "fail"


def test_a_finding_that_is_barely_wrong_under_another_seed_passes_and_says_why(known):
    run = run_with(severity="wrong")
    assert status(Gate(known), run, 1) == "known"
    assert "another seed" in run.results[0].findings[0].standing_why


@pytest.mark.slow
def test_a_known_cancellation_does_not_hide_a_wrong_value_under_another_seed(tmp_path):
    line = "run --impl kernel.py --dtype float32 --check forward --jobs 1"
    source = "import numpy as np\ndef expm1(x): return np.where((x > 0.25) & (x < {}), 0, np.exp(x) - 1)\n"
    (tmp_path / "kernel.py").write_text(source.format(0))
    conformance(tmp_path, f"{line} --out old", 1)
    conformance(tmp_path, "baseline old/results.json --out known.toml")
    conformance(tmp_path, f"{line} --baseline known.toml --seed 1")
    (tmp_path / "kernel.py").write_text(source.format(0.75))
    assert "over the baseline's cap" in conformance(tmp_path, f"{line} --baseline known.toml --seed 1", 1)
    conformance(tmp_path, "diff old/results.json reports/latest/results.json", 1)
    known = tmp_path / "known.toml"
    known.write_text(re.sub(r", cap = .*? }", " }", known.read_text()))
    assert "now wrong" in conformance(tmp_path, f"{line} --baseline known.toml --seed 1", 1)


@pytest.mark.parametrize(
    ("change", "line", "message"),
    [
        ({"profile": "default with --max-ulp 9"}, "--prune numpy.toml", "recorded with another"),
        ({"seed": 7}, "--out numpy.toml", "are of seed 0"),
        ({"results": []}, "--out numpy.toml", "compared nothing"),
        ({}, "--out .", "is a folder"),
    ],
)
def test_results_that_would_spoil_a_baseline_are_refused(known, tmp_path, change, line, message):
    before, run = known.read_text(), run_with()
    run.results[0].op = "cos"
    write_run(replace(run, **change), tmp_path / "results.json")
    assert message in conformance(tmp_path, f"baseline results.json {line}", 2)
    assert known.read_text() == before


def test_a_quick_run_adds_to_a_baseline_and_drops_nothing(known, tmp_path):
    (tmp_path / "link.toml").symlink_to(known)
    write_run(replace(run_with(cell=11), quick=True), tmp_path / "results.json")
    conformance(tmp_path, "baseline results.json --out link.toml")
    assert [len(entries) for entries in load_baseline(known).entries.values()] == [2]


def test_a_users_op_is_declared_and_a_misspelt_mode_is_refused(tmp_path):
    run = run_with(mode="eagre")
    run.results[0].op = "sine"
    write_baseline(record([run]), tmp_path / "known.toml")
    assert "did you mean eager" in conformance(tmp_path, "run --backend numpy --op abs --baseline known.toml", 2)


def test_a_mode_keeps_only_what_differs_from_eager(known):
    assert not record([run_with(mode="jit")], (known, load_baseline(known))).entries
    assert list(record([run_with(mode="jit", cell=10)], (known, load_baseline(known))).entries) == [
        ("numpy", "jit", "sin float32 forward")
    ]


def test_recording_one_op_again_keeps_the_others(known, tmp_path):
    run = run_with()
    run.results[0].op = "cos"
    write_run(run, tmp_path / "results.json")
    assert "kept from cases" in conformance(tmp_path, "baseline results.json --out numpy.toml")
    assert [case.split()[0] for _, _, case in load_baseline(known).entries] == ["cos", "sin"]


def test_a_baseline_is_written_the_same_in_any_order(tmp_path):
    run = run_with()
    run.results.append(replace(run.results[0], op="cos"))
    write_baseline(record([run]), tmp_path / "a.toml")
    run.results.reverse()
    write_baseline(record([run]), tmp_path / "b.toml")
    assert (tmp_path / "a.toml").read_text() == (tmp_path / "b.toml").read_text()


def test_a_baseline_saved_on_windows_reads_the_same(known, tmp_path):
    other = tmp_path / "other.toml"
    other.write_text(known.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert load_baseline(other) == load_baseline(known)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 2", "format = 99", "later than format 2"),
        ("accuracy", "acuracy", "did you mean accuracy"),
        ("2^-10", "2^-11", "not a region of the grid"),
        ("cap", "kap", "did you mean cap"),
        ("cap = 200", 'cap = "200"', "sin float32 forward.*Expected `float"),
        ('"sin ', '"snh ', "did you mean sinh"),
        ("known.numpy", "known.nunpy", "did you mean numpy"),
        ("recorded.numpy", "recorded.nunpy", "which recorded lacks"),
        ('["forward"]', '["foward"]', "did you mean forward"),
    ],
)
def test_a_damaged_baseline_is_refused(known, old, new, message):
    known.write_text(known.read_text().replace(old, new))
    with pytest.raises(UsageError, match=message):
        load_baseline(known)


@settings(derandomize=True, database=None, max_examples=60, deadline=None)
@given(st.sets(st.tuples(*[st.integers(0, regions.NAN)] * 2), min_size=1, max_size=80))
def test_a_region_reads_back_as_its_cells(cells):
    region = regions.Region(regions.describe(["x", "y"], cells))
    grid = [(x, y) for x in regions.EVERYTHING for y in regions.EVERYTHING]
    assert {cell for cell in grid if regions.cell_name(["x", "y"], cell) in region} == cells
