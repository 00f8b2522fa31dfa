"""The harder calls of a large example have its full size, and are judged on a few slices that they repeat."""

import pytest
import torch
from torch_comparisons import faults, normal

import conformance
from conformance.engine.sampler import Sampler

ROWS, COLUMNS = SHAPE = (200, 150)


@pytest.fixture(autouse=True)
def _small_is_large(monkeypatch):
    for name, value in {"LARGE": 2**17, "ENOUGH": 2**14, "_OF_A_NODE": 0}.items():
        monkeypatch.setattr(f"conformance.comparing.tile_plans.{name}", value)
    monkeypatch.setattr("conformance.comparing.sizes._AFFORDABLE", 2**12)


def reference(x, weight, eps=1e-6):
    wide = x.float()
    return (wide * (wide.square().mean(-1, keepdim=True) + eps).rsqrt()).to(x.dtype) * weight


def judged(kernel, dtype=torch.bfloat16, **options):
    return conformance.compare(kernel, reference, normal(SHAPE, (COLUMNS,), dtype=dtype), **options)


def only_if(is_faulty, faulty):
    return lambda x, weight: (faulty if is_faulty(x) else reference)(x, weight)


def is_large(x):
    return x.numel() > 0.9 * ROWS * COLUMNS


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_sound_kernel_gets_full_sizes_and_the_engine_few(dtype, monkeypatch):
    seen, evaluated, begin = [], [], Sampler.__init__
    monkeypatch.setattr(
        Sampler,
        "__init__",
        lambda self, model, *args, **more: evaluated.append(model) or begin(self, model, *args, **more),
    )
    results = judged(lambda x, weight: seen.append(x.shape) or reference(x, weight), dtype)
    assert [result.status for result in results] == ["pass"] * 3
    assert seen.count(SHAPE) > 20
    assert sum(model.program.outputs[0].size > ROWS * COLUMNS / 2 for model in evaluated) == 1
    assert results[0].compared.map.shape == list(SHAPE)

    monkeypatch.setattr("conformance.comparing.tile_plans.LARGE", 2**40)
    for tiled, whole in zip(results, judged(lambda x, weight: reference(x, weight), dtype), strict=True):
        assert tiled.compared.inputs == whole.compared.inputs
        assert tiled.compared.error == whole.compared.error
        assert tiled.compared.reference_error == pytest.approx(whole.compared.reference_error, rel=0.7)
        assert whole.resolution / 2 <= tiled.resolution <= 3 * whole.resolution


def with_a_slight_factor(x, weight):
    return (reference(x.float(), weight.float()) * 1.004).to(x.dtype)


def wrong_in_one_place(x, weight):
    y = reference(x, weight)
    y[117, 83] = 9
    return y


def with_no_value_at_a_rare_one(x, weight):
    """It takes two outliers, one above the other."""
    is_far = (x.abs() > 6) & (x.abs().median() < 1) & (x.abs().max() > 50)
    return reference(x, weight) + torch.where(is_far & is_far.roll(1, 0), torch.nan, 0).to(x.dtype)


def without_the_last_rows_share(x, weight):
    return torch.cat([reference(x[:-1], weight), reference(x[-1:], weight.detach())])


def with_the_last_row_from_before(x, weight):
    return reference(torch.cat([x[:-1], x[-2:-1].detach() + (x[-1:] - x[-1:].detach())]), weight)


ONLY_WHEN_LARGE = {
    "a slight factor": (is_large, with_a_slight_factor, "the example"),
    "no epsilon": (is_large, lambda x, weight: reference(x, weight, 1e-12), "x times 2^-10"),
    "one element": (lambda x: x.shape == SHAPE and x.min() >= 0, wrong_in_one_place, "all of one sign"),
    "the largest value": (lambda x: is_large(x) and 55 < x.abs().max() < 125, lambda x, w: x * w, "1% of outliers"),
    "a rare value": (is_large, with_no_value_at_a_rare_one, "1% of outliers"),
    "a lost term": (lambda x: is_large(x) and len(x) % 2, without_the_last_rows_share, "x.shape[0] = 199"),
    "a wrong index": (lambda x: is_large(x) and len(x) % 2, with_the_last_row_from_before, "x.shape[0] = 199"),
}


