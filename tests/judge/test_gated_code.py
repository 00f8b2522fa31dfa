"""A baseline of the user's code passes only a run in which that code was judged."""

import pytest
from in_process import conformance

RUN = "run --backend numpy --check forward --jobs 1 --quick"
RECORD = "baseline reports/latest/results.json --out known.toml"


def recorded(folder, source, options, status=1):
    (folder / "k.py").write_text(f"import time\nimport numpy as np\n{source}\n")
    conformance(folder, f"{RUN} --impl k.py {options}", status)
    conformance(folder, RECORD)
    return f"{RUN} --impl k.py {options} --baseline known.toml"


def test_a_gate_from_which_impl_was_dropped_fails(tmp_path):
    gated = recorded(tmp_path, "def sqrt(x): return np.sqrt(x)", "--op sqrt --dtype float32", 0)
    dropped = gated.replace("--impl k.py", "")
    assert "give --impl" in conformance(tmp_path, dropped, 1)
    assert "give --impl" in conformance(tmp_path, dropped.replace("float32", "float64"), 1)


@pytest.mark.parametrize(
    ("body", "options"),
    [("time.sleep(60)", "--timeout 0.3"), ("return x[..., None]", "")],
    ids=["hangs", "wrong shape"],
)
def test_a_function_that_gives_no_value_is_never_known(tmp_path, body, options):
    source = f"def sqrt(x): {body}\ndef negative(x): return -x"
    gated = recorded(tmp_path, source, f"--dtype float32 {options}")
    assert "no call gave a value" in conformance(tmp_path, gated, 1)


def test_a_dtype_in_which_it_raises_can_be_known_beside_one_that_is_judged(tmp_path):
    source = "def negative(x): return np.negative(x, dtype='f4', casting='no')"
    gated = recorded(tmp_path, source, "--dtype float32,float64")
    conformance(tmp_path, gated)
    conformance(tmp_path, gated.replace("float32,", ""), 1)


def test_another_shape_does_not_excuse_a_worse_fault(tmp_path):
    source = "def sqrt(x): return np.sqrt(x) * np.float32({})"
    gated = recorded(tmp_path, source.format(1.00001), "--dtype float32") + " --shape 4,128"
    conformance(tmp_path, gated)
    (tmp_path / "k.py").write_text("import numpy as np\n" + source.format(2))
    conformance(tmp_path, gated, 1)


def test_a_sweep_that_ends_early_is_never_known(tmp_path):
    (tmp_path / "k.py").write_text("def negative(x):\n    assert (x < 1.2).all()\n    return -x\n")
    line = "sweep --impl k.py --dtype float32 --check forward --jobs 1 --range 1 1.25"
    conformance(tmp_path, line, 1)
    conformance(tmp_path, RECORD)
    assert "ended early" in conformance(tmp_path, f"{line} --baseline known.toml", 1)
