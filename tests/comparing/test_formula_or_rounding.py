"""An error that repeats on nearby inputs fails below the noise, and a random one of another algorithm is let off."""

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch_comparisons import faults, normal, statuses

import conformance

LABELS = torch.arange(48) * 7 % 30


def loss(logits):
    return functional.cross_entropy(logits, LABELS)


def loss_times(factor):
    return lambda logits: (loss(logits.float()) * factor).to(logits.dtype)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (1.03, "fail"), (48 / 47, "fail"), (0.98, "fail")])
def test_one_number_that_is_a_little_off_fails_in_bfloat16(factor, status, seed):
    args = normal((48, 30), dtype=torch.bfloat16, requires_grad=False)
    (result,) = conformance.compare(loss_times(factor), loss, args, seed=seed)
    assert result.status == status
    if status == "fail":
        assert faults([result])[0].blames == "formula"
        assert "a wrong formula" in faults([result])[0].message
    else:
        assert result.resolution < 0.02 < result.compared.random_resolution * 4


class Tower(torch.nn.Module):
    """Its argument is integers, so only its weights can move."""

    def __init__(self):
        super().__init__()
        self.table, self.scale = torch.nn.Embedding(50, 64), 1.0
        self.layers = torch.nn.ModuleList(torch.nn.Linear(64, 64) for _ in range(4))

    def forward(self, tokens):
        x = self.table(tokens)
        for at, layer in enumerate(self.layers):
            x = functional.layer_norm(x + layer(x).tanh() * (self.scale if at == 2 else 1), (64,))
        return x


@pytest.mark.parametrize(("scale", "status"), [(1.0, "pass"), (1.03, "fail")])
def test_a_model_of_integers_is_judged_by_moving_its_weights(scale, status):
    torch.manual_seed(0)
    reference, kernel = (Tower().bfloat16().requires_grad_(False) for _ in range(2))
    kernel.load_state_dict(reference.state_dict())
    kernel.scale = scale
    tokens = (torch.arange(40),)
    assert conformance.compare(kernel, reference, tokens, vary=())[0].status == "pass"
    (result,) = conformance.compare(kernel, reference, tokens)
    assert result.status == status
    assert (result.compared.repeatable_error > result.compared.random_error) == (status == "fail")


def test_a_narrow_accumulator_is_too_coarse_a_rounding():
    def kernel(x):
        return sum(x.unbind(-1))

    args = normal((64, 300), dtype=torch.bfloat16, requires_grad=False)
    first = faults(conformance.compare(kernel, lambda x: x.float().sum(-1).bfloat16(), args))[0]
    assert first.blames == "rounding"
    assert first.message.startswith("too coarse a rounding")


def doubled(x):
    return 2 * x


def with_lost_bits(offset):
    """Adding a multiple of a value and taking it away again leaves a random error."""
    return lambda x: 2 * ((x + offset * x) - offset * x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_few_random_bits_are_tolerated_in_wide_dtypes_unless_strict(dtype):
    args = (np.random.default_rng(0).standard_normal((20, 50)).astype(dtype),)
    (result,) = conformance.compare(with_lost_bits(77), doubled, args)
    assert not faults([result])
    assert any("another rounding" in each.message and " bits" in each.message for each in result.findings)
    assert conformance.compare(with_lost_bits(77), doubled, args, strict=True)[0].status == "fail"
    assert faults(conformance.compare(with_lost_bits(7777), doubled, args))[0].blames == "rounding"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_error_of_that_size_fails_if_it_repeats(dtype):
    args = (np.random.default_rng(0).standard_normal((20, 50)).astype(dtype),)
    signs = np.where(np.arange(50) % 2, 1, -1).astype(dtype)
    found = faults(conformance.compare(lambda x: 2 * x * (1 + 30 * np.finfo(dtype).eps * signs), doubled, args))
    assert found[0].blames == "formula"


def tail_sums(x):
    """Of what comes after each element, so the last is zero."""
    return np.concatenate([x[:, :0:-1].cumsum(-1)[:, ::-1], np.zeros_like(x[:, :1])], -1)


def test_a_residue_where_the_truth_is_zero_passes_and_a_constant_there_fails():
    args = (np.random.default_rng(0).standard_normal((8, 400), dtype=np.float32),)
    by_subtraction = conformance.compare(lambda x: x.sum(-1, keepdims=True) - x.cumsum(-1), tail_sums, args)
    assert not faults(by_subtraction)
    assert "small_part" in {each.kind for each in by_subtraction[0].findings}
    last = np.float32(1e-4) * (np.arange(400) == 399)
    assert faults(conformance.compare(lambda x: tail_sums(x) + last, tail_sums, args))


def scales(top):
    return lambda x: x.float().abs().amax(-1) / top


def test_a_float32_output_of_16_bit_inputs_is_judged_at_the_size_of_float32():
    args = normal((8, 100), dtype=torch.bfloat16, requires_grad=False)
    assert not faults(conformance.compare(lambda x: x.abs().amax(-1).float() * (1 / 448), scales(448), args))
    assert faults(conformance.compare(scales(448.1), scales(448), args))[0].blames == "formula"


def smoothed(state_dtype):
    def scan(x):
        state, outputs = torch.zeros(x.shape[1]), []
        for row in x:
            state = (0.75 * state + row.float()).to(state_dtype).float()
            outputs.append(state)
        return torch.stack(outputs).to(x.dtype), state

    return scan


def test_a_float32_state_that_is_kept_in_16_bits_fails():
    args = normal((12, 48), dtype=torch.bfloat16, requires_grad=False)
    results = conformance.compare(smoothed(torch.bfloat16), smoothed(torch.float32), args, layouts=False)
    assert statuses(results)["1"] == "fail"


def test_a_softplus_that_loses_its_tail_fails():
    args = normal((16, 40), requires_grad=False)
    stable = conformance.compare(lambda x: x.clamp(min=0) + (-x.abs()).exp().log1p(), functional.softplus, args)
    assert not faults(stable)
    found = faults(
        conformance.compare(lambda x: torch.where(x > 20, x, (1 + x.exp()).log()), functional.softplus, args)
    )
    assert "with a mean of -16 deviations" in found[0].region


def test_a_reference_is_traced_once_if_only_its_integers_go_to_python(monkeypatch):
    from conformance.libraries.torch import caller

    traces, trace = [], caller.TorchLibrary.trace
    monkeypatch.setattr(caller.TorchLibrary, "trace", lambda *given: traces.append(1) or trace(*given))
    args = (*normal((8, 30), dtype=torch.bfloat16, requires_grad=False), torch.tensor(5))
    assert not faults(
        conformance.compare(
            lambda x, n: x[:n].exp(), lambda x, n: x[: int(n)].exp(), args, ranges={0: (-5, 5)}, vary=0, shapes=False
        )
    )
    assert len(traces) == 1
