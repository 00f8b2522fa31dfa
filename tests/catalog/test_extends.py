"""An entry that changes some keys of another op."""

import pytest
from msgspec.structs import replace

from conformance import UsageError
from conformance.catalog.tables import load_catalog

SHIPPED = load_catalog().ops


@pytest.fixture
def load(tmp_path):
    def loaded(text):
        (tmp_path / "ops.toml").write_text(text)
        return load_catalog([tmp_path / "ops.toml"])

    return loaded


def test_one_key_changes_and_the_rest_stay(load):
    catalog = load('[gelu]\nextends = "gelu"\naccuracy = "special"')
    assert catalog.ops["gelu"] == replace(SHIPPED["gelu"], accuracy="special") != SHIPPED["gelu"]
    assert catalog.own == ("gelu",)


def test_every_shipped_op_can_be_extended_without_loss(load):
    catalog = load("".join(f'[{name}]\nextends = "{name}"\n' for name in SHIPPED))
    assert repr(catalog.ops) == repr(SHIPPED)  # NaN equals no NaN


def test_an_entry_without_the_key_still_replaces_the_whole_op(load):
    assert SHIPPED["gelu"].special
    assert not load('[gelu]\nformula = "x * ndtr(x)"').ops["gelu"].special


def test_a_new_name_leaves_the_base_its_aliases(load):
    catalog = load('[clipped]\nextends = "hardtanh"\n[narrowed]\nextends = "squeeze"')
    assert catalog.ops["clipped"].formula == SHIPPED["hardtanh"].formula
    assert catalog.find("hard_tanh") == SHIPPED["hardtanh"]
    assert catalog.ops["narrowed"].function == SHIPPED["squeeze"].function


def test_a_new_formula_drops_the_words_for_the_old_one(load):
    assert load('[gelu_tanh]\nextends = "gelu_tanh"\nformula = "x"').ops["gelu_tanh"].description == "x"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[gelu]\ndtypes = "float32"', 'missing required field `formula`.*add extends = "gelu"'),
        ('[squeeze]\ngradient = "none"', 'add extends = "squeeze"'),
        ('[mine]\ndtypes = "float32"', "missing required field `formula`$"),
        ('[mine]\nextends = "gelo"', "did you mean gelu"),
        ('[mine]\nextends = "mine"', "unknown op in extends"),
        ('[mine]\nextends = ["gelu"]', "the name of one op"),
        ('[gelu]\nextends = "gelu"\nfamily = "cast"', "of the family elementwise"),
        ('[gelu]\nextends = "gelu"\ndtyps = "real"', r"did you mean dtypes[^.]*$"),
    ],
)
def test_a_bad_entry_is_explained(load, text, message):
    with pytest.raises(UsageError, match=message):
        load(text)
