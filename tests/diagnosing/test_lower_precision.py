"""`diagnose` with `precision=`, held to models that are really converted."""

import copy
import html

import numpy as np
import pytest
import torch
from models import Block
from torch import nn
from torch_comparisons import faults, normal

import conformance
from conformance.diagnosing.lower_precision import shares
from conformance.results import ERROR_CAP, read_run


def diagnosed(function, args, precision, **options):
    return conformance.diagnose(function, args, precision=precision, vary=(), check="forward", **options)


def cost_of(function, args, precision):
    (cost,) = filter(None, (result.diagnosed.cost for result in diagnosed(function, args, precision, quiet=True)))
    return cost


def error(got, want):
    return ((got.double() - want.double()).norm() / want.double().norm()).item()


def plain(*shapes):
    return normal(*shapes, requires_grad=False)


class Offset(nn.Module):
    def forward(self, x):
        return x + 50 - 50


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_the_error_and_the_advice_are_those_of_a_converted_model(dtype):
    (x,) = plain((2, 12, 32))
    model = nn.Sequential(Block(), Offset(), Block()).requires_grad_(False)
    want, weights = model(x), copy.deepcopy(model.state_dict())
    cost = cost_of(model, (x,), str(dtype).removeprefix("torch."))
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    first, offset, last = converted = copy.deepcopy(model).to(dtype)
    assert cost.error == pytest.approx(error(converted(x.to(dtype)), want), rel=0.01)
    assert cost.emulated_error == pytest.approx(cost.error, rel=0.1)
    assert (cost.layers[0].name, cost.keep[0], cost.why_emulated, cost.overflow) == ("1", "1", "", "")
    assert cost.layers[0].share > 0.98
    assert cost.layers[0].of_range == pytest.approx(
        (first(x.to(dtype)).max().item() + 50) / torch.finfo(dtype).max, 0.01
    )
    assert cost.kept_error <= 1.1 * error(last(offset(first(x.to(dtype)).float()).to(dtype)), want) < cost.error / 5


def test_a_backward_pass_gives_the_shares_that_a_run_for_each_layer_does(monkeypatch):
    args, model = plain((4, 12, 32)), nn.Sequential(Block(), Block()).requires_grad_(False)
    model[0].register_forward_hook(lambda module, args, y: y.detach())
    with monkeypatch.context() as without:
        without.setattr(shares, "relative_error", None)
        quick = {layer.name: layer.share for layer in cost_of(model, args, "bfloat16").layers}
    monkeypatch.setattr(shares, "_RUN_ALONE", 100)
    alone = {layer.name: layer.share for layer in cost_of(model, args, "bfloat16").layers}
    assert quick == pytest.approx(alone, rel=0.3, abs=0.002)


