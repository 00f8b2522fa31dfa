"""What was asked for and not judged is no pass, and a baseline notices what it used to judge."""

import re

import pytest
from array_runs import needs
from shell import conformance, saved

SQRT = "import numpy as np\ndef sqrt(x): return np.sqrt(x)\n"
LOG1P = "def log1p(x): return np.log1p(x.astype(float)).astype(x.dtype)\n"
RUN = "run --impl k.py --dtype float32 --check forward --jobs 1"
GATED = f"{RUN} --baseline known.toml"
RECORD = "baseline reports/latest/results.json --out known.toml"
DIFF = "diff old/results.json reports/latest/results.json"


_RECORDINGS = {}


def recorded(folder, source, status=0):
    """Several tests start from the same baseline, which is recorded once."""
    (folder / "k.py").write_text(source)
    if source not in _RECORDINGS:
        conformance(folder, f"{RUN} --out old", status)
        conformance(folder, "baseline old/results.json --out known.toml")
        _RECORDINGS[source] = {name: (folder / name).read_bytes() for name in ("old/results.json", "known.toml")}
    (folder / "old").mkdir(exist_ok=True)
    for name, content in _RECORDINGS[source].items():
        (folder / name).write_bytes(content)


def first_line(output):
    return output.splitlines()[0]


@pytest.mark.parametrize(("ops", "cause"), [("sqrt,log1p", "log1p"), ("sqrt,bitwise_and", "bitwise_and")])
def test_an_op_that_was_named_must_be_judged(tmp_path, ops, cause):
    (tmp_path / "k.py").write_text(SQRT)
    assert re.search(
        f"{cause} was named, and .* judged nowhere", first_line(conformance(tmp_path, f"{RUN} --op {ops}", 2))
    )


@pytest.mark.parametrize(
    "changed",
    [
        LOG1P.replace("def log1p", "def fast_log1p"),
        "def log1p(x): raise NotImplementedError('later')\n",
        LOG1P.replace(": return", ":\n    if x.size == 3: raise NotImplementedError('short')\n    return"),
    ],
    ids=["renamed", "refuses", "refuses a layout"],
)
def test_a_gate_fails_when_a_kernel_is_no_longer_judged(tmp_path, changed):
    recorded(tmp_path, SQRT + LOG1P)
    (tmp_path / "k.py").write_text(SQRT + changed)
    assert "FAIL log1p forward float32" in conformance(tmp_path, GATED, 1)
    assert 'failures="1"' in (tmp_path / "reports/latest/junit.xml").read_text()
    conformance(tmp_path, DIFF, 1)
    conformance(tmp_path, RECORD)
    conformance(tmp_path, GATED)


@pytest.mark.slow
def test_a_gate_expects_only_the_kernels_that_were_selected_and_of_this_module(tmp_path):
    recorded(tmp_path, SQRT)
    (tmp_path / "other").mkdir()
    (tmp_path / "other/k.py").write_text("import numpy as np\n" + LOG1P)
    conformance(tmp_path, RUN.replace("k.py", "other/k.py"))
    conformance(tmp_path, RECORD)
    conformance(tmp_path, GATED)
    conformance(tmp_path, GATED.replace("k.py", "other/k.py"))
    conformance(tmp_path, GATED.replace("float32", "float64"))
    (tmp_path / "k.py").write_text(SQRT.replace("def sqrt", "def fast_sqrt") + "negative = np.negative\n")
    assert "FAIL sqrt" in conformance(tmp_path, GATED.replace("k.py", "k"), 1)


@pytest.mark.slow
@needs("torch")
@pytest.mark.parametrize(("checks", "status"), [("--check forward,grad", 1), ("--check jvp", 1), ("", 0)])
def test_a_detached_kernel_fails_a_derivative_that_was_named(tmp_path, checks, status):
    (tmp_path / "k.py").write_text("import torch\ndef exp(x): return torch.exp(x.detach())\n")
    output = conformance(tmp_path, f"run --impl k.py --backend torch --dtype float32 --jobs 1 {checks}", status)
    assert ("FAIL exp" in output) == bool(status)


