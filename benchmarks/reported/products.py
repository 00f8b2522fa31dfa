"""Matrix products and attention."""

import math

import torch
from fused.parts import wide
from reported.parts import Bug, call
from torch.nn import functional


def experts_down(hidden, weight, scores):
    return (torch.einsum("eh,edh->ed", wide(hidden), wide(weight)) * wide(scores)[:, None]).sum(0).to(hidden.dtype)


def by_experts(mended):
    def kernel(hidden, weight, scores):
        parts = (wide(weight) @ wide(hidden)[..., None])[..., 0] * wide(scores)[:, None]
        return wide(parts if mended else parts.to(hidden.dtype)).sum(0).to(hidden.dtype)

    return kernel


def experts_call(cancelling):
    hidden, weight, scores = torch.randn(4, 64), torch.randn(4, 32, 64) / 8, torch.randn(4).softmax(0)
    if cancelling:
        hidden[2:], weight[2:], scores[2:] = -hidden[:2] + torch.randn(2, 64) / 50, weight[:2], scores[:2]
    return call(hidden.bfloat16(), weight.bfloat16(), scores.bfloat16())


def linear(x, weight):
    return (wide(x) @ wide(weight).T).to(x.dtype)


def by_warps(mended):
    def kernel(x, weight):
        """A thread takes 8 columns, and a warp has 64 threads."""
        if x.shape[-1] != weight.shape[-1]:
            raise ValueError("the widths differ")
        threads = math.ceil(x.shape[-1] / 8)
        total = wide(x.new_zeros(*x.shape[:-1], len(weight)))
        for warp in range(math.ceil(threads / 64) if mended else threads // 64):
            columns = slice(512 * warp, 512 * (warp + 1))
            total = total + wide(x[..., columns]) @ wide(weight[:, columns]).T
        return total.to(x.dtype)

    return kernel


def linear_call(width):
    return call(torch.randn(1, width).half(), torch.randn(32, width).half())


def quantized_linear(x, codes, scales):
    return (wide(x) @ (codes * wide(scales)[:, None]).T).to(x.dtype)


def by_row_tiles(mended):
    def kernel(x, codes, scales):
        rows = torch.arange(x.shape[-2])
        left = len(rows) - rows // 32 * 32
        if len(rows) % 32 and not mended:  # Only the path for ragged sizes counts rows.
            left = left.to(torch.int16)
        stored = rows % 32 < left.clamp(max=32)
        return torch.where(stored[:, None], quantized_linear(x, codes, scales), 0)

    return kernel


def quantized_call(rows):
    return call(torch.randn(rows, 64).half(), torch.randint(-8, 8, (32, 64), dtype=torch.int8), torch.rand(32).half())


def linear_attention(q, k, v, normalize=False):
    """Causal, on (batch, heads, time, width)."""
    scores = (wide(q) @ wide(k).mT).tril()
    out = scores @ wide(v)
    return (out / (scores.sum(-1, keepdim=True) + 1e-10) if normalize else out).to(q.dtype)


def by_chunks(mended):
    def kernel(q, k, v, normalize=False):
        if not q.shape[:-1] == k.shape[:-1] == v.shape[:-1]:
            raise ValueError("q, k and v differ in more than their widths")
        state, outs = wide(q.new_zeros(*q.shape[:-2], k.shape[-1], v.shape[-1])), []
        for qs, ks, vs in zip(*(wide(x).split(16, -2) for x in (q, k, v)), strict=True):
            outs.append(qs @ state + (qs @ ks.mT).tril() @ vs)
            state = state + ks.mT @ vs
        out = torch.cat(outs, -2)
        if normalize:
            out = out / ((wide(q) * wide(k).cumsum(-2 if mended else 1)).sum(-1, keepdim=True) + 1e-10)
        return out.to(q.dtype)

    return kernel


def linear_attention_call(feature=lambda x: x / 4, **options):
    q, k, v = (torch.randn(2, 2, 32, 16) for _ in range(3))
    return call(feature(q), feature(k), v, **options)


def attention(q, k, v):
    return ((wide(q) @ wide(k).mT / math.sqrt(q.shape[-1])).softmax(-1) @ wide(v)).to(q.dtype)


def online_attention(mended):
    def kernel(q, k, v):
        peak, total, out = torch.tensor(-math.inf), 0, 0
        for ks, vs in zip(wide(k).split(16, -2), wide(v).split(16, -2), strict=True):
            scores = wide(q) @ ks.mT / math.sqrt(q.shape[-1])
            old, peak = peak, torch.maximum(peak, scores.amax(-1, keepdim=True))
            base = peak.masked_fill(peak == -math.inf, 0)
            rescale, weights = ((old if mended else peak) - base).exp(), (scores - base).exp()
            total, out = total * rescale + weights.sum(-1, keepdim=True), out * rescale + weights @ vs
        return (out / total).to(q.dtype)

    return kernel


def decode_call():
    return call(torch.randn(2, 4, 1, 32), torch.randn(2, 4, 64, 32), torch.randn(2, 4, 64, 32))


BUGS = [
    Bug(
        "rounded_experts",
        "lablup/mlxcel#886",
        "each expert's share is rounded to bfloat16 before the shares are added",
        experts_down,
        by_experts,
        lambda: experts_call(cancelling=False),
        lambda: experts_call(cancelling=True),
    ),
    Bug(
        "partial_warp",
        "ROCm/vllm#28",
        "the threads do not fill their last warp, whose sum is lost",
        linear,
        by_warps,
        lambda: linear_call(1024),
        lambda: linear_call(1376),
    ),
    Bug(
        "rows_in_16_bits",
        "ml-explore/mlx#3856",
        "the count of rows left is narrowed to 16 bits before it is clamped to the tile",
        quantized_linear,
        by_row_tiles,
        lambda: quantized_call(64),
        lambda: quantized_call(32769),
    ),
    Bug(
        "normalizer_axis",
        "fla-org/flash-linear-attention#850",
        "the normalizer's running sum goes over heads instead of time",
        linear_attention,
        by_chunks,
        linear_attention_call,
        lambda: linear_attention_call(functional.softplus, normalize=True),
    ),
    Bug(
        "no_rescale",
        "paiml/aprender#2706",
        "the old maximum is overwritten before it is used, so earlier keys are never rescaled",
        attention,
        online_attention,
        decode_call,
        decode_call,
    ),
]
