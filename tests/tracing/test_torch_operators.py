"""Operators that need rules of their own. One that a CPU lacks is given a kernel here, so that it can be called."""

import copy

import device_operators as operators
import numpy as np
import pytest
import torch
from device_operators import assert_agrees, on
from torch import nn
from torch.nn import functional

import conformance
from conformance.engine.model import Model
from conformance.formats import FORMATS
from conformance.libraries.torch.tracing.tracer import trace
from conformance.program.arrays.node import FLOAT32, placeholder

aten = torch.ops.aten


@pytest.fixture
def provide():
    """Gives an operator a kernel for the CPU. The tracer takes only the shapes of its results from that."""
    library = torch.library.Library("aten", "IMPL")

    def register(name, kernel):
        packet, _, overload = name.partition(".")
        if not hasattr(getattr(aten, packet, None), overload or "default"):
            pytest.skip(f"this PyTorch has no {name}")
        library.impl(name, kernel, "CPU")

    yield register
    library._destroy()


def needs(owner, name):
    return pytest.mark.skipif(not hasattr(owner, name), reason=f"this PyTorch has no {name}")


@pytest.fixture(autouse=True)
def _without_onednn(monkeypatch):
    """With AMX it takes fp8 products, and then raises if it is held to AVX2."""
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)


@needs(functional, "scaled_mm")
@pytest.mark.parametrize("by_recipe", [False, True])
def test_a_scaled_product(by_recipe):
    assert_agrees(*operators.scaled("cpu", (32, 32), (32, 32), by_recipe=by_recipe))


@pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel")
@pytest.mark.parametrize("by_recipe", [False, True])
@pytest.mark.parametrize(("left", "right"), [((1, 256), (1, 256)), ((1, 128), (128, 128)), ((128, 128), (1, 128))])
def test_scales_for_rows_and_blocks(left, right, by_recipe, provide):
    provide(
        "_scaled_mm_v2" if by_recipe else "_scaled_mm", lambda a, *_, **__: torch.zeros_like(a, dtype=torch.bfloat16)
    )
    plain, reference, args = operators.scaled("cpu", left, right, by_recipe=by_recipe, size=256)
    inputs = [placeholder(tuple(x.shape), FORMATS[str(x.dtype)[6:]]) for x in args]
    traced = trace(lambda: reference(*args), args, inputs)
    (found,) = evaluated(traced.outputs.values(), inputs, [x.float() for x in args])
    np.testing.assert_allclose(found, plain(*args).float(), rtol=2**-7, atol=1e-3)


def evaluated(outputs, inputs, tensors):
    given = {node: x.detach().numpy().astype(node.fmt.dtype) for node, x in zip(inputs, tensors, strict=True)}
    return Model(list(outputs)).program.run(given, None)


@needs(functional, "grouped_mm")
@pytest.mark.parametrize("grouping", operators.GROUPINGS)
def test_a_grouped_product(grouping):
    plain, reference, (a, b, ends) = operators.grouped("cpu", grouping, functional.grouped_mm)
    assert_agrees(plain, reference, (a.requires_grad_(), b.requires_grad_(), ends), layouts=False)


def test_a_scaled_and_grouped_product(provide):
    plain, reference, args = operators.scaled_and_grouped("cpu")
    provide("_scaled_grouped_mm", lambda a, b, scale_a, scale_b, ends, *_, **__: plain(a, b.mT, scale_a, scale_b, ends))
    assert_agrees(plain, reference, args)


@pytest.mark.parametrize("name", ["mm", "bmm", "addmm", "baddbmm"])
def test_a_product_with_out_dtype(name, provide):
    provide(f"{name}.dtype", lambda *args, **options: getattr(torch, name)(*(x.float() for x in args[:-1]), **options))
    assert_agrees(*operators.in_float32("cpu", name))


