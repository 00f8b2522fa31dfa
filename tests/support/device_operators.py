"""References that use PyTorch's operators for accelerators, each with its arguments and a kernel in plain operators."""

import torch
from torch.nn import functional
from torch_comparisons import faults, normal, statuses

import conformance

FP8 = torch.float8_e4m3fn


def assert_agrees(plain, reference, args, **options):
    """The plain kernel and the reference itself pass, a spoiled kernel fails, and no operator is left to a fallback."""
    for kernel in (plain, lambda *args: reference(*args)):
        results = conformance.compare(kernel, reference, args, vary=(), **options)
        assert set(statuses(results).values()) == {"pass"}, faults(results)
        assert not any(result.compared.fallbacks for result in results)
    spoiled = conformance.compare(lambda *args: plain(*args) * 1.25, reference, args, vary=(), **options)
    assert set(statuses(spoiled).values()) == {"fail"}


def on(device, *shapes, dtype=torch.float32, requires_grad=False):
    drawn = normal(*shapes, dtype=dtype, requires_grad=False)
    return tuple(x.to(device).requires_grad_(requires_grad) for x in drawn)


def by_columns(x):
    return x.mT.contiguous().mT


def scaled(device, left, right, *, by_recipe, size=32):
    """`left` and `right` are the height and width of a block that shares a scale, in the matrix and its transpose."""
    names = {
        (size, size): "TensorWise",
        (1, size): "RowWise",
        (1, 128): "BlockWise1x128",
        (128, 128): "BlockWise128x128",
    }

    def spread(scale, block):
        return scale.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)

    def plain(a, b, scale_a, scale_b):
        return ((a.float() * spread(scale_a, left)) @ (b.float() * spread(scale_b, right)).T).bfloat16()

    def older(a, b, scale_a, scale_b):
        scale_a = by_columns(scale_a) if left == (1, 128) else scale_a
        scale_b = by_columns(scale_b) if right == (1, 128) else scale_b
        return torch._scaled_mm(a, b.T, scale_a, scale_b.T, out_dtype=torch.bfloat16)

    def laid_out(scale, block):
        return scale.T if block == (128, 128) else by_columns(scale) if block == (1, 128) else scale

    def newer(a, b, scale_a, scale_b):
        recipes = [getattr(functional.ScalingType, names[block]) for block in (left, right)]
        scale_b = scale_b.T if right == (1, size) else laid_out(scale_b, right)
        return functional.scaled_mm(a, b.T, laid_out(scale_a, left), recipes[0], scale_b, recipes[1])

    scales = on(device, *((size // rows, size // columns) for rows, columns in (left, right)))
    matrices = on(device, (size, size), (size, size), dtype=FP8)
    return plain, newer if by_recipe else older, (*matrices, *(scale.abs() + 0.5 for scale in scales))


# The shapes of the two operands. The right one is stored transposed.
GROUPINGS = {
    "rows": ((48, 16), (3, 32, 16)),
    "columns": ((3, 16, 32), (48, 32)),
    "sums": ((16, 48), (32, 48)),
    "whole": ((3, 16, 32), (3, 16, 32)),
}


def grouped_plainly(a, b, ends):
    group = (torch.arange(48, device=a.device)[:, None] >= ends).sum(1)
    member = functional.one_hot(group, 3).float()
    formula = {(2, 3): "ik,gjk,ig->ij", (3, 2): "gik,jk,jg->ij", (2, 2): "ik,jk,kg->gij"}.get((a.ndim, b.ndim))
    return (torch.einsum(formula, a.float(), b.float(), member) if formula else a.float() @ b.float().mT).bfloat16()


def grouped(device, grouping, product):
    def reference(a, b, ends):
        return product(a, b.mT, offs=None if grouping == "whole" else ends)

    ends = torch.tensor([16, 32, 48], dtype=torch.int32, device=device)
    return grouped_plainly, reference, (*on(device, *GROUPINGS[grouping], dtype=torch.bfloat16), ends)


def scaled_and_grouped(device):
    def plain(a, b, scale_a, scale_b, ends):
        return grouped_plainly(a.float() * scale_a[:, None], b.float() * scale_b[..., None], ends)

    def reference(a, b, scale_a, scale_b, ends):
        return torch._scaled_grouped_mm(a, b.mT, scale_a, scale_b, offs=ends, out_dtype=torch.bfloat16)

    ends = torch.tensor([16, 32, 48], dtype=torch.int32, device=device)
    return plain, reference, (*on(device, *GROUPINGS["rows"], dtype=FP8), *on(device, (48,), (3, 32)), ends)


def in_float32(device, name):
    """A product of bfloat16 matrices that answers in float32."""
    function, options = getattr(torch, name), {"beta": 0.5, "alpha": 3} if "add" in name else {}
    batch = (2,) if "bmm" in name else ()
    shapes = [(*batch, 8, 16), (*batch, 16, 8)]
    args = on(device, *([(*batch, 8, 8), *shapes] if options else shapes), dtype=torch.bfloat16)
    return (
        lambda *args: function(*(x.float() for x in args), **options),
        lambda *args: function(*args, out_dtype=torch.float32, **options),
        args,
    )
