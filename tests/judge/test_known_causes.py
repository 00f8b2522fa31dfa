"""The rule by which a library's known faults gate, and the command that writes them."""

import pytest
from msgspec.structs import replace
from shell import conformance

from conformance.errors import UsageError
from conformance.files import shipped
from conformance.judge.baselines.gate import Gate
from conformance.judge.known.causes import KnownCause, KnownFaults
from conformance.judge.known.file import read_causes, write_causes
from conformance.judge.known.record import extended, sightings_in
from conformance.judge.ordinary import EXTREME_LABELS
from conformance.report import ordinary
from conformance.results import (
    REVISION,
    ArrayWitness,
    BackendInfo,
    Environment,
    Finding,
    Mildest,
    Result,
    Run,
    write_run,
)

FILES = sorted(shipped("known").glob("*.toml"))
CAUSE = KnownCause(
    ops=("sin",), dtypes="float32", checks="forward", kind="accuracy", severity="wrong", inputs="ordinary",
    witness="eval sin 1", reason="a short polynomial",
)  # fmt: skip
EXTREME, INACCURATE = replace(CAUSE, inputs="extreme"), replace(CAUSE, severity="inaccurate")
LONG = replace(CAUSE, inputs="long")
TALL, SHORT = (ArrayWitness("tenths", [shape], 0, [0]) for shape in ([500_000, 2], [16, 5]))


def case(*, op="sin", dtype="float32", check="forward", mode="eager", params=None, **fields):
    rerun = f"conformance eval {op} 1 --dtype {dtype} --check {check} --backend numpy"
    usual = {"kind": "accuracy", "severity": "wrong", "plainly_wrong": True, "remoteness": 0.5, "rerun": rerun}
    names = {"op": op, "dtype": dtype, "check": check, "mode": mode, "params": params or {}}
    return Result(backend="numpy", **names, status="fail", points=1, findings=[Finding(**usual | fields)])


def standing(result, *causes, strict=False):
    KnownFaults(causes).review(result, result.findings[0], strict=strict)
    return result.findings[0].standing


def labelled(label, **fields):
    return case(remoteness=None, region=label, cells={label: (1e9, 1e8)}, **fields)


@pytest.mark.parametrize(
    ("result", "cause", "expected"),
    [
        (case(), CAUSE, "known"),
        (case(mode="jit"), CAUSE, "known"),
        (case(params={"call": "out"}), CAUSE, "known"),
        (case(remoteness=9.0), CAUSE, "known"),
        (case(severity="inaccurate"), CAUSE, "known"),
        (case(op="cos"), CAUSE, "new"),
        (case(dtype="float64"), CAUSE, "new"),
        (case(check="grad"), CAUSE, "new"),
        (case(kind="nonfinite"), CAUSE, "new"),
        (case(), replace(CAUSE, modes="jit"), "new"),
        (case(), replace(CAUSE, ops=("sin call=out",)), "new"),
        (case(params={"call": "out"}), replace(CAUSE, ops=("sin call=out",)), "known"),
        (case(), EXTREME, "new"),
        (case(), INACCURATE, "new"),
        (case(plainly_wrong=False), INACCURATE, "new"),
        (case(plainly_wrong=False, dtype="float16"), replace(INACCURATE, dtypes="float16"), "unreviewed"),
        (case(dtype="float16"), replace(INACCURATE, dtypes="float16"), "new"),
        (case(plainly_wrong=False), EXTREME, "new"),
        (case(remoteness=9.0), EXTREME, "known"),
        (case(remoteness=9.0), INACCURATE, "unreviewed"),
        (case(severity="inaccurate"), EXTREME, "unreviewed"),
        (case(mildest=Mildest(severity="inaccurate")), INACCURATE, "unreviewed"),
        (labelled("huge, rows"), EXTREME, "known"),
        (labelled("ordinary, rows"), EXTREME, "new"),
        (labelled("zeros, rows"), EXTREME, "new"),
        (labelled("ordinary, tall", array=TALL), CAUSE, "known"),
        (labelled("ordinary, tall", array=TALL), LONG, "known"),
        (labelled("ordinary, tall", array=TALL), EXTREME, "new"),
        (labelled("ordinary, short", array=SHORT), LONG, "new"),
        (labelled("huge, short", array=SHORT), LONG, "known"),
        (labelled("strided layout", kind="exception"), EXTREME, "new"),
        (labelled("x:10", kind="exception"), EXTREME, "new"),
        (labelled("x:11", kind="exception"), EXTREME, "unreviewed"),
    ],
)
def test_only_an_unlisted_wrong_finding_at_ordinary_inputs_fails(result, cause, expected):
    assert standing(result, cause) == expected
    assert standing(result, cause, strict=True) == expected.replace("unreviewed", "new")


