"""Each module of a model is judged on the inputs that it really got."""

import copy

import in_process
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch_comparisons import faults

import conformance

QUICK = {"shapes": False, "layouts": False}


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.scale, self.is_fused = nn.Linear(16, 48), 0.25, False

    def forward(self, x, mask):
        q, k, v = self.qkv(x)[:, None].chunk(3, -1)
        if self.is_fused:
            return functional.scaled_dot_product_attention(q, k, v, is_causal=True, scale=self.scale)[:, 0]
        return ((q @ k.mT * self.scale + mask).softmax(-1) @ v)[:, 0]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention, self.norm, self.gain = Attention(), nn.LayerNorm(16), 0.25
        self.mlp = nn.Sequential(nn.Linear(16, 16), nn.ReLU(inplace=True), nn.Linear(16, 16))

    def forward(self, x):
        mask = None if self.attention.is_fused else torch.full((x.shape[1],) * 2, -torch.inf).triu(1).to(x)
        x = x + self.gain * self.attention(x, mask=mask)
        return x + self.mlp(self.norm(x))


def models(dtype=torch.float32, trains=False):
    """The kernel has fused attention, which takes no mask."""
    torch.manual_seed(0)
    reference = nn.Sequential(Block(), Block()).to(dtype).requires_grad_(trains)
    kernel = copy.deepcopy(reference)
    for block in kernel:
        block.attention.is_fused = True
    return kernel, reference, (2 * torch.randn(2, 12, 16).to(dtype),)


def layers_of(results):
    return {finding.layer for finding in faults(results)}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_sound_model_passes_with_each_layers_error(dtype):
    results = conformance.compare(*models(dtype, trains=True), vary=())
    assert not faults(results)
    layers = {layer.module: layer for layer in results[0].compared.layers}
    assert list(layers)[:3] == ["0.attention.qkv", "0.attention", "0.norm"]
    assert layers["0.attention"].own > 0 == layers["0.attention"].inherited
    assert layers["1.norm"].own == 0 < layers["1.norm"].inherited


class DoublesItsGradient(nn.ReLU):
    def forward(self, x):
        return 2 * x.relu() - x.relu().detach()


def drop_the_gradient_of_the_bias(linear):
    linear.forward = lambda x: functional.linear(x, linear.weight, linear.bias.detach())


PLANTED = {
    "1.attention": lambda model: setattr(model[1].attention, "scale", 0.3),
    "0.norm": lambda model: setattr(model[0].norm, "eps", 0.1),
    "1": lambda model: setattr(model[1], "gain", 0.3),
    "0.mlp.2": lambda model: model[0].mlp[2].register_forward_hook(lambda module, args, y: 1.01 * y),
    "1.mlp.1": lambda model: model[1].mlp.__setitem__(1, DoublesItsGradient()),
    "0.mlp.0": lambda model: drop_the_gradient_of_the_bias(model[0].mlp[0]),
}


@pytest.mark.parametrize(("layer", "plant"), PLANTED.items(), ids=PLANTED)
def test_the_wrong_layer_is_named(layer, plant):
    kernel, reference, args = models(trains=True)
    plant(kernel)
    assert layers_of(conformance.compare(kernel, reference, args, vary=())) == {layer}


def test_a_layer_fails_although_the_outputs_hide_it():
    kernel, reference, args = models(torch.bfloat16)
    for model in (kernel, reference):
        model[1].gain = 1 / 64
    kernel[1].attention.scale *= 1.1
    (finding,) = faults(conformance.compare(kernel, reference, args, vary=()))
    assert finding.layer == "1.attention"
    assert "off by " in finding.layer_note
    assert "the 9 modules before it are right" in finding.layer_note
    assert "the outputs pass" in finding.message


class Wrapper(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.inner = model

    def forward(self, x):
        return self.inner(x)


@pytest.mark.parametrize("isolate", [False, True])
def test_modules_are_paired_behind_a_lambda_and_a_wrapper(isolate):
    kernel, reference, args = models()
    kernel[0].norm.eps, wrapped = 0.1, Wrapper(kernel)
    found = conformance.compare(lambda x: wrapped(x), lambda x: reference(x), args, vary=(), isolate=isolate)
    assert layers_of(found) == {"0.norm"}
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in kernel.modules())


