"""The examples of the README and of the pages for newcomers run as they stand, and print what is shown."""

import re

import pytest
from pages import ROOT, follow, section

from conformance.backends import registry

slow = pytest.mark.slow
# A page, a section of it, and its numbers of commands and of sample outputs.
EXAMPLES = [
    pytest.param("README.md", None, 4, 1),
    pytest.param("docs/guides/libraries.md", None, 1, 1),
    pytest.param("docs/guides/baselines.md", "Record one", 4, 0),
    pytest.param("docs/reference/python.md", "Ops of the catalogue", 1, 0),
    pytest.param("docs/guides/models.md", None, 3, 2),
    pytest.param("docs/concepts/compare-calls.md", None, 3, 1),
    pytest.param("docs/guides/failures.md", None, 7, 1, marks=slow),
    pytest.param("docs/guides/moving-a-test-suite.md", None, 4, 1, marks=slow),
    pytest.param("docs/concepts/why-not-allclose.md", None, 4, 2, marks=slow),
    pytest.param("docs/guides/sweep.md", None, 1, 1, marks=slow),
]


@pytest.mark.parametrize(("page", "title", "commands", "samples"), EXAMPLES)
def test_the_examples_end_and_print_as_the_page_says(tmp_path, page, title, commands, samples):
    text = section(page, title)
    if re.search("import torch|--backend torch", text) and not registry.installed("torch"):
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
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("reports/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in _anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def test_the_readme_links_to_every_page():
    pages = [page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/**/*.md")]
    assert [page for page in pages if f"]({page}" not in section("README.md")] == []


def test_every_page_that_the_code_names_exists():
    files = [*ROOT.glob("conformance/**/*.py"), *ROOT.glob("cases/**/*.toml")]
    named = {page for file in files for page in re.findall(r"docs/[\w/-]+\.md", file.read_text(encoding="utf-8"))}
    assert named and [page for page in named if not (ROOT / page).exists()] == []
