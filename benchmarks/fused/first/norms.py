"""RMS norm and layer norm."""

import math

import torch
from fused.parts import NARROW, Op, add_up, as_if_contiguous, cut_to, in_float32, normal, wide, with_backward

ROWS, COLUMNS, BLOCK, EPS = 384, 200, 256, 1e-6


def rms_norm(x, weight):
    return (wide(x) * torch.rsqrt(wide(x).pow(2).mean(-1, keepdim=True) + EPS)).to(x.dtype) * weight


def mean_square(x):
    return x.float().square().mean(-1, keepdim=True)


def rms_kernel(scale=lambda x: torch.rsqrt(mean_square(x) + EPS), saved=None, load=torch.clone, store=torch.clone):
    def forward(x, weight):
        rstd = scale(x).float()
        return store(x.float() * rstd * weight.float()), (x.float(), weight.float(), saved(x) if saved else rstd)

    def backward(cotangent, x, weight, rstd):
        cotangent, unit = load(cotangent).float(), x * rstd
        scaled = cotangent * weight
        partial_sums = [block.sum(0) for block in (cotangent * unit).split(32)]
        return rstd * (scaled - unit * (scaled * unit).mean(-1, keepdim=True)), add_up(partial_sums)

    return with_backward(forward, backward)


def scaled_by_the_largest(x, keeps_eps=True):
    peak = x.float().abs().amax(-1, keepdim=True).clamp(min=1)
    return torch.rsqrt(mean_square(x / peak) + (EPS / peak**2 if keeps_eps else EPS)) / peak


rms = Op(rms_norm, lambda dtype: (normal(dtype, ROWS, COLUMNS), normal(dtype, COLUMNS, scale=0.2, mean=1)))
rms.sound("rounds once", in_float32(rms_norm))
rms.sound("own backward", rms_kernel())
rms.sound("divides by the root", rms_kernel(lambda x: 1 / (mean_square(x) + EPS).sqrt()))
rms.sound("scales by the largest element", rms_kernel(scaled_by_the_largest))
rms.faulty("eps fixed at 1e-5", "amd/IRON#139", rms_kernel(lambda x: torch.rsqrt(mean_square(x) + 1e-5)))
rms.faulty(
    "eps added after scaling",
    "apple/coremltools#2822",
    rms_kernel(lambda x: scaled_by_the_largest(x, keeps_eps=False)),
    [torch.float32],
)
rms.faulty(
    "squares in float16", "microsoft/onnxruntime#29043",
    rms_kernel(lambda x: torch.rsqrt((x * x).float().mean(-1, keepdim=True) + EPS)), [torch.float16],
)  # fmt: skip
rms.faulty(
    "eps lost in float16", "deepspeedai/DeepSpeed#581",
    rms_kernel(lambda x: torch.rsqrt(mean_square(x).half().float() + torch.tensor(EPS**2).half())), [torch.float16],
)  # fmt: skip
rms.faulty("truncates its result", "ROCm/aiter#5151", rms_kernel(store=lambda y: cut_to(y, 8)), [torch.bfloat16])
rms.faulty("saves the variance for its backward", "flagos-ai/FlagGems#5771", rms_kernel(saved=mean_square))
rms.faulty("ignores the cotangent's strides", "flagos-ai/FlagGems#1084", rms_kernel(load=as_if_contiguous))


def layer_norm(x, weight, bias):
    centred = wide(x) - wide(x).mean(-1, keepdim=True)
    return (centred * torch.rsqrt(centred.pow(2).mean(-1, keepdim=True) + EPS) * weight + bias).to(x.dtype)


def two_passes(x):
    mean = x.mean(-1, keepdim=True)
    return mean, mean_square(x - mean)


def welford(x):
    """Up to eight lanes, each with a running mean, which are then merged."""
    lanes = math.gcd(8, x.shape[-1])
    mean, squares, steps = 0, 0, x.split(lanes, -1)
    for count, step in enumerate(steps, 1):
        delta = step - mean
        mean = mean + delta / count
        squares = squares + delta * (step - mean)
    whole = mean.mean(-1, keepdim=True)
    return whole, squares.mean(-1, keepdim=True) / len(steps) + mean_square(mean - whole)


def less_the_first(x):
    shifted = x - x[:, :8].mean(-1, keepdim=True)
    return x.mean(-1, keepdim=True), mean_square(shifted) - shifted.mean(-1, keepdim=True) ** 2


def one_pass(x):
    mean = x.mean(-1, keepdim=True)
    return mean, mean_square(x) - mean * mean


def with_padding(x):
    mean = x.mean(-1, keepdim=True)
    return mean, (torch.nn.functional.pad(x, (0, BLOCK - COLUMNS)) - mean).square().sum(-1, keepdim=True) / COLUMNS


def layer_kernel(moments, row_mean=lambda x: x.mean(-1, keepdim=True), adds_in_own_dtype=False):
    def forward(x, weight, bias):
        mean, variance = moments(x.float())
        rstd = torch.rsqrt(variance + EPS)
        unit = (x.float() - mean) * rstd
        return unit * weight.float() + bias.float(), (unit, weight, rstd)

    def backward(cotangent, unit, weight, rstd):
        scaled, kept_in = cotangent.float() * weight.float(), weight.dtype if adds_in_own_dtype else torch.float32
        dx = (scaled - row_mean(scaled) - unit * row_mean(scaled * unit)) * rstd
        return dx, add_up(cotangent * unit, kept_in), add_up(cotangent, kept_in)

    return with_backward(forward, backward)


def summed_over_two_rows(x):
    return x.reshape(-1, 2 * COLUMNS).sum(-1, keepdim=True).repeat_interleave(2, 0) / COLUMNS


layer = Op(
    layer_norm,
    lambda dtype: (normal(dtype, ROWS, COLUMNS), normal(dtype, COLUMNS, scale=0.2, mean=1), normal(dtype, COLUMNS)),
)
layer.sound("two passes", layer_kernel(two_passes))
layer.sound("Welford", layer_kernel(welford))
layer.sound("one pass, about a rough mean", layer_kernel(less_the_first))
layer.faulty("mean square less squared mean", "tracel-ai/burn#5607", layer_kernel(one_pass), [torch.float32])
layer.faulty("padding counts in the variance", "triton-lang/triton#9838", layer_kernel(with_padding))
layer.faulty("backward sums a block of rows", "flagos-ai/FlagGems#59", layer_kernel(two_passes, summed_over_two_rows))
layer.faulty(
    "adds gradients in 16 bits", "karpathy/llm.c#476", layer_kernel(two_passes, adds_in_own_dtype=True), NARROW
)

OPS = [rms, layer]