@pytest.mark.parametrize("options", ["--check forward,grad --dtype float32", "--check forward --dtype float32,float64"])
def test_strict_fails_whatever_was_named_and_not_judged(tmp_path, options):
    source = SQRT.replace(": return", ":\n    if x.dtype == float: raise NotImplementedError\n    return")
    (tmp_path / "k.py").write_text(source)
    conformance(tmp_path, f"run --impl k.py --jobs 1 {options}")
    assert "--strict is on" in conformance(tmp_path, f"run --impl k.py --jobs 1 {options} --strict", 1)


def test_the_first_line_says_how_little_was_judged(tmp_path):
    (tmp_path / "k.py").write_text(
        "from scipy import special\ndef softmax(x, axis):\n"
        "    if x.size > 2000: raise NotImplementedError('only short rows')\n"
        "    return special.softmax(x.astype(float), axis).astype(x.dtype)\n"
    )
    line = first_line(conformance(tmp_path, RUN))
    assert re.search(r"only [\d,]+ of [\d,]{10} values were judged \(refused: .*only short rows", line)
    (result,) = saved(tmp_path)["results"]
    assert sum(result["not_judged_why"].values()) == result["not_judged"]


LOG = """import numpy as np
def log(x):
    if ({raises}).any(): raise {error}("no")
    return (np.log(x.astype(float)) * {factor}).astype(x.dtype)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"error": "NameError", "raises": "x == x"}, "which has only ValueError"),
        ({"error": "NameError"}, "which has only ValueError"),
        ({"raises": "x < 1"}, "in a region that the baseline does not list"),
        ({"raises": "(x < 0) | (x.ndim == 0)"}, "needs  an array with no axis"),
        ({"factor": 1.001}, "FAIL log forward"),
    ],
)
def test_a_known_exception_hides_nothing_else(tmp_path, change, said):
    known = {"raises": "x < 0", "error": "ValueError", "factor": 1}
    recorded(tmp_path, LOG.format(**known), 1)
    (result,) = saved(tmp_path, "old")["results"]
    assert result["points"] > 5000
    assert [finding["region"] for finding in result["findings"]] == ["-inf <= x <= -0"]
    (tmp_path / "k.py").write_text(LOG.format(**known | change))
    assert said in conformance(tmp_path, GATED, 1)
    conformance(tmp_path, DIFF, 1)


@pytest.mark.parametrize(
    ("known", "change"),
    [
        ("x == 1", {"factor": "np.where((x > 1) & (x < 1024), 7, 1)"}),
        ("x == 1", {"raises": "(x >= 1) & (x < 1024)"}),
        ("np.bool_(x.size > 4096)", {"factor": 7}),
    ],
    ids=["wrong values in its cell", "more of its cell", "wrong values in shorter arrays"],
)
@pytest.mark.slow
def test_a_known_exception_hides_nothing_beside_it(tmp_path, known, change):
    kernel = {"raises": known, "error": "ValueError", "factor": 1}
    recorded(tmp_path, LOG.format(**kernel), 1)
    conformance(tmp_path, f"{GATED} --seed 3 --quick")
    (tmp_path / "k.py").write_text(LOG.format(**kernel | change))
    conformance(tmp_path, GATED, 1)
    conformance(tmp_path, DIFF, 1)


@pytest.mark.slow
def test_wrong_values_are_no_better_than_an_exception(tmp_path):
    recorded(tmp_path, LOG.format(raises="np.True_", error="ValueError", factor=1), 1)
    (tmp_path / "k.py").write_text(LOG.format(raises="np.False_", error="ValueError", factor=7))
    conformance(tmp_path, RUN, 1)
    conformance(tmp_path, DIFF, 1)


@pytest.mark.slow
def test_a_known_exception_is_known_under_another_seed(tmp_path):
    recorded(tmp_path, LOG.format(raises="x < 0", error="ValueError", factor=1), 1)
    conformance(tmp_path, f"{GATED} --seed 3")


@pytest.mark.parametrize(
    "source",
    [
        "def sqrt(x): return np.sqrt(x.astype(float)) * {}",
        "def sum(x, axis=None, keepdims=False):\n    if x.shape == (16, 5): raise ValueError\n"
        "    return np.asarray(x.astype(float).sum(axis, keepdims=keepdims) * {}).astype(x.dtype)",
    ],
    ids=["a wide dtype", "an exception at the first shape"],
)
@pytest.mark.slow
def test_a_known_fault_of_a_call_hides_no_wrong_value(tmp_path, source):
    recorded(tmp_path, "import numpy as np\n" + source.format(1), 1)
    (tmp_path / "k.py").write_text("import numpy as np\n" + source.format(1.01))
    assert "\n  got " in conformance(tmp_path, GATED, 1)


SILU = """import numpy as np
def silu(x):
    wide = x.astype(float)
    y = np.where((wide < -88.7) & (wide > -np.inf), -0.0, np.nan_to_num(wide / (1 + np.exp(-wide)), posinf=np.inf))
    return np.where(x != x, x, np.where(x <= -1, y * {}, y)).astype(x.dtype)
