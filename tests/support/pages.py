"""Follows a page of the docs as a reader would.

A code block whose first line is a comment with a file's name is saved as that file. In an `sh` block, a line that ends
in `# exit N` is run, and must end with that status. A `text` block must stand in the last command's output.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def section(page, title=None):
    """The text of a page, or of its part under one `##` heading."""
    text = (ROOT / page).read_text(encoding="utf-8")
    return text if title is None else text.split(f"\n## {title}\n")[1].split("\n## ")[0]


def _portable(output):
    """Without what depends on the build of a library, or on the last bit of a random input."""
    return re.sub(r"\+(cpu|cu\d+)|-[0-9a-f]{12}(?=\.npz)", "", output)


def _run(line, status, folder):
    words = shlex.split(line)
    words = [sys.executable, *(words[1:] if words[0] == "python" else ["-m", *words])]
    environment = {**os.environ, "PYTHONIOENCODING": "utf-8"}
    done = subprocess.run(words, cwd=folder, env=environment, capture_output=True, encoding="utf-8", timeout=300)
    assert done.returncode == status, f"{line}\n{done.stdout}{done.stderr}"
    return done.stdout


def follow(text, folder):
    """Gives the number of commands that were run, and the number of sample outputs that were matched."""
    outputs, samples = [], 0
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "sh":
            for line, status in re.findall(r"^(.*?) +# exit (\d)", block, re.MULTILINE):
                outputs.append(_run(line, int(status), folder))
        elif language == "text":
            assert _portable(block) in _portable(outputs[-1]), outputs[-1]
            samples += 1
        elif name := re.match(r"# (\S+\.\w+)\n", block):
            (folder / name[1]).write_text(block, encoding="utf-8")
    return len(outputs), samples
