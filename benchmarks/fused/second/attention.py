"""Grouped-query attention with a window and a soft cap, attention with sinks, and gated linear attention."""

import math

import torch
from fused.parts import NARROW, Op, add_up, in_float32, normal, wide, with_backward
from torch.nn import functional

LOG2_E = math.log2(math.e)
HEADS, KEY_HEADS, LENGTH, DEPTH, WINDOW, CAP = 6, 3, 70, 24, 27, 30.0
SHARED, SCALE = HEADS // KEY_HEADS, DEPTH**-0.5


def hidden(window=WINDOW):
    distance = torch.arange(LENGTH)[:, None] - torch.arange(LENGTH)
    return (distance < 0) | (distance >= window)


def windowed_attention(q, k, v):
    k, v = k.repeat_interleave(SHARED, 0), v.repeat_interleave(SHARED, 0)
    scores = torch.tanh(q @ k.mT * SCALE / CAP) * CAP
    return torch.softmax(wide(scores.masked_fill(hidden(), -math.inf)), -1).to(q.dtype) @ v


def flash(window=WINDOW, divisor=SHARED, masked_as=-math.inf):
    """Online softmax in base 2. The backward pass computes the weights again, from each row's peak and sum."""
    heads = torch.arange(HEADS) // divisor

    def scores(q, k):
        turned = torch.tanh(q.float() @ k[heads].float().mT * (SCALE / CAP))
        return (turned * (CAP * LOG2_E)).masked_fill(hidden(window), masked_as * LOG2_E), turned

    def forward(q, k, v):
        peak, total, result = torch.tensor(-math.inf), 0, 0
        for part, values in zip(scores(q, k)[0].split(32, -1), v[heads].split(32, -2), strict=True):
            new = torch.maximum(peak, part.amax(-1, keepdim=True))
            taken = new.nan_to_num(neginf=0)
            weights, fade = torch.exp2(part - taken), torch.exp2(peak - taken)
            total = total * fade + weights.sum(-1, keepdim=True)
            peak, result = new, result * fade + weights.to(v.dtype).float() @ values.float()
        result = (result * (1 / total)).to(q.dtype)
        return result, (q, k, v, result, peak, total)

    def backward(cotangent, q, k, v, result, peak, total):
        cotangent, (capped, turned) = cotangent.float(), scores(q, k)
        weights = torch.exp2(capped - peak) / total
        slopes = weights * (cotangent @ v[heads].float().mT - (cotangent * result).sum(-1, keepdim=True))
        slopes = (slopes * (1 - turned * turned)).masked_fill(hidden(window), 0).to(q.dtype).float() * SCALE
        dk, dv = slopes.mT @ q.float(), weights.to(q.dtype).float().mT @ cotangent
        return slopes @ k[heads].float(), *(torch.zeros(k.shape).index_add(0, heads, part) for part in (dk, dv))

    return with_backward(forward, backward)


def banded(q, k, v):
    """A block of queries, from all the heads that share keys, sees only the keys that its windows reach."""
    q, results = q.unflatten(0, (KEY_HEADS, SHARED)), []
    for start in range(0, LENGTH, 16):
        rows, seen = slice(start, start + 16), slice(max(0, start - WINDOW + 1), start + 16)
        scores = CAP * torch.tanh(q[:, :, rows] * (SCALE / CAP) @ k[:, None, seen].mT)
        results.append(scores.masked_fill(hidden()[rows, seen], -math.inf).softmax(-1) @ v[:, None, seen])
    return torch.cat(results, -2).flatten(0, 1)


def shared_keys(q, k, v):
    """Rounds where the reference does, but stacks the queries and does not repeat the keys."""
    scores = (q.reshape(KEY_HEADS, -1, DEPTH) @ k.mT).float() * (SCALE / CAP)
    scores = (scores.tanh() * CAP).to(q.dtype).masked_fill(hidden().repeat(SHARED, 1), -math.inf)
    return (scores.float().softmax(-1).to(q.dtype) @ v).reshape(q.shape)


