"""The command line, as a user runs it."""

import json
import subprocess
import sys

COMMAND = [sys.executable, "-m", "conformance"]


def conformance(folder, line, status=0):
    """The output of one command, which must end with `status` and no traceback."""
    done = subprocess.run([*COMMAND, *line.split()], cwd=folder, capture_output=True, text=True, timeout=300)
    output = done.stdout + done.stderr
    assert "Traceback" not in output
    assert done.returncode == status, output
    return output


def saved(folder, out="reports/latest"):
    def refuse(constant):
        raise AssertionError(f"{constant} is not strict JSON")

    return json.loads((folder / out / "results.json").read_text(), parse_constant=refuse)