@pytest.mark.parametrize(("is_faulty", "faulty", "region"), ONLY_WHEN_LARGE.values(), ids=ONLY_WHEN_LARGE)
def test_a_fault_that_needs_the_full_size_fails_as_it_does_without_tiles(is_faulty, faulty, region, monkeypatch):
    kernel, options = only_if(is_faulty, faulty), {"shapes": "shape" in region, "layouts": False}
    found = faults(judged(kernel, **options))
    assert any(region in each.region for each in found)
    monkeypatch.setattr("conformance.comparing.tile_plans.LARGE", 2**40)
    assert [(x.region, x.got) for x in found] == [(x.region, x.got) for x in faults(judged(kernel, **options))]


def test_a_kernel_that_only_repeated_rows_would_fail_passes():
    kernel = only_if(lambda x: len(x) > 99 and torch.equal(x[0], x[3]) and x[0].any(), lambda x, weight: x * weight)
    assert not faults(judged(kernel, shapes=False))


def test_an_array_that_may_not_be_varied_keeps_its_values():
    x, weight = normal(SHAPE, (COLUMNS,))
    seen = []
    conformance.assert_matches(
        lambda x, w: seen.append(w.detach().clone()) or reference(x, w),
        reference,
        (x, weight),
        vary=("x",),
        shapes=False,
    )
    assert all(torch.equal(each, weight) for each in seen)


def skipping_rows_of_zeros(x, bias):
    return (x.tanh() + bias) * x.any(-1, keepdim=True)


def with_a_rare_nan(x):
    is_far = (x.abs() > 6) & (x.abs().median() < 1) & (x.abs().max() > 50)
    return masked(x) + torch.where(is_far & is_far.roll(1, 0), torch.nan, 0)


def masked(x):
    return torch.cat([x.tanh(), torch.full_like(x[:, :1], -torch.inf)], 1)[:, 1:]


def whitening(x, jitter=0.0):
    return (x.T @ x / len(x) + jitter * torch.eye(x.shape[1])).inverse()


def gained(x, gain, is_gated=False):
    return x.tanh() * (gain if is_gated else 1)


HIDDEN_BY_TILES = {
    "rows of zeros": (skipping_rows_of_zeros, lambda x, bias: x.tanh() + bias, [(32, 2000), (2000,)]),
    "beside an infinity": (with_a_rare_nan, masked, [(600, 150)]),
    "a singular matrix": (lambda x: whitening(x, 1e-7), whitening, [(2000, 40)]),
    "an option": (
        lambda x, gain, is_gated=False: gained(x, gain[torch.arange(12) % 6], is_gated),
        gained,
        [(12, 6000), (12, 1)],
    ),
}


@pytest.mark.parametrize(("kernel", "plain", "shapes"), HIDDEN_BY_TILES.values(), ids=HIDDEN_BY_TILES)
@pytest.mark.parametrize("seed", [1, 2])
def test_a_fault_that_repeated_slices_could_hide_fails(kernel, plain, shapes, seed):
    args = normal(*shapes, requires_grad=False)
    assert faults(conformance.compare(kernel, plain, args, shapes=False, layouts=False, seed=seed))


def test_the_lost_tail_of_a_maximum_fails():
    def kernel(x):
        return x[:, : x.shape[1] // 4 * 4 if x.shape[1] > 100 else None].abs().amax(-1)

    assert faults(conformance.compare(kernel, lambda x: x.abs().amax(-1), normal((600, 256), requires_grad=False)))


def test_tiles_add_no_call_outside_the_examples_domain(monkeypatch):
    def unsorted_calls():
        seen, x = [], torch.linspace(-3, 3, 100_000)
        options = {"shapes": False, "layouts": False}
        conformance.assert_matches(lambda x: seen.append(x.diff().min()) or x.tanh(), torch.tanh, (x,), **options)
        return sum(step < 0 for step in seen)

    with_tiles = unsorted_calls()
    monkeypatch.setattr("conformance.comparing.tile_plans.LARGE", 2**40)
    assert with_tiles == unsorted_calls()
