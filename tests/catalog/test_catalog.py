"""Case tables: the shipped ones, and a user's own."""

import re
from pathlib import Path

import pytest
from shell import conformance, saved

from conformance import UsageError
from conformance.catalog.tables import load_catalog

CATALOG = load_catalog()
DOCS = Path(__file__).parents[2] / "docs"


def test_every_shipped_entry_is_valid():
    for op in CATALOG.ops.values():
        op.verify()
    aliases = [alias for op in CATALOG.ops.values() for alias in op.aliases]
    assert len({*aliases, *CATALOG.ops}) == len(aliases) + len(CATALOG.ops)


def test_the_page_of_ops_is_current(tmp_path):
    assert conformance(tmp_path, "list --markdown") == (DOCS / "reference/ops.md").read_text()


def test_the_page_on_adding_an_op_works_as_written(tmp_path):
    page = (DOCS / "contributing/adding-an-op.md").read_text()
    (tmp_path / "my_ops.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.S)[1])
    conformance(tmp_path, re.search(r"^conformance (run .*)", page, re.M)[1])
    (result,) = [result for result in saved(tmp_path)["results"] if result["points"]]
    assert (result["op"], result["status"]) == ("exprel", "pass")
    assert result["op"] not in CATALOG.spellings


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ('formula = "expp(x)"', "did you mean exp"),
        ('formula = "x +"', "cannot read the formula"),
        ("formula = \"__import__('os').getcwd()\"", "is not allowed in a formula"),
        ('formula = "x ^ 2"', r"a power is written \*\*"),
        ('formula = "x * 1e999999999"', "decimal exponent"),
        (f'formula = "{"-" * 500}x"', "may nest"),
        ('formulla = "x"', "did you mean formula"),
        ('formula = "x"\ndomain = "x + 1"', "not a condition"),
        ('formula = "x"\nspecial = [["0"]]', "should have a pattern for x"),
        ('formula = "x"\ndtypes = "flot32"', "did you mean float32"),
        ('formula = "k0(x)"\ndtypes = "complex"', "cannot be used on complex"),
    ],
)
def test_a_bad_entry_is_refused_with_its_place(tmp_path, entry, message):
    (tmp_path / "own.toml").write_text(f"[own]\n{entry}\n")
    with pytest.raises(UsageError, match=rf"own.toml: \[own\].*{message}"):
        load_catalog([tmp_path / "own.toml"])
