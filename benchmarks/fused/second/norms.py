"""Group norm with SiLU, a residual add with Gemma's RMS norm, and L2 normalisation."""

import torch
from fused.parts import NARROW, Op, add_up, as_if_contiguous, in_float32, normal, wide, with_backward
from torch.nn import functional

CHANNELS, GROUPS, EPS = 12, 3, 1e-6


def group_norm_silu(x, weight, bias):
    return functional.silu(functional.group_norm(wide(x), GROUPS, wide(weight), wide(bias), EPS)).to(x.dtype)


def two_passes(x):
    mean = x.mean(-1, keepdim=True)
    return mean, (x - mean).square().mean(-1, keepdim=True)


def merged_blocks(x):
    """Chan's formula merges the moments of the blocks."""
    count, mean, squares = 0, 0, 0
    for block in x.split(128, -1):
        size, (own_mean, own_variance) = block.shape[-1], two_passes(block)
        delta, share = own_mean - mean, size / (count + size)
        squares = squares + own_variance * size + delta * (delta * (count * share))
        count, mean = count + size, mean + delta * share
    return mean, squares / count


def one_pass(x):
    mean = x.mean(-1, keepdim=True)
    return mean, (x.square().mean(-1, keepdim=True) - mean * mean).clamp(min=0)


def group_kernel(moments=two_passes, folds=False, groups_by_remainder=False, rows=slice(None)):
    own = torch.arange(CHANNELS) // (CHANNELS // GROUPS)

    def grouped(x):
        return x.reshape(len(x), GROUPS, -1)

    def forward(x, weight, bias):
        x, weight, bias = x.float(), weight.float()[:, None, None], bias.float()[:, None, None]
        mean, variance = (moment[..., None] for moment in moments(grouped(x)))
        rstd = torch.rsqrt(variance + EPS)
        scale = rstd[:, own] * weight
        y = x * scale + (bias - mean[:, own] * scale) if folds else (x - mean[:, own]) * scale + bias
        return y * torch.sigmoid(y), (x, weight, y, mean, rstd)

    def backward(cotangent, x, weight, y, mean, rstd):
        def unit(group):
            return (x - mean[:, group]) * rstd[:, group]

        def group_mean(x):
            return grouped(x).mean(-1)[:, own, None, None]

        dy = cotangent.float() * torch.sigmoid(y) * (1 + y * torch.sigmoid(-y))
        scaled = dy * weight
        dx = (scaled - group_mean(scaled) - unit(own) * group_mean(scaled * unit(own))) * rstd[:, own]
        terms = dy * unit(torch.arange(CHANNELS) % GROUPS if groups_by_remainder else own)
        return dx, add_up(terms[:, :, rows].sum((2, 3))), add_up(dy[:, :, rows].sum((2, 3)))

    return with_backward(forward, backward)


def group_example(dtype):
    return normal(dtype, 3, CHANNELS, 15, 13), normal(dtype, CHANNELS, scale=0.2, mean=1), normal(dtype, CHANNELS)


group = Op(group_norm_silu, group_example)
group.sound("two passes", group_kernel())
group.sound("merges the moments of blocks", group_kernel(merged_blocks))
group.sound("one scale and shift for each channel", group_kernel(folds=True))
group.faulty("mean square less squared mean", "openvinotoolkit/openvino#36587", group_kernel(one_pass), [torch.float32])
group.faulty(
    "weight's gradient from other groups' moments", "tenstorrent/tt-metal#56202", group_kernel(groups_by_remainder=True)
)
group.faulty("backward sums one row of each channel", "linkedin/Liger-Kernel#1375", group_kernel(rows=slice(1)))

TOKENS, WIDTH = 52, 360


def add_rms_norm(x, residual, weight):
    hidden = x + residual
    unit = wide(hidden) * torch.rsqrt(wide(hidden).pow(2).mean(-1, keepdim=True) + EPS)
    return (unit * (1 + wide(weight))).to(x.dtype), hidden


