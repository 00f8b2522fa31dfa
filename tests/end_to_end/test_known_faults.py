"""Faults that these libraries are known to have. The ordinary inputs must find each, around the reported one."""

import numpy as np
import pytest
from array_runs import faults, needs

from conformance.judge.elementwise import ElementwiseJudge
from conformance.judge.regions import Region, cell_name
from conformance.oracle.elementwise import Quantity
from conformance.results import SEVERITIES
from conformance.runner.executor import Executor
from conformance.runner.plan import plan
from conformance.runner.request import Options, resolve

# Library and release -> op, check, dtype, inputs, least severity. A vector path is AVX2's or AVX-512's.
# A quick run, whose inputs are a part of a full run's, must find each fault that is not marked `full`.
FAULTS = {
    ("numpy", "2.4"): ["log1p forward complex128 1e-18+1e-18j inaccurate"],
    ("scipy", "1.17"): ["i1 forward float64 713 wrong", "hyp2f1 forward float64 150,150,400,-0.5 wrong"],
    ("torch", "2.13"): [
        "expm1 grad float64 -40 inaccurate",
        "atan2 grad float16 0.002,0.002 wrong",
        "sinc grad2 float64 0 wrong",
        "log_sigmoid grad2 float64 40 inaccurate",
        "silu grad2 float64 40.41 inaccurate",
        "ndtr forward float64 -10 inaccurate",
        "floor_divide forward bfloat16 560,3 inaccurate full",
        "exp2 grad2 float64 1024 wrong",
        "sinh forward float32 89 wrong vector",
        "remainder forward float64 1e308,0.5 wrong vector",
    ],
    ("jax", "0.10"): [
        "asinh grad float32 1e22 inaccurate",
        "expm1 grad float64 -40 inaccurate",
        "tanh grad2 float64 1e-300 inaccurate",
        "i0 grad float64 1e-300 inaccurate",
        "remainder forward float64 0,-3 minor",
        "sqrt forward complex64 -1-0j wrong",
        "abs forward complex64 inf+nanj minor",
        "polygamma forward float64 1,inf wrong",
    ],
    ("tensorflow", "2.22"): [
        "elu forward float32 -1e-8 inaccurate",
        "log1p forward complex128 infj minor",
        "zeta forward float32 5,-9.59183673 wrong",
    ],
    ("tensorflow:xla", "2.22"): ["maximum forward float16 -0.0905,nan wrong", "relu6 forward float32 nan wrong full"],
    ("onnxruntime", "1.32"): ["sigmoid forward float32 -18 inaccurate"],
}


@pytest.fixture(scope="module")
def executor():
    with Executor(resolve(Options(backend="numpy")).settings) as running:
        yield running


@pytest.mark.parametrize(
    ("backend", "fault"),
    [
        pytest.param(backend, fault, marks=needs(backend.partition(":")[0], release))
        for (backend, release), listed in FAULTS.items()
        for fault in listed
    ],
)
def test_the_fault_is_found(executor, backend, fault):
    op, check, dtype, inputs, severity, *marks = fault.split()
    request = resolve(Options(backend=backend, op=op, dtype=dtype, check=check, quick="full" not in marks))
    executor.settings = request.settings
    (case,) = plan(request.selection, request.catalog)
    if "vector" in marks and executor.backend(case.target).info.cpu_path not in ("AVX2", "AVX512"):
        pytest.skip("the fault is in the x86 vector path")
    quantity = Quantity(case.op, case.fmt)
    point = [fmt.parse(text).reshape(1) for fmt, text in zip(quantity.formats, inputs.split(","), strict=True)]
    axes = ElementwiseJudge(quantity, []).axes(point)
    cell = cell_name([axis.name for axis in axes], [axis.cells(np.arange(1))[0] for axis in axes])
    around = [finding for finding in faults([executor.run(case)]) if cell in Region(finding.region)]
    assert max((SEVERITIES.index(f.severity) for f in around), default=-1) >= SEVERITIES.index(severity)
