"""The examples of the README and of the pages for newcomers run as they stand, and print what is shown."""

import re

import pytest
from pages import ROOT, follow, section

from conformance.backends import registry

slow = pytest.mark.slow
# A page, a section of it, and its numbers of commands and of sample outputs.
EXAMPLES = [
    pytest.param("README.md", "Does my kernel match my reference?", 5, 1),
    pytest.param("README.md", "Is my function stable?", 1, 1),
    pytest.param("README.md", "Is this library right?", 1, 1),
    pytest.param("docs/guides/baselines.md", "Record one", 4, 0),
    pytest.param("docs/reference/commands.md", "Python", 1, 0),
    pytest.param("docs/guides/models.md", None, 3, 2),
    pytest.param("docs/concepts/compare-calls.md", None, 3, 1),
    pytest.param("docs/guides/failures.md", None, 7, 1, marks=slow),
    pytest.param("docs/guides/moving-a-test-suite.md", None, 4, 1, marks=slow),
    pytest.param("docs/concepts/why-not-allclose.md", None, 3, 2, marks=slow),
    pytest.param("docs/guides/sweep.md", None, 1, 1, marks=slow),
]


@pytest.mark.parametrize(("page", "title", "commands", "samples"), EXAMPLES)
def test_the_examples_end_and_print_as_the_page_says(tmp_path, page, title, commands, samples):
    text = section(page, title)
    if "torch" in text and not registry.installed("torch"):
        pytest.skip("needs PyTorch")
    assert follow(text, tmp_path) == (commands, samples)


def test_the_readme_counts_the_ops_of_the_catalogue():
    rows = section("docs/reference/ops.md").splitlines()[2:]
    assert re.search(r"The catalogue has (\d+) ops", section("README.md"))[1] == str(len(rows))


def _anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)
    titles = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_within_the_project_leads_somewhere():
    broken = []
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in _anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken
