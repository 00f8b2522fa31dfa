"""Options, integers, masks, modes and special values that the example does not show."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch_comparisons import faults, normal

import conformance

(X,) = normal((12, 20), requires_grad=False)
LABELS = torch.arange(12) % 7 + 3


def failing(kernel, reference, args, kwargs=None, last=False, **options):
    """The first kind of input that fails, or nothing."""
    found = faults(conformance.compare(kernel, reference, args, kwargs, shapes=False, **options))
    return found[-1 if last else 0].array.generator if found else ""


def affine(x, scale=1.0, shift=0.0, negate=False, is_quick=False):
    return (-1 if negate else 1) * (x * scale + shift)


@pytest.mark.parametrize(
    ("kernel", "label"),
    [
        (lambda x, scale=1.0: x + 0, "scale=0.75"),
        (lambda x, negate=False: x + 0, "negate=True"),
        (lambda x, scale=1.0, shift=0.0: (x + shift) * scale, "scale=0.75, shift=0.0625"),
        (lambda x, scale=1.0, shift=0.0, is_quick=False: affine(x, scale, shift) * (1 - is_quick), "is_quick=True"),
        (lambda x, scale=2.0: x + 0, ""),
    ],
)
def test_options_that_both_have_are_changed(kernel, label):
    assert failing(kernel, affine, (X,)) == label
    assert not failing(kernel, affine, (X,), keywords=False)


def test_an_option_of_the_example_is_changed_and_replayed(tmp_path):
    def kernel(x, scale):
        return x * 2

    assert failing(kernel, affine, (X,), {"scale": 2.0}, out=tmp_path) == "scale=1.5"
    assert failing(kernel, affine, (X, 2.0), isolate=True) == "scale=1.5"
    assert failing(kernel, affine, (X,), {"scale": 2.0}, replay=next((tmp_path / "inputs").iterdir())) == "scale=1.5"


def test_a_reduction_takes_its_other_names():
    def reference(x, reduction="mean"):
        return functional.mse_loss(x, 0 * x, reduction=reduction)

    assert failing(lambda x, reduction="mean": reference(x, reduction.replace("sum", "mean")), reference, (X,)) == (
        "reduction='sum'"
    )


def test_an_option_may_be_refused_or_add_an_output():
    def refusing(x, negate=False):
        assert not negate
        return x + 0

    assert conformance.compare(refusing, affine, (X,), shapes=False)[0].compared.refused == ["negate=True"]

    def with_total(factor):
        return lambda x, total=False: (2 * x, factor * x.sum(-1)) if total else 2 * x

    assert [failing(with_total(factor), with_total(1), (X,)) for factor in (1, 2)] == ["", "total=True"]


def picked(x, labels):
    return x.gather(1, labels[:, None])[:, 0]


def test_indices_take_their_whole_range():
    assert failing(lambda x, labels: picked(x, labels.clamp(1)), picked, (X, LABELS)) == "labels over the whole range"
    assert not failing(lambda x, labels: picked(x, labels.clamp(1)), picked, (X, LABELS), vary="x")


def test_equal_indices_must_add_up_unless_the_example_is_a_permutation():
    def summed(x, rows):
        return torch.zeros(40, 20).index_add(0, rows, x)

    def assigned(x, rows):
        return torch.zeros(40, 20).index_put((rows,), x)

    assert failing(assigned, summed, (X, torch.arange(12).flip(0) * 3)) == "rows with each value twice"
    assert not failing(assigned, summed, (torch.cat([X] * 4)[:40], torch.arange(40).flip(0)))


def test_an_ignored_label_counts_if_the_kernel_names_it():
    def reference(x, labels):
        return functional.cross_entropy(x, labels, reduction="none")

    def unaware(x, labels):
        return reference(x, labels.clamp(0))

    assert not failing(unaware, reference, (X, LABELS))
    assert failing(lambda x, labels, ignore=-100: unaware(x, labels), reference, (X, LABELS)) == "labels with some -100"


def test_lengths_become_ragged():
    def reference(x, lengths):
        return (x * (torch.arange(20) < lengths[:, None])).sum(-1)

    assert failing(lambda x, n: reference(x, n[:1]), reference, (X, torch.full((12,), 20))) == "lengths ragged"


def test_a_full_mask_gets_padding_and_a_causal_one_stays():
    def reference(x, mask):
        return x.masked_fill(~mask, -1e30).softmax(-1)

    full = torch.ones(12, 20, dtype=torch.bool)
    assert failing(lambda x, mask: x.softmax(-1), reference, (X, full)) == "mask with other lengths"
    assert not failing(lambda x, mask: reference(x, full.tril()), reference, (X, full.tril()))


class Copying(nn.Linear):
    def forward(self, x):
        return functional.linear(x, vars(self).setdefault("packed", self.weight.detach().clone()), self.bias)


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_stale_copy_of_a_weight_fails_unless_it_is_frozen(is_frozen):
    reference, kernel = (kind(20, 4).requires_grad_(not is_frozen) for kind in (nn.Linear, Copying))
    kernel.load_state_dict(reference.state_dict())
    assert bool(failing(kernel, reference, (X,), check="forward")) != is_frozen


def test_memory_that_the_reference_never_reads_holds_nan():
    def reference(x, count):
        return x[: int(count)].sum(0)

    def by_a_factor(x, count):
        return (x * (torch.arange(len(x)) < count)[:, None]).sum(0)

    def by_choosing(x, count):
        return torch.where((torch.arange(len(x)) < count)[:, None], x, 0).sum(0)

    assert failing(by_a_factor, reference, (X, torch.tensor(7))) == "NaN where the reference never reads"
    assert not failing(by_choosing, reference, (X, torch.tensor(7)))
    assert not failing(lambda x: by_a_factor(x, 7), lambda x: reference(x, 7), (X,))


def test_a_nan_must_neither_vanish_nor_spread():
    def dropping(x):
        return torch.where(x > 0, x, 0)

    assert failing(dropping, torch.relu, (X,)) == "arg0 with one NaN"
    assert failing(lambda x: x.relu() + 0 * x.sum(), torch.relu, (X,)) == "arg0 with one NaN"
    assert not failing(torch.relu, dropping, (X,))
    assert not failing(dropping, torch.relu, (X,), ranges={0: (-10, 10)})


@pytest.mark.parametrize("x", [X.abs(), X.abs().numpy()], ids=["torch", "numpy"])
def test_a_nan_may_change_the_shape_as_it_does_the_references(x):
    def positive(x):
        return x[x > 0]

    def keeps_nan(x):
        return x[~(x <= 0)]

    assert not failing(lambda x: x[x > 0], positive, (x,))
    assert failing(positive, keeps_nan, (x,)) == "x with one NaN"
    assert failing(lambda x: x[x > 0][: 3 if (x != x).any() else None], positive, (x,)) == "x with one NaN"


def test_a_softmax_must_take_a_row_that_begins_with_minus_infinity():
    def in_halves(x):
        halves = x.unflatten(-1, (2, -1))
        return (halves.softmax(-1) * halves.logsumexp(-1, keepdim=True).softmax(-2)).flatten(-2)

    assert failing(in_halves, lambda x: x.softmax(-1), (X,)) == "x with a row that begins with -inf"


def test_a_choice_between_equal_values_must_take_one():
    def reference(x):
        return x.gather(1, x.argmax(-1, keepdim=True))[:, 0]

    assert failing(lambda x: torch.where(x == x.amax(-1, keepdim=True), x, 0).sum(-1), reference, (X,), last=True) == (
        "x with each row's maximum twice"
    )
    assert not failing(lambda x: x.amax(-1), reference, (X,))


def test_scores_that_are_all_very_negative_are_tried():
    def attention(floor):
        def function(q, k):
            scores = q @ k.T
            weights = (scores - scores.amax(-1, keepdim=True).clamp(min=floor)).exp()
            return weights / weights.sum(-1, keepdim=True)

        return function

    args = normal((6, 32), (9, 32), requires_grad=False)
    found = faults(conformance.compare(attention(-5e4), attention(-np.inf), args, shapes=False))
    assert "q and k large in opposite directions" in found[0].region


def product(backward, forward=lambda a, b: a * b):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(context, a, b):
            context.save_for_backward(a, b)
            Product.last = a.clone(), b.clone()
            return forward(a, b)

        @staticmethod
        def backward(context, cotangent):
            return backward(context, cotangent, Product.last)

    return Product.apply


def gradients(cotangent, a, b):
    return cotangent * b, cotangent * a


def as_if_dense(x):
    return x.as_strided(x.shape, (x.shape[1], 1))


def contiguous(a, b):
    assert a.is_contiguous() and b.is_contiguous()
    return a * b


MODES = {
    "": product(lambda context, ct, last: gradients(ct, *context.saved_tensors)),
    "the example, without gradients": lambda a, b: a * b if torch.is_grad_enabled() else a + b,
    "the example, with a gradient only for a": product(
        lambda context, ct, last: gradients(ct * all(context.needs_input_grad), *context.saved_tensors)
    ),
    "the example, with another call before its results are used": product(
        lambda context, ct, last: gradients(ct, *last)
    ),
    "the example, only the cotangent transposed in memory": product(
        lambda context, ct, last: gradients(as_if_dense(ct), *context.saved_tensors), contiguous
    ),
    "cotangents that are expanded from one value": product(
        lambda context, ct, last: gradients(ct if any(ct.stride()) else as_if_dense(ct), *context.saved_tensors)
    ),
    "the example, only a transposed in memory": lambda a, b: a * b * (a.stride() == b.stride()),
}


@pytest.mark.parametrize("label", MODES)
def test_each_mode_and_layout_is_tried(label):
    assert failing(MODES[label], lambda a, b: a * b, normal((5, 9), (5, 9))) == label


def test_a_mode_in_which_the_reference_means_something_else_is_no_fault():
    def function(x):
        return x * (2 if torch.is_grad_enabled() else 3)

    assert not failing(lambda x: function(x), function, normal((5, 9)))
