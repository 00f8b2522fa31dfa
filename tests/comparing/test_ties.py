"""At a tie or a kink any right choice passes, and nothing else does."""

import jax
import numpy as np
import pytest
import torch
from torch.nn import functional
from torch_comparisons import faults, normal, statuses

import conformance

DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)


def with_ties(*shapes, dtype=torch.float32, requires_grad=True):
    return tuple(x.detach().round().requires_grad_(requires_grad) for x in normal(*shapes, dtype=dtype))


def found(kernel, reference, args, **options):
    return faults(conformance.compare(kernel, reference, args, layouts=False, **{"vary": ()} | options))


def passes(kernel, reference, args, **options):
    results = conformance.compare(kernel, reference, args, layouts=False, **{"vary": ()} | options)
    return set(statuses(results).values()) == {"pass"}


def with_slopes(function, slopes):
    """`slopes` takes the arguments, and gives for each the factor of the cotangent."""

    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(context, *args):
            context.save_for_backward(*args)
            return function(*args)

        @staticmethod
        def backward(context, cotangent):
            return tuple((cotangent * slope).to(cotangent.dtype) for slope in slopes(*context.saved_tensors))

    return lambda *args: Kernel.apply(*args)


def is_peak(x):
    return x == x.amax(-1, keepdim=True)


def mean_of_peaks(x):
    return (is_peak(x) * torch.arange(x.shape[-1])).sum(-1) // is_peak(x).sum(-1)


def last_peak(x):
    return x.shape[-1] - 1 - x.flip(-1).argmax(-1)


@pytest.mark.parametrize("peaks", [[2, 12], [0, 1, 3, 9, 15]], ids=["two", "five"])
@pytest.mark.parametrize("before", [torch.clone, torch.tanh], ids=["input", "computed"])
def test_an_index_must_point_at_one_of_the_maxima(peaks, before):
    (x,) = normal((4, 16), requires_grad=False)
    x[1:] = x[1:].clamp(max=0.5).index_fill(1, torch.tensor(peaks), 1.0)

    def reference(x):
        return before(x).argmax(-1).int()

    assert passes(lambda x: last_peak(before(x)).int(), reference, (x,))
    assert found(lambda x: mean_of_peaks(before(x)).int(), reference, (x,))
    assert found(lambda x: reference(x) + 16, reference, (x,))


def test_an_index_that_is_computed_with_may_not_lie_between_two_that_tie():
    x = torch.tensor([[3.0, 0.0, 3.0, 1.0], [0.0, 2.0, 1.0, 2.0]])
    assert passes(lambda x: last_peak(x) + 100, lambda x: x.argmax(-1) + 100, (x,))
    assert found(lambda x: mean_of_peaks(x) + 100, lambda x: x.argmax(-1) + 100, (x,))


@DTYPES
def test_the_indices_of_the_largest_values_are_distinct(dtype):
    def last_of_equals(x):
        return 15 - x.flip(-1).argsort(dim=-1, descending=True, stable=True)[:, :3]

    def first_with_each_value(x):
        return (x[:, None] == x.topk(3).values[..., None]).int().argmax(-1)

    args = with_ties((8, 16), dtype=dtype, requires_grad=False)
    assert passes(last_of_equals, lambda x: x.topk(3).indices, args)
    assert found(first_with_each_value, lambda x: x.topk(3).indices, args)


def test_ranks_are_a_permutation():
    def ranks(x):
        return x.argsort(0).argsort(0)

    x = np.rint(np.random.default_rng(0).standard_normal((12, 6))).astype(np.float32)
    assert passes(lambda x: ranks(x[::-1])[::-1], ranks, (x,))
    assert found(lambda x: (x[:, None] > x).sum(1), ranks, (x,))


def test_values_that_tie_only_once_rounded_may_come_in_any_order():
    def reference(x):
        return x.softmax(-1).topk(4).indices

    args = normal((64, 64), dtype=torch.bfloat16, requires_grad=False)
    assert passes(lambda x: 63 - reference((x / 8).flip(-1)), lambda x: reference(x / 8), args)


SHARES = {
    "first": lambda x: functional.one_hot(x.argmax(-1), x.shape[-1]),
    "last": lambda x: functional.one_hot(last_peak(x), x.shape[-1]),
    "even": lambda x: is_peak(x) / is_peak(x).sum(-1, keepdim=True),
    "all": is_peak,
    "none": lambda x: is_peak(x) & (is_peak(x).sum(-1, keepdim=True) == 1),
}


