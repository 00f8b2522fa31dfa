"""A gradient that a reference defines for itself is followed or refused, and never ignored."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch_comparisons import normal, statuses

import conformance


class Halved(torch.autograd.Function):
    """Its gradient is half of a straight-through one, so it is neither that of `forward` nor the identity."""

    @staticmethod
    def forward(context, x):
        return x.sin()

    @staticmethod
    def backward(context, cotangent):
        return cotangent / 2


def variant(**methods):
    return type("Variant", (Halved,), {name: staticmethod(method) for name, method in methods.items()}).apply


def in_place(context, x):
    context.mark_dirty(x)
    return x.sin_()


def saving(context, x):
    context.save_for_backward(y := x.sin())
    return y


@torch.library.custom_op("conformance_tests::halved", mutates_args=())
def operator(x: torch.Tensor) -> torch.Tensor:
    return x.sin()


@torch.library.custom_op("conformance_tests::halved_in_numpy", mutates_args=())
def opaque_operator(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(x.detach().numpy().copy()).sin()


operator.register_autograd(Halved.backward)
opaque_operator.register_autograd(Halved.backward)


def assigned(x):
    y = x / 2
    y.data = x.data.sin()
    return y


def as_it_is(x):
    """The result shares its memory with an argument that is used again."""
    y = variant(forward=lambda context, x: x)(x)
    return y + (x.sin() - x).detach()


BOUND_EARLIER = Halved.apply
WITH_SETUP = {"forward": lambda x: x.sin(), "setup_context": lambda context, inputs, output: None}
SPELLINGS = {
    "apply": lambda x: Halved.apply(x),
    "bound earlier": lambda x: BOUND_EARLIER(x),
    "setup_context": lambda x: variant(**WITH_SETUP)(x),
    "under vmap": lambda x: torch.vmap(variant(**WITH_SETUP, vmap=lambda _, axes, x: (Halved.apply(x), axes[0])))(x),
    "several outputs": lambda x: sum(
        variant(
            forward=lambda context, _, x: (x.sin() * 0.25, x.sin() * 0.75, x.argmax()),
            backward=lambda context, first, second, _: (None, first * 2 - second * 1.5),
        )("an option", x)[:2]
    ),
    "an argument that only backward uses": lambda x: variant(
        forward=lambda context, hard, soft: hard, backward=lambda context, cotangent: (None, cotangent)
    )(x.detach().sin(), x / 2),
    "one argument made from the other": lambda x: variant(
        forward=lambda context, x, y: x.sin(), backward=lambda context, cotangent: (cotangent, cotangent / 4)
    )(x, x * -2),
    "a saved result": lambda x: variant(
        forward=saving, backward=lambda context, cotangent: cotangent / 2 * (context.saved_tensors[0].abs() < 2)
    )(x),
    "as it is": as_it_is,
    "in place": lambda x: variant(forward=in_place)(x.clone()),
    "viewed afterwards": lambda x: Halved.apply(x.T).T,
    "custom_op": lambda x: operator(x),
    "custom_op in NumPy": lambda x: opaque_operator(x),
    "checkpoint": lambda x: checkpoint(lambda x: variant(forward=saving)(x), x, use_reentrant=False),
    "assigned to data": assigned,
    "a new leaf": lambda x: x / 2 + (x.sin() - x / 2).detach().requires_grad_(),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_it_is_followed(name):
    def verdicts(kernel):
        return statuses(conformance.compare(kernel, SPELLINGS[name], normal((3, 4)), vary=()))

    assert verdicts(lambda x: x.detach().sin() + (x - x.detach()) / 2) == {"": "pass", "grad x": "pass"}
    assert verdicts(lambda x: x.sin()) == {"": "pass", "grad x": "fail"}


def hooked_module(register):
    module = nn.Tanh()
    getattr(module, register)(lambda module, gradients, *_: (gradients[0] / 2,))
    return lambda x: module(x)


def hooked_step(x):
    (y := x.sin()).grad_fn.register_hook(lambda gradients, _: (gradients[0] / 2,))
    return y


def hooked_tensor(x):
    (y := x.sin()).register_hook(lambda gradient: gradient / 2)
    return y


def into_a_view(x):
    variant(forward=in_place)((y := x.clone())[1:])
    return y


REFUSED = {
    "full backward hook": (hooked_module("register_full_backward_hook"), "a hook"),
    "backward pre-hook": (hooked_module("register_full_backward_pre_hook"), "a hook"),
    "old backward hook": (hooked_module("register_backward_hook"), "a hook"),
    "hook on grad_fn": (hooked_step, "a hook"),
    "hook on a tensor": (hooked_tensor, "a hook"),
    "reentrant checkpoint": (lambda x: checkpoint(torch.sin, x, use_reentrant=True), "use_reentrant=False"),
    "in place on a view": (into_a_view, "writes into a view"),
    "backward in NumPy": (
        lambda x: variant(backward=lambda context, g: torch.from_numpy(g.numpy() / 2))(x),
        "out of the array",
    ),
    "backward branches": (
        lambda x: variant(backward=lambda context, g: g / 2 if g.abs().max() > 1 else g)(x),
        "gradient's values",
    ),
}


@pytest.mark.filterwarnings("ignore:.*(non-full backward hook|None of the inputs)")
@pytest.mark.parametrize("name", REFUSED)
def test_it_is_refused_unless_gradients_are_left_out(name):
    reference, reason = REFUSED[name]
    with pytest.raises(conformance.UsageError, match=reason):
        conformance.compare(torch.sin, reference, normal((3, 4)), vary=())
    if not name.startswith("hook on"):  # PyTorch itself raises there without a gradient
        conformance.assert_matches(lambda x: reference(x), reference, normal((3, 4)), vary=(), check="forward")


def test_a_hook_that_a_parameter_already_has_is_refused():
    module = nn.Linear(4, 2)
    module.weight.register_hook(lambda gradient: gradient.tril())
    with pytest.raises(conformance.UsageError, match="a hook"):
        conformance.compare(module, module, normal((3, 4)), vary=())
