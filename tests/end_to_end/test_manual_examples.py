"""The examples of the README and of the pages for newcomers run as they stand, and print what is shown."""

import re

import pytest
from pages import follow, section

from conformance.backends import registry

slow = pytest.mark.slow
# A page, a section of it, and its numbers of commands and of sample outputs.
EXAMPLES = [
    pytest.param("README.md", "Does my kernel match my reference?", 5, 1, marks=slow),
    pytest.param("README.md", "Is my function stable?", 1, 1, marks=slow),
    pytest.param("README.md", "Is this library right?", 1, 1),
]


@pytest.mark.parametrize(("page", "title", "commands", "samples"), EXAMPLES)
def test_the_examples_end_and_print_as_the_page_says(tmp_path, page, title, commands, samples):
    text = section(page, title)
    if "torch" in text and not registry.installed("torch"):
        pytest.skip("needs PyTorch")
    assert follow(text, tmp_path) == (commands, samples)


def test_the_readme_counts_the_ops_of_the_catalogue():
    rows = section("docs/ops.md").splitlines()[2:]
    assert re.search(r"The catalogue has (\d+) ops", section("README.md"))[1] == str(len(rows))
