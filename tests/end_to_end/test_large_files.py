"""Files that would cost far more than their size are refused, and those that only look like them are not."""

import json

import pytest
from shell import conformance

from conformance.catalog import tables
from conformance.errors import UsageError
from conformance.files import read_toml
from conformance.report import payload
from conformance.results import Finding, Result, Run

CASE = {"backend": "numpy", "mode": "eager", "op": "exp", "dtype": "float32", "check": "forward", "status": "fail"}
DOTS = "a." * 100


def written(folder, text):
    (folder / "file.toml").write_text(text)
    return folder / "file.toml"


@pytest.mark.parametrize("form", ["{} = 1", "[{}]", "[[{}]]", "t = {{ {} = 1 }}"])
@pytest.mark.parametrize("part", ["a", '"a,=" ', " '#'", r'"\""'])
def test_a_key_of_very_many_parts(tmp_path, form, part):
    text = 'first = """\n\'#"""\n' + form.format(".".join([part] * 3000))
    with pytest.raises(UsageError, match="line 3: a key may have 32 dotted parts"):
        read_toml(written(tmp_path, text))


@pytest.mark.parametrize(
    "value", [f'"\\"{DOTS}"', f"'{DOTS}'", f'"""\n"{DOTS}""""', f"'''\n''\n{DOTS}'''", f"1 # {DOTS}", [0.5] * 100]
)
def test_dots_elsewhere_are_no_parts(tmp_path, value):
    assert list(read_toml(written(tmp_path, f"{'b.' * 31}b = {value}"))) == ["b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("".join(f'[op{n}]\nformula = "x + {n}"\n' for n in range(250_000)), "5,000 ops"),
        ("".join(f'op{n}.formula = "x"\n' for n in range(5001)), "5,000 ops"),
        ('[f]\nformula = "x"\nspecial = [' + f'["x == 1", "{"1 + " * 30}x"],' * 10_000 + "]", "1,000,000 characters"),
    ],
    ids=["headings", "dotted", "rows"],
)
def test_a_table_with_too_much_to_verify(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        tables.load_catalog([written(tmp_path, text)])


def test_a_large_table_within_the_limits_opens(tmp_path):
    text = "".join(f'[op{n}]\nformula = "x + {n}.5"\nmeaning = "{"words " * 50}"\n' for n in range(tables.MAX_OPS))
    assert len(tables.load_catalog([written(tmp_path, text)]).own) == tables.MAX_OPS


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([CASE | {"findings": [{"kind": "accuracy", "severity": "wrong"}] * 250_000}], "250,000 results and findings"),
        ([CASE | {"backend": f"library{n}"} for n in range(201)], "200 backends and modes"),
    ],
)
def test_results_with_too_much_to_show(tmp_path, results, message):
    (tmp_path / "results.json").write_text(json.dumps({"format": 1, "results": results}))
    assert message in conformance(tmp_path, "report results.json", 2)


def test_thinning_the_curves_does_not_describe_the_findings_again(monkeypatch):
    described, card = [], payload.card
    monkeypatch.setattr(payload, "card", lambda *arguments: described.append(arguments) or card(*arguments))
    run = Run(results=[Result(**CASE, findings=[Finding(kind="accuracy", severity="wrong")])])
    _, details = payload.payload(run, max_bytes=0)
    assert len(described) == len(details) == 1
