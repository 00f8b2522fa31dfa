"""The example of docs/guides/compare.md runs as it is written."""

import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs/guides/compare.md").read_text()


def test_the_output_passes_and_two_gradients_fail_as_the_page_says():
    (example,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    with pytest.raises(AssertionError, match=re.search("they look as if .*", PAGE)[0]) as failure:
        exec(example, {})
    assert re.findall(r"^  in +(.*)", str(failure.value), re.MULTILINE) == [
        "the gradient of weight",
        "the gradient of bias",
    ]