@DTYPES
@pytest.mark.parametrize("share", SHARES)
def test_equal_maxima_share_one_gradient(share, dtype):
    def peak(x):
        return x.abs().amax(-1, keepdim=True)

    kernel = with_slopes(peak, lambda x: [x.sign() * SHARES[share](x.abs())])
    messages = [finding.message for finding in found(kernel, peak, with_ties((16, 8), dtype=dtype))]
    assert ["do not add up" in message for message in messages] == ([True] if share in ("all", "none") else [])


@pytest.mark.parametrize(("first", "second"), [(1, 0), (0, 1), (0.5, 0.5), (1, 1), (0, 0)])
def test_equal_operands_of_a_maximum_share_one_gradient(first, second):
    kernel = with_slopes(torch.maximum, lambda a, b: [(a > b) + first * (a == b), (b > a) + second * (a == b)])
    assert passes(kernel, torch.maximum, with_ties((8, 8), (8, 8))) == (first + second == 1)


def test_windows_that_overlap_share_each_gradient_once():
    def pooled(x):
        return functional.max_pool1d(x, 3, 2)

    def to_every_peak(x):
        windows = x.unfold(-1, 3, 2)
        total = (windows * is_peak(windows)).sum(-1)
        return total + (pooled(x) - total).detach()

    args = with_ties((8, 17))
    assert passes(lambda x: x.unfold(-1, 3, 2).amax(-1), pooled, args)
    assert found(to_every_peak, pooled, args)


@DTYPES
@pytest.mark.parametrize(
    ("function", "left", "right", "wrong"), [(torch.relu, 0, 1, 2), (torch.relu, 0, 1, -1), (torch.abs, -1, 1, 2.5)]
)
def test_a_slope_at_a_kink_lies_between_those_of_its_sides(function, left, right, wrong, dtype):
    def kernel(at_zero):
        return with_slopes(function, lambda x: [left * (x < 0) + at_zero * (x == 0) + right * (x > 0)])

    args = with_ties((8, 8), dtype=dtype)
    assert all(passes(kernel(slope), function, args) for slope in (left, 0.5, right))
    assert found(kernel(wrong), function, args)


def test_each_kink_of_a_network_may_take_its_own_side():
    def network(first, second):
        return lambda x, a, b: second(first(x @ a) @ b).amax(-1)

    def one_at_zero(x):
        return x * (x >= 0)

    args = with_ties((16, 6), (6, 6), (6, 6))
    assert passes(network(one_at_zero, torch.relu), network(torch.relu, torch.relu), args)
    assert passes(network(torch.relu, one_at_zero), network(torch.relu, torch.relu), args)


def test_a_gradient_that_the_reference_itself_gives_to_neither_side_passes():
    def clamped(low, x):
        return jax.lax.clamp(low, x, 9.0)

    args = tuple(jax.numpy.asarray(x.numpy()) for x in with_ties((8, 8), (8, 8), requires_grad=False))
    assert passes(clamped, clamped, args)


def length(x):
    return x.norm(dim=-1)


def plain_length(x):
    return x.square().sum(-1).sqrt()


@pytest.mark.parametrize(
    ("kernel", "reference"), [(plain_length, length), (lambda x: x.var(-1).sqrt(), lambda x: x.std(-1))]
)
def test_a_nan_at_a_kink_fails_on_the_example_if_the_reference_has_a_gradient_there(kernel, reference):
    (x,) = normal((8, 8))
    assert passes(kernel, reference, (x,), vary=None)
    x.detach()[3] = 0
    assert [finding.kind for finding in found(kernel, reference, (x,))] == ["nonfinite"]
    assert passes(reference, reference, (x,))
    assert passes(kernel, kernel, (x,))


def test_a_norm_of_zeros_may_have_any_subgradient():
    def kernel(at_zero):
        def norm(x):
            return x.norm(dim=-1, keepdim=True)

        return with_slopes(norm, lambda x: [torch.where(norm(x) == 0, at_zero, x / norm(x))])

    (x,) = normal((8, 4))
    x.detach()[3] = 0
    assert passes(kernel(0.5), lambda x: length(x)[:, None], (x,))
    assert found(kernel(1000.0), lambda x: length(x)[:, None], (x,))


def test_the_distances_of_points_to_themselves_leave_the_gradient_judged():
    def distances(x):
        return length(x[:, None] - x)

    args = normal((6, 4))
    assert passes(lambda x: torch.cdist(x, x), distances, args)
    assert found(lambda x: torch.cdist(x, x.detach()), distances, args)
    assert found(lambda x: plain_length(x[:, None] - x), distances, args)
