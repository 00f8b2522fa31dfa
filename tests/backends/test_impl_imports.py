"""`--impl` and `check` get the modules that their caller would, and the versions of those are recorded."""

import os
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest
from backend_calls import call
from shell import conformance, saved

from conformance.backends.protocol import Target
from conformance.backends.user_code import live
from conformance.errors import UsageError
from conformance.isolation.remote import RemoteBackend

SOUND = "import numpy as np\ndef sqrt(x): return np.sqrt(x)\n"
SEVEN = "import numpy as np\ndef sqrt(x): return np.full_like(x, 7)\n"
FOUR = call("sqrt", np.array([4.0]))


def install(site, name, package, number, source=SOUND):
    """As pip leaves it."""
    (site / package).mkdir(parents=True)
    (site / package / "__init__.py").write_text(source)
    (info := site / f"{name}-{number}.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {number}\n")
    (info / "RECORD").write_text(f"{package}/__init__.py,,\n")


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The current folder, with a sound `mykern` installed elsewhere."""
    install(tmp_path / "site", "mykern", "mykern", "1.0")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.mark.parametrize("impl", ["mykern", "mykern:sqrt", "wrapper.py", "lazy.py"])
def test_the_local_module_is_checked_and_local_namesakes_break_nothing(project, impl):
    (project / "mykern.py").write_text(SEVEN)
    (project / "wrapper.py").write_text("from mykern import sqrt\nimport cProfile\n")
    (project / "lazy.py").write_text("def sqrt(x):\n    import mykern\n    return mykern.sqrt(x)\n")
    for name in ("random", "numpy", "profile", "ml_dtypes"):
        (project / f"{name}.py").write_text("raise SystemExit('a namesake was imported')")
    with RemoteBackend(Target("numpy", impl=impl), 30) as backend:
        assert backend.run(FOUR).arrays[0] == 7
        assert "mykern" not in backend.info.imports


def test_a_kernel_gets_its_neighbour_that_is_named_like_a_standard_module(project):
    (project / "colorsys.py").write_text(SEVEN)
    (project / "mine.py").write_text("from colorsys import sqrt\n")
    with RemoteBackend(Target("numpy", impl="mine.py"), 30) as backend:
        assert backend.run(FOUR).arrays[0] == 7


def test_a_local_module_that_cannot_be_imported_by_its_name_is_refused(project):
    (project / "numpy.py").write_text(SEVEN)
    with RemoteBackend(Target("numpy", impl="numpy:sqrt"), 30) as backend, pytest.raises(UsageError, match="rename"):
        backend.run(FOUR)


def test_under_pytest_the_tests_own_import_is_checked(project):
    (project / "tests").mkdir()
    (project / "tests/mykern.py").write_text(SEVEN)
    (project / "tests/test_it.py").write_text(
        "import conformance, mykern, numpy as np, pytest\n"
        "def rewritten(x):\n"
        "    assert x.dtype == np.float16\n"
        "    return np.sqrt(x)\n"
        "def test_it():\n"
        "    conformance.assert_conforms(rewritten, 'sqrt', dtype='float16')\n"
        "    with pytest.raises(AssertionError, match='got +7.0'):\n"
        "        conformance.assert_conforms(mykern.sqrt, 'sqrt', dtype='float16')\n"
    )
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", "tests"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_versions_of_a_kernels_imports_are_recorded(project):
    install(project.parent / "site", "fast_kernels", "fastk", "2.5", "import mykern\n" + SOUND)
    install(project.parent / "site", "late", "late", "3.1")
    (project / "mine.py").write_text(
        "import importlib, json\nfrom fastk import sqrt as _sqrt\n"
        "def sqrt(x):\n    importlib.import_module('late')\n    return _sqrt(x)\n"
        "def unused():\n    import mpmath, absent\n"
    )
    conformance(project, "run --impl mine.py --dtype float16 --check forward --quick --jobs 1")
    assert saved(project)["environment"]["backends"]["numpy"]["imports"] == {
        "fast_kernels": "2.5",
        "late": "3.1",
        "mpmath": version("mpmath"),
        "mykern": "1.0",
        "numpy": np.__version__,
    }


def test_the_versions_of_a_functions_imports_are_recorded(project):
    def sqrt(x):
        import mykern

        return np.asarray(mykern.sqrt(x))

    with RemoteBackend(Target("numpy", impl="sqrt", function=live.pack(sqrt)), 30) as backend:
        assert backend.info.imports == {"mykern": "1.0", "numpy": np.__version__}
