"""What only a real GPU shows of `compare`."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch_comparisons import faults, statuses

import conformance

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def normal(*shapes, dtype=torch.float32):
    torch.manual_seed(0)
    return tuple(torch.randn(shape, device="cuda").to(dtype).requires_grad_() for shape in shapes)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_fused_attention_passes_and_a_wrong_scale_fails(dtype):
    def reference(q, k, v):
        return ((q.float() @ k.float().mT / 8).softmax(-1) @ v.float()).to(dtype)

    args = normal(*[(1, 2, 64, 64)] * 3, dtype=dtype)
    conformance.assert_matches(functional.scaled_dot_product_attention, reference, args)
    wrong = conformance.compare(lambda *x: functional.scaled_dot_product_attention(*x, scale=0.14), reference, args)
    assert statuses(wrong)[""] == "fail"


def test_atomic_sums_pass_although_they_vary():
    index = torch.arange(4096, device="cuda") % 8

    def reference(x):
        return x.view(-1, 8, 16).sum(0)

    conformance.assert_matches(lambda x: x.new_zeros(8, 16).index_add(0, index, x), reference, normal((4096, 16)))


def test_a_wrong_momentum_fails_and_the_modules_stay_as_they_were():
    kernel, reference = (nn.BatchNorm2d(4, momentum=share).cuda() for share in (0.2, 0.1))
    found = statuses(conformance.compare(kernel, reference, normal((6, 4, 5, 5)), check="forward"))
    assert [name for name, status in found.items() if status == "fail"] == ["running_mean", "running_var"]
    assert not (kernel.running_mean.any() or reference.running_mean.any())


@pytest.mark.filterwarnings("ignore:.*were not made")
def test_an_illegal_access_on_a_strided_input_is_a_crash():
    def kernel(x):
        if not x.is_contiguous():
            x[torch.tensor([10**6], device=x.device)].sum().item()
        return x.exp()

    results = conformance.compare(kernel, torch.exp, normal((8, 33)), check="forward", isolate=True)
    assert [(each.kind, each.array.generator) for each in faults(results)] == [
        ("crash", "the example, transposed in memory")
    ]