"""


@pytest.mark.slow
def test_a_rare_huge_error_does_not_hide_a_common_small_one(tmp_path):
    recorded(tmp_path, SILU.format(1), 1)
    for options in ("--seed 5", "--quick"):
        conformance(tmp_path, f"{GATED} {options}")
    (tmp_path / "k.py").write_text(SILU.format(1.0009))
    for options in ("--seed 5", ""):
        assert "of a region's points" in conformance(tmp_path, f"{GATED} {options}", 1)
    assert "of a region's points" in conformance(tmp_path, DIFF, 1)


@pytest.mark.slow
def test_nor_does_it_hide_one_in_another_layout(tmp_path):
    recorded(tmp_path, SILU.format(1), 1)
    (tmp_path / "k.py").write_text(SILU.format("(1 if x.flags.c_contiguous else 1.0009)"))
    assert "of a region's points" in conformance(tmp_path, GATED, 1)
    conformance(tmp_path, DIFF, 1)
    # Nor does that one, once it is known, give the usual layout any room.
    conformance(tmp_path, RECORD)
    (tmp_path / "k.py").write_text(SILU.format(1.0009))
    assert "of a region's points" in conformance(tmp_path, GATED, 1)


@pytest.mark.slow
def test_a_reason_and_a_url_survive_rewriting_and_show(tmp_path):
    recorded(tmp_path, SILU.format(1), 1)
    known, note = tmp_path / "known.toml", 'reason = "exp overflows \\"first\\"", url = "https://example.com/7"'
    known.write_text(known.read_text().replace('{ kind = "accuracy",', f'{{ {note}, kind = "accuracy",'))
    assert '[exp overflows "first" https://example.com/7]' in conformance(tmp_path, GATED)
    assert "example.com/7" in (tmp_path / "reports/latest/junit.xml").read_text()
    (tmp_path / "k.py").write_text(SILU.format(1.0009))
    conformance(tmp_path, GATED, 1)
    conformance(tmp_path, RECORD)
    assert note in known.read_text()


@pytest.mark.parametrize("domain", ["", 'domain = "x * x < 0"'])
def test_a_formula_that_is_undefined_everywhere_is_no_pass(tmp_path, domain):
    (tmp_path / "t.toml").write_text(f'[nowhere]\nformula = "log(-1 - x*x)"\n{domain}')
    (tmp_path / "k.py").write_text("import numpy as np\ndef nowhere(x): return np.log(-1 - x*x)")
    assert "has no finite value" in conformance(tmp_path, f"{RUN} --cases t.toml", 2)
