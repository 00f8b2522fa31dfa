"""Plain PyTorch code as a reference: it matches itself and not a spoiled copy, or it is refused with its line."""

import inspect
import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint
from torch_comparisons import faults, normal, statuses

import conformance


def written_in_place(x, y):
    result = torch.zeros(6, 8)
    result[:, ::2] = x[:, :4]
    result.T[1].add_(y[:, 0]).mul_(2)
    result[result < -1] = 0.5
    return torch.relu_(result + 1) * y


def recurrence(x, y):
    state, states = torch.zeros(8), []
    for row, gate in zip(x, y, strict=True):
        state = torch.tanh(state * gate.sigmoid() + row)
        states.append(state)
    return torch.stack(states)


def experts(x, y):
    weights, chosen = (x @ y.T).softmax(-1).topk(2)
    result = torch.zeros_like(x)
    for expert in range(len(y)):
        rows, slots = torch.where(chosen == expert)
        result.index_add_(0, rows, x[rows] * y[expert] * weights[rows, slots, None])
    return result


def with_no_grad(x, y):
    with torch.no_grad():
        scale = x.abs().mean()
    return x / scale * y + x.detach()


def under_autocast(x, y):
    with torch.autocast("cpu", torch.bfloat16):
        return functional.linear(x, y).softmax(-1)


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return torch.round(x * 4) / 4

    @staticmethod
    def backward(context, cotangent):
        return cotangent * (context.saved_tensors[0].abs() < 1)


FUNCTIONS = {
    "einsum": lambda x, y: torch.einsum("ij,kj->ik", x, y),
    "norms": lambda x, y: functional.group_norm(x, 2) + functional.rms_norm(y, [8]) + functional.normalize(x),
    "activations": lambda x, y: functional.silu(x) * functional.gelu(y) + functional.softplus(x) + functional.elu(y),
    "losses": lambda x, y: functional.kl_div(x.log_softmax(-1), y.softmax(-1), reduction="none"),
    "scans": lambda x, y: x.cumsum(1) * y.cumprod(0) + x.logcumsumexp(1),
    "gather": lambda x, y: x.gather(1, y.argsort(1)) * y[[0, 0, 2, 5, 1, 1]],
    "pooling": lambda x, y: functional.max_pool2d(x[None], 2) * functional.avg_pool2d(y[None], 2),
    "convolution": lambda x, y: functional.conv1d(x, y.view(4, 3, 4), stride=2, padding=1, groups=2),
    "interpolation": lambda x, y: functional.interpolate((x * y)[None, None], scale_factor=1.5, mode="bilinear"),
    "fourier": lambda x, y: torch.fft.irfft(torch.fft.rfft(x) * torch.fft.rfft(y)),
    "complex views": lambda x, y: torch.view_as_real(torch.view_as_complex(x.view(6, 4, 2)) * y[:, :4].mul(1j).exp()),
    "masks": lambda x, y: (x @ y.T).masked_fill(torch.ones(6, 6).triu(1).bool(), -math.inf).softmax(-1),
    "boolean index": lambda x, y: (x * y)[torch.arange(48).view(6, 8) % 3 == 0],
    "branch on data": lambda x, y: x * y if x.sum() > 100 else x - y,
    "checkpoint": lambda x, y: checkpoint(torch.mul, x.sin(), y, use_reentrant=False),
    "vmap": lambda x, y: torch.vmap(torch.dot)(x, y),
    "own gradient": lambda x, y: StraightThrough.apply(x) * y,
    **{each.__name__: each for each in (written_in_place, recurrence, experts, with_no_grad, under_autocast)},
}


def spoiled(function, factor):
    return lambda *args: tree_map_only(torch.Tensor, lambda y: y * factor, function(*args))


def assert_is_a_reference(function, args, factor=1.001, **options):
    results = conformance.compare(function, function, args, vary=(), **options)
    assert {result.status for result in results} == {"pass"}, faults(results)
    assert not any(result.compared.fallbacks for result in results)
    wrong = statuses(conformance.compare(spoiled(function, factor), function, args, vary=()))
    # A batch norm's statistics are judged too, and those are not spoiled.
    assert {status for name, status in wrong.items() if "running_" not in name and "num_batches" not in name} == {
        "fail"
    }
    return results


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function(name):
    results = assert_is_a_reference(FUNCTIONS[name], normal((6, 8), (6, 8)), 1.5 if "autocast" in name else 1.001)
    assert list(statuses(results)) == ["", "grad x", "grad y"]


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_on_harder_inputs(name):
    conformance.assert_matches(FUNCTIONS[name], FUNCTIONS[name], normal((6, 8), (6, 8)))


