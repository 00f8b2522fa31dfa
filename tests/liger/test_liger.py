"""Liger's Triton kernels against plain references, under Triton's interpreter. `nox -s liger` runs this file."""

from importlib import import_module
from importlib.util import find_spec

import pytest
import torch
from torch.nn import functional

import conformance

if not find_spec("liger_kernel"):
    pytest.skip("needs Liger and Triton, which `nox -s liger` installs", allow_module_level=True)
conformance.triton_on_cpu()
EPS, ROWS, COLUMNS = 1e-6, 24, 200


def liger(module, name):
    return getattr(import_module(f"liger_kernel.ops.{module}"), name).apply


def rms_norm(x, weight, eps=EPS):
    return weight * (x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)


def layer_norm(x, weight, bias, eps=EPS):
    return functional.layer_norm(x, weight.shape, weight, bias, eps)


def swiglu(gate, up):
    return functional.silu(gate) * up


def geglu(gate, up):
    return functional.gelu(gate, approximate="tanh") * up


def cross_entropy(logits, targets, smoothing=0.0):
    return functional.cross_entropy(logits, targets, label_smoothing=smoothing)


def liger_cross_entropy(logits, targets):
    return liger("cross_entropy", "LigerCrossEntropyFunction")(logits, targets, None)[0]


def example(name, dtype):
    torch.manual_seed(0)
    x, y, weight, bias = (
        torch.randn(shape).to(dtype).requires_grad_() for shape in [(ROWS, COLUMNS)] * 2 + [COLUMNS] * 2
    )
    targets = torch.randint(COLUMNS, (ROWS,)).index_fill(0, torch.tensor([2, 5]), -100)
    return {"rms_norm": (x, weight), "layer_norm": (x, weight, bias), "cross_entropy": (x, targets)}.get(name, (x, y))


# Liger's kernel, its reference, and a reference for something slightly different.
KERNELS = {
    "rms_norm": (
        lambda *args: liger("rms_norm", "LigerRMSNormFunction")(*args, EPS),
        rms_norm,
        lambda x, weight: rms_norm(x, weight, 2 * EPS),
    ),
    "layer_norm": (
        lambda *args: liger("layer_norm", "LigerLayerNormFunction")(*args, EPS),
        layer_norm,
        lambda x, weight, bias: layer_norm(x, weight, bias, 2 * EPS),
    ),
    "swiglu": (liger("swiglu", "LigerSiLUMulFunction"), swiglu, lambda gate, up: swiglu(gate * 1.02, up)),
    "geglu": (liger("geglu", "LigerGELUMulFunction"), geglu, lambda gate, up: geglu(gate * 1.02, up)),
    "cross_entropy": (liger_cross_entropy, cross_entropy, lambda *args: cross_entropy(*args, 0.02)),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_matches_its_reference(name, dtype):
    kernel, reference, _ = KERNELS[name]
    options = {"layouts": False, "may_write": "logits"} if name == "cross_entropy" else {}
    conformance.assert_matches(kernel, reference, example(name, dtype), **options)


def test_cross_entropy_gives_transposed_logits_as_their_own_gradient():
    logits, targets = example("cross_entropy", torch.float32)
    transposed = logits.T.contiguous().T
    (gradient,) = torch.autograd.grad(liger_cross_entropy(transposed, targets), transposed)
    # Row 2 is ignored, so its true gradient is exactly zero.
    assert torch.equal(gradient[2], logits[2]), "Liger has mended this"
    values, gradients = conformance.compare(liger_cross_entropy, cross_entropy, (logits, targets), may_write="logits")
    assert values.status == "pass"
    assert [x.array.generator for x in gradients.findings if not x.tolerated] == ["the example, transposed in memory"]


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_does_not_match_a_near_miss(name):
    kernel, _, near_miss = KERNELS[name]
    results = conformance.compare(kernel, near_miss, example(name, torch.bfloat16), may_write=0)
    kinds = {finding.kind for result in results for finding in result.findings if not finding.tolerated}
    assert kinds
    assert kinds <= {"accuracy", "spread", "bias"}
