"""The recipe of docs/guides/triton.md, as it stands there. `nox -s liger` runs this file."""

from importlib.util import find_spec

import pytest
from pages import follow, section


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("triton"), reason="needs Triton, which `nox -s liger` installs")
def test_the_recipe_passes_the_kernel_and_fails_the_one_that_ignores_strides(tmp_path):
    assert follow(section("docs/guides/triton.md"), tmp_path) == (3, 1)
