"""Each adapter calls the right function of the real library, and knows a refusal from a fault."""

import inspect
import os
import re
import shutil
import subprocess
import sys
from functools import cache
from importlib import import_module
from importlib.metadata import distributions
from pathlib import Path

import numpy as np
import pytest
from backend_calls import call, catalog, if_installed, name_of, replay, reproduced, same_number
from shell import conformance, saved

from conformance import reference
from conformance.backends import registry
from conformance.backends.protocol import Failure, Target, Values
from conformance.families import family_of
from conformance.families.case import Context
from conformance.formats import FORMATS
from conformance.isolation import messages
from conformance.isolation.remote import RemoteBackend
from conformance.runner.plan import plan
from conformance.runner.request import Options, resolve

# Wherever each library keeps functions, whether or not its adapter looks there.
NAMESPACES = {
    "numpy": "numpy numpy.linalg",
    "scipy": "scipy.special",
    "torch": "torch torch.special torch.nn.functional torch.linalg",
    "jax": "jax.numpy jax.numpy.linalg jax.nn jax.scipy.special jax.lax",
    "tensorflow": "tensorflow tensorflow.math tensorflow.math.special tensorflow.nn tensorflow.raw_ops",
    "onnxruntime": "",
    "mlx": "mlx.core mlx.nn",
    "array_api_strict": "array_api_strict",
}


@pytest.fixture(scope="module", params=if_installed(NAMESPACES))
def backend(request):
    with RemoteBackend(Target(request.param), timeout=120) as remote:
        yield remote


def plain(name):
    return name.lower().replace("_", "")


def library_functions(backend):
    """Runs beside the backend."""
    if backend.target.backend == "onnxruntime":
        return {plain(schema.name) for schema in import_module("onnx").defs.get_all_schemas()}
    names = set()
    for path in NAMESPACES[backend.target.backend].split():
        space = import_module(path)
        members = {name: getattr(space, name, None) for name in dir(space) if not name.startswith("_")}
        names |= {plain(name) for name, value in members.items() if callable(value) and not inspect.isclass(value)}
    return names


@pytest.mark.slow
def test_an_op_is_left_out_only_if_the_library_lacks_it(backend):
    present = backend.ask(messages.request(library_functions))
    lacks, scope = backend.ask(messages.request(reasons_of))
    assert set(lacks) <= set(catalog().ops)
    for op in catalog().ops.values():
        if op.composition or not (reason := backend.missing(name_of(op.name), "forward")):
            continue
        assert reason == lacks.get(op.name, scope.format(op=op.name)), f"{op.name} is left out for no recorded reason"
        if found := present & {plain(name) for name in (op.name, *op.aliases)}:
            explained = op.name in lacks and not reason.endswith(f" has no {op.name}")
            assert explained, f"the library has {found}"


def reasons_of(backend):
    return dict(backend.vocabulary.lacks), backend.vocabulary.scope


def ordinary_arguments(op, fmt):
    arguments = []
    for position, each in enumerate(op.argument_formats(fmt)):
        values = np.array([[0.3, 0.55, 0.7, 0.93], [0.47, 0.35, 0.6, 0.8], [0.5, 0.9, 0.65, 0.85]][position % 3])
        if each.kind == "complex":
            values = values + 1j * values[::-1]
        elif each.kind == "float":
            values = values + op.name.startswith(("acosh", "zeta"))
            # Where namesakes differ: slopes below zero, the two GELUs, the sign of a remainder.
            if not position and ("elu" in op.name or op.name in ("fmod", "remainder", "floor_divide", "trunc")):
                values = values * [-3, 1, -1, 3]
        else:
            values = np.rint(values * 9) % (2 if each.kind == "bool" else 4) + (each.kind == "int")
        arguments.append(values.astype(each.dtype))
    return arguments


@cache
def expected(name, dtype):
    return reference(name, *ordinary_arguments(catalog().ops[name], FORMATS[dtype]))


@pytest.mark.slow
def test_every_elementwise_op_that_is_offered_computes_that_op(backend):
    wrong = {}
    for op in catalog().ops.values():
        if op.family != "elementwise" or backend.missing(name_of(op.name), "forward"):
            continue
        dtypes = ("float64", "float32", "complex64", "int32", "uint32", "bool")
        reasons = []
        for dtype in (name for name in dtypes if name in op.dtype_names):
            outcome = backend.run(call(op.name, *ordinary_arguments(op, FORMATS[dtype])))
            if isinstance(outcome, Values):
                if not np.allclose(outcome.arrays[0], expected(op.name, dtype), rtol=2e-5, atol=1e-6):
                    wrong[op.name] = outcome.arrays[0]
                break
            reasons.append(outcome.message)
        else:
            # ONNX names operators before its runtime has them.
            if not re.search("opset|Could not find an implementation", reasons[0], re.IGNORECASE):
                wrong[op.name] = reasons
    assert wrong == {}


