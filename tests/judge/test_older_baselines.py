"""A baseline of an earlier revision gates as one of another CPU does, in the cases that it tried."""

import numpy as np
import pytest

import conformance
from conformance.files import shipped
from conformance.judge.baselines.file import load_baseline, write_baseline
from conformance.judge.baselines.gate import Gate
from conformance.results import REVISION, Environment, Finding, Result

JUDGED = '[judged.numpy.eager]\n"sum" = { forward = "float32" }\n"clip call=scalars" = { forward = "float32" }'


def status(tmp_path, revision, op, check="forward", params=None, dtype="float32", excess=1e5, strict=False):
    recorded = f'[recorded.numpy]\nrevision = {revision}\nchecks = ["forward", "grad"]'
    text = f"format = 1\n{recorded}" if revision == 1 else f"format = 2\n{recorded}\n{JUDGED}"
    (path := tmp_path / "known.toml").write_text(text)
    region = "ordinary, short"
    finding = Finding(kind="accuracy", severity="inaccurate", region=region, cells={region: (10 * excess, excess)})
    names = {"backend": "numpy", "mode": "eager", "dtype": dtype, "op": op, "check": check, "params": params or {}}
    result = Result(**names, status="fail", points=1, findings=[finding])
    Gate(path, strict=strict).apply(result, Environment(), 0, "default")
    return result.status


@pytest.mark.parametrize(
    "case",
    [
        {"op": "layer_norm"},
        {"op": "sum", "check": "grad2"},
        {"op": "sum", "dtype": "float16"},
        {"op": "clip", "params": {"call": "bounds"}},
    ],
)
def test_a_case_that_it_did_not_try_is_unreviewed_until_it_is_recorded(tmp_path, case):
    assert status(tmp_path, REVISION - 1, **case) == "unreviewed"
    assert status(tmp_path, REVISION - 1, **case, strict=True) == status(tmp_path, REVISION, **case) == "fail"


@pytest.mark.parametrize("case", [{"op": "sum"}, {"op": "clip", "params": {"call": "scalars"}}])
def test_a_case_that_it_tried_fails_beyond_the_slack_of_another_cpu(tmp_path, case):
    assert [status(tmp_path, REVISION - 1, **case, excess=excess) for excess in (3.9, 4.1)] == ["known", "fail"]
    assert status(tmp_path, REVISION, **case, excess=1.1) == "fail"


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ({"op": "exp"}, "fail"),
        ({"op": "an_op_of_the_users", "check": "grad"}, "fail"),
        ({"op": "astype", "params": {"dtype": "float16"}}, "fail"),
        ({"op": "exp", "check": "jvp2"}, "unreviewed"),
        ({"op": "layer_norm"}, "unreviewed"),
        ({"op": "pow", "params": {"call": "scalar"}}, "unreviewed"),
    ],
)
def test_format_1_tried_the_plain_calls_of_its_ops_in_the_checks_that_it_names(tmp_path, case, expected):
    assert status(tmp_path, 1, **case) == expected


@pytest.mark.parametrize("base", ["numpy.toml", "numpy-of-a-mode.toml"])
def test_a_file_that_extended_a_shipped_baseline_builds_on_the_known_faults(tmp_path, base):
    judged = '[judged.numpy.eager]\n"i0" = { forward = "float16 float32" }'
    text = f"format = 2\nextends = '{shipped('known') / base}'\n[recorded.numpy]\nrevision = 3\n{judged}"
    (tmp_path / "known.toml").write_text(text)
    write_baseline(load_baseline(tmp_path / "known.toml"), tmp_path / "known.toml")
    for dtype, expected in (("float16", "known"), ("float32", "fail")):
        finding = Finding(kind="nonfinite", severity="wrong", remoteness=0.8)
        names = {"backend": "numpy", "mode": "eager", "op": "i0", "dtype": dtype, "check": "forward"}
        result = Result(**names, status="fail", points=1, findings=[finding])
        Gate(tmp_path / "known.toml").apply(result, Environment(), 0, "default")
        assert result.status == expected


@pytest.mark.parametrize(("revision", "expected"), [(3, "unreviewed"), (REVISION, "fail")])
def test_a_fault_that_only_a_newer_kind_of_call_shows_is_unreviewed(tmp_path, revision, expected):
    def kernel(x):
        return x / np.abs(x).max() * np.abs(x).max()  # NaN if all are zero

    x = np.linspace(1, 2, 50, dtype=np.float32)
    judged = '[judged.numpy.eager]\n"positive" = { forward = "float32" }'
    (path := tmp_path / "known.toml").write_text(f"format = 2\n[recorded.numpy]\nrevision = {revision}\n{judged}")
    (result,) = conformance.compare(kernel, np.positive, (x,), baseline=path)
    assert (result.status, result.findings[0].region) == (expected, "every array zero")
