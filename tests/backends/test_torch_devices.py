"""What PyTorch's adapter does about the hardware and the release that it meets."""

import ctypes
import platform
from pathlib import Path

import numpy as np
import pytest
from array_runs import needs
from backend_calls import call

from conformance.backends.protocol import Failure, Target, Values
from conformance.families import family_of
from conformance.families.case import Context
from conformance.isolation import messages
from conformance.isolation.remote import RemoteBackend
from conformance.runner.request import Options, resolve

pytestmark = needs("torch")

# As PyTorch's source words them.
LACKING = [
    RuntimeError("torch._scaled_mm is only supported on CUDA devices with compute capability >= 9.0 or 8.9, or ROCm"),
    RuntimeError("torch._grouped_mm is only supported on CUDA devices with compute capability = 9.0"),
    RuntimeError("Rowwise scaling is not currently supported on your device"),
    RuntimeError("Only bf16 high precision output types are supported for row-wise scaling."),
    NotImplementedError("Could not run 'aten::_scaled_mm' with arguments from the 'CPU' backend."),
]


@pytest.fixture(scope="module")
def backend():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
        with RemoteBackend(Target("torch"), 60) as remote:
            yield remote


def first_call(backend, op):
    request = resolve(Options(backend="torch", op=op, dtype="float32", check="forward"))
    case = request.cases()[0]
    return next(family_of(case.op).trials(case, Context(request.settings, backend.traits, backend.run))).call


def as_if_with_amx(backend, scaled_product):
    """PyTorch's own answer and the adapter's, once PyTorch's table of the CPU's features has AMX. None if it cannot."""
    import torch

    try:
        library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"))
        features = (ctypes.c_bool * 64).in_dll(library, "cpuinfo_isa")
    except (OSError, ValueError):
        return None
    torch.cpu.get_capabilities()  # which fills the table
    amx_int8 = 51
    before, features[amx_int8] = features[amx_int8], True
    try:
        ones, scale = torch.ones(16, 64).to(torch.float8_e4m3fn), torch.ones(1, 1)
        try:
            own = str(torch._scaled_mm(ones, ones.T, scale, scale, out_dtype=torch.float32))
        except RuntimeError as error:
            own = str(error)
        return own, backend.run(scaled_product), torch.backends.mkldnn.enabled
    finally:
        features[amx_int8] = before


@needs("torch", "2.13")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="AMX is x86's")
def test_a_float8_product_runs_where_onednn_is_kept_from_amx(backend):
    found = backend.ask(messages.request(as_if_with_amx, first_call(backend, "scaled_matmul")))
    if found is None:
        pytest.skip("this build hides its table of the CPU's features")
    own, outcome, onednn_is_back_on = found
    assert "could not create a primitive descriptor" in own
    assert isinstance(outcome, Values) and onednn_is_back_on


def kinds(backend, errors):
    return [backend.classify(error).kind for error in errors]


def test_a_product_that_the_device_lacks_is_unsupported(backend):
    errors = [*LACKING, RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling cublasLtMatmul")]
    assert backend.ask(messages.request(kinds, errors)) == ["unsupported"] * len(LACKING) + ["exception"]


def without_grouped_mm(backend, grouped_product):
    import torch

    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(torch, "_grouped_mm", raising=False)
        return backend.run(grouped_product)


def test_a_function_that_the_release_lacks_is_unsupported(backend):
    outcome = backend.ask(messages.request(without_grouped_mm, first_call(backend, "grouped_matmul")))
    assert outcome == Failure("unsupported", "this release of the library has no torch._grouped_mm")


def devices_made_current(backend, any_call):
    import torch

    chosen = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cpu, "set_device", chosen.append)
        backend.run(any_call)
    return [str(device) for device in chosen]


def test_the_device_is_made_current_for_each_call(backend):
    assert backend.ask(messages.request(devices_made_current, call("exp", np.ones(2)))) == ["cpu"]