@pytest.mark.slow  # the quick runs of CI make the same calls
def test_every_array_op_that_is_offered_runs(backend):
    request = resolve(Options(backend=backend.target.backend, check="forward", dtype="float32,int32"))
    context, outcomes = Context(request.settings, backend.traits, backend.run), {}
    for case in plan(request.selection, request.catalog):
        done = isinstance(outcomes.get(case.op.name), Values)
        if case.op.family == "elementwise" or done or backend.missing(case.name, "forward"):
            continue
        trial = next(family_of(case.op).trials(case, context))
        outcome = outcomes[case.op.name] = backend.run(trial.call)
        if isinstance(outcome, Values):
            assert [value.shape for value in outcome.arrays] == [shape for _, shape in trial.expect], case.id
    assert outcomes
    lacking = {"scipy": {"cdist", "det"}, "jax": {"scaled_matmul"}}  # in float32, or on a CPU
    failed = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, Failure)}
    assert failed.keys() == lacking.get(backend.target.backend, set()), failed


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn", "float64", "complex64", "uint64"])
def test_every_bit_survives_the_transfer(backend, dtype):
    patterns = np.concatenate([np.arange(2**16, dtype="u2"), np.repeat(np.array([0, 0x8000], "u2"), 8)])
    sent = patterns.view(FORMATS[dtype].dtype)
    back = backend.ask(messages.request(round_trip, sent))
    if back is None:
        pytest.skip(f"no {dtype}")
    assert (back.dtype, back.tobytes()) == (sent.dtype, sent.tobytes())


def round_trip(backend, array):
    try:
        return backend.get(backend.transfer(array))
    except import_module("conformance.backends").Unsupported:
        return None


def test_a_missing_kernel_is_unsupported_and_a_bad_call_is_an_exception(backend):
    name = backend.target.backend
    op = "xlogy" if name == "scipy" else "add"
    assert backend.run(call(op, np.ones(2, "f4"), np.ones(3, "f4"))).kind == "exception"
    refused = {"scipy": ("logit", "c8"), "mlx": ("expm1", "c8"), "onnxruntime": ("sin", "i4")}
    op, dtype = refused.get(name, ("floor", "c8"))
    outcome = backend.run(call(op, np.ones(2, dtype)))
    assert outcome.kind == "unsupported"
    assert outcome.message


def test_a_reproducer_needs_only_the_library(backend):
    op, text = ("erf" if backend.target.backend == "scipy" else "exp"), "np.linspace(-1, 2, 32, dtype='f4')"
    if backend.target.backend in ("torch", "jax", "tensorflow"):
        pytest.skip("tested in every mode")
    (got,) = reproduced([backend.reproducer(replay(op, text, index=(5,)))])
    assert same_number(got, backend.run(call(op, eval(text))).arrays[0][5])


def test_a_device_that_is_absent_is_exit_2(tmp_path):
    assert "no device 'cuda'" in conformance(tmp_path, "run --backend numpy --op exp --device cuda", 2)


def absent_device(backend):
    try:
        type(backend)(Target(backend.target.backend, device="cuda:99"))
    except ValueError as error:
        return f"{type(error).__name__}: {error}"
    return "accepted"


def test_every_backend_refuses_a_device_that_is_absent(backend):
    answer = backend.ask(messages.request(absent_device))
    assert answer.startswith("UsageError")
    assert "no device 'cuda:99'" in answer


def test_an_array_api_namespace_runs_on_the_device_that_is_named(tmp_path):
    pytest.importorskip("array_api_strict")
    conformance(tmp_path, "run --backend array_api_strict --op sqrt,max --dtype float64 --device device1 --jobs 1")
    run = saved(tmp_path)
    assert "device1" in run["environment"]["backends"]["array_api_strict"]["device_name"]
    assert {result["status"] for result in run["results"] if result["check"] == "forward"} == {"pass"}


def test_a_module_that_is_no_namespace_is_exit_2(tmp_path):
    assert "not an Array API namespace" in conformance(tmp_path, "run --backend json --op exp", 2)


def test_a_plug_in_is_found_by_its_entry_point(tmp_path, monkeypatch):
    source = shutil.copytree(Path(__file__).parents[1] / "shared_kernels/plugin_package", tmp_path / "source")
    has_builder = any(int(each.version.split(".")[0]) > 70 for each in distributions(name="setuptools"))
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        "--no-deps",
        "--target",
        tmp_path / "site",
        source,
    ]
    subprocess.run([*install, *["--no-build-isolation"] * has_builder], check=True, capture_output=True)
    assert "stdlib" not in registry.names()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    line = "run --backend stdlib --op erf,exp --dtype float32,float64 --check forward --jobs 1"
    assert "exp was named, and is judged nowhere" in conformance(tmp_path, line, 2)
    assert {(r["op"], r["dtype"]): r["reason"] or r["status"] for r in saved(tmp_path)["results"]} == {
        ("erf", "float32"): "Python has only float64",
        ("erf", "float64"): "pass",
        ("exp", "float32"): "this adapter covers only erf and hypot",
        ("exp", "float64"): "this adapter covers only erf and hypot",
    }
    conformance(tmp_path, "run --backend stdlib:all --op erf --dtype float64 --check forward --jobs 1", 1)
    assert {r["mode"]: r["status"] for r in saved(tmp_path)["results"]} == {"eager": "pass", "single": "fail"}


@pytest.mark.parametrize(("device", "jobs"), [("small", 1), ("unknown", 1), ("large", 3)])
def test_the_workers_fit_in_the_devices_memory(tmp_path, monkeypatch, device, jobs):
    record = tmp_path / "conformance_stdlib-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: conformance-stdlib\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[conformance.backends]\nstdlib = conformance_stdlib:ADAPTER\n")
    shutil.copy(Path(__file__).parents[1] / "shared_kernels/plugin_package/conformance_stdlib.py", tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    script = f"""
import os
from conformance.backends.protocol import Target
from conformance.isolation import capacity
os.sched_getaffinity = lambda pid: range(64)
capacity.WORKER_BYTES = 2**20
print(capacity.default_jobs([Target("stdlib", device="{device}")]))
"""
    assert int(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout) == jobs
