"""Files that the first release wrote: they open, and an upgrade of this package alone fails no gate."""

import shutil
from pathlib import Path

import pytest
from shell import conformance, saved

from conformance.judge.baselines.file import load_baseline, write_baseline
from conformance.report.diff import compare
from conformance.results import REVISION, read_run

# `conformance run` and `conformance baseline` of commit f153f05 wrote results.json and known.toml there.
RELEASED = Path(__file__).parents[1] / "released" / "format1" / "gate"
RUN = "run --impl kernels.py --cases table.toml --profile profile.toml --dtype bfloat16,float32 --check forward"


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    folder = shutil.copytree(RELEASED, tmp_path_factory.mktemp("upgrade") / "project")
    return folder, conformance(folder, f"{RUN} --baseline known.toml")


@pytest.fixture
def project(upgraded, tmp_path):
    return shutil.copytree(upgraded[0], tmp_path / "project")


def statuses(folder):
    return {(result["op"], result["dtype"]): result["status"] for result in saved(folder)["results"]}


def test_what_only_this_release_finds_is_unreviewed(upgraded):
    folder, output = upgraded
    found = statuses(folder)
    # A new kind of finding, a tighter budget, and inputs that a known exception used to hide.
    assert [found[op, "bfloat16"] for op in ("silu", "sum", "log")] == ["unreviewed"] * 3
    assert (found["expm1", "float32"], found["cube", "float32"]) == ("known", "pass")
    assert output.count("record with `conformance baseline reports/latest/results.json --out known.toml`") == 1


def test_an_old_baseline_still_fails_what_its_release_could_find(project):
    kernels = project / "kernels.py"
    kernels.write_text(kernels.read_text().replace("else 1)).astype", "else 1.001)).astype", 1))
    conformance(project, f"{RUN} --baseline known.toml --op silu", 1)
    assert statuses(project) == {("silu", "bfloat16"): "unreviewed", ("silu", "float32"): "fail"}


@pytest.mark.slow
def test_once_recorded_the_new_findings_gate(project):
    conformance(project, "baseline reports/latest/results.json --out known.toml")
    assert load_baseline(project / "known.toml").recorded["numpy"].revision == REVISION
    conformance(project, f"{RUN} --baseline known.toml --strict --op silu,sum,log")
    kernels = project / "kernels.py"
    kernels.write_text(kernels.read_text().replace("** 3)", "** 3 * 1.03)"))
    conformance(project, f"{RUN} --baseline known.toml --op cube", 1)
    assert statuses(project)["cube", "bfloat16"] == "fail"


@pytest.mark.slow
def test_recording_one_op_leaves_the_others_of_the_older_release(project):
    conformance(project, f"{RUN} --baseline known.toml --op silu")
    conformance(project, "baseline reports/latest/results.json --out known.toml")
    conformance(project, f"{RUN} --baseline known.toml --op silu,sum")
    assert [statuses(project)[op, "bfloat16"] for op in ("silu", "sum")] == ["known", "unreviewed"]


def test_a_diff_with_older_results_is_no_worse(upgraded):
    output = conformance(upgraded[0], "diff results.json reports/latest/results.json")
    assert output.startswith("NO WORSE")
    changes = compare(*(read_run(upgraded[0] / path) for path in ("results.json", "reports/latest/results.json")))
    assert {change.result.op for change in changes.of("unreviewed")} == {"log", "silu", "sum"}


def test_old_files_open_whole(project):
    old = load_baseline(project / "known.toml")
    write_baseline(old, project / "again.toml")
    again = load_baseline(project / "again.toml")
    assert (again.entries, again.recorded) == (old.entries, old.recorded)
    assert old.recorded["numpy"].revision == read_run(project / "results.json").revision == 1
    conformance(project, "baseline results.json --out from-results.toml")
    assert load_baseline(project / "from-results.toml").entries.keys() == old.entries.keys()
    assert "expm1" in conformance(project, "report results.json --out page")
