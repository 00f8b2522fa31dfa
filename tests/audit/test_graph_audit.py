"""The graph of whole arrays agrees with mpmath, all of it is audited, and the audit fails where it is spoiled."""

import dataclasses
import inspect
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from conformance.audit import driver
from conformance.audit.graph import definitions
from conformance.audit.graph.check import EVALUATIONS, EntrySample
from conformance.audit.graph.definitions import mp
from conformance.audit.graph.task import GROUPS, GraphAudit
from conformance.catalog.tables import load_catalog
from conformance.cli.audit import audit as audit_command
from conformance.program.arrays import formulas, moving, reducing
from conformance.program.arrays.convolution import Convolution
from conformance.program.arrays.node import in_order
from conformance.program.arrays.operations import sums
from conformance.program.arrays.record import OPERATIONS
from conformance.program.arrays.wide import elementary
from conformance.program.primitives import PRIMITIVES
from conformance.report.audit import graph_text

ENTRIES = {entry.name: entry for entries in GROUPS.values() for entry in entries}
KINDS, CHECKS = ("float", "complex", "int"), ("forward", "jvp", "grad")


def audit(name):
    return GraphAudit("", KINDS, CHECKS, points=32).of(ENTRIES[name])


def failed(name):
    """The checks that fail, each with its evaluation."""
    return {
        (check, made.kind) for made in audit(name) for check in CHECKS if made.disagreements and check in made.subject
    }


def in_all(*checks):
    return {(check, evaluation.name) for check in checks for evaluation in EVALUATIONS}


@pytest.fixture
def spoil(monkeypatch):
    return lambda name, **rules: monkeypatch.setitem(OPERATIONS, name, dataclasses.replace(OPERATIONS[name], **rules))


@pytest.mark.parametrize("group", GROUPS)
def test_the_graph_agrees_with_mpmath(group):
    found = [made for entry in GROUPS[group] for made in audit(entry.name)]
    assert found and not any(made.disagreements for made in found), graph_text({group: found})


def test_every_operation_and_every_builder_has_an_entry():
    assert len(ENTRIES) == sum(map(len, GROUPS.values())), "two entries have one name"
    assert not GROUPS.keys() & load_catalog().ops.keys(), "results are kept by the name of the group or the op"
    samples = [EntrySample(entry, entry.kinds[-1], (), 2, 0) for entry in ENTRIES.values()]
    called = set()
    sys.setprofile(lambda frame, event, argument: called.add(frame.f_code))
    try:
        outputs = [sample.build(EVALUATIONS[0])[1] for sample in samples]
    finally:
        sys.setprofile(None)
    # Only derivatives have kinks.
    slopes, _ = EntrySample(ENTRIES["maximum at a tie"], "float", CHECKS, 2, 0).claims(EVALUATIONS[0])
    audited = {node.op for node in in_order([*outputs, *(claim.node for claim in slopes)])}
    # `pulled_back` has no value, and is gone once it has been transposed.
    assert OPERATIONS.keys() - audited - {"pulled_back"} == set(), "these need an entry in conformance/audit/graph"
    builders = [
        function
        for module in (formulas, moving, reducing)
        for function in vars(module).values()
        if inspect.isfunction(function) and function.__module__ == module.__name__
    ]
    assert [each.__name__ for each in builders if each.__code__ not in called and each.__name__[0] != "_"] == []


def test_every_primitive_that_takes_complex_values_is_audited_on_them():
    takes_complex = [name for name, primitive in PRIMITIVES.items() if primitive.takes("complex")]
    assert [name for name in takes_complex if "complex" not in ENTRIES[name].kinds] == []


@pytest.mark.parametrize("order", [0, 1])
def test_the_series_for_bessel_k_is_mpmaths_function(order):
    assert mp.almosteq(definitions.bessel_k(order, mp.mpf(3.5)), mp.besselk(order, 3.5), 2.0**-170)


def test_a_value_that_is_slightly_off(spoil):
    spoil("atan", value=lambda node, x: np.arctan(x) * (1 + 2.0**-44))
    assert failed("atan") == {("forward", "float64")}


