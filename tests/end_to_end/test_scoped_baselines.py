"""A baseline and a run that differ in scope."""

import pytest
from shell import conformance, saved

from conformance.formats import FLOAT64
from conformance.judge.baselines.baseline import Baseline, Recording
from conformance.judge.baselines.file import load_baseline, write_baseline
from conformance.judge.baselines.scopes import covers
from conformance.results import Scope

# Too large by 0.1% between 4 and 5, and by `factor` below -2. A fault that only dense points meet lies near 4.5.
KERNEL = """
import numpy as np

def sqrt(x):
    return np.sqrt(x)

def tanh(x):
    y = np.tanh(x) * np.where((x > 4) & (x < 5), np.float32(1.001), np.float32(1))
    y = np.where((x > 4.50010) & (x < 4.50012), y * np.float32(1.01), y)
    return np.where(x < -2, y * np.float32({factor}), y)
"""
RUN = "run --impl k.py --dtype float32 --check forward --jobs 1"
RECORD = "baseline reports/latest/results.json"


def test_a_scope_is_stored_exactly_and_no_scope_is_not_stored(tmp_path):
    scope = Scope(range=(0.1234567891, FLOAT64.largest), argument_ranges={"y": (-1e-300, 3.0)}, shapes=((), (4, 128)))
    write_baseline(Baseline({"numpy": Recording(scope=scope), "jax": Recording()}), tmp_path / "known.toml")
    assert load_baseline(tmp_path / "known.toml").scope_of("numpy") == scope
    assert (tmp_path / "known.toml").read_text().count("scope") == 1


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [
        (Scope(), Scope(no_broadcasting=True)),
        (Scope(), Scope(contiguous_only=True)),
        (Scope(), Scope(finite_only=True)),
        (Scope(finite_only=True), Scope(range=(0, 1))),
        (Scope(range=(0, 9)), Scope(range=(0, 9), argument_ranges={"y": (1, 2)})),
        (Scope(shapes=((3,), (4,))), Scope(shapes=((3,),))),
    ],
)
def test_which_scope_covers_which(wide, narrow):
    assert covers(wide, narrow)
    assert not covers(narrow, wide)


@pytest.mark.slow
def test_a_narrower_run_says_so_and_cannot_spoil_the_baseline(tmp_path):
    (tmp_path / "k.py").write_text(KERNEL.format(factor=1))
    conformance(tmp_path, RUN, status=1)
    conformance(tmp_path, f"{RECORD} --out known.toml")
    before = (tmp_path / "known.toml").read_text()

    # `sqrt` has no value here, and the known fault of `tanh` is out of reach.
    output = conformance(tmp_path, f"{RUN} --baseline known.toml --range -9 -1")
    assert "NOT GATED" in output
    assert "recorded with no restriction, and this run has --range -9 -1" in output
    assert saved(tmp_path)["stale"] == []
    assert "cannot show that an entry is stale" in conformance(tmp_path, f"{RECORD} --prune known.toml", status=2)
    assert "run with the same scope" in conformance(tmp_path, f"{RECORD} --out known.toml", status=2)
    assert (tmp_path / "known.toml").read_text() == before

    # Here every point fails, and new points fail further, with the kernel as it was.
    conformance(tmp_path, f"{RUN} --baseline known.toml --range 4.49 4.51")
    assert [result["status"] for result in saved(tmp_path)["results"]] == ["pass", "unreviewed"]

    (tmp_path / "k.py").write_text(KERNEL.format(factor=1.001))
    conformance(tmp_path, f"{RUN} --baseline known.toml --range -9 -1", status=1)


@pytest.mark.slow
def test_a_baseline_gates_its_own_scope_and_a_wider_one(tmp_path):
    (tmp_path / "k.py").write_text(KERNEL.format(factor=1.001))
    conformance(tmp_path, f"{RUN} --range 0 4.4", status=1)
    conformance(tmp_path, f"{RECORD} --out known.toml")
    assert "PASS" in conformance(tmp_path, f"{RUN} --baseline known.toml --range 0 4.4")
    conformance(tmp_path, f"{RUN} --baseline known.toml", status=1)
    assert "recorded with --range 0 4.4" in saved(tmp_path)["notes"][0]
    conformance(tmp_path, f"{RECORD} --out known.toml")
    assert load_baseline(tmp_path / "known.toml").scope_of("numpy") == Scope()


@pytest.mark.slow
@pytest.mark.parametrize("scope", ["--range 2.4048 2.4049", "--range -100 -80 --shape 5", "--finite-only"])
def test_a_library_raises_no_alarm_at_other_points(tmp_path, scope):
    conformance(tmp_path, f"run --backend scipy --op j0,sigmoid,gamma --dtype float32,float64 --jobs 1 {scope}")
    assert saved(tmp_path)["stale"] == []
