"""An earlier run's verdict never stays in `--out` under the names of this run's."""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import pytest
from shell import COMMAND, conformance, saved

NAMES = ("results.json", "index.html", "junit.xml")
CASE = {"backend": "numpy", "mode": "eager", "op": "exp", "dtype": "float32", "check": "forward", "status": "pass"}
OLD = json.dumps({"format": 1, "results": [CASE | {"points": 1}]})
# The reports of commit 36f4cb9. The page is cut off after its header.
RELEASED = Path(__file__).parents[1] / "released" / "revision3"
FILES = {"results.json": OLD} | {name: (RELEASED / name).read_text(encoding="utf-8") for name in NAMES[1:]}


def leave_a_pass(folder):
    folder.mkdir(parents=True)
    for name in NAMES:
        (folder / name).write_text(FILES[name], encoding="utf-8")
    return folder


def assert_set_aside(folder):
    found = {path.name: path.read_text(encoding="utf-8") for path in folder.iterdir()}
    assert found == {f"{name}.previous": text for name, text in FILES.items()}


@pytest.mark.parametrize(
    "line",
    [
        "run --impl broken.py --op exp --dtype float32",
        "search --op tahn",
        "sweep --profile absent.toml",
        "run --seed x",
        "run --unknown",
        "report absent.json",
    ],
)
def test_a_command_that_ends_in_an_error(tmp_path, line):
    out = leave_a_pass(tmp_path / "out")
    (tmp_path / "broken.py").write_text("import absent_module")
    conformance(tmp_path, f"{line} --out out", 2)
    assert_set_aside(out)


@pytest.mark.parametrize(
    ("settings", "folder"), [("[tool.conformance]\nout = 'out'\nopp = 1", "out"), ("not TOML", "reports/latest")]
)
def test_a_mistake_in_the_settings_twice_over(tmp_path, settings, folder):
    out = leave_a_pass(tmp_path / folder)
    (tmp_path / "pyproject.toml").write_text(settings)
    for _ in range(2):
        conformance(tmp_path, "run", 2)
    assert_set_aside(out)


def test_help_moves_nothing(tmp_path):
    out = leave_a_pass(tmp_path / "reports/latest")
    conformance(tmp_path, "run --help")
    assert {path.name for path in out.iterdir()} == set(NAMES)


@pytest.mark.parametrize("option", ["--conformance-op=tahn", "--conformance-impl=absent.py"])
def test_pytest_that_ends_in_an_error(tmp_path, option):
    out = leave_a_pass(tmp_path / "reports/latest")
    command = [sys.executable, "-m", "pytest", "--pyargs", "conformance.cases", option]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 2
    assert_set_aside(out)


def test_a_run_that_is_killed(tmp_path):
    out = leave_a_pass(tmp_path / "reports/latest")
    (tmp_path / "kernel.py").write_text("import time\nopen('reached', 'w').close()\ntime.sleep(200)\n")
    with subprocess.Popen([*COMMAND, "run", "--impl", "kernel.py", "--op", "exp"], cwd=tmp_path) as running:
        while not (tmp_path / "reached").exists():
            assert running.poll() is None
            time.sleep(0.05)
        running.kill()
    assert_set_aside(out)


@pytest.mark.parametrize("source", ["new.json", "out/results.json"])
def test_no_room_for_the_second_file(tmp_path, source):
    out = leave_a_pass(tmp_path / "out")
    (tmp_path / source).write_text(OLD.replace("pass", "error"))

    def allow_small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    command = [*COMMAND, "report", source, "--out", "out"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, preexec_fn=allow_small_files)
    assert done.returncode == 2
    assert "cannot write out/index.html" in done.stderr
    assert saved(tmp_path, "out")["results"][0]["status"] == "error"
    assert not (out / "index.html").exists()
    assert not (out / "junit.xml").exists()


def test_the_earlier_results_can_still_be_read_and_the_saved_inputs_replayed(tmp_path):
    out = leave_a_pass(tmp_path / "out")
    (out / "found.json").write_text('{"format": 1, "found": [{"op": "exp", "dtype": "float32", "inputs": ["0x1p-3"]}]}')
    conformance(tmp_path, "run --backend numpy --op exp --dtype float32 --quick --replay out/found.json --out out")
    assert "NO WORSE" in conformance(tmp_path, "diff out/results.json.previous out/results.json")
    assert "give --out" in conformance(tmp_path, "report out/results.json.previous", 2)
    conformance(tmp_path, "report out/results.json.previous --out out")
    assert saved(tmp_path, "out")["results"][0]["points"] == 1


def test_a_link_is_still_written_through(tmp_path):
    kept = leave_a_pass(tmp_path / "kept")
    (out := tmp_path / "out").mkdir()
    (out / "junit.xml").symlink_to(kept / "junit.xml")
    conformance(tmp_path, "report absent.json --out out", 2)
    assert not (kept / "junit.xml").exists()
    conformance(tmp_path, "report kept/results.json --out out")
    assert "testsuite" in (kept / "junit.xml").read_text()
