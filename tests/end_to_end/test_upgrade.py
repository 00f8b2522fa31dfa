"""Files that earlier releases wrote: they open, and they gate."""

import json
import shutil
from pathlib import Path

import pytest
from shell import conformance, saved

from conformance.judge.baselines.file import load_baseline, write_baseline
from conformance.report.diff import compare
from conformance.results import REVISION, read_run

# `conformance run` and `conformance baseline` of commit f153f05 wrote results.json and known.toml there.
RELEASED = Path(__file__).parents[1] / "released" / "format1" / "gate"
# The same commands of commit 36f4cb9 wrote these, for two of those kernels.
LAST = Path(__file__).parents[1] / "released" / "revision3" / "gate"
RUN = "run --impl kernels.py --cases table.toml --profile profile.toml --dtype bfloat16,float32 --check forward"


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    folder = shutil.copytree(RELEASED, tmp_path_factory.mktemp("upgrade") / "project")
    return folder, conformance(folder, f"{RUN} --baseline known.toml", 1)


@pytest.fixture
def project(upgraded, tmp_path):
    return shutil.copytree(upgraded[0], tmp_path / "project")


def statuses(folder):
    return {(result["op"], result["dtype"]): result["status"] for result in saved(folder)["results"]}


def test_the_first_releases_entries_still_hold(upgraded):
    found = statuses(upgraded[0])
    assert (found["expm1", "float32"], found["cube", "float32"]) == ("known", "pass")
    # The first release missed that these are off by 3%, 50% and 10%.
    assert [found[op, "bfloat16"] for op in ("silu", "sum", "log")] == ["fail"] * 3


def test_an_old_baseline_fails_what_got_worse(project):
    kernels = project / "kernels.py"
    kernels.write_text(kernels.read_text().replace("else 1)).astype", "else 1.001)).astype", 1))
    conformance(project, f"{RUN} --baseline known.toml --op silu", 1)
    assert statuses(project)["silu", "float32"] == "fail"


def test_the_last_releases_baseline_leaves_unreviewed_what_it_did_not_try(tmp_path):
    folder = shutil.copytree(LAST, tmp_path / "project")
    shutil.copy(RELEASED / "kernels.py", folder)
    line = "run --impl kernels.py --op log,expm1,silu --dtype bfloat16 --check forward --baseline known.toml"
    assert "record with `conformance baseline reports/latest/results.json" in conformance(folder, line)
    assert [statuses(folder)[op, "bfloat16"] for op in ("log", "expm1", "silu")] == ["known", "known", "unreviewed"]
    assert conformance(folder, "diff results.json reports/latest/results.json").startswith("NO WORSE")


def test_the_last_releases_results_open_with_all_their_findings():
    written = json.loads((LAST / "results.json").read_text())["results"]
    assert any(finding["earlier"] for result in written for finding in result["findings"])
    for then, now in zip(written, read_run(LAST / "results.json").results, strict=True):
        assert [(f["kind"], f["count"], f["region"]) for f in then["findings"]] == [
            (f.kind, f.count, f.region) for f in now.findings
        ]


def test_the_last_releases_saved_inputs_replay(tmp_path):
    for name in ("variance.py", "variance-inputs.npz"):
        shutil.copy(LAST.parent / name, tmp_path)
    line = "compare variance.py:one_pass variance.py:reference --replay variance-inputs.npz"
    assert "x with a mean of" in conformance(tmp_path, line, 1)


@pytest.mark.slow
def test_once_recorded_the_new_findings_gate(project):
    conformance(project, "baseline reports/latest/results.json --out known.toml")
    assert load_baseline(project / "known.toml").recorded["numpy"].revision == REVISION
    conformance(project, f"{RUN} --baseline known.toml --strict --op silu,sum,log")
    kernels = project / "kernels.py"
    kernels.write_text(kernels.read_text().replace("** 3)", "** 3 * 1.03)"))
    conformance(project, f"{RUN} --baseline known.toml --op cube", 1)
    assert statuses(project)["cube", "bfloat16"] == "fail"


def test_a_diff_calls_a_finding_unreviewed_if_only_the_rules_changed():
    old, new = (read_run(LAST / "results.json") for _ in range(2))
    new.revision = REVISION
    for result in old.results:
        result.findings, result.status = [], "pass"
    new.results[0].digest = "of other answers"
    assert sorted(change.category for change in compare(old, new).changes) == ["unreviewed", "worse"]


def test_old_files_open_whole(project):
    old = load_baseline(project / "known.toml")
    write_baseline(old, project / "again.toml")
    again = load_baseline(project / "again.toml")
    assert (again.entries, again.recorded) == (old.entries, old.recorded)
    assert old.recorded["numpy"].revision == read_run(project / "results.json").revision == 1
    conformance(project, "baseline results.json --out from-results.toml")
    assert load_baseline(project / "from-results.toml").entries.keys() == old.entries.keys()
    assert "expm1" in conformance(project, "report results.json --out page")
