"""Users' own array formulas: the documented example, and the errors for a wrong entry."""

import re
from pathlib import Path

import pytest
from shell import conformance, saved

from conformance.catalog.tables import load_catalog
from conformance.errors import UsageError
from conformance.program.arrays.functions import FUNCTIONS

PAGE = (Path(__file__).parents[2] / "docs/contributing/adding-an-op.md").read_text()
ENTRY = """
[mine]
family = "array"
formula = '''{formula}'''
arguments.x = {{ shape = "{shape}", fills = ["{fill}"] }}
calls.short = "{call}"
"""


def test_the_documented_entry_checks_numpys_function_and_catches_a_wrong_one(tmp_path):
    (table,) = (block for block in re.findall(r"```toml\n(.*?)```", PAGE, re.S) if "[trapezoid]" in block)
    (tmp_path / "my_ops.toml").write_text(table)
    (command,) = re.findall(r"conformance (run --cases my_ops.toml --backend numpy.*)", PAGE)
    conformance(tmp_path, command)
    assert [(result["op"], result["status"]) for result in saved(tmp_path)["results"] if result["points"]] == [
        ("trapezoid", "pass")
    ]
    (tmp_path / "mine.py").write_text("def trapezoid(y, dx):\n    return y[:, 1:].sum(-1) * y.dtype.type(dx)\n")
    assert "wrong" in conformance(tmp_path, f"{command} --impl mine.py", 1)


def test_the_page_names_every_function():
    page = (Path(__file__).parents[2] / "docs/reference/op-tables.md").read_text()
    assert [name for name in FUNCTIONS if not re.search(rf"[` ]{name}[`( ]", page)] == []


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"formula": "summ(x)"}, "unknown function 'summ'; did you mean sum"),
        ({"formula": "x * weight"}, "unknown name 'weight'"),
        ({"formula": "y = x"}, "the last line must give the result"),
        ({"formula": "import os\nx"}, "'import os' is not a step"),
        ({"formula": "x.sum()"}, "is not allowed in a formula"),
        ({"formula": "x @ x"}, "are not those of matrices that fit"),
        ({"formula": "x + x[:, :2]"}, "cannot compute 'x + x[:, :2]'"),
        ({"formula": "sum(x, 2)"}, "axis 2 is out of bounds"),
        ({"formula": "x[x > 0]"}, "use take or take_along"),
        ({"formula": "x, x"}, "must give 1 array"),
        ({"formula": "rows"}, "must give 1 array"),
        ({"formula": "x * 9 ** 9 ** 9"}, "may go up to 2,048"),
        ({"formula": "x + arange(10 ** 10)"}, "has over 33,554,432 elements"),
        ({"formula": "x * 10 ** 1e9"}, "may go up to 2,048"),
        ({"formula": "x * len('a' * 2048 * 2048)"}, "is longer than 2,048"),
        ({"formula": "repeat(x, 10 ** 9, 0)"}, "has over 33,554,432 elements"),
        ({"formula": "repeat(x, 2)"}, "repeat takes (x, times, axis)"),
        ({"formula": "det(x)"}, "is not that of square matrices"),
        ({"formula": "concatenate([x, x[:, :2]])"}, "do not fit"),
        ({"call": "rows=3, n=4, lnog=True"}, "nothing reads: 'lnog'; did you mean long"),
        ({"shape": "rows, n, m"}, "arguments: x: shape: unknown name 'm'"),
        ({"shape": "rows, -n"}, "is not a list of whole numbers"),
        ({"fill": "unifrom"}, "did you mean uniform"),
        ({"call": "rows 3"}, "calls: short: cannot read"),
        ({"call": "rows=10**6, n=10**6"}, "an argument has over"),
        ({"call": "rows=3, n=4, fills=['huge']"}, "fill, which no argument has: 'huge'"),
    ],
)
def test_a_wrong_entry_is_refused_with_its_cause(tmp_path, change, words):
    usual = {"formula": "sum(x, -1)", "shape": "rows, n", "fill": "uniform", "call": "rows=3, n=4"}
    (path := tmp_path / "ops.toml").write_text(ENTRY.format(**usual | change))
    with pytest.raises(UsageError, match=rf"ops.toml: \[mine\].*{re.escape(words)}"):
        load_catalog([path])


def test_a_users_alias_keeps_its_meaning_beside_a_newer_op(tmp_path):
    (path := tmp_path / "ops.toml").write_text('[mine]\nformula = "x"\naliases = ["rms_norm", "exp"]\n')
    assert [load_catalog([path]).find(name).name for name in ("rms_norm", "exp")] == ["mine", "exp"]


def test_a_module_s_function_with_the_name_of_a_new_op_is_checked_only_if_named(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from numpy import floor\n\n\ndef sort(x, axis):\n    return x\n\n\ndef abs(x):\n    return x.__abs__()\n"
    )
    output = conformance(tmp_path, "run --impl mine.py --dtype int8 --check forward,jvp2")
    assert "Not checked, since they may be helpers: sort." in output
    assert "The check jvp2 does not apply to abs" in output
    conformance(tmp_path, "run --impl mine.py --dtype int8 --op sort", 1)
