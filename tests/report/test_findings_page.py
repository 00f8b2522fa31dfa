"""The scripts of reports/findings.md still print what the page says."""

import importlib.util
import json
import math
import os
import platform
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).resolve().parents[2] / "reports" / "findings.md").read_text(encoding="utf-8")
# The module that each heading gives the version of.
OPS = {
    "PyTorch": "torch",
    "JAX": "jax",
    "TensorFlow": "tensorflow",
    "MLX": "mlx.core",
    "ONNX Runtime": "onnxruntime",
    "NumPy": "numpy",
    "SciPy": "scipy",
}
TRITON_KERNELS = {"Liger Kernel": "liger_kernel", "flash-linear-attention": "fla", "torchao": "torchao"}
FUSED_KERNELS = TRITON_KERNELS | {"Fused optimisers in PyTorch": "torch", "Pallas in JAX": "jax"}
MODULES = OPS | FUSED_KERNELS
FINDING = re.compile(r"^### (\d+)\. .*?^```python\n(.*?)^```\n\n```text\n(.*?)^```\n\nUpstream report: ", re.M | re.S)
# One process for each library, since the import takes longer than the scripts do.
RUNNER = """
import contextlib, importlib.metadata, io, json, resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # one script crashes a child process
module, version, scripts = json.load(sys.stdin)
try:
    installed = getattr(importlib.import_module(module), "__version__", None) or importlib.metadata.version(module)
except ModuleNotFoundError:
    installed = None
outputs = []
for script in scripts if installed == version else []:
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(script, {})
    outputs.append(output.getvalue())
print(json.dumps([installed, outputs]))
"""


def libraries():
    """For each library's name, its version and each finding's number, script and output."""
    found = {}
    for section in PAGE.split("\n## ")[1:]:
        name, version = section.partition("\n")[0].rsplit(" ", 1)
        found[name] = version, FINDING.findall(section)
    return found


def environment(name):
    words = shlex.split(re.search(r"```sh\n(.*?)```", PAGE, re.S)[1])
    if name in TRITON_KERNELS:
        words.append("TRITON_INTERPRET=1")
    return os.environ | dict(word.split("=", 1) for word in words if word != "export")


def got_and_want(output):
    return re.fullmatch(r"got  (.+)\nwant (.+)\n", output).groups()


def is_the_same_fault(got, shown, want):
    """A wrong value's last digits depend on the CPU, so it may move by a tenth of its error."""
    try:
        error = abs(float(shown) - float(want))
    except ValueError:
        error = math.nan
    if not math.isfinite(error):
        return got == shown != want
    return abs(float(got) - float(shown)) < error / 10


def test_the_page_has_thirty_eight_findings_and_some_in_every_library():
    assert list(libraries()) == list(MODULES)
    assert [int(number) for _, findings in libraries().values() for number, _, _ in findings] == list(range(1, 39))
    assert all(findings for _, findings in libraries().values())


@pytest.mark.parametrize("name", OPS)
def test_each_script_of_the_ops_still_prints_its_wrong_value(name):
    check_scripts(name)


@pytest.mark.parametrize("name", FUSED_KERNELS)
def test_each_script_of_the_fused_kernels_still_prints_its_wrong_value(name):
    if name in TRITON_KERNELS and not importlib.util.find_spec("triton"):
        pytest.skip("Triton is not installed")
    check_scripts(name)


def check_scripts(name):
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("the page is of x86-64 Linux")
    version, findings = libraries()[name]
    request = json.dumps([MODULES[name], version, [script for _, script, _ in findings]])
    command = [sys.executable, "-c", RUNNER]
    run = subprocess.run(command, input=request, env=environment(name), capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr
    installed, outputs = json.loads(run.stdout)
    if installed != version:
        pytest.skip(f"the page is of {name} {version}, and the installed version is {installed}")
    for (number, _, shown_output), output in zip(findings, outputs, strict=True):
        got, want = got_and_want(output)
        shown_got, shown_want = got_and_want(shown_output)
        assert want == shown_want, f"finding {number}"
        assert is_the_same_fault(got, shown_got, want), f"finding {number}: got {got}, and the page has {shown_got}"
