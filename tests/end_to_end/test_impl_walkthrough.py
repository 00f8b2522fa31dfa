"""The examples of docs/guides/your-own-ops.md, as they stand there."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from shell import saved

PAGE = (Path(__file__).parents[2] / "docs/guides/your-own-ops.md").read_text()
SECTIONS = dict(re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", PAGE, re.M))
# A file to write, or a command and its exit status.
STEP = re.compile(r"```\w+\n((?:#|//) (\S+)\n(?s:.*?))```|^(.*?) +# exit (\d)", re.M)
# Each section's failures, as the page describes them.
EXPECTED = {
    "In Python": {("log1p", "forward")},
    "Say what your kernel is for": {("gated", "forward")},
    "Change one key of an op": {("silu", "forward")},
    "In C": {("hypot", "forward")},
    "A C function on arrays": {("sqrt", "forward")},
}
KINDS = {"Say what your kernel is for": "nonfinite", "A C function on arrays": "exception"}


@pytest.mark.parametrize("title", EXPECTED)
@pytest.mark.slow
def test_the_examples_end_as_the_page_says(tmp_path, title):
    text, failed = SECTIONS[title], set()
    if "\ncc " in text and not shutil.which("cc"):
        pytest.skip("a tool is missing")
    for source, name, command, status in STEP.findall(text):
        if source:
            (tmp_path / name).write_text(source)
            continue
        words = shlex.split(command)
        words = words if words[0] == "cc" else [sys.executable, "-m", *words]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert done.returncode == int(status), done.stdout + done.stderr
        if done.returncode:
            results = [result for result in saved(tmp_path)["results"] if result["status"] == "fail"]
            assert KINDS.get(title, "accuracy") in {
                finding["kind"] for result in results for finding in result["findings"]
            }
            failed |= {(result["op"], result["check"]) for result in results}
    assert failed == EXPECTED[title]