class WideNorm(nn.Module):
    """Its squares would overflow float16, but for a cast that does nothing in float32."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(16))

    def forward(self, x):
        scale = x.float().pow(2).mean(-1, keepdim=True).rsqrt()
        return self.weight * (x * scale).to(self.weight.dtype)


class Residual(nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.norm, self.out = WideNorm(), nn.Linear(16, 16, bias=False)
        self.out.weight.data *= gain

    def forward(self, x):
        x = x + self.out(self.norm(x))
        return x.clamp(-64000, 64000) if x.dtype == torch.float16 else x


def residuals(gain):
    return nn.Sequential(Residual(2e3), Residual(gain), Residual(2e3), WideNorm()).requires_grad_(False)


def test_a_hidden_overflow_fails_at_its_first_layer_which_alone_is_kept(tmp_path, capsys):
    args = plain((8, 16))
    model = residuals(2e5)
    (result,) = diagnosed(model, args, "float16", out=tmp_path)
    (finding,), cost = faults([result]), result.diagnosed.cost
    assert (finding.kind, finding.diagnosis.cause, finding.layer) == ("accuracy", "range", "1.out")
    assert (cost.overflow, cost.keep) == ("1.out", ["1.out"])
    assert cost.error == pytest.approx(error(copy.deepcopy(model).half()(args[0].half()), model(*args)), rel=0.01)
    assert cost.kept_error < 2e-3 < cost.error / 20
    assert read_run(tmp_path / "results.json").results[0].diagnosed.cost == cost
    for text in (capsys.readouterr().out, (tmp_path / "index.html").read_text()):
        assert "it overflows, first in 1.out" in text
        assert "checked by a real run" in text
    assert not faults(diagnosed(model, args, "bfloat16"))


def test_values_that_the_code_keeps_in_float32_do_not_count_for_the_range():
    args = plain((8, 16))
    cost = cost_of(residuals(2e3), args, "float16")
    assert 0.05 < max(layer.of_range for layer in cost.layers) < 0.3
    assert cost.emulated_error == pytest.approx(cost.error, rel=0.05)


def test_masks_and_harmless_overflows_pass():
    def attention(x, keep):
        return (x + (1 - keep.to(x.dtype)) * torch.finfo(x.dtype).min + (keep - 1) * 1e4).softmax(-1)

    (x,) = plain((8, 16))
    (layer,) = cost_of(attention, (x, (x > -1).long()), "float16").layers
    assert layer.largest < 10
    (result,) = diagnosed(lambda x: 1 / (1 + torch.exp(10 * x)), (x,), "float16")
    assert (result.status, result.diagnosed.cost.overflow) == ("pass", "")
    assert result.diagnosed.cost.layers[0].of_range > 1


def test_autocast_and_a_16_bit_model_run_as_they_are_written():
    (x,) = plain((8, 32))
    model = nn.Sequential(nn.Linear(32, 32), Offset(), nn.LayerNorm(32)).requires_grad_(False)
    narrow = copy.deepcopy(model).bfloat16()

    def mixed(x):
        with torch.autocast("cpu", torch.bfloat16):
            return model(x)

    for function, given, culprit in ((mixed, x, "Sequential.1"), (narrow, x.bfloat16(), "1")):
        (result,) = diagnosed(function, (given,), "bfloat16")
        cost = result.diagnosed.cost
        assert (cost.is_as_written, cost.keep[0]) == (True, culprit)
        assert cost.error == pytest.approx(result.compared.error, rel=1e-3)
        assert cost.kept_error < cost.error / 10


def test_scaled_operands_lose_most_where_there_is_an_outlier():
    (x,) = plain((16, 32))
    model = nn.Sequential(*(nn.Linear(32, 32, bias=False) for _ in range(3))).requires_grad_(False)
    model[1].weight[0, 0], model[2].weight[:, 0] = 5, 0

    def quantised(x):
        return torch.fake_quantize_per_tensor_affine(x, x.abs().max().item() / 127, 0, -127, 127)

    got = x
    for layer in model:
        got = quantised(got) @ quantised(layer.weight).T
    cost = cost_of(model, (x,), "int8")
    assert cost.error == pytest.approx(error(got, model(x)), rel=0.02)
    assert cost.why_emulated
    assert (cost.layers[-1].name, cost.layers[0].of_range) == ("0", None)
    assert cost.keep == [cost.layers[0].name]


@pytest.mark.parametrize(("precision", "like"), [("tf32", torch.float16), ("float8_e4m3fn", torch.float8_e4m3fn)])
def test_float_operands_round_as_the_library_does(precision, like):
    a, b = (448 * (x / x.abs().max()) for x in plain((16, 32), (32, 8)))
    got = a.to(like).double() @ b.to(like).double()
    assert cost_of(torch.matmul, (a, b), precision).error == pytest.approx(error(got, a.double() @ b.double()), 1e-3)


def centred(x):
    shifted = x + 30  # <b>
    return np.tanh(shifted - 30)


def test_numpy_is_emulated_line_by_line_and_its_overflow_fails_nothing(tmp_path):
    x = np.random.default_rng(0).standard_normal(256).astype(np.float32)
    cost = diagnosed(centred, (x,), "float16", out=tmp_path)[0].diagnosed.cost
    assert cost.error == pytest.approx(
        np.linalg.norm(centred(x.astype("f2")) - np.tanh(x)) / np.linalg.norm(np.tanh(x)), 0.01
    )
    assert cost.layers[0].code == "shifted = x + 30  # <b>"
    assert cost.layers[0].share > 0.99
    assert html.escape("30 # <b>") in (tmp_path / "index.html").read_text()
    (result,) = diagnosed(lambda x: x * x / x, (1000 * x,), "float16")
    cost = result.diagnosed.cost
    assert (result.status, cost.error, cost.overflow.partition(":")[0]) == (
        "pass",
        ERROR_CAP,
        "test_lower_precision.py",
    )


def test_code_that_raises_in_that_dtype_is_emulated_and_says_why(capsys):
    def picky(x):
        assert x.dtype == torch.float32, "float32 only"
        return x.exp()

    diagnosed(picky, plain(64), "bfloat16")
    assert "emulated, since in bfloat16 it raised AssertionError: float32 only" in capsys.readouterr().out
