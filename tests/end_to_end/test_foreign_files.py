"""We replace only what we wrote, and calls may share a folder."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from in_process import conformance

from conformance import UsageError, compare, diagnose
from conformance.results import read_run
from conformance.runner.replay_file import is_unedited
from conformance.sweep.checkpoint import is_checkpoint

RELEASED = Path(__file__).parents[1] / "released"
X = np.linspace(1, 2, 6, dtype=np.float32)
MINE = {
    "index.html": "<!doctype html><title>conformance report</title>",
    "results.json": '{"format": 1, "results": [{"loss": 0.5}]}',
    "junit.xml": '<?xml version="1.0"?>\n<testsuites name="pytest tests"/>',
}
CASE = "--backend numpy --op negative --dtype float32 --check forward --jobs 1"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("suffix", ["", ".previous"])
@pytest.mark.parametrize("name", MINE)
def test_the_functions_refuse_before_any_call(tmp_path, name, suffix):
    compare(np.tanh, np.tanh, (X,), vary=(), out=tmp_path)
    (tmp_path / (name + suffix)).write_text(MINE[name])
    before, calls = contents(tmp_path), []
    with pytest.raises(UsageError, match=f"{name}{suffix} is not as conformance writes it"):
        compare(calls.append, np.tanh, (X,), out=tmp_path)
    with pytest.raises(UsageError, match=name):
        diagnose(calls.append, (X,), out=tmp_path)
    assert (contents(tmp_path), calls) == (before, [])


@pytest.mark.parametrize(
    ("line", "name", "text"),
    [
        (f"run {CASE} --out .", "index.html", "mine"),
        ("run --unknown --out .", "junit.xml", "mine"),
        ("report old.json", "index.html", "mine"),
        ("report old.json --out .", "results.json", "{}"),
        ("diff old.json old.json --out notes.md", "notes.md", "# Mine"),
        ("baseline old.json --out notes.md", "notes.md", "# Mine"),
        ("baseline old.json --out mine.toml", "mine.toml", "rate = 1"),
        (f"sweep {CASE} --range 1 1 --out .", "sweep-checkpoint.json", "{}"),
        (f"sweep {CASE} --range 1 1 --out .", "sweep-checkpoint.old.json", "{}"),
        (f"search {CASE} --seconds 0.1 --out .", "found.json", "[1]"),
        (
            f"search {CASE} --seconds 0.1 --out .",
            "found.json",
            '{"format": 1, "found": [{"op": "exp", "dtype": "float32", "inputs": ["2.5"]}]}',
        ),
    ],
)
def test_the_commands_refuse(tmp_path, line, name, text):
    shutil.copy(RELEASED / "revision3/results.json", tmp_path / "old.json")
    (tmp_path / name).write_text(text)
    before = contents(tmp_path)
    assert name in conformance(tmp_path, line, 2)
    assert contents(tmp_path) == before


def test_a_link_to_a_users_file_is_not_written_through(tmp_path):
    (tmp_path / "page").write_text("mine")
    (tmp_path / "index.html").symlink_to("page")
    with pytest.raises(UsageError, match=r"index\.html"):
        compare(np.tanh, np.tanh, (X,), out=tmp_path)
    assert (tmp_path / "page").read_text() == "mine"


def test_what_any_release_wrote_is_ours(tmp_path):
    folder = shutil.copytree(RELEASED / "revision3", tmp_path / "out")
    shutil.copy(RELEASED / "format1/gate/results.json", folder / "results.json.previous")
    for name in ("diff.md", "diff.txt", "diff.html") * 2:
        conformance(folder, f"diff results.json results.json --out {name}")
    for _ in range(3):
        compare(np.tanh, np.tanh, (X,), vary=(), out=folder)
    assert read_run(folder / "results.json.previous").results[0].op == "tanh"
    assert is_unedited((RELEASED / "format1/found.json").read_bytes())
    assert is_checkpoint((RELEASED / "format1/sweep/sweep-checkpoint.json").read_bytes())


SHARING = """
import numpy as np, conformance
print(flush=True)
for _ in range(12):
    conformance.compare(np.sinh, np.sinh, (np.ones(3, "f4"),), vary=(), out=".")
"""


def test_threads_and_processes_share_a_folder(tmp_path):
    def call(function):
        return compare(function, function, (X,), vary=(), out=tmp_path)[0].status

    with subprocess.Popen([sys.executable, "-c", SHARING], cwd=tmp_path, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with ThreadPoolExecutor(4) as threads:
            assert set(threads.map(call, [np.tanh, np.cosh] * 12)) == {"pass"}
    assert other.returncode == 0
    (result,) = read_run(tmp_path / "results.json").results
    assert result.id in (tmp_path / "junit.xml").read_text()
