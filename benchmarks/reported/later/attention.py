"""Softmax and attention."""

import math

import torch
from fused.parts import wide
from reported.later import require
from reported.parts import Bug, call, learned
from reported.products import attention, by_chunks, linear_attention
from torch.nn import functional


def scores_of(q, k):
    return wide(q) @ wide(k).mT / math.sqrt(q.shape[-1])


def heads_call(length, width):
    return call(*(torch.randn(1, 2, length, width).bfloat16() for _ in range(3)))


def by_fragments(mended):
    def kernel(q, k, v):
        """A 16 by 16 tile of the output is stored as four fragments, which go down first in the registers."""
        out = scores_of(q, k).softmax(-1) @ wide(v)
        rows, columns = out.shape[-2:]
        tiles = functional.pad(out, (0, -columns % 16, 0, -rows % 16))
        tiles = tiles.unflatten(-1, (-1, 2, 8)).unflatten(-4, (-1, 2, 8))
        registers = tiles.transpose(-5, -2)
        stored = registers.transpose(-5, -2) if mended else registers
        return stored.flatten(-3).flatten(-4, -2)[..., :rows, :columns].to(q.dtype)

    return kernel


def sink_attention(q, k, v, sinks=None):
    """A head's sink is one more logit, of a key without a value."""
    if sinks is None:
        return attention(q, k, v)
    scores = scores_of(q, k)
    weights = torch.cat([scores, wide(sinks)[:, None, None].expand(*scores.shape[:-1], 1)], -1).softmax(-1)
    return (weights[..., :-1] @ wide(v)).to(q.dtype)


def generic_attention(mended):
    def kernel(q, k, v, sinks=None):
        scores = scores_of(q, k)
        peak, extra = scores.detach().amax(-1, keepdim=True), 0
        if sinks is not None and mended:
            logits = wide(sinks)[:, None, None]
            peak = torch.maximum(peak, logits.detach())
            extra = (logits - peak).exp()
        weights = (scores - peak).exp()
        return (weights / (weights.sum(-1, keepdim=True) + extra) @ wide(v)).to(q.dtype)

    return kernel


def by_key_tiles(mended):
    def kernel(q, k, v):
        keys = k.shape[-2]
        require(keys == v.shape[-2], "takes a value for each key")
        scores = functional.pad(scores_of(q, k), (0, -keys % 64), value=-math.inf if mended else 0.0)
        return (scores.softmax(-1) @ functional.pad(wide(v), (0, 0, 0, -keys % 64))).to(q.dtype)

    return kernel


def normalizing_kernel(mended):
    def kernel(q, k, v, normalize=False):
        out = by_chunks(True)(wide(q), wide(k), wide(v))
        if normalize:
            running = (wide(k) if mended else wide(k).detach()).cumsum(-2)
            out = out / ((wide(q) * running).sum(-1, keepdim=True) + 1e-10)
        return out.to(q.dtype)

    return kernel


def normalized_call():
    q, k = ((torch.rand(2, 2, 64, 8) + 0.1).requires_grad_() for _ in range(2))
    return call(q, k, learned(2, 2, 64, 8), normalize=True)


def scaled_softmax(scores, scale=1.0):
    return (wide(scores) * scale).softmax(-1).to(scores.dtype)


def by_lanes(mended):
    def kernel(scores, scale=1.0):
        """Each of 32 lanes has registers for its share of the row, and reduces only those."""
        width = scores.shape[-1]
        registers = max(1, 2 ** max(width - 1, 0).bit_length() // 32)
        per_load = 1 if mended and registers < 4 else 4
        held = torch.arange(width) % per_load < registers
        scaled = wide(scores) * scale
        weights = (scaled - scaled.detach()[..., held].amax(-1, keepdim=True)).exp()
        return (weights / weights[..., held].sum(-1, keepdim=True)).to(scores.dtype)

    return kernel


BUGS = [
    Bug(
        "store_layout",
        "Dao-AILab/flash-attention#2553",
        "the output is stored by an instruction that expects another layout of the registers",
        attention,
        by_fragments,
        lambda: heads_call(64, 64),
        lambda: heads_call(64, 64),
    ),
    Bug(
        "dropped_sink",
        "modular/modular#6591",
        "the generic path leaves the sink out of the softmax's denominator",
        sink_attention,
        generic_attention,
        lambda: heads_call(64, 64),
        lambda: call(*heads_call(64, 64)[0], torch.tensor([5.0, 3.0]).bfloat16()),
    ),
    Bug(
        "padded_keys",
        "intel/sycl-tla#489",
        "the remainder of the last tile of keys takes part in the softmax",
        attention,
        by_key_tiles,
        lambda: heads_call(128, 96),
        lambda: heads_call(16, 96),
    ),
    Bug(
        "cut_normalizer",
        "fla-org/flash-linear-attention#875",
        "the normalizer's running sum of keys is made outside autograd",
        linear_attention,
        normalizing_kernel,
        lambda: call(*(learned(2, 2, 64, 8) for _ in range(3))),
        normalized_call,
    ),
    Bug(
        "wide_loads",
        "NVIDIA/Megatron-LM#132",
        "a lane loads four elements even where a short row gives it fewer registers",
        scaled_softmax,
        by_lanes,
        lambda: call(torch.randn(1, 2, 128, 128).half()),
        lambda: call(torch.randn(1, 2, 32, 32).half()),
    ),
]