@pytest.mark.parametrize(("name", "gates"), [("lstm", 4), ("gru", 3)])
def test_a_fused_cell(name, gates, provide):
    def unfused(given, held, state, given_bias, held_bias):
        """PyTorch's cell on a CPU, with weights that pass the gates on."""
        same, results = torch.eye(4 * gates), []
        for row in range(len(state)):
            hidden = (state[row : row + 1],) * 2 if name == "lstm" else state[row : row + 1]
            weights = same, torch.zeros(4 * gates, 4), given_bias, held[row] + held_bias
            found = getattr(torch, f"{name}_cell")(given[row : row + 1], hidden, *weights)
            results.append(found if name == "lstm" else (found,))
        return [torch.cat(parts) for parts in zip(*results, strict=True)]

    provide(f"_thnn_fused_{name}_cell", lambda *args: (*unfused(*args), torch.zeros(3, 20)))
    fused = getattr(aten, f"_thnn_fused_{name}_cell")
    args = on("cpu", (3, 4 * gates), (3, 4 * gates), (3, 4), (4 * gates,), (4 * gates,))
    assert_agrees(lambda *args: torch.cat(unfused(*args)), lambda *args: torch.cat(fused(*args)[:-1]), args)


def test_the_lstm_of_mps(provide):
    provide("_lstm_mps", lambda *args: (*torch.lstm(*args), *(torch.zeros(1) for _ in range(3))))
    x, state, *weights = on("cpu", (3, 2, 4), (1, 2, 4), (16, 4), (16, 4))

    def layer(function, dropout=0.0, train=True):
        return lambda x, h, *weights: function(x, [h, h], weights, False, 1, dropout, train, False, False)[0]

    assert_agrees(layer(torch.lstm), layer(aten._lstm_mps), (x, state, *weights))
    assert_agrees(layer(torch.lstm), layer(aten._lstm_mps, 0.5, train=False), (x, state, *weights))
    with pytest.raises(conformance.UsageError, match="random numbers"):
        conformance.compare(layer(torch.lstm), layer(aten._lstm_mps, 0.5), (x, state, *weights))


def test_the_attention_of_mps(provide):
    def plain(q, k, v, mask, *_, **__):
        return functional.scaled_dot_product_attention(q, k, v, mask)

    def attention(dropout):
        return lambda *args: aten._scaled_dot_product_attention_math_for_mps(*args, dropout)[0]

    provide("_scaled_dot_product_attention_math_for_mps", lambda *args: (plain(*args), torch.zeros(1)))
    args = *on("cpu", *[(1, 2, 5, 4)] * 3), torch.ones(5, 5).tril().bool()
    assert_agrees(plain, attention(0.0), args)
    with pytest.raises(conformance.UsageError, match="random numbers"):
        conformance.compare(plain, attention(0.1), args)


def twice(module):
    return lambda x: module(x) + module(x * 2)


WRITERS = {
    "batch norm": (lambda: nn.BatchNorm1d(4, momentum=0.3), lambda module: module),
    "batch norm, twice": (lambda: nn.BatchNorm1d(4), twice),
    "instance norm": (lambda: nn.InstanceNorm1d(4, track_running_stats=True), lambda module: module),
    "max_norm": (lambda: nn.Embedding(6, 4, max_norm=1.5), lambda module: lambda x: module(torch.tensor([0, 2, 2, 5]))),
}


@pytest.mark.parametrize("name", WRITERS)
def test_an_update_of_a_modules_state_is_seen_as_a_write(name):
    build, use = WRITERS[name]
    (x,), module = on("cpu", (3, 4, 5)), build()
    plain = copy.deepcopy(module)
    before, after = (
        [each for each in owner.state_dict(keep_vars=True).values() if each.is_floating_point()]
        for owner in (module, plain)
    )
    values = [each.detach().clone() for each in (x, *before)]
    inputs = [placeholder(tuple(each.shape), FLOAT32) for each in values]
    traced = trace(lambda: use(module)(x), [x, *before], inputs)
    use(plain)(x)
    changed = {at: new.detach() for at, new in enumerate(after, 1) if not torch.equal(new, values[at])}
    assert changed
    assert traced.written == list(changed)
    for found, new in zip(evaluated(list(traced.outputs.values())[1:], inputs, values), changed.values(), strict=True):
        np.testing.assert_allclose(found, new, rtol=1e-5, atol=1e-7)
    torch.testing.assert_close(module.state_dict(), plain.state_dict(), rtol=1e-6, atol=1e-7)
