"""Softmax, attention and cross entropy."""

import math

import torch
from fused.parts import Op, in_float32, normal, wide, with_backward
from torch.nn import functional

LOG2_E = math.log2(math.e)


def masked_softmax(x, mask):
    return torch.softmax(wide(x).masked_fill(mask, -math.inf), -1).to(x.dtype)


def online_softmax(guards_infinity=True, start=-math.inf, exp=torch.exp):
    def forward(x, mask):
        x = x.float().masked_fill(mask, -math.inf)
        peak, total = torch.full((len(x), 1), start), 0
        for block in x.split(64, -1):
            new = torch.maximum(peak, block.amax(-1, keepdim=True))
            taken = new.nan_to_num(neginf=0) if guards_infinity else new
            peak, total = new, total * exp(peak - taken) + exp(block - taken).sum(-1, keepdim=True)
        result = exp(x - peak) * (1 / total)
        return result, (result,)

    def backward(cotangent, result):
        return result * (cotangent - (cotangent * result).sum(-1, keepdim=True)), None

    return with_backward(forward, backward)


softmax = Op(masked_softmax, lambda dtype: (normal(dtype, 48, 300), torch.arange(300) < 2 * torch.arange(48)[:, None]))
softmax.sound("online", online_softmax())
softmax.sound("online, by exp2", online_softmax(exp=lambda x: torch.exp2(x * LOG2_E)))
softmax.sound("exp of the log", in_float32(lambda x, mask: x.masked_fill(mask, -math.inf).log_softmax(-1).exp()))
softmax.faulty("a wholly masked block", "flashinfer-ai/flashinfer#1178", online_softmax(guards_infinity=False))
softmax.faulty("masks with zero", "allenai/allennlp#105", in_float32(lambda x, mask: (x * ~mask).softmax(-1) * ~mask))

QUERIES, KEYS, DEPTH = 72, 100, 32


def future(shift=KEYS - QUERIES):
    return torch.arange(KEYS) > torch.arange(QUERIES)[:, None] + shift


def attention(q, k, v):
    scores = (q @ k.mT / math.sqrt(DEPTH)).masked_fill(future(), -math.inf)
    return torch.softmax(wide(scores), -1).to(q.dtype) @ v


def flash(block=32, mask=future, keys=KEYS, pads_backward=False):
    """Online softmax. The backward pass computes the weights again, from the saved log of each row's sum."""

    def scores(q, k):
        return (q.float() @ k.float().mT * DEPTH**-0.5).masked_fill(mask(), -math.inf)

    def forward(q, k, v):
        peak, total, result = torch.tensor(-math.inf), 0, 0
        for part, values in zip(scores(q, k)[..., :keys].split(block, -1), v[:, :keys].split(block, -2), strict=True):
            new = torch.maximum(peak, part.amax(-1, keepdim=True))
            weights, fade = torch.exp(part - new), torch.exp(peak - new)
            total = total * fade + weights.sum(-1, keepdim=True)
            peak, result = new, result * fade + weights.to(v.dtype).float() @ values.float()
        result = (result / total).to(q.dtype)
        return result, (q, k, v, result, peak + total.log())

    def backward(cotangent, q, k, v, result, logarithm):
        cotangent, weights = cotangent.float(), torch.exp(scores(q, k) - logarithm)
        delta = (cotangent * result).sum(-1, keepdim=True)
        slopes = (weights * (cotangent @ v.float().mT - delta)).to(q.dtype).float() * DEPTH**-0.5
        # Keys beyond the end are loaded as zeros. Unmasked, their weights can overflow.
        padding = (torch.exp(-logarithm) * -delta).to(q.dtype) * 0 if pads_backward else 0
        return slopes @ k.float() + padding, slopes.mT @ q.float(), weights.to(q.dtype).float().mT @ cotangent

    return with_backward(forward, backward)


def split_keys(q, k, v):
    """Each part of the keys gives a result of its own, and their logs weigh them."""
    scores = (q @ k.mT * DEPTH**-0.5).masked_fill(future(), -1e30)
    parts = list(zip(scores.split(25, -1), v.split(25, -2), strict=True))
    shares = torch.stack([part.logsumexp(-1, keepdim=True) for part, _ in parts]).softmax(0)
    return sum(share * (part.softmax(-1) @ values) for share, (part, values) in zip(shares, parts, strict=True))


def scaled_first(q, k, v):
    return (q * DEPTH**-0.5 @ k.mT).masked_fill(future(), -math.inf).float().softmax(-1).to(q.dtype) @ v


causal = Op(attention, lambda dtype: [normal(dtype, 2, length, DEPTH) for length in (QUERIES, KEYS, KEYS)])
causal.sound("online, with recomputation", flash())
causal.sound("split keys", in_float32(split_keys))
causal.sound("scales the queries first", scaled_first)
causal.faulty("mask aligned at the top left", "Dao-AILab/flash-attention#436", flash(mask=lambda: future(0)))
causal.faulty("drops the last, partial block", "66RING/tiny-flash-attention#12", flash(keys=96))
causal.faulty("padding unmasked in the backward", "Dao-AILab/flash-attention#334", flash(pads_backward=True))

CLASSES, IGNORED, SMOOTHING = 500, -100, 0.1


def cross_entropy(logits, targets):
    return functional.cross_entropy(wide(logits), targets, reduction="none", label_smoothing=SMOOTHING).to(logits.dtype)


def loss_kernel(smoothing=SMOOTHING, per_row=True, smooths_ignored=False, stores_gradient=False):
    """The gradient is computed in the forward pass."""

    def forward(logits, targets):
        x, kept = logits.float(), (targets != IGNORED)[:, None]
        wanted = functional.one_hot(targets.clamp(min=0), CLASSES) * (1 - smoothing) * kept
        wanted = wanted + smoothing / CLASSES * (kept | smooths_ignored)
        logs = x - x.amax(-1, keepdim=True)
        logs = logs - logs.exp().sum(-1, keepdim=True).log()
        gradient = logs.exp() * wanted.sum(-1, keepdim=True) - wanted
        return -(wanted * logs).sum(-1), (gradient.to(logits.dtype) if stores_gradient else gradient,)

    def backward(cotangent, gradient):
        return gradient * (cotangent[:, None] if per_row else cotangent[0]), None

    return with_backward(forward, backward)


def loss_example(dtype):
    return normal(dtype, 64, CLASSES, scale=2), torch.randint(CLASSES, (64,)).masked_fill(torch.rand(64) < 0.2, IGNORED)


loss = Op(cross_entropy, loss_example)
loss.sound("gradient from the forward pass", loss_kernel())
loss.sound("gradient stored over the logits", loss_kernel(stores_gradient=True))
loss.faulty("one cotangent for all rows", "linkedin/Liger-Kernel#678", loss_kernel(per_row=False))
loss.faulty("no label smoothing", "linkedin/Liger-Kernel#243", loss_kernel(smoothing=0))
loss.faulty("smooths ignored rows", "pytorch/pytorch#73205", loss_kernel(smooths_ignored=True))

OPS = [softmax, causal, loss]
