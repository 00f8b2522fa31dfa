"""The examples of docs/guides/compare.md run as they are written."""

import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs/guides/compare.md").read_text()


def test_the_examples_run_and_the_gradient_fails_as_the_page_says(capsys):
    scope = {}
    for block in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        exec(block, scope)
    assert "grad {'wrt': 'bias'} fail" in capsys.readouterr().out
    with pytest.raises(AssertionError, match=re.search("they look as if .*", PAGE)[0]):
        scope["conformance"].assert_matches(scope["kernel"], scope["reference"], scope["example"])
