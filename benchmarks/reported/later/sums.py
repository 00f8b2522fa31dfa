"""Sums, products and losses."""

import itertools
import math

import torch
from fused.parts import wide, with_backward
from reported.later import require
from reported.parts import Bug, call, learned
from reported.products import quantized_linear
from torch.nn import functional


def mix(x, shares):
    return (wide(x) * wide(shares)[..., None]).sum(1).to(x.dtype)


def by_heads(mended):
    def kernel(x, shares):
        require(x.ndim == 3 and shares.shape == x.shape[:2], "takes a share for each token and head")
        total = wide(x.new_zeros(len(x), x.shape[2]))
        for head in range(x.shape[1]):
            total = total + wide(x[:, head]) * wide(shares[:, head if mended else 0, None])
        return total.to(x.dtype)

    return kernel


def mix_call():
    return call(torch.randn(16, 4, 128), torch.rand(16, 4))


def pooled_sum(x):
    return functional.adaptive_avg_pool2d(wide(x), 7).flatten(1).sum(-1).to(x.dtype)


def through_buffer(mended):
    def kernel(x):
        """The reader pads a long stride to a multiple of 16."""
        pooled = functional.adaptive_avg_pool2d(wide(x), 7).flatten(1)
        rows, width = pooled.shape
        padding = -width % 16 if width > 1024 else 0
        if mended:
            buffer = functional.pad(pooled, (0, padding))
        else:
            buffer = functional.pad(pooled.flatten(), (0, rows * padding))
        return buffer.reshape(rows, width + padding)[:, :width].sum(-1).to(x.dtype)

    return kernel


def stream_k(mended):
    def kernel(x, codes, scales):
        """16 workers share the blocks of 32 columns of all tiles of 64 rows. One iteration takes four blocks."""
        require(x.shape[-1] == codes.shape[-1] and codes.shape[-1] % 32 == 0, "takes whole blocks of 32 columns")
        blocks, tiles = codes.shape[-1] // 32, (codes * wide(scales)[:, None]).split(64)
        bounds = [worker * blocks * len(tiles) // 16 for worker in range(17)]
        bounds = [bound - (bound % blocks if mended else bound) % 4 for bound in bounds[:-1]] + bounds[-1:]
        outs = [wide(x.new_zeros(*x.shape[:-1], len(tile))) for tile in tiles]
        for start, stop in itertools.pairwise(bounds):
            while start < stop:
                tile, first = divmod(start, blocks)
                count = min(stop - start, blocks - first)
                columns = slice(32 * first, 32 * (first + 4 * math.ceil(count / 4)))
                outs[tile] = outs[tile] + wide(x[..., columns]) @ tiles[tile][:, columns].T
                start += count
        return torch.cat(outs, -1).to(x.dtype)

    return kernel


def stream_call(width):
    return call(torch.randn(16, width), torch.randint(-8, 8, (128, width), dtype=torch.int8), torch.rand(128))


def rebias(x):
    """From the exponent bias of a 6-bit format to that of float32."""
    return x * 2.0**-124


def rebiasing_kernel(mended):
    def kernel(x):
        out = wide(x) * 2.0**-124
        return (out if mended else torch.where(out.abs() < torch.finfo(out.dtype).tiny, out * 0, out)).to(x.dtype)

    return kernel


def head_loss(hidden, head, labels, ignore_index=-100, reduction="mean"):
    logits = wide(hidden) @ wide(head).T
    return functional.cross_entropy(logits, labels, ignore_index=ignore_index, reduction=reduction).to(hidden.dtype)


def token_losses(logits, labels, ignore_index):
    require(logits.ndim == 2 and labels.shape == logits.shape[:1], "takes a label for each row")
    counted = labels != ignore_index
    classes = labels.masked_fill(~counted, 0)[:, None]
    return torch.where(counted, -logits.log_softmax(-1).gather(1, classes)[:, 0], 0), counted, classes


def fused_head_loss(mended):
    def kernel(hidden, head, labels, ignore_index=-100, reduction="mean"):
        require(reduction in ("mean", "sum", "none"), f"no such reduction: {reduction}")

        def forward(hidden, head):
            logits = wide(hidden) @ wide(head).T
            losses, counted, classes = token_losses(logits, labels, ignore_index)
            slopes = logits.softmax(-1).scatter_add(1, classes, -logits.new_ones(classes.shape))
            divisor = counted.sum() if reduction == "mean" else 1
            loss = losses if reduction == "none" else losses.sum() / divisor
            return loss, (wide(hidden), wide(head), slopes, counted, divisor)

        def backward(cotangent, hidden, head, slopes, counted, divisor):
            factors = wide(cotangent if mended else cotangent.flatten()[:1])
            slopes = slopes * torch.where(counted, factors / divisor, 0)[:, None]
            return slopes @ head, slopes.T @ hidden

        return with_backward(forward, backward)(hidden, head)

    return kernel


def weighted_loss(hidden, head, labels, ignore_index=-100, token_weight=1.0):
    return (head_loss(wide(hidden), head, labels, ignore_index, "sum") * token_weight).to(hidden.dtype)


def calibrated_loss(mended):
    def kernel(hidden, head, labels, ignore_index=-100, token_weight=1.0):
        losses, counted, _ = token_losses(wide(hidden) @ wide(head).T, labels, ignore_index)
        count = counted.sum().to(losses.dtype)
        mean_weight = count * token_weight / (count.clamp(min=1) if mended else count)
        return (losses.sum() * mean_weight).to(hidden.dtype)

    return kernel


def head_call(ignored=4, **options):
    labels = torch.randint(128, (16,))
    labels[:ignored] = -100
    return call(learned(16, 32), (torch.randn(128, 32) / 8).requires_grad_(), labels, **options)


BUGS = [
    Bug(
        "one_buffer",
        "hw-native-sys/pypto#1723",
        "the heads' scales get one address, so every head is scaled as the first",
        mix,
        by_heads,
        mix_call,
        mix_call,
    ),
    Bug(
        "all_ignored",
        "InternLM/xtuner#2079",
        "the loss's calibration is 0 / 0 where every label is ignored",
        weighted_loss,
        calibrated_loss,
        head_call,
        lambda: head_call(ignored=16),
    ),
    Bug(
        "padded_stride",
        "pytorch/pytorch#179931",
        "the sum reads with a padded stride what the pooling wrote without one",
        pooled_sum,
        through_buffer,
        lambda: call(torch.randn(2, 32, 8, 8)),
        lambda: call(torch.randn(2, 33, 8, 8)),
    ),
    Bug(
        "stream_k_bounds",
        "ggml-org/llama.cpp#8311",
        "the workers' bounds are rounded as if a row were a whole number of iterations",
        quantized_linear,
        stream_k,
        lambda: stream_call(256),
        lambda: stream_call(192),
    ),
    Bug(
        "flushed_results",
        "pytorch/pytorch#126848",
        "compiled code flushes subnormal results to zero",
        rebias,
        rebiasing_kernel,
        lambda: call(torch.randn(1024)),
        lambda: call(torch.tensor([0.1875])),
    ),
    Bug(
        "first_cotangent",
        "linkedin/Liger-Kernel#1298",
        "without a reduction, every token's gradient is scaled by the first token's cotangent",
        head_loss,
        fused_head_loss,
        head_call,
        lambda: head_call(reduction="none"),
    ),
]
