"""What the kernels of `fused_kernels.py` are made of.

A kernel is written in PyTorch's operators, with the blocks, dtypes and roundings that it would have in Triton or CUDA.
"""

import torch

ALL = (torch.float32, torch.bfloat16, torch.float16)
NARROW = (torch.bfloat16, torch.float16)


class Op:
    """A reference, a function from a dtype to an example, and the kernels that claim to match it."""

    def __init__(self, reference, example, **options):
        self.reference, self.example, self.options = reference, example, options
        self.kernels = []

    def sound(self, name, kernel, dtypes=ALL):
        self.kernels.append((name, kernel, dtypes, None))

    def faulty(self, name, report, kernel, dtypes=ALL):
        """`report` is the public issue or pull request that has this kind of fault, as GitHub's `owner/project#1`."""
        self.kernels.append((name, kernel, dtypes, report))


def normal(dtype, *shape, scale=1.0, mean=0.0):
    return (torch.randn(shape) * scale + mean).to(dtype).requires_grad_()


def wide(x):
    """In float32 at least."""
    return x.float() if x.is_floating_point() and x.element_size() < 4 else x


def in_float32(function):
    """Loads its arguments as float32, and rounds once, to the dtype of the first."""
    return lambda *args: function(*map(wide, args)).to(args[0].dtype)


def with_backward(forward, backward):
    """`forward` gives the result and what it saves. From the cotangent and that, `backward` gives the gradients."""

    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(context, *args):
            result, context.kept = forward(*args)
            context.dtypes = [arg.dtype for arg in args]
            return result.to(args[0].dtype, copy=True)

        @staticmethod
        def backward(context, cotangent):
            pairs = zip(backward(cotangent, *context.kept), context.dtypes, strict=True)
            return tuple(None if gradient is None else gradient.to(dtype) for gradient, dtype in pairs)

    return Kernel.apply


def add_up(parts, dtype=torch.float32):
    """One after another, in an accumulator of this dtype."""
    total = 0
    for part in parts:
        total = (total + part.float()).to(dtype).float()
    return total


def cut_to(x, bits):
    """float32, rounded toward zero to this many significant bits. The gradient passes through."""
    cut = (x.detach().contiguous().view(torch.int32) & -(2 ** (24 - bits))).view(torch.float32)
    return x + (cut - x.detach())


def as_if_contiguous(x):
    """What a kernel reads if it ignores the strides."""
    return x.as_strided(x.shape, torch.empty(x.shape).stride())
