"""Exit 1 means a finding, whatever happens to the output or to us."""

import json
import os
import subprocess

import pytest
from shell import COMMAND

CASE = {"backend": "numpy", "mode": "eager", "op": "exp", "dtype": "float32", "check": "forward", "points": 1}
RUN = "run --backend numpy --op abs --dtype int8 --check forward --jobs 1"


@pytest.fixture
def folder(tmp_path):
    finding = {"kind": "accuracy", "severity": "wrong"}
    runs = {"good": CASE | {"status": "pass"}, "bad": CASE | {"status": "fail", "findings": [finding]}}
    for name, result in runs.items():
        (tmp_path / f"{name}.json").write_text(json.dumps({"format": 1, "results": [result]}))
    return tmp_path


def redirected(folder, line, **environment):
    command = ["sh", "-c", f'exec "$@" {line}', "sh", *COMMAND]
    return subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)


@pytest.mark.parametrize("line", [RUN, "--help", "list --op exp", "diff good.json bad.json", "report good.json"])
def test_output_that_is_lost_is_exit_2(folder, line):
    done = redirected(folder, f"{line} >/dev/full")
    assert (done.returncode, done.stderr) == (2, "error: cannot write to standard output: No space left on device\n")


@pytest.mark.parametrize(
    ("line", "status"), [(RUN, 0), ("diff good.json good.json", 0), ("diff good.json bad.json", 1)]
)
def test_a_reader_that_has_left_changes_no_verdict(folder, line, status):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*COMMAND, *line.split()], cwd=folder, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (status, b"")


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("report absent.json 2>/dev/full", 2),
        ("nonsense 2>/dev/full", 2),
        ("report good.json >/dev/full 2>&1", 2),
        (f"{RUN} <&- >&- 2>&-", 0),
    ],
)
def test_broken_or_closed_standard_error(folder, line, status):
    assert redirected(folder, line).returncode == status


def test_a_character_that_the_encoding_lacks_is_escaped(folder):
    done = redirected(folder, "report good.json --out 結果", PYTHONIOENCODING="latin-1")
    assert done.returncode == 0
    assert "Report: \\u7d50\\u679c/index.html" in done.stdout


@pytest.mark.parametrize(
    ("module", "source"),
    [
        ("click", "raise ImportError('broken')"),
        ("jinja2", "raise RuntimeError('broken')"),
        ("jinja2", "raise EOFError('broken')"),
        ("jinja2", "raise BrokenPipeError(32, 'broken')"),
        ("jinja2", "raise SystemExit('broken')"),
    ],
)
def test_an_unexpected_exception_is_exit_2(folder, module, source):
    # `python -m` finds a user's file of a library's name first.
    (folder / f"{module}.py").write_text(source)
    done = redirected(folder, "report good.json")
    assert done.returncode == 2
    # click turns a broken pipe into a bare exit.
    assert "broken" in done.stderr or "BrokenPipeError" in source
    assert "this is not a finding" in done.stderr


def test_a_pipe_named_as_the_output_file_is_written_to(folder):
    os.mkfifo(folder / "pipe")
    reading = os.open(folder / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    assert redirected(folder, "diff good.json good.json --out pipe").returncode == 0
    assert b"NO WORSE" in os.read(reading, 4096)
    os.close(reading)
