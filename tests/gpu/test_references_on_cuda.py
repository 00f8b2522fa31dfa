"""References whose operators only CUDA has. `tests/tracing/test_torch_operators.py` has their stand-ins on a CPU."""

import copy

import device_operators as operators
import pytest
import torch
from device_operators import assert_agrees, on
from torch import nn
from torch.nn import functional
from torch_comparisons import faults, statuses

import conformance

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
on_hopper = pytest.mark.skipif(
    not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0), reason="needs an H100 or H200"
)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell, nn.LSTM, nn.GRU])
def test_recurrent_layers(kind, dtype, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.manual_seed(0)
    module, args = kind(8, 8).to("cuda", dtype), on("cuda", (5, 8), dtype=dtype, requires_grad=True)
    kernel = copy.deepcopy(module)
    results = conformance.compare(kernel, module, args, vary=())
    assert set(statuses(results).values()) == {"pass"}, faults(results)
    assert not any(result.compared.fallbacks for result in results)
    kernel.register_forward_pre_hook(lambda _, args: (args[0] * 1.5,))
    assert "fail" in statuses(conformance.compare(kernel, module, args, vary=(), check="forward")).values()


@pytest.mark.parametrize("name", ["mm", "bmm", "addmm", "baddbmm"])
def test_a_product_with_out_dtype(name):
    assert_agrees(*operators.in_float32("cuda", name))


BLOCKS = [((512, 512), (512, 512)), ((1, 512), (1, 512)), ((1, 128), (1, 128)), ((1, 128), (128, 128))]


@on_hopper
@pytest.mark.parametrize("by_recipe", [False, True])
@pytest.mark.parametrize(("left", "right"), [*BLOCKS, ((128, 128), (1, 128))], ids=str)
def test_a_scaled_product(left, right, by_recipe):
    assert_agrees(*operators.scaled("cuda", left, right, by_recipe=by_recipe, size=512))


@on_hopper
@pytest.mark.parametrize("grouping", operators.GROUPINGS)
def test_a_grouped_product(grouping):
    assert_agrees(*operators.grouped("cuda", grouping, functional.grouped_mm))


@on_hopper
def test_a_scaled_and_grouped_product():
    assert_agrees(*operators.scaled_and_grouped("cuda"))


def test_a_custom_gradient():
    class StraightThrough(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.sin())
        backward = staticmethod(lambda context, cotangent: cotangent)

    args = on("cuda", (4, 8), requires_grad=True)
    assert_agrees(lambda x: x.detach().sin() + (x - x.detach()), lambda x: StraightThrough.apply(x), args)


def test_values_that_come_back_from_the_host_are_refused():
    def reference(x):
        return x + torch.tensor([each**3 for each in x.tolist()], device=x.device)

    with pytest.raises(conformance.UsageError, match="outside PyTorch's operators"):
        conformance.compare(torch.sin, reference, on("cuda", (8,)), vary=())


def test_unsorted_topk():
    def router(x):
        weights, chosen = x.softmax(-1).topk(8, sorted=False)
        return weights / weights.sum(-1, keepdim=True), chosen

    conformance.assert_matches(lambda x: router(x), router, on("cuda", (16, 64), requires_grad=True))