def test_a_known_finding_shows_the_reason_of_its_own_kind_of_input():
    near, far = case(), case(remoteness=9.0)
    assert standing(near, CAUSE) == standing(far, CAUSE) == "known"
    assert (near.findings[0].reason, far.findings[0].reason) == ("a short polynomial", "")


@pytest.mark.parametrize("label", EXTREME_LABELS[:-1])
def test_the_report_and_the_gate_agree_on_extreme_labels(label):
    result = labelled(label)
    assert ordinary.needs(result, result.findings[0])


@pytest.mark.parametrize("info", [{"version": "9"}, {"cpu_path": "NEON"}, {"device": "cuda"}])
def test_the_shipped_faults_gate_anywhere(info):
    environment = Environment(backends={"numpy": BackendInfo(**info)})
    results = [case(), case(severity="inaccurate")]
    for result in results:
        Gate().apply(result, environment, 7, "default")
    assert [result.status for result in results] == ["fail", "unreviewed"]
    assert not Gate().ungated(results)


def test_the_users_own_rules_leave_nothing_unreviewed():
    Gate(own_rules=True).apply(result := case(severity="inaccurate"), Environment(), 0, "default")
    assert result.status == "fail"


def run_of(*results, **info):
    backends = {"numpy": BackendInfo(**{"cpu_path": "AVX2"} | info)}
    return Run(revision=REVISION, environment=Environment(backends=backends), results=list(results))


def recorded(*results, causes=(), **info):
    return extended(causes, sightings_in([run_of(*results, **info)], "numpy"))


def test_a_grave_cause_excuses_no_case_that_was_right():
    faulty = [case(dtype="float16"), case(dtype="float16", check="jvp"), case(check="grad"), case(params={"k": 1})]
    causes = recorded(*faulty)
    assert len(causes) == 3
    assert {standing(result, *causes) for result in faulty} == {"known"}
    right = [case(), case(dtype="float16", check="grad"), case(check="jvp")]
    assert {standing(result, *causes) for result in right} == {"new"}


def test_a_finding_that_is_graver_at_extreme_inputs_is_two_causes():
    both = case(mildest=Mildest(severity="inaccurate", rerun="conformance eval sin 2 --backend numpy"))
    found = {(cause.inputs, cause.severity, cause.witness.split()[2]) for cause in recorded(both)}
    assert found == {("ordinary", "inaccurate", "2"), ("extreme", "wrong", "1")}
    assert standing(case(), *recorded(both)) == "new"


def test_recording_keeps_every_cause_and_its_notes():
    assert recorded(case(), case(mode="jit"), case(remoteness=9.0), causes=[CAUSE]) == [CAUSE]
    assert recorded(case(op="cos"), causes=[CAUSE], cpu_path="AVX512")[0] == CAUSE
    (wider,) = recorded(case(remoteness=9.0, dtype="float64"), causes=[EXTREME])
    assert wider == replace(EXTREME, dtypes="float32 float64")
    (wider,) = recorded(case(remoteness=9.0, mode="vmap"), causes=[replace(EXTREME, modes="jit")])
    assert wider == replace(EXTREME, modes="jit vmap")


def test_a_grave_fault_never_takes_over_a_reason():
    for other in (case(mode="vmap"), case(mode="jit", dtype="float64")):
        assert [cause.reason for cause in recorded(other, causes=[replace(CAUSE, modes="jit")])] == [CAUSE.reason, ""]


def test_the_command_writes_a_file_and_asks_for_reasons(tmp_path):
    write_run(run_of(case(), cpu_path="AVX512"), tmp_path / "results.json")
    assert "needs a reason: eval sin 1 --dtype float32" in conformance(tmp_path, "known results.json --out .")
    witness = "eval sin 1 --dtype float32 --check forward"
    assert read_causes(tmp_path / "numpy.toml") == [replace(CAUSE, witness=witness, seen_on="AVX512", reason="")]
    write_run(run_of(case(op="cos"), impl="kernels.py"), tmp_path / "results.json")
    assert "your own code" in conformance(tmp_path, "known results.json --out .", 2)
    write_run(run_of(case(op="cos", rerun="conformance eval 'cos")), tmp_path / "results.json")
    assert "is no command" in conformance(tmp_path, "known results.json --out .", 2)


def test_another_kind_of_file_is_refused(tmp_path):
    (tmp_path / "numpy.toml").write_text("format = 1\n[recorded.numpy]\nseed = 0")
    with pytest.raises(UsageError, match="recorded"):
        read_causes(tmp_path / "numpy.toml")


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_shipped_file_is_as_the_command_writes_it_and_explains_each_grave_cause(path, tmp_path):
    write_causes(causes := read_causes(path), tmp_path / path.name)
    assert (tmp_path / path.name).read_text() == path.read_text()
    assert not [cause.witness for cause in causes if cause.is_grave and not cause.reason]


def test_the_shipped_files_are_short():
    assert len(FILES) == 7 and sum(path.stat().st_size for path in FILES) < 500_000