def test_a_fault_on_harder_inputs_gets_its_layer():
    kernel, reference, args = models()
    kernel[1].mlp[1] = nn.ReLU6()
    for model in (kernel, reference):
        model[1].norm = nn.Identity()
    (finding,) = faults(conformance.compare(kernel, reference, (args[0] / 2,), **QUICK))
    assert (finding.layer, "the example itself passes" in finding.message) == ("1.mlp.1", True)


def test_a_fault_around_the_modules_has_no_layer():
    kernel, reference, args = models()
    (finding,) = faults(conformance.compare(lambda x: kernel(1.01 * x), reference, args, vary=()))
    assert finding.layer is None
    assert "no module is wrong" in finding.layer_note


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_difference_that_is_made_up_for_or_has_no_effect_passes(dtype):
    kernel, reference, args = models(dtype)
    kernel[0].mlp[0].weight *= 2
    kernel[0].mlp[0].bias *= 2
    kernel[0].mlp[2].weight /= 2
    kernel[1].attention.qkv.bias[16:32] = 0  # the same for every key
    assert not faults(conformance.compare(kernel, reference, args, vary=()))
    kernel[1].attention.scale *= 1.2
    assert layers_of(conformance.compare(kernel, reference, args, vary=())) == {"1.attention"}


def test_a_block_that_is_compiled_wrongly_is_named():
    kernel, reference, args = models()
    kernel[1].mlp = torch.compile(kernel[1].mlp, backend=lambda graph, _: lambda *x: [1.1 * y for y in graph(*x)])
    assert layers_of(conformance.compare(kernel, reference, args, vary=())) == {"1.mlp"}


@pytest.mark.parametrize("how", ["converted", "autocast"])
def test_a_model_in_bfloat16_is_judged_against_its_original(how):
    kernel, reference, args = models(trains=True)

    def under_autocast(x):
        with torch.autocast("cpu", torch.bfloat16):
            return kernel(x)

    narrow = kernel.bfloat16() if how == "converted" else under_autocast
    assert not faults(conformance.compare(narrow, reference, args, precision="bfloat16", vary=()))
    kernel[1].attention.scale *= 1.2
    assert layers_of(conformance.compare(narrow, reference, args, precision="bfloat16", vary=())) == {"1.attention"}


def folded(dtype, spread):
    """The kernel has the first norm's weight in the next layer."""
    torch.manual_seed(0)
    steps = (step for _ in range(3) for step in (nn.LayerNorm(32), nn.Linear(32, 32), nn.Tanh()))
    reference = nn.Sequential(*steps).requires_grad_(False)
    reference[0].weight += spread * torch.randn(32)
    kernel = copy.deepcopy(reference)
    kernel[1].weight *= kernel[0].weight
    kernel[0].weight.fill_(1)
    return kernel.to(dtype), reference.to(dtype), (torch.randn(16, 32).to(dtype),)


@pytest.mark.filterwarnings("ignore:.*could ignore what is all ones")
@pytest.mark.parametrize(("dtype", "spread"), [(torch.float32, 0.3), (torch.bfloat16, 0.03)], ids=str)
def test_a_folded_norm_passes_and_hides_no_later_fault(dtype, spread):
    kernel, reference, args = folded(dtype, spread)
    assert not faults(conformance.compare(kernel, reference, args, **QUICK))
    kernel[6].eps = 0.02
    assert layers_of(conformance.compare(kernel, reference, args, vary=())) == {"6"}


