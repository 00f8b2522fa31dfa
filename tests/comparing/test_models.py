"""What a function holds beside its arguments: it is judged, and it is left as it was."""

import copy
import types
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch_comparisons import faults, normal, statuses

import conformance
from conformance.comparing import saved_inputs


def failing(kernel, reference, args, **options):
    found = statuses(conformance.compare(kernel, reference, args, **options))
    assert set(found.values()) <= {"pass", "fail"}
    return [name for name, status in found.items() if status == "fail"]


def linear(layer, x, factor):
    """With a gradient of the weight that is `factor` times what it should be."""
    weight = layer.weight
    return functional.linear(x, weight.detach() + factor * (weight - weight.detach()), layer.bias)


def ways_to_hold(layer, function):
    box, table = types.SimpleNamespace(inner=layer), {"layer": layer}

    class Owner:
        def __init__(self):
            self.layer = layer

        def run(self, x):
            return function(self.layer, x)

    return {
        "layer.weight": lambda x: function(layer, x),
        "box.inner.weight": lambda x: function(box.inner, x),
        "table.layer.weight": lambda x: function(table["layer"], x),
        "arg0.weight": partial(function, layer),
        "layer.weight ": Owner().run,
    }


@pytest.mark.parametrize("shared", [True, False], ids=["shared", "copied"])
@pytest.mark.parametrize("name", ways_to_hold(None, print))
def test_the_gradients_of_parameters_are_checked_however_they_are_held(name, shared):
    layer, args = nn.Linear(5, 3), normal((4, 5))
    reference = ways_to_hold(layer, nn.Linear.__call__)[name]
    for factor, expected in ((1, []), (2, [f"grad {name.strip()}"])):
        kernel = ways_to_hold(layer if shared else copy.deepcopy(layer), partial(linear, factor=factor))[name]
        assert failing(kernel, reference, args, vary=()) == expected


def test_a_module_among_the_arguments_and_a_bare_tensor_have_their_gradients_checked():
    layer, (x, scale) = nn.Linear(5, 3), normal((4, 5), 5)
    assert failing(partial(linear, factor=2), lambda layer, x: layer(x), (layer, x), vary=()) == ["grad layer.weight"]
    assert failing(lambda x: x * scale.detach(), lambda x: x * scale, (x,), vary=()) == ["grad scale"]


def test_a_module_that_no_code_leads_to_is_found_when_it_is_called():
    norm = nn.BatchNorm1d(5)
    hidden = iter([norm] * 10**4)
    assert failing(lambda x: next(hidden)(x), lambda x: next(hidden)(x) * 1, normal((4, 5)), vary=()) == []
    assert not norm.running_mean.any()


def test_a_kernel_that_can_get_at_both_models_is_judged_by_the_one_that_it_uses():
    models = {"plain": nn.LayerNorm(5), "fast": nn.LayerNorm(5)}
    assert failing(lambda x: models["fast"](x), lambda x: models["plain"](x), normal((4, 5))) == []


class Renamed(nn.Module):
    def __init__(self, uses):
        super().__init__()
        self.beta, self.gamma, self.uses = nn.Parameter(torch.zeros(8)), nn.Parameter(torch.ones(8)), uses

    def forward(self, x):
        return functional.layer_norm(x, (8,), *(x if self.uses else None for x in (self.gamma, self.beta)))


@pytest.mark.parametrize("uses", [True, False])
def test_parameters_of_other_names_are_paired_and_made_uneven(uses):
    kernel, reference, args = Renamed(uses), nn.LayerNorm(8), normal((4, 8))
    assert failing(kernel, reference, args, check="forward") == ([] if uses else [""])
    assert failing(lambda x: kernel(x), lambda x: reference(x), args, check="forward") == ([] if uses else [""])


def test_running_statistics_that_begin_as_zeros_are_made_uneven():
    norm = nn.BatchNorm1d(8).eval()

    def kernel(x, share=1):
        return (x - share * norm.running_mean) * (norm.running_var + norm.eps).rsqrt() * norm.weight + norm.bias

    assert failing(kernel, norm, normal((4, 8))) == []
    assert "" in failing(partial(kernel, share=0), norm, normal((4, 8)))


@pytest.mark.parametrize("start", [torch.zeros(1), torch.tensor(1.0), torch.full((8,), 0.25)], ids=str)
def test_any_constant_parameter_is_tried_with_other_values(start):
    gate, args = nn.Parameter(start, requires_grad=False), normal((4, 8))
    fixed = float(start.max())
    assert failing(lambda x: gate * x.sin() + x, lambda x: x + gate * x.sin(), args) == []
    assert "" in failing(lambda x: (gate * 0 + fixed) * x.sin() + x, lambda x: x + gate * x.sin(), args)


def test_a_kernel_that_updates_frozen_statistics_fails():
    norm = nn.BatchNorm1d(8).eval()

    def kernel(x):
        y = norm(x)
        norm.running_mean.lerp_(x.mean(0), 0.1)
        return y

    (finding,) = faults(conformance.compare(kernel, norm, normal((4, 8)), check="forward", vary=()))
    assert "changed norm.running_mean" in finding.message


def test_ones_of_which_the_kernel_may_have_a_copy_give_a_warning():
    with pytest.warns(UserWarning, match="all ones or all zeros, and still pass: weight, bias"):
        kernel = partial(functional.layer_norm, normalized_shape=(8,))
        conformance.assert_matches(kernel, nn.LayerNorm(8), normal((4, 8)), check="forward")


