"""The other forms of call: which cases they make, and that they tell sound code from faulty code."""

import subprocess
import sys

import pytest
from array_runs import faults, needs

from conformance.catalog.forms import _table
from conformance.runner.executor import Executor
from conformance.runner.request import options_from, resolve
from conformance.search.driver import searchable

KERNELS = """
import numpy as np

def sound_clip(x, low, high):
    return np.minimum(np.maximum(x.astype(np.float64), low), high).astype(x.dtype)

def wraps_its_bounds(x, low, high):
    return np.minimum(np.maximum(x, np.array(low).astype(x.dtype)), np.array(high).astype(x.dtype))

def checks_only_far_bounds(x, low, high):
    if max(abs(low or 0), abs(high or 0)) > 2 ** (8 * x.itemsize):
        raise OverflowError
    return np.clip(x, *(None if end is None else np.array(end).astype(x.dtype) for end in (low, high)))

def sound_with_one_bound(x, low, high):
    return np.clip(x.astype(np.int64), low, high).astype(x.dtype)

def rounds_exactly(x, decimals):
    return np.array([round(int(value), decimals) for value in x], x.dtype)

def rounds_ties_up(x, decimals):
    unit = 10 ** -decimals
    return np.array([(int(value) + unit // 2) // unit * unit for value in x], x.dtype)

def rounds_in_float32(x, decimals):
    return np.round(x.astype(np.float32), decimals).astype(x.dtype)

def saturates(x, y):
    return np.clip(x.astype(np.int64) + y, -128, 127).astype(np.int8) if abs(y) > 127 else x + y

def widens(x, y):
    return x.astype(np.int64) + y

def casts_to_the_first(x, y):
    return (x + y.astype(x.dtype)).astype(np.result_type(x, y))

def writes_too_soon(x, y, out):
    out[...] = y
    out += x

def ignores_strides(x, y, out):
    out.base[: len(x)] = x + y

def ignores_decimals(x, decimals):
    return np.round(x)

def arrays_only(x, y):
    return x + y.reshape(y.shape)

def in_float64(x, y):
    return x.astype(np.float64) + y
"""


def request(**given):
    return resolve(options_from({"backend": "numpy", "no_baseline": True} | given, scoped=True))


def results(**given):
    asked = request(**given)
    with Executor(asked.settings) as executor:
        return [executor.run(case) for case in asked.cases()]


@pytest.fixture
def kernel(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)

    def run(name, op, dtype, param, **more):
        impl = f"{tmp_path / 'kernels.py'}:{name}"
        (result,) = results(impl=impl, op=op, dtype=dtype, param=param, check="forward", **more)
        return result

    return run


@pytest.mark.parametrize(
    ("name", "op", "dtype", "param", "status"),
    [
        ("sound_clip", "clip", "int8", "call=scalars", "pass"),
        ("wraps_its_bounds", "clip", "int8", "call=scalars", "fail"),
        ("sound_with_one_bound", "clip", "uint16", "call=bounds", "pass"),
        ("checks_only_far_bounds", "clip", "uint16", "call=bounds", "fail"),
        ("checks_only_far_bounds", "clip", "int32", "call=bounds", "fail"),
        ("rounds_exactly", "round", "int64", "decimals=-3", "pass"),
        ("rounds_exactly", "round", "uint64", "decimals=-1", "pass"),
        ("rounds_exactly", "round", "int8", "decimals=-1", "pass"),
        ("rounds_ties_up", "round", "int32", "decimals=-1", "fail"),
        ("rounds_in_float32", "round", "int32", "decimals=2", "fail"),
        ("saturates", "add", "int8", "call=scalar", "pass"),
        ("widens", "add", "int8", "call=scalar", "pass"),
        ("casts_to_the_first", "add", "float32", "call=mixed", "fail"),
        ("writes_too_soon", "add", "float32", "call=out", "pass"),
        ("writes_too_soon", "add", "float32", "call=in-place", "fail"),
        ("ignores_strides", "add", "float32", "call=out", "fail"),
        ("ignores_decimals", "round", "float32", "decimals=2", "fail"),
        ("arrays_only", "add", "float32", "call=scalar", "unsupported"),
        ("in_float64", "add", "float32", "call=scalar", "unsupported"),
    ],
)
def test_a_wrong_value_fails_and_an_error_or_another_dtype_does_not(kernel, name, op, dtype, param, status):
    result = kernel(name, op, dtype, param)
    assert result.status == status
    assert {finding.kind for finding in faults([result])} <= {"accuracy", "nonfinite", "special", "signed_zero"}


def test_scalars_outside_the_scope_are_not_tried(kernel):
    assert kernel("wraps_its_bounds", "clip", "int8", "call=scalars", range=("-100", "100")).status == "pass"


def test_only_a_run_of_a_library_has_forms_unasked(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    of_numpy = request(op="add").cases()
    assert {case.params.get("call") for case in of_numpy} >= {
        None,
        "scalar",
        "scalar-first",
        "mixed",
        "in-place",
        "out",
    }
    assert not any(case.params for case in request(op="add", impl=f"{tmp_path / 'kernels.py'}:arrays_only").cases())
    assert not any(case.params for case in searchable(of_numpy))
    assert not any(case.params for case in resolve(options_from({"backend": "numpy", "op": "add"})).cases())


def test_every_form_is_a_valid_op():
    entries = [form.op for listed in _table().values() for form in listed]
    for op in entries:
        op.verify()
    assert len(entries) > len(_table())


def test_a_spelling_that_would_drop_a_keyword_is_unsupported():
    pytest.importorskip("onnxruntime")
    (result,) = results(backend="onnxruntime", op="round", dtype="float32", param="decimals=2")
    assert (result.status, result.reason) == ("unsupported", "the adapter does not pass decimals")


@needs("numpy", "2.4")
def test_an_operator_is_written_as_people_write_it():
    found = faults(results(op="pow", dtype="float32", param="call=operator", check="forward"))
    assert any("(x ** 0.5)" in each.reproducer for each in found)
    # Without brackets, a negative base would be raised first and negated afterwards.
    assert not faults(results(op="pow", dtype="int8", param="call=operator-first"))


def test_an_operator_is_no_check_of_the_users_function(kernel):
    assert kernel("widens", "add", "int8", "call=operator").status == "unsupported"


@needs("numpy", "2.4")
def test_numpys_power_of_one_half_and_its_reproducer():
    found = results(op="pow", dtype="float64", param="call=scalar", check="forward")
    (finding,) = [each for each in faults(found) if each.severity == "wrong"]
    assert (finding.inputs, finding.got, finding.want) == (["-inf", "0x1p-1"], "nan", "inf")
    done = subprocess.run([sys.executable, "-c", finding.reproducer], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["got", "nan", "want", "inf"]


@needs("numpy", "2.4")
def test_a_fault_that_needs_its_neighbours_keeps_them_in_its_reproducer(capsys):
    # With a strided `out`, NumPy puts some results in the wrong place.
    findings = faults(results(op="signbit", dtype="float32", param="call=out"))
    assert {finding.want for finding in findings} == {"0", "1"}
    for finding in findings:
        exec(finding.reproducer, {})
        _, got, _, want = capsys.readouterr().out.split()
        assert got != want


@pytest.mark.slow
@needs("torch", "2.13")
def test_compiled_clip_wraps_its_python_bounds():
    found = results(backend="torch:compile", op="clip", dtype="int8", param="call=scalars")
    assert {finding.severity for finding in faults(found)} == {"wrong"}
