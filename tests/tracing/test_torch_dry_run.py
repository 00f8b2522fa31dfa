"""Whether a reference takes some sizes is found without its arithmetic, and with the answer of a real call."""

from functools import cache

import pytest
import torch

from conformance.libraries.torch import dry_run
from conformance.libraries.torch.tracing import narrow_products


def attention(q, k, v):
    return (q @ k.mT).softmax(-1) @ v


def answer(function, *shapes):
    tensors = [torch.randn(shape) for shape in shapes]
    return dry_run.returns(lambda: function(*tensors), tensors)


def test_large_products_are_not_computed():
    seen = []
    assert answer(lambda *args: seen.append(attention(*args)), *[(2, 600, 64)] * 3) is True
    assert seen[0].shape == (2, 600, 64)
    assert not seen[0].any()


@pytest.mark.parametrize("shape", [(2, 601, 64), (3, 600, 64)])
def test_sizes_that_do_not_fit_are_refused(shape):
    assert answer(attention, (2, 600, 64), (2, 600, 64), shape) is False


def test_an_index_past_the_end_is_refused():
    assert not answer(lambda x: x.sin()[torch.arange(301)], (300, 300))


@pytest.mark.parametrize(
    "looks",
    [lambda y: 1 / y.max().item(), lambda y: y[0].tolist(), lambda y: y[y > 1], lambda y: torch.linalg.inv(y[:2, :2])],
)
def test_a_function_that_looks_at_values_is_left_to_a_real_call(looks):
    assert answer(lambda x: looks(x.exp()), (300, 300)) is None


def test_a_cache_of_the_function_gets_true_values():
    table = cache(lambda n: torch.ones(n, n) * 3)
    assert answer(lambda x: x * table(len(x)), (300, 300)) is True
    assert (table(300) == 3).all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_batch_of_narrow_products_is_computed_in_parts(dtype, monkeypatch):
    monkeypatch.setattr(narrow_products, "_AT_ONCE", 30)
    x, y = (torch.randint(-4, 5, shape).to(dtype) for shape in [(5, 3, 7), (5, 7, 4)])
    torch.testing.assert_close(narrow_products.run(torch.ops.aten.bmm.default, (x, y), {}), x @ y, rtol=0, atol=0)
    with pytest.raises(RuntimeError):
        narrow_products.run(torch.ops.aten.bmm.default, (x, y.float()), {})