MODULES = {
    "encoder": (lambda: nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True), (2, 5, 8)),
    "image block": (lambda: nn.Sequential(nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.GELU()), (2, 2, 6, 6)),
    "dropout when evaluating": (lambda: nn.Sequential(nn.Linear(8, 8), nn.Dropout()).eval(), (4, 8)),
    "lstm": (lambda: nn.LSTM(4, 4), (3, 2, 4)),
    "gru": (lambda: nn.GRU(4, 4), (3, 2, 4)),
}


@pytest.mark.parametrize("name", MODULES)
def test_a_module_with_its_parameters(name):
    build, shape = MODULES[name]
    args, module = normal(shape), build()
    before = {key: value.clone() for key, value in module.state_dict().items()}
    results = assert_is_a_reference(module, args, 1.01)
    assert {f"grad {key}" for key, _ in module.named_parameters()} < set(statuses(results))
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in module.parameters())


@dataclass
class Batch:
    features: torch.Tensor
    keep: torch.Tensor


def test_containers_keywords_and_other_dtypes():
    def pooled(batch, tables, *, scale, ids):
        total = (batch.features * batch.keep).sum(0) * scale + tables["rows"][0][ids].float()
        return {"total": total, "more": (total.argmax(), None)}

    (features,), (rows,) = normal((5, 8)), normal((3, 8), dtype=torch.bfloat16)
    args = Batch(features, features.detach() > -0.5), {"rows": [rows]}
    results = conformance.compare(pooled, pooled, args, {"scale": 0.3, "ids": torch.tensor([2, 0])})
    names = ["total", "more.0", "grad batch.features", "grad tables.rows.0"]
    assert statuses(results) == dict.fromkeys(names, "pass")
    assert [result.result_dtype for result in results] == ["float32", "int64", "float32", "bfloat16"]


@pytest.mark.parametrize(("dtype", "factor"), [(torch.complex64, 1 + 1e-4), (torch.float64, 1 + 1e-13)], ids=str)
def test_complex_and_float64(dtype, factor):
    assert_is_a_reference(lambda x, y: (x @ y.mH).sin() * x.abs().sum(), normal((6, 8), (6, 8), dtype=dtype), factor)


def quantised(x):
    scale = x.abs().amax(-1, keepdim=True).clamp(min=1e-12) / 448
    return (x / scale).to(torch.float8_e4m3fn), scale


def test_a_cast_to_fp8_is_part_of_the_maths():
    def by_the_reciprocal(x, off=1.0):
        scale = x.abs().amax(-1, keepdim=True).clamp(min=1e-12) * (1 / 448)
        return (x * (off / scale)).to(torch.float8_e4m3fn), scale

    args = normal((64, 128), requires_grad=False)
    conformance.assert_matches(by_the_reciprocal, quantised, args)
    assert statuses(conformance.compare(lambda x: by_the_reciprocal(x, 0.999), quantised, args))["0"] == "fail"


def test_an_unknown_operator_falls_back_on_pytorchs_float64_and_says_so():
    results = conformance.compare(lambda x: torch.pdist(x), torch.pdist, normal((4, 4)), vary=())
    assert [(result.status, len(result.compared.fallbacks)) for result in results] == [("pass", 1)] * 2


def random(x):
    return functional.dropout(x, 0.5)


def through_numpy(x):
    return torch.from_numpy(np.exp(x.detach().numpy()))


def sparse(x):
    return x.to_sparse().to_dense()


@pytest.mark.parametrize(
    ("reference", "reason"), [(random, "random numbers"), (through_numpy, "out of the array"), (sparse, "sparse")]
)
def test_what_cannot_be_traced_is_refused_with_its_line(reference, reason):
    lines, first = inspect.getsourcelines(reference)
    with pytest.raises(conformance.UsageError, match=reason) as refusal:
        conformance.compare(reference, reference, normal((4, 4)))
    assert f"{__file__}:{first + 1}" in str(refusal.value)
    assert lines[1].strip() in str(refusal.value)