class WithAHead(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body, self.head = body, nn.Linear(16, 4)

    def forward(self, x):
        return (y := self.body(x)), self.head(y)


def test_a_module_that_the_judged_outputs_do_not_depend_on_may_differ():
    *bodies, args = models()
    kernel, reference = (WithAHead(body).requires_grad_(False) for body in bodies)
    assert not faults(conformance.compare(kernel, reference, args, outputs=0, vary=()))
    assert layers_of(conformance.compare(kernel, reference, args, vary=())) == {"head"}


def test_a_checkpoint_hides_no_layer():
    kernel, reference, args = models(trains=True)
    kernel[1].norm.eps = 0.1
    found = conformance.compare(lambda x: checkpoint(kernel, x, use_reentrant=False), reference, args, vary=())
    assert layers_of(found) == {"1.norm"}


def test_a_baseline_excuses_a_hidden_fault_only_in_its_layer(tmp_path):
    def judged(*wrong, **options):
        kernel, reference, args = models(torch.bfloat16)
        for block in (*kernel, *reference):
            block.gain = 1 / 64
        for at in wrong:
            kernel[at].attention.scale *= 1.1
        return {each.status for each in conformance.compare(kernel, reference, args, vary=(), **options)}

    assert judged(0, out=tmp_path) == {"fail"}
    known = tmp_path / "known.toml"
    in_process.conformance(tmp_path, "baseline results.json --out known.toml")
    assert "fail" not in judged(0, baseline=known)
    assert judged(1, baseline=known) == judged(0, 1, baseline=known) == {"fail"}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
@pytest.mark.parametrize("seed", range(3))
def test_pytorchs_dynamic_quantisation_passes_as_int8(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 32))
    kernel, args = torch.ao.quantization.quantize_dynamic(model), (torch.randn(16, 32),)
    assert not faults(conformance.compare(kernel, model, args, precision="int8", **QUICK))
    kernel[2].register_forward_hook(lambda module, args, y: 1.2 * y)
    assert layers_of(conformance.compare(kernel, model, args, precision="int8", vary=())) == {"2"}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_reference_that_takes_a_path_with_nested_tensors_is_refused():
    layer = nn.TransformerEncoderLayer(16, 2, 16, batch_first=True)
    model = nn.TransformerEncoder(layer, 1).eval().requires_grad_(False)
    padding = {"src_key_padding_mask": torch.arange(6) >= torch.tensor([[6], [3]])}
    with pytest.raises(conformance.UsageError, match="enable_nested_tensor=False"):
        conformance.compare(copy.deepcopy(model), model, (torch.randn(2, 6, 16),), padding)


def test_a_fault_that_a_large_column_dwarfs_is_named_if_the_whole_fails():
    torch.manual_seed(0)
    reference = nn.Sequential(nn.Linear(16, 16), nn.Tanh()).bfloat16().requires_grad_(False)
    reference[0].bias[0] = 1000
    kernel = copy.deepcopy(reference)
    kernel[0].register_forward_hook(lambda module, args, y: y + 0.25)
    assert layers_of(conformance.compare(kernel, reference, (torch.randn(8, 16).bfloat16(),), vary=())) == {"0"}


class Swamped(torch.nn.Module):
    """In bfloat16, the rounding after `early` leaves its gradient without a digit."""

    def __init__(self, steeper=0):
        super().__init__()
        torch.manual_seed(0)
        self.early, self.same, self.steeper = torch.nn.Linear(8, 8, bias=False), torch.nn.Identity(), steeper

    def forward(self, x):
        y = self.early(x)
        y = self.same(y + self.steeper * (y - y.detach()))
        return x + (y * 1024 - y * 1020) / 2**22


@pytest.mark.filterwarnings("ignore:.*(swamps|zeros would pass)")
@pytest.mark.parametrize(("steeper", "status"), [(0, "pass"), (0.0625, "unsupported")])
def test_a_gradient_that_later_layers_swamp_passes_only_if_every_module_is_right(steeper, status):
    kernel, reference = Swamped(steeper).bfloat16(), Swamped().bfloat16()
    values, gradient = conformance.compare(kernel, reference, (torch.randn(4, 8).bfloat16(),), vary=())
    assert (values.status, gradient.status) == ("pass", status)
    assert any("its own layer alone" in each for each in gradient.compared.warnings) == (status == "pass")
