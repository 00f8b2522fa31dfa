"""What the bugs of `reported_bugs.py` are made of, and the direct checks that they are bugs."""

import dataclasses
import math
from collections.abc import Callable

import torch


def call(*args, **kwargs):
    return args, kwargs


def learned(*shape):
    return torch.randn(shape, requires_grad=True)


class Guard:
    """Moves tensors into the middle of larger buffers, and says whether the margins were written."""

    MARGIN = 2**16

    def __init__(self):
        self.buffers = []

    def __call__(self, x):
        """Room for a dense tensor with the strides of `x`. It and its margins hold NaN."""
        self.buffers.append(torch.full((x.numel() + 2 * self.MARGIN,), math.nan, dtype=x.dtype))
        return self.buffers[-1].as_strided(x.shape, x.stride(), self.MARGIN)

    def intact(self):
        return all(b[: self.MARGIN].isnan().all() and b[-self.MARGIN :].isnan().all() for b in self.buffers)


def values_and_gradients(function, args, kwargs, in_float64=False):
    """On copies of the arguments, whose margins hold NaN, and with a random cotangent."""

    def copy(x):
        if not x.is_floating_point():
            return x.clone()
        values = x.detach().double() if in_float64 else x.detach()
        return Guard()(values).copy_(values).requires_grad_(x.requires_grad)

    args = list(map(copy, args))
    result = function(*args, **kwargs)
    if not result.requires_grad:
        return [result]
    cotangent = torch.randn(result.shape, generator=torch.Generator().manual_seed(0)).to(result.dtype)
    wrt = [x for x in args if x.requires_grad]
    return [result.detach(), *torch.autograd.grad(result, wrt, cotangent, materialize_grads=True)]


def near(got, truth):
    """Within a few roundings of the largest true value."""
    bound = max(2 * torch.finfo(got.dtype).eps, 1e-5) * truth.abs().max()
    return got.shape == truth.shape and bool(((got.double() - truth).abs() <= bound).all())


def right_values(bug, mended, kernel=None):
    args, kwargs = bug.trigger()
    truth = values_and_gradients(bug.reference, args, kwargs, in_float64=True)
    return all(map(near, values_and_gradients(kernel or bug.build(mended), args, kwargs), truth))


def right_and_in_bounds(bug, mended):
    guard = Guard()
    return right_values(bug, mended, bug.build(mended, guard)) and guard.intact()


@dataclasses.dataclass
class Bug:
    """`build(False)` is the faulty kernel, `build(True)` its twin. `example` and `trigger` give (args, kwargs)."""

    name: str
    report: str
    cause: str
    reference: Callable
    build: Callable
    example: Callable
    trigger: Callable
    is_right: Callable = right_values
