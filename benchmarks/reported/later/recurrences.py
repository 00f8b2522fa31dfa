"""Gated recurrences on (batch, heads, time, width), and a convolution with a state."""

import torch
from fused.parts import wide, with_backward
from reported.later import require
from reported.parts import Bug, call, learned
from torch.nn import functional


def in_time(x, before=0, after=0):
    return functional.pad(x, (0, 0, before, after))


def no_state(k, v):
    return wide(k.new_zeros(*k.shape[:-2], k.shape[-1], v.shape[-1]))


def steps(*tensors):
    return zip(*(wide(x).unbind(-2) for x in tensors), strict=True)


def chunks(*tensors):
    require(len({x.shape[:-1] for x in tensors}) == 1, "the sequences differ in more than their widths")
    return zip(*(wide(x).split(16, -2) for x in tensors), strict=True)


def within_chunk(q, k, v, gates):
    """By diagonals, so that no step reads a later one, and no decay is a difference of two sums."""
    out, decay, length = torch.zeros_like(v), torch.zeros_like(gates), q.shape[-2]
    for lag in range(length):
        scores = (q[..., lag:, :] * (k[..., : length - lag, :] * decay.exp())).sum(-1, keepdim=True)
        out = out + in_time(scores * v[..., : length - lag, :], before=lag)
        decay = decay[..., :-1, :] + gates[..., lag + 1 :, :]
    return out


def next_state(state, k, v, gates):
    later = in_time(gates[..., 1:, :].flip(-2).cumsum(-2).flip(-2), after=1)
    return gates.sum(-2)[..., None].exp() * state + (k * later.exp()).mT @ v


def gated_attention(q, k, v, gates):
    """`gates` has the logarithm of one decay for each head and step."""
    state, outs = no_state(k, v), []
    for query, key, value, gate in steps(q, k, v, gates[..., None]):
        state = gate[..., None].exp() * state + key[..., None] * value[..., None, :]
        outs.append((query[..., None] * state).sum(-2))
    return torch.stack(outs, -2).to(q.dtype)


def gated_chunks(q, k, v, gates):
    state, outs = no_state(k, v), []
    for qs, ks, vs, gs in chunks(q, k, v, gates[..., None]):
        outs.append((qs * gs.cumsum(-2).exp()) @ state + within_chunk(qs, ks, vs, gs))
        state = next_state(state, ks, vs, gs)
    return torch.cat(outs, -2)


def gated_kernel(mended):
    def kernel(q, k, v, gates):
        if mended:
            return gated_chunks(q, k, v, gates).to(q.dtype)
        only_gradient = gated_chunks(q.detach(), k.detach(), v - v.detach(), torch.zeros_like(gates))
        return (gated_chunks(q, k, v.detach(), gates) + only_gradient).to(q.dtype)

    return kernel


def log_decays(*shape):
    return functional.logsigmoid(torch.randn(shape)).requires_grad_()


def gated_call():
    return call(*(learned(2, 2, 32, 16) for _ in range(3)), log_decays(2, 2, 32))


def rwkv(r, k, v, w, bonus):
    """A step reads the state before it decays, and its own key with a bonus."""
    state, outs = no_state(k, v), []
    for query, key, value, gate in steps(r, k, v, w):
        pair = key[..., None] * value[..., None, :]
        outs.append((query[..., None] * (state + wide(bonus)[..., None] * pair)).sum(-2))
        state = gate[..., None].exp() * state + pair
    return torch.stack(outs, -2).to(r.dtype)


def rwkv_kernel(mended):
    def kernel(r, k, v, w, bonus):
        state, outs = no_state(k, v), []
        for rs, ks, vs, ws in chunks(r, k, v, w):
            earlier = in_time(ws[..., :-1, :].cumsum(-2), before=1)
            anchor = (earlier if mended else ws)[..., :1, :]
            past = (rs * (earlier - anchor).exp()) @ (anchor.mT.exp() * state)
            recent = within_chunk(rs[..., 1:, :], *(x[..., :-1, :] for x in (ks, vs, ws)))
            own = (rs * wide(bonus)[..., None, :] * ks).sum(-1, keepdim=True) * vs
            outs.append(past + in_time(recent, before=1) + own)
            state = next_state(state, ks, vs, ws)
        return torch.cat(outs, -2).to(r.dtype)

    return kernel


def rwkv_call(forgetting):
    w = log_decays(2, 2, 32, 16).detach()
    if forgetting:
        w[..., 16, :] = -100
    return call(*(learned(2, 2, 32, 16) for _ in range(3)), w.requires_grad_(), learned(2, 16))


def convolution(x, weight, state):
    """Causal, by channel, on (batch, time, channels). The final state follows the output along time."""
    require(state.shape[1] == weight.shape[1] - 1, "the state has one step fewer than the filter")
    joined = torch.cat([wide(state), wide(x)], 1)
    out = (joined.unfold(1, weight.shape[1], 1) * wide(weight)).sum(-1)
    return torch.cat([out, joined[:, x.shape[1] :]], 1).to(x.dtype)


def convolving_kernel(mended):
    def forward(x, state):
        return torch.cat([state, x], 1)[:, x.shape[1] :], (x.shape[1],)

    def backward(cotangent, length):
        slots = cotangent.shape[1]
        start = length - slots if mended else max(0, length - slots)
        to_tokens = in_time(cotangent[:, max(0, -start) : length - start], before=max(0, start))
        surviving = cotangent[:, : max(0, -start)]
        return to_tokens, in_time(surviving, before=slots - surviving.shape[1])

    final_state = with_backward(forward, backward)

    def kernel(x, weight, state):
        require(state.shape[1] == weight.shape[1] - 1, "the state has one step fewer than the filter")
        tokens, before, taps = wide(x), wide(state), wide(weight)
        joined = torch.cat([before, tokens], 1)
        out = sum(joined[:, tap : tap + x.shape[1]] * taps[:, tap] for tap in range(taps.shape[1]))
        return torch.cat([out, final_state(tokens, before)], 1).to(x.dtype)

    return kernel


def convolution_call(length):
    return call(learned(2, length, 32), learned(32, 4), learned(2, 3, 32))


BUGS = [
    Bug(
        "ungated_gradient",
        "fla-org/flash-linear-attention#6",
        "the gradient of the values leaves out the gates",
        gated_attention,
        gated_kernel,
        gated_call,
        gated_call,
    ),
    Bug(
        "exclusive_decay",
        "fla-org/flash-linear-attention#77",
        "an exclusive sum of decays less an inclusive one is positive at a chunk's first step, and exp overflows",
        rwkv,
        rwkv_kernel,
        lambda: rwkv_call(forgetting=False),
        lambda: rwkv_call(forgetting=True),
    ),
    Bug(
        "short_chunk",
        "fla-org/flash-linear-attention#1140",
        "a clamp shifts the final state's gradient where there are fewer tokens than slots",
        convolution,
        convolving_kernel,
        lambda: convolution_call(64),
        lambda: convolution_call(2),
    ),
]