def test_a_wide_value_that_is_slightly_off(monkeypatch):
    monkeypatch.setitem(elementary.FUNCTIONS, "expm1", lambda x: elementary._expm1(x) + x * 2.0**-80)
    assert failed("expm1") == {("forward", "double-double")}


def test_a_step_in_float64_within_the_wider_evaluation(spoil):
    spoil("fourier", wide=lambda node, x: OPERATIONS["fourier"].value(node, x.nearest()))
    assert failed("fourier forth along 1") == {(check, wide) for check in CHECKS for wide in ("double-double", "Arb")}


def test_a_scatter_that_loses_repeated_indices(spoil):
    def overwriting(operation, values, *indices):
        result = np.zeros(operation.shape, values.dtype)
        result[indices] = values
        return result

    spoil("scatter_add", value=overwriting)
    assert failed("scatter_add rows") >= {("forward", "float64"), ("jvp", "float64")}
    assert failed("gather rows") == {("grad", "float64")}


def test_a_convolution_that_ignores_its_dilation(monkeypatch):
    taps = Convolution._taps
    monkeypatch.setattr(Convolution, "_taps", lambda self, *slab: taps(dataclasses.replace(self, dilation=(1,)), *slab))
    assert failed("convolve in groups") == in_all(*CHECKS)


def test_a_wrong_slope(spoil):
    spoil("sigmoid", tangent=lambda f, dx: dx * f * (1 - f) * 1.0000000000001)
    assert failed("sigmoid") == in_all("jvp", "grad")


def test_a_derivative_that_is_missing(spoil):
    spoil("sort", tangent=lambda node, tangent: None)
    assert failed("sort ascending") == in_all("jvp", "grad")


def test_a_transpose_without_the_conjugate(monkeypatch):
    apply = sums.apply
    monkeypatch.setattr(sums, "apply", lambda op, *x, **params: x[0] if op == "conj" else apply(op, *x, **params))
    wrong = [made.subject for made in audit("matmul ij,jk->ik") if made.disagreements]
    assert wrong and all("complex grad" in subject for subject in wrong)


@pytest.mark.parametrize(
    ("spoiled", "says"),
    [
        (lambda o, x: x.cumsum(0), "in element"),
        (lambda o, x: x.cumsum(), "the graph's shape is (18,), not (2, 3, 3)"),
        (lambda o, x: x.cumsum(7), "the graph raises AxisError"),
    ],
)
def test_a_failure_says_what_went_wrong(spoiled, says, spoil):
    spoil("cumsum", value=spoiled)
    text = graph_text({"scans": GraphAudit("", ("int",), CHECKS, 8).of(ENTRIES["cumsum"])})
    assert "FAIL cumsum, int" in text and says in text and "PASS" not in text


@pytest.fixture
def command(monkeypatch, tmp_path):
    """Runs in this process, and does only the graph's task for the moves."""

    def run_audits(tasks, settings, jobs, on_done):
        return {task.name: next(task()) if task.name == "moves" else [] for task in tasks}

    def run(*arguments):
        result = CliRunner().invoke(audit_command, ["--backend", "numpy", *arguments], standalone_mode=False)
        assert result.exception is None
        return result.return_value, result.output

    monkeypatch.setattr(driver, "run_audits", run_audits)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ops.toml").write_text('[bump]\nformula = "exp(-x * x)"\n')
    return run


def test_the_command_audits_the_graph(command, spoil):
    arguments = ("--only", "oracle", "--dtype", "float32", "--check", "forward")
    status, output = command(*arguments)
    assert status == 0 and "PASS: the graph agrees with mpmath" in output
    spoil("reshape", value=lambda o, x: x.reshape(o.shape, order="F"))
    status, output = command(*arguments)
    assert status == 1 and "FAIL reshape, float forward: the graph in float64 against mpmath" in output
    assert "reshape, complex" not in output and "reshape, float grad" not in output


@pytest.mark.parametrize("arguments", [("--op", "exp"), ("--cases", "ops.toml"), ("--only", "judge")])
def test_a_choice_of_ops_or_of_the_judge_leaves_the_graph_out(arguments, command):
    status, output = command(*arguments, "--dtype", "float32", "--check", "forward")
    assert status == 0 and "graph" not in output