windowed = Op(
    windowed_attention, lambda dtype: [normal(dtype, n, LENGTH, DEPTH) for n in (HEADS, KEY_HEADS, KEY_HEADS)]
)
windowed.sound("online, with recomputation", flash())
windowed.sound("visits the band alone", in_float32(banded))
windowed.sound("stacks the queries of a group", shared_keys)
windowed.faulty("window wider by one", "huggingface/transformers#39408", flash(window=WINDOW + 1))
windowed.faulty("head divided by the count of key heads", "PSAL-POSTECH/ONNXim#34", flash(divisor=KEY_HEADS))
windowed.faulty("caps after masking", "Dao-AILab/flash-attention#1025", flash(masked_as=-CAP))

QUERIES, KEYS = 5, 150


def sink_attention(q, k, v, sinks):
    scores = torch.cat([q @ k.mT * SCALE, sinks[:, None, None].expand(-1, QUERIES, 1)], -1)
    return torch.softmax(wide(scores), -1)[..., :-1].to(q.dtype) @ v


def split_keys(splits_with_sink=1, sink_by_row=False, backward_has_sink=True):
    """Each split gives a peak, a sum and a result, and a second pass merges them."""
    heads = torch.arange(HEADS * QUERIES)
    heads = (heads % HEADS if sink_by_row else heads // QUERIES).view(HEADS, QUERIES, 1)

    def forward(q, k, v, sinks):
        scores, sink, parts = q.float() @ k.float().mT * SCALE, sinks.float()[heads], []
        for index, (part, values) in enumerate(zip(scores.split(64, -1), v.split(64, -2), strict=True)):
            seed = sink if index < splits_with_sink else torch.full_like(sink, -math.inf)
            peak = torch.maximum(seed, part.amax(-1, keepdim=True))
            weights = torch.exp(part - peak)
            total = weights.sum(-1, keepdim=True) + torch.exp(seed - peak)
            parts.append((peak, total, weights.to(v.dtype).float() @ values.float()))
        peaks, totals, results = map(torch.stack, zip(*parts, strict=True))
        peak = peaks.amax(0)
        total, result = (add_up(part * torch.exp(peaks - peak)) for part in (totals, results))
        return result / total, (q.float(), k.float(), v.float(), sink, peak, total)

    def backward(cotangent, q, k, v, sink, peak, total):
        cotangent, scores = cotangent.float(), q @ k.mT * SCALE
        weights = torch.exp(scores - peak) / total if backward_has_sink else scores.softmax(-1)
        pulls = cotangent @ v.mT
        delta = (weights * pulls).sum(-1, keepdim=True)
        slopes, lost = weights * (pulls - delta) * SCALE, -torch.exp(sink - peak) / total * delta
        dsinks = torch.zeros(HEADS).index_add(0, heads.flatten(), lost.flatten())
        return slopes @ k, slopes.mT @ q, weights.mT @ cotangent, dsinks

    return with_backward(forward, backward)


def rescaled(q, k, v, sinks):
    """Plain attention, times the share that the sink leaves."""
    scores = q * SCALE @ k.mT
    peak = scores.detach().amax(-1, keepdim=True)
    odds = peak - sinks[:, None, None] + torch.exp(scores - peak).sum(-1, keepdim=True).log()
    return scores.softmax(-1) @ v * functional.logsigmoid(odds).exp()


def sink_example(dtype):
    return *(normal(dtype, HEADS, n, DEPTH) for n in (QUERIES, KEYS, KEYS)), normal(dtype, HEADS, mean=1)


sink = Op(sink_attention, sink_example)
sink.sound("split keys", split_keys())
sink.sound("plain attention, rescaled", in_float32(rescaled))
sink.faulty("sink counted twice", "ROCm/rocm-libraries#12227", split_keys(splits_with_sink=2))
sink.faulty("another head's sink", "modular/modular#6591", split_keys(sink_by_row=True))
sink.faulty("backward leaves out the sink", "NVIDIA/cudnn-frontend#421", split_keys(backward_has_sink=False))

STEPS, WIDTH, CHUNK = 75, 16, 32


def gated_linear_attention(q, k, v, log_decay):
    state, results = 0, []
    for query, key, value, gate in zip(*(wide(x).unbind(1) for x in (q, k, v, log_decay)), strict=True):
        state = state * gate.exp()[:, None, None] + key[:, :, None] * value[:, None]
        results.append((query[:, :, None] * WIDTH**-0.5 * state).sum(1))
    return torch.stack(results, 1).to(q.dtype), state.to(q.dtype)


def by_segments(gates):
    """The decay from each step of a chunk to each later one, from sums that start at that step."""
    return gates[..., None].expand(-1, -1, gates.shape[1]).tril(-1).cumsum(1).exp().tril()


def by_differences(gates):
    sums = gates.cumsum(1)
    return (sums[:, :, None] - sums[:, None]).tril(-1).exp().tril()


def by_factors(gates):
    sums = gates.cumsum(1)
    return (sums.exp()[:, :, None] * (-sums).exp()[:, None]).tril()


def chunked(decays=by_segments, last_gate_from_padding=False, reads_past_the_end=False):
    def kernel(*args):
        state, results = torch.zeros(len(args[0]), WIDTH, WIDTH), []
        for q, k, v, gates in zip(*(x.float().split(CHUNK, 1) for x in args), strict=True):
            within, sums, missing = decays(gates), gates.cumsum(1)[..., None], CHUNK - gates.shape[1]
            results.append(((q @ k.mT * within) @ v + q * sums.exp() @ state) * WIDTH**-0.5)
            if missing and last_gate_from_padding:
                state = state + (k * (-sums).exp()).mT @ v
            else:
                state = state * sums[:, -1:].exp() + (k * within[:, -1, :, None]).mT @ v
            if missing and reads_past_the_end:
                keys, values = (x.float().roll(-1, 0)[:, :missing] for x in args[1:3])
                state = state + keys.mT @ values
        return torch.cat(results, 1).to(args[0].dtype), state.to(args[0].dtype)

    return kernel


def parallel_scan(q, k, v, log_decay):
    """Each round joins spans of twice the length."""
    states, decays = k.float()[..., None] * v.float()[:, :, None], log_decay.float().exp()[..., None, None]
    for span in (2**power for power in range(STEPS.bit_length())):
        states = torch.cat([states[:, :span], states[:, span:] + decays[:, span:] * states[:, :-span]], 1)
        decays = torch.cat([decays[:, :span], decays[:, span:] * decays[:, :-span]], 1)
    return ((q.float()[:, :, None] @ states)[:, :, 0] * WIDTH**-0.5).to(q.dtype), states[:, -1].to(q.dtype, copy=True)


def gated_example(dtype):
    log_decay = functional.logsigmoid(torch.randn(2, STEPS) + 2).to(dtype).requires_grad_()
    return *(normal(dtype, 2, STEPS, WIDTH) for _ in range(3)), log_decay


gated = Op(gated_linear_attention, gated_example, ranges={"log_decay": (-8, 0)})
gated.sound("chunks, with sums of segments", chunked())
gated.sound("chunks, with differences of sums", chunked(by_differences), NARROW)
gated.sound("parallel scan", parallel_scan)
gated.faulty("inverse decay overflows", "pytorch/executorch#21417", chunked(by_factors))
gated.faulty("last gate read from the padding", "gittensor-ai-lab/sparkinfer#604", chunked(last_gate_from_padding=True))
gated.faulty("keys past the end enter the state", "inclusionAI/cuLA#38", chunked(reads_past_the_end=True))

OPS = [windowed, sink, gated]
