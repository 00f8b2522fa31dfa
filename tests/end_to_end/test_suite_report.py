"""The calls of `assert_matches` in someone else's tests make one report, and one baseline."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest
from in_process import conformance as command
from shell import saved

import conformance
from conformance.running_test import RunningTest

SUITE = """
import os
import numpy as np
import pytest
import conformance

X = (np.linspace(1, 2, 64, dtype=np.float32),)


def reference(x):
    return x * x


def off_by(factor):
    def kernel(x):
        return x * x * np.float32(factor)

    return kernel


@pytest.mark.parametrize("name", ["right", "a <b>little</b> off"])
def test_square(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    conformance.assert_matches(off_by(1.01 if "off" in name or "BREAK" in os.environ else 1), reference, X, vary=())


def test_twice():
    conformance.assert_matches(off_by(1), reference, X, vary=(), seed=5)
    conformance.assert_matches(off_by(2), reference, X, vary=())
"""
OFF = "test_own.py::test_square[a <b>little</b> off]"


def pytest_in(folder, line, status):
    words = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *line.split()]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def statuses(folder, out):
    return {result["compared"]["test"]: result["status"] for result in saved(folder, out)["results"]}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """With a report of two workers, and the baseline that is recorded from it."""
    folder = tmp_path_factory.mktemp("project")
    (folder / "test_own.py").write_text(SUITE)
    (folder / "test_other.py").write_text("def test_unrelated():\n    assert 0\n")
    (folder / "printed.txt").write_text(pytest_in(folder, "-n 2 --conformance-out=out", 1))
    command(folder, "baseline out/results.json --out known.toml")
    return folder


@pytest.fixture
def own(project):
    exec(SUITE, scope := {})
    return scope


def test_the_calls_of_all_workers_are_in_one_report(project):
    assert statuses(project, "out") == {
        OFF: "fail",
        "test_own.py::test_square[right]": "pass",
        "test_own.py::test_twice": "pass",
        "test_own.py::test_twice#2": "fail",
    }
    assert len({case.get("name") for case in ElementTree.parse(project / "out/junit.xml").iter("testcase")}) == 4
    assert list((project / "out/inputs").glob("*.npz"))
    printed = (project / "printed.txt").read_text()
    assert f"\nFAIL kernel against reference, float32: wrong\n  from   {OFF}\n" in printed
    assert "4 calls of assert_matches" in printed
    assert "1 test failed outside this report: test_other.py::test_unrelated" in printed


def test_the_baseline_excuses_each_fault_in_its_own_test_alone(project, monkeypatch):
    monkeypatch.setenv("BREAK", "1")
    assert "1 failed, 2 passed" in pytest_in(project, "test_own.py --conformance-baseline=known.toml", 1)
    assert list(statuses(project, "reports/latest").values()) == ["known", "fail", "pass", "known"]


@pytest.mark.slow
def test_one_call_takes_the_baseline_and_a_run_without_options_writes_nothing(project, tmp_path):
    known = str(project / "known.toml")
    (tmp_path / "test_own.py").write_text(
        SUITE.replace("else 1), reference, X,", f"else 1), reference, X, baseline={known!r},")
    )
    printed = pytest_in(tmp_path, "-q", 1)
    assert "1 failed, 2 passed" in printed and "test_own.py::test_twice -" in printed
    assert " conformance =" not in printed and "  from " not in printed and not (tmp_path / "reports").exists()


def test_a_baseline_of_the_reference_serves_every_test_and_none_of_them_prunes_it(own, tmp_path, monkeypatch):
    arguments = own["reference"], own["X"]
    conformance.compare(own["off_by"](1.01), *arguments, vary=(), out=tmp_path / "plain")
    command(tmp_path, "baseline plain/results.json --out known.toml")
    before = (tmp_path / "known.toml").read_text()
    monkeypatch.setattr(RunningTest, "current", RunningTest("a.py::test", tmp_path / "out", tmp_path / "known.toml"))
    conformance.assert_matches(own["off_by"](1.01), *arguments, vary=())
    conformance.assert_matches(own["off_by"](1), *arguments, vary=(), out=tmp_path / "mended")
    command(tmp_path, "baseline mended/results.json --prune known.toml")
    assert (tmp_path / "known.toml").read_text() == before
    command(tmp_path, "baseline mended/results.json --out known.toml")
    conformance.assert_matches(own["off_by"](1.01), *arguments, vary=())


def test_a_mended_test_is_pruned_and_the_others_are_kept(project, own, tmp_path, monkeypatch):
    (known := tmp_path / "known.toml").write_text((project / "known.toml").read_text())
    monkeypatch.setattr(RunningTest, "current", RunningTest(OFF))
    conformance.assert_matches(
        own["off_by"](1), own["reference"], own["X"], vary=(), baseline=known, out=tmp_path / "o"
    )
    command(tmp_path, "baseline o/results.json --prune known.toml")
    entries = known.read_text().partition("[judged")[0]
    assert "test_twice#2" in entries and "test_square" not in entries


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("test_own.py --conformance-baseline=absent.toml", "absent.toml: cannot be read"),
        ("test_other.py --conformance-out=none", "no call of `assert_matches`"),
        ("test_own.py --conformance-out=none --conformance-seed=1", "no conformance case"),
    ],
)
def test_an_option_that_does_nothing_is_exit_2(project, line, message):
    assert message in pytest_in(project, line, 2)


@pytest.mark.slow
def test_cases_and_calls_share_a_report_and_a_baseline(tmp_path):
    (tmp_path / "test_own.py").write_text(SUITE)
    line = "test_own.py --pyargs conformance.cases --conformance-backend=numpy --conformance-op=i0"
    line += " --conformance-dtype=float32"
    pytest_in(tmp_path, f"{line} --conformance-out=out", 1)
    assert {result["op"] for result in saved(tmp_path, "out")["results"]} == {"i0", "reference"}
    command(tmp_path, "baseline out/results.json --out known.toml")
    pytest_in(tmp_path, f"{line} --conformance-baseline=known.toml", 0)


UNJUDGED = """
import os
import numpy as np
import pytest
import conformance

X = np.float32([1, 2, 3])

def double(x):
    return 2 * x

def choosy(x):
    assert x.shape == X.shape
    return x + x

def test_right():
    conformance.assert_matches(lambda x: x + x, double, (X,), shapes=False)

def test_choosy():
    conformance.assert_matches(choosy, double, (X,))

def test_mistyped():
    conformance.assert_matches(choosy, double, (X,), ranges={"y": (0, 4)})

def test_expects_the_error():
    with pytest.raises(conformance.UsageError):
        test_mistyped()

def test_crash():
    conformance.assert_matches(lambda x: os._exit(1), double, (X,))
"""


def test_the_report_names_the_tests_that_gave_no_result_or_refused_calls(tmp_path):
    (tmp_path / "test_some.py").write_text(UNJUDGED)
    printed = pytest_in(tmp_path, "-n 1 --conformance-out=out", 1)
    assert "\nERROR" in printed.partition("= conformance =")[2]
    assert "not judged: some calls of test_some.py::test_choosy." in printed
    assert [each.partition(": ")[0] for each in saved(tmp_path, "out")["unmet"]] == [
        "test_some.py::test_crash",
        "test_some.py::test_mistyped",
    ]
    assert ElementTree.parse(tmp_path / "out/junit.xml").getroot().get("errors") == "1"
    assert "Not recorded: test_some.py::test_mistyped" in command(tmp_path, "baseline out/results.json --out k.toml")


def test_a_failure_says_that_the_baseline_lacks_its_test(project, tmp_path):
    (tmp_path / "test_moved.py").write_text(SUITE)
    printed = pytest_in(tmp_path, f"-k off --conformance-baseline={project / 'known.toml'}", 1)
    assert "which has no test of this name and path" in " ".join(printed.split())
