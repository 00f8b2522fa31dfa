"""The truth and its noise on a real GPU give NumPy's values and verdicts."""

import pytest
import torch
from device_values import assert_functions_agree_at_special_values, assert_records_agree
from device_verdicts import PAIRS, assert_same_verdicts, attention
from torch.nn import functional
from torch_comparisons import normal

import conformance
from conformance.engine.model import Model
from conformance.libraries.torch.truth_device import TorchDevice

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def test_each_function_and_each_record(monkeypatch):
    assert not assert_functions_agree_at_special_values(TorchDevice("cuda"))
    assert {"matmul", "convolve", "exp", "sum", "strided"} <= assert_records_agree(TorchDevice("cuda"), monkeypatch)


@pytest.mark.parametrize("name", PAIRS)
def test_the_verdicts_are_numpys(name, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    assert_same_verdicts(name, "cuda")


def test_large_attention_is_judged_on_the_gpu_in_pieces(monkeypatch):
    devices, run_on = [], Model.run_on
    monkeypatch.setattr(Model, "run_on", lambda self, on, *given: devices.append(on) or run_on(self, on, *given))
    args = tuple(x.detach().cuda().requires_grad_() for x in normal(*[(4, 8, 1024, 16)] * 3, dtype=torch.bfloat16))
    conformance.assert_matches(functional.scaled_dot_product_attention, attention, args, vary=())
    assert devices and all(device.is_trusted for device in devices)