class Average(nn.Module):
    def __init__(self, share):
        super().__init__()
        self.share, self.calls, self.last = share, 0, None
        self.register_buffer("mean", torch.zeros(8))

    def forward(self, x):
        self.mean = (1 - self.share) * self.mean + self.share * x.detach().mean(0)
        self.calls, self.last = self.calls + 1, x
        return x * 2


@pytest.mark.parametrize(
    ("build", "wrong"),
    [(lambda share: nn.BatchNorm1d(8, momentum=share), ["running_mean", "running_var"]), (Average, ["mean"])],
    ids=["in place", "replaced"],
)
def test_the_state_that_a_module_updates_is_judged(build, wrong):
    args = normal((6, 8))
    assert failing(build(0.1), build(0.1), args) == []
    assert failing(build(0.2), build(0.1), args) == wrong


def contents(module):
    return {key: str(value) for key, value in (vars(module) | module.state_dict()).items()}


@pytest.mark.parametrize(
    "module", [nn.BatchNorm1d(8), Average(0.1), nn.Embedding(8, 8, max_norm=1)], ids=lambda x: type(x).__name__
)
def test_the_users_modules_are_left_as_they_were(module):
    before, args = contents(module), normal((6, 8), requires_grad=False)

    def run(module, x):
        return module(torch.arange(6) if isinstance(module, nn.Embedding) else x) + x

    for held in ways_to_hold(module, run).values():
        conformance.compare(held, lambda x: x * 3, args, vary=())
    conformance.compare(lambda x: x * 3, held, args, vary=())
    conformance.compare(run, lambda module, x: x * 3, (module, *args), vary=())
    conformance.compare(lambda x: held(torch.tensor(x)).detach().numpy(), np.sin, (args[0].numpy(),), vary=())
    conformance.diagnose(held, args, vary=(), quiet=True)
    assert contents(module) == before


def test_what_a_kernel_keeps_between_calls_is_not_cleared_for_it():
    class Accumulates(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(8))

        def forward(self, x):
            return self.total.add_(x.sum(0)).clone()

    assert failing(kernel := Accumulates(), lambda x: x.sum(0), normal((6, 8), requires_grad=False), vary=()) == [""]
    assert not kernel.total.any()


@pytest.mark.parametrize("register", [nn.Module.register_buffer, lambda m, name, x: setattr(m, name, nn.Parameter(x))])
@pytest.mark.parametrize("row", [torch.linspace(1, 2, 8), torch.ones(8)])
def test_a_module_may_hold_an_expanded_tensor(register, row):
    class Scale(nn.Module):
        def forward(self, x):
            return x * self.scale

    register(module := Scale(), "scale", row.expand(4, 8))
    assert failing(copy.deepcopy(module), module, normal((4, 8))) == []
    assert module.scale.stride() == (0, 1)


def test_another_view_of_a_parameter_is_no_tensor_of_its_own():
    module, args = nn.utils.spectral_norm(nn.Linear(4, 4)), normal((3, 4))
    assert failing(copy.deepcopy(module), module, args, vary=()) == []
    turned = (weight := module.weight_orig).T
    assert failing(lambda x: x @ (weight + weight.T), lambda x: x @ (weight + turned), args, vary=()) == []


def test_a_lazy_module_is_refused_and_stays_lazy():
    lazy = nn.LazyLinear(3)
    with pytest.raises(conformance.UsageError, match="lazy module"):
        conformance.compare(lambda x: lazy(x), lazy, normal((2, 3)))
    assert lazy.has_uninitialized_params()


class Cache:
    def __init__(self, keys):
        self.layers, self.dtype = [types.SimpleNamespace(keys=keys, owner=self)], keys.dtype


def test_the_arrays_in_a_returned_cache_are_judged():
    def reference(x):
        return {"logits": x * 2, "cache": Cache(x.sin()), "device": x.device}

    def kernel(x, keys=torch.sin):
        return {"logits": x + x, "cache": Cache(keys(x)), "device": x.device}

    args = normal(8, requires_grad=False)
    assert failing(kernel, reference, args) == []
    assert failing(partial(kernel, keys=torch.cos), reference, args) == ["cache.layers.0.keys"]
    assert "--outputs" in faults(conformance.compare(lambda x: x + x, reference, args))[0].message
    assert failing(lambda x: x + x, reference, args, outputs="logits") == []


@pytest.mark.parametrize("called_before", [False, True])
def test_equal_modules_pass_under_autocast(called_before):
    torch.manual_seed(0)
    reference, args = nn.Linear(16, 8), normal((4, 16))
    nn.init.zeros_(reference.bias)
    kernel = copy.deepcopy(reference)
    with torch.autocast("cpu", torch.bfloat16):
        if called_before:
            reference(*args), kernel(*args)
        assert failing(kernel, reference, args) == []
        assert not reference(torch.zeros(16)).any()


def test_inputs_that_were_saved_without_a_modules_buffers_are_replayed(tmp_path):
    norm, (x,) = nn.BatchNorm1d(8).eval(), normal((4, 8), requires_grad=False)
    arrays = {"input": 99 * x.numpy(), "weight": np.ones(8, "f4"), "bias": np.zeros(8, "f4")}
    path = saved_inputs.save(saved_inputs.SavedInputs("large", False, 0, 0, arrays), "norm", tmp_path)
    assert failing(lambda x: norm(x.clamp(-9, 9)), norm, (x,), check="forward", replay=path) == [""]
