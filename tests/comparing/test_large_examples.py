"""A large example is judged itself, and searched on a miniature."""

import numpy as np
import pytest
import torch
from torch_comparisons import faults, normal

import conformance

SHAPE = (24, 1024)


@pytest.fixture(autouse=True)
def _small_is_large(monkeypatch):
    monkeypatch.setattr("conformance.comparing.miniature.LARGE", 2**15)
    monkeypatch.setattr("conformance.comparing.miniature._SMALL", 2**12)
    monkeypatch.setattr("conformance.comparing.sizes._AFFORDABLE", 2**12)


def reference(x):
    return (wide := x.float()).mul(wide.square().mean(-1, keepdim=True).add(1e-6).rsqrt()).to(x.dtype)


def judged(kernel, dtype=torch.bfloat16, **options):
    return conformance.compare(kernel, reference, normal(SHAPE, dtype=dtype, requires_grad=False), **options)


def test_few_values_are_tried_at_full_size():
    seen = set()
    (result,) = judged(lambda x: seen.add((x.shape, float(x.double().nansum()))) or reference(x))
    assert result.status == "pass"
    assert sum(shape == SHAPE for shape, _ in seen) == 2 < len(seen) / 10
    assert result.compared.map.shape == list(SHAPE)
    assert result.resolution < 2**-7


def test_a_fault_on_harder_values_is_found_on_the_miniature_and_replayed(tmp_path):
    def kernel(x):
        return (x.float() / (x.float().square().mean(-1, keepdim=True).sqrt() + 1e-6)).to(x.dtype)

    (finding,) = faults(judged(kernel, out=tmp_path))
    assert finding.array.generator == "x times 2^-10"
    assert np.prod(finding.array.shapes[0]) < np.prod(SHAPE) / 3
    assert faults(judged(kernel, replay=next((tmp_path / "inputs").iterdir())))


def only_if(is_faulty, change):
    return lambda x: change(x) if is_faulty(x) else reference(x)


def with_a_slight_factor(x):
    return (reference(x.float()) * 1.004).to(x.dtype)


AT_FULL_SIZE = {
    "a slight factor": only_if(lambda x: x.shape == SHAPE, with_a_slight_factor),
    "one sign": only_if(lambda x: x.shape == SHAPE and x.min() >= 0, lambda x: x),
    "a ragged length": only_if(lambda x: 900 < x.shape[1] < 1024, lambda x: x),
    "a layout": only_if(lambda x: x.shape == SHAPE and not x.is_contiguous(), lambda x: x + 0),
}


@pytest.mark.parametrize("kernel", AT_FULL_SIZE.values(), ids=AT_FULL_SIZE)
def test_a_fault_that_needs_the_full_size_is_found(kernel):
    assert faults(judged(kernel))


def test_a_float16_sum_that_overflows_only_at_full_size_is_found():
    def kernel(x):
        squares = x.float().square()
        total = torch.where(squares.sum(-1, keepdim=True) > 6e7, torch.inf, squares.mean(-1, keepdim=True))
        return (x * (total + 1e-6).rsqrt()).to(x.dtype) if x.abs().mean() > x.mean().abs() * 2 else reference(x)

    (finding,) = faults(judged(kernel, torch.float16))
    assert (finding.array.generator, finding.array.shapes) == ("x times 256", [list(SHAPE)])


def test_a_kernel_that_refuses_the_miniature_is_searched_at_full_size():
    def kernel(x):
        assert x.shape == SHAPE
        return reference(x) if x.abs().max() > 0.1 else x + 0

    (finding,) = faults(judged(kernel))
    assert (finding.array.generator, finding.array.shapes) == ("x times 2^-10", [list(SHAPE)])
