"""The pytest front, in a project of someone else's."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from shell import conformance, saved

CHECKOUT = Path(__file__).parents[2]


def pytest_in(folder, line):
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *line.split()]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)


def test_workers_merge_into_the_results_of_the_command_line(tmp_path):
    options = "--backend numpy --op exp,i0 --dtype float32 --quick"
    plugged = options.replace("--", "--conformance-")
    done = pytest_in(tmp_path, f"--pyargs conformance.cases -n 2 -rx --junitxml junit.xml {plugged}")
    assert done.returncode == 0, done.stdout
    assert "1 passed, 2 skipped, 1 xfailed" in done.stdout
    assert "numpy-eager-i0-float32-forward" in done.stdout
    assert len(ElementTree.parse(tmp_path / "junit.xml").findall(".//testcase")) == 4
    assert (tmp_path / "reports/latest/index.html").exists()
    conformance(tmp_path, f"run {options} --out direct")
    assert saved(tmp_path)["results"] == saved(tmp_path, "direct")["results"]


def test_the_checkout_has_short_options_and_a_finding_fails_its_test(tmp_path):
    done = pytest_in(
        CHECKOUT, f"--backend numpy --op i0 --dtype float32 --conformance-no-baseline --conformance-out={tmp_path}"
    )
    assert done.returncode == 1
    assert "rerun  conformance eval i0" in done.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--conformance-op tahn", "did you mean tan"),
        ("--conformance-oracle mpmaht", "did you mean mpmath"),
        ("--conformance-op exp --conformance-impl absent.py -n 1", "absent.py: no such file"),
    ],
)
def test_a_mistake_is_exit_2_and_names_its_cause(tmp_path, options, message):
    done = pytest_in(tmp_path, f"--pyargs conformance.cases {options}")
    assert done.returncode == 2
    assert message in done.stdout + done.stderr


def test_a_mistake_in_the_projects_settings_is_exit_2_before_any_test(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.conformance]\nbackend = 'numpy'\nbaseline = 'knwon.toml'\n")
    done = pytest_in(tmp_path, "--pyargs conformance.cases")
    assert done.returncode == 2
    assert "knwon.toml: cannot be read" in done.stdout + done.stderr


def test_another_project_is_left_alone(tmp_path):
    (tmp_path / "conftest.py").write_text("def pytest_addoption(parser):\n    parser.addoption('--backend')\n")
    (tmp_path / "test_own.py").write_text("import sys\ndef test_light():\n    assert 'numpy' not in sys.modules\n")
    (own := tmp_path / "tests/conformance").mkdir(parents=True)
    (own / "__init__.py").touch()
    (own / "test_theirs.py").write_text("def test_found():\n    assert __name__ == 'conformance.test_theirs'\n")
    done = pytest_in(tmp_path, "--backend theirs")
    assert done.returncode == 0, done.stdout
    assert not (tmp_path / "reports").exists()


@pytest.fixture
def project(tmp_path):
    (tmp_path / "k.py").write_text("from numpy import abs\n")
    (tmp_path / "test_own.py").write_text("def test_own():\n    pass\n")
    return tmp_path


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--conformance-impl=k.py", "no conformance case was run"),
        ("--conformance-seed=0 --conformance-backend=numpy -n 1", "no conformance case was run"),
        ("--pyargs conformance.cases test_own.py --conformance-op=abs -k test_own", "no conformance case was run"),
        ("--conformance-impl=", "--impl names nothing"),
    ],
)
def test_options_that_no_case_used_are_exit_2(project, line, message):
    done = pytest_in(project, line)
    assert done.returncode == 2
    assert message in done.stdout + done.stderr


def test_strict_fails_the_session_for_a_named_check_that_was_skipped(project):
    case = "--conformance-impl=k.py --conformance-op=abs --conformance-dtype=float32 --conformance-check=forward,grad"
    lines = [f"--pyargs conformance.cases {case} {more}" for more in ("", "--conformance-strict")]
    lines.append(lines[1].replace("=forward,grad", "=forward,grad2").replace("=float32", "=int8"))
    assert [pytest_in(project, line).returncode for line in lines] == [0, 1, 2]


@pytest.mark.slow
def test_standing_options_let_other_tests_be_chosen_or_listed(project):
    (project / "pytest.ini").write_text("[pytest]\naddopts = --conformance-impl=k.py\n")
    assert [pytest_in(project, line).returncode for line in ("test_own.py", "--collect-only", "")] == [0, 0, 2]


@pytest.mark.parametrize(("fault", "workers"), [("raise RuntimeError", 0), ("os._exit(1)", 1)])
def test_a_case_that_ends_without_a_result_is_exit_2(project, fault, workers):
    (project / "faulty.py").write_text(f"import os\ndef pytest_pyfunc_call():\n    {fault}\n")
    case = "--conformance-impl=k.py --conformance-dtype=int8 --conformance-op=abs"
    done = pytest_in(project, f"--pyargs conformance.cases -p faulty -n {workers} {case}")
    assert done.returncode == 2
    assert "1 case(s) ended without a result" in done.stdout
