"""PyTorch's own kernels, compiler and exporter: no false alarm, and their known faults found."""

import math

import onnxruntime
import pytest
import torch
from models import Block
from torch.nn import functional

import conformance

DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)


def normal(dtype, *shapes):
    torch.manual_seed(0)
    return tuple(torch.randn(shape).to(dtype).requires_grad_() for shape in shapes)


def attention(q, k, v, is_causal=False):
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    if is_causal:
        scores = scores.masked_fill(~torch.ones(scores.shape[-2:], dtype=torch.bool).tril(), -math.inf)
    return scores.float().softmax(-1).to(q.dtype) @ v


@DTYPES
@pytest.mark.parametrize(
    ("length", "is_causal"),
    [(40, True), pytest.param(40, False, marks=pytest.mark.slow), pytest.param(600, True, marks=pytest.mark.slow)],
)
def test_pytorchs_attention_matches_plain_attention(dtype, length, is_causal):
    args = normal(dtype, *[(1, 2, length, 32)] * 3)
    conformance.assert_matches(functional.scaled_dot_product_attention, attention, args, {"is_causal": is_causal})


def test_pytorchs_attention_matches_itself_when_scores_are_large():
    args = tuple(5 * x for x in normal(torch.float32, *[(4, 4, 6, 8)] * 3))
    kernel = functional.scaled_dot_product_attention
    conformance.assert_matches(kernel, kernel, args)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_compiled_transformer_block_matches(dtype):
    args, block = normal(dtype, (2, 24, 32)), Block().to(dtype)
    results = conformance.compare(torch.compile(block), block, args)
    assert [result.status for result in results] == ["pass"] * (2 + len(list(block.parameters())))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_an_exported_transformer_block_matches(dtype):
    args, block = normal(dtype, (2, 24, 32)), Block().to(dtype).eval()
    model = torch.onnx.export(block, args, input_names=["x"], verbose=False).model_proto
    session = onnxruntime.InferenceSession(model.SerializeToString())
    conformance.assert_matches(lambda x: session.run(None, {"x": x.numpy()})[0], block, args, check="forward")


@pytest.mark.slow
def test_pytorchs_layer_norm_sums_its_bias_gradient_in_bfloat16():
    def kernel(x, weight, bias):
        return functional.layer_norm(x, weight.shape, weight, bias)

    def reference(x, weight, bias):
        centred = x.float() - x.float().mean(-1, keepdim=True)
        return (centred * torch.rsqrt(centred.pow(2).mean(-1, keepdim=True) + 1e-5) * weight + bias).to(x.dtype)

    args = normal(torch.bfloat16, (1024, 64), 64, 64)
    (of_ones,) = torch.autograd.grad(kernel(*args).sum(), args[2])
    assert of_ones[0] < 1024, "PyTorch has mended this"
    results = {result.params.get("wrt"): result for result in conformance.compare(kernel, reference, args)}
    assert [results[name].status for name in (None, "x", "bias")] == ["pass", "pass", "fail"]
    assert "a sum were kept in about 8 bits" in results["bias"].findings[0].message


@pytest.mark.slow
def test_compiled_code_that_does_not_wrap_a_negation():
    def total(x):
        negated = torch.neg(torch.abs(x))
        return torch.cat([negated, negated]).sum()

    x = torch.tensor([150, 9, 77], dtype=torch.uint8)
    (result,) = conformance.compare(torch.compile(total), total, (x,))
    assert (result.status, result.findings[0].got, result.findings[0].want) == ("fail", "-472", "1064")
