"""A plain install beside a checkout: one copy of the package runs. `nox -s oldest` does the same through pip."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

CHECKOUT = Path(__file__).parents[2]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
KERNEL = """
import numpy, conformance
with open("copies.txt", "a") as file:
    print(conformance.__file__, file=file)
abs = numpy.abs
"""
CASE = "--op abs --dtype int8 --check forward --conformance-impl=kernel.py"
# As the `pytest` script starts it: without the working folder on the search path.
SCRIPT, MODULE = "-P -m pytest", "-m pytest"


@pytest.fixture
def clone(tmp_path):
    """Beside it, `site` has what the wheel holds, and Python sees that in place of the editable install."""
    for source, target in [
        *(("conformance", "clone/conformance"), ("cases", "clone/cases")),
        *(("conformance", "site/conformance"), ("cases", "site/conformance/cases")),
    ]:
        shutil.copytree(CHECKOUT / source, tmp_path / target)
    for name in ("conftest.py", "pyproject.toml"):
        shutil.copy(CHECKOUT / name, tmp_path / "clone")
    (tmp_path / "clone/kernel.py").write_text(KERNEL)
    return tmp_path / "clone"


def python_in(clone, line):
    # -S skips the .pth file of the editable install.
    libraries = [entry for entry in sys.path if re.search("(site|dist)-packages$", entry)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(clone.parent / "site"), *libraries])}
    command = [sys.executable, "-S", *line.split()]
    return subprocess.run(command, cwd=clone, env=environment, capture_output=True, text=True, timeout=300)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "copy"),
    [
        (f"{SCRIPT} -n 1 {CASE}", "site"),
        (f"{MODULE} -n 1 {CASE}", "clone"),
        (f"{MODULE} --pyargs conformance.cases {CASE}", "clone"),
        (f"-m conformance run {CASE.replace('conformance-', '')}", "clone"),
    ],
)
def test_the_children_run_the_parents_copy(clone, line, copy):
    done = python_in(clone, line)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "1 conforms" in done.stdout
    assert set((clone / "copies.txt").read_text().split()) == {str(clone.parent / copy / "conformance/__init__.py")}


@pytest.mark.parametrize("name", ["cases/ops/exact.toml", "conformance/formats.py"])
def test_an_edit_that_the_installed_copy_lacks_is_not_passed_over(clone, name):
    with (clone / name).open("a") as file:
        file.write("# edited\n")
    done = python_in(clone, f"{SCRIPT} {CASE}")
    assert done.returncode == 2
    assert f"{name} differs from the installed copy" in done.stdout + done.stderr


def test_the_wheel_lists_every_package():
    folders = {path.parent.relative_to(CHECKOUT) for path in (CHECKOUT / "conformance").rglob("*.py")}
    names = {".".join(folder.parts) for folder in folders}
    assert names | {"conformance.cases"} == set(PROJECT["tool"]["setuptools"]["packages"])


def test_the_oldest_constraints_are_the_lower_bounds():
    def versions(lines, operator):
        required = [Requirement(line) for line in lines if not line.startswith("#")]
        return {r.name: [Version(s.version) for s in r.specifier if s.operator == operator] for r in required}

    extras = PROJECT["project"]["optional-dependencies"]
    allowed = [*PROJECT["project"]["dependencies"], *extras["pytest"], *extras["torch"], *extras["jax"]]
    assert versions((CHECKOUT / "constraints-oldest.txt").read_text().splitlines(), "==") == versions(allowed, ">=")


def test_ci_accepts_no_exit_status_but_0():
    assert "success_codes" not in (CHECKOUT / "noxfile.py").read_text()