def in_lanes(lanes, in_own_dtype=False):
    """A sum of squares. Each lane adds up its own elements, and the lanes are added in float32."""

    def squares(hidden, dtype):
        steps = functional.pad(hidden, (0, -hidden.shape[-1] % lanes)).square().split(lanes, -1)
        return add_up(steps, dtype if in_own_dtype else torch.float32).sum(-1, keepdim=True)

    return squares


def add_kernel(squares, rounds_sum=True, adds_in_own_dtype=False):
    def forward(x, residual, weight):
        hidden = (x + residual).float() if rounds_sum else x.float() + residual.float()
        rstd = 1 / torch.sqrt(squares(hidden, x.dtype) * (1 / x.shape[-1]) + EPS)
        unit = hidden * rstd
        return torch.stack([unit + unit * weight.float(), hidden]), (unit, rstd, weight)

    def backward(cotangents, unit, rstd, weight):
        cotangent, passed_on = cotangents.float()
        scaled = cotangent * (1 + weight.float())
        dx = rstd * (scaled - unit * (scaled * unit).mean(-1, keepdim=True)) + passed_on
        return dx, dx.clone(), add_up(cotangent * unit, weight.dtype if adds_in_own_dtype else torch.float32)

    both = with_backward(forward, backward)
    return lambda *args: tuple(result.clone() for result in both(*args))


def add_example(dtype):
    return normal(dtype, TOKENS, WIDTH), normal(dtype, TOKENS, WIDTH, scale=2), normal(dtype, WIDTH, scale=0.2)


add = Op(add_rms_norm, add_example)
add.sound("rounds the sum, 32 lanes", add_kernel(in_lanes(32)))
add.sound("keeps the sum in float32", add_kernel(in_lanes(128), rounds_sum=False))
add.faulty("adds squares in float16", "nntrainer/nntrainer#3935", add_kernel(in_lanes(8, True)), [torch.float16])
add.faulty("adds squares in bfloat16", "sgl-project/sglang#27540", add_kernel(in_lanes(1, True)), [torch.bfloat16])
add.faulty(
    "weight's gradient reduced in 16 bits",
    "linkedin/Liger-Kernel#950",
    add_kernel(in_lanes(32), adds_in_own_dtype=True),
    NARROW,
)

DEPTH = 48


def l2_norm(x):
    return (wide(x) * torch.rsqrt((wide(x) * wide(x)).sum(-1, keepdim=True) + EPS)).to(x.dtype)


def l2_kernel(load=lambda x: x):
    def forward(x):
        x = load(x).float()
        inverse = 1 / torch.sqrt(add_up(part.square().sum(-1, keepdim=True) for part in x.split(32, -1)) + EPS)
        return x * inverse, (x * inverse, inverse)

    def backward(cotangent, unit, inverse):
        return [cotangent * inverse - (cotangent * unit).sum(-1, keepdim=True) * unit * inverse]

    return with_backward(forward, backward)


def as_rms_norm(eps):
    return in_float32(
        lambda x: x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps(x.shape[-1])) * x.shape[-1] ** -0.5
    )


# The heads are moved in front of the tokens, as in attention, so the example is not contiguous.
l2 = Op(l2_norm, lambda dtype: [normal(dtype, 37, 4, DEPTH).detach().transpose(0, 1).requires_grad_()])
l2.sound("own backward", l2_kernel())
l2.sound("as an RMS norm", as_rms_norm(lambda depth: EPS / depth))
l2.faulty("as an RMS norm with the same eps", "vllm-project/vllm-ascend#10408", as_rms_norm(lambda depth: EPS))
l2.faulty(
    "eps outside the root", "openvinotoolkit/openvino#12077", in_float32(lambda x: x / (x.norm(2, -1, True) + EPS))
)
l2.faulty("ignores the input's strides", "rahul-goel/fused-ssim#44", l2_kernel(as_if_contiguous))

OPS = [group, add, l2]
