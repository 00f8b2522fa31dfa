"""The recipe of docs/triton.md, as it stands there. `nox -s liger` runs this file."""

import re
import shutil
from importlib.util import find_spec

import pytest
import torch
from pages import ROOT, follow, section
from shell import conformance


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("triton"), reason="needs Triton, which `nox -s liger` installs")
def test_the_recipe_passes_the_kernel_and_fails_the_one_that_ignores_strides(tmp_path):
    shutil.copy(ROOT / "tests/support/triton_interpreter.py", tmp_path)
    assert follow(section("docs/triton.md"), tmp_path) == (2, 1)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_the_recipe_on_a_gpu(tmp_path):
    page = section("docs/triton.md")
    for source, name in re.findall(r"```python\n(# (\S+)\n.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(source)
    (line,) = re.findall(r"^conformance (.* --device cuda)$", page, re.MULTILINE)
    conformance(tmp_path, line)
    assert "transposed in memory" in conformance(tmp_path, line.replace("swiglu.py", "swiglu.py:ignores_strides"), 1)
