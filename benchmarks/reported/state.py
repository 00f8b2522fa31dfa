"""Caches, tuning, and arguments that are written."""

import torch
from fused.parts import wide
from reported.parts import Bug, call, near, right_values
from torch.nn import functional

TUNED = set()


def hop(field, halo, fused=False):
    """Each site's two neighbours, added. `fused` only chooses how the kernel is launched."""
    whole = torch.cat([halo[..., :1], field, halo[..., -1:]], -1)
    return whole[..., :-2] + whole[..., 2:]


def tuned_hop(mended):
    def kernel(field, halo, fused=False):
        padded = functional.pad(field, (1, 1))
        out = padded[..., :-2] + padded[..., 2:]

        def launch(sides):
            for side in sides if out.numel() else ():
                out[..., side] += halo[..., side]

        for sides in [(0, -1)] if fused else [(0,), (-1,)]:
            if (key := (mended, field.shape, field.dtype, sides)) not in TUNED:
                saved = out.clone() if mended or len(sides) == 1 else None
                for _ in range(3):  # One trial for each candidate configuration.
                    launch(sides)
                if saved is not None:
                    out.copy_(saved)
                TUNED.add(key)
            launch(sides)
        return out

    return kernel


def hop_call(**options):
    TUNED.clear()
    return call(torch.randn(16, 64), torch.randn(16, 2), **options)


def silu_and_mul(x):
    gate, up = wide(x).unflatten(-1, (2, -1)).unbind(-2)
    return (functional.silu(gate) * up).to(x.dtype)


def gated_kernel(mended):
    def kernel(x):
        gate, up = x.unflatten(-1, (2, -1)).unbind(-2)
        out = torch.empty_like(gate) if mended else gate
        return out.copy_(functional.silu(wide(gate)) * wide(up))

    return kernel


def right_and_input_kept(bug, mended):
    (x,), _ = bug.trigger()
    before = x.clone()
    bug.build(mended)(x)
    return torch.equal(x, before) and right_values(bug, mended)


def convolve(x, past, weight):
    return (torch.cat([wide(past), wide(x)[..., None]], -1) * wide(weight)).sum(-1).to(x.dtype)


def conv_step(x, cache, slots, weight):
    """One step of a causal convolution, whose earlier inputs are in the cache."""
    return convolve(x, cache[slots], weight)


def by_offsets(mended):
    def kernel(x, cache, slots, weight):
        """A negative offset reads from the end of the cache, where the real kernel reads before its start."""
        size = cache.shape[1:].numel()
        starts = (slots.long() if mended else slots.int()) * size
        past = cache.reshape(-1)[starts.long()[..., None] + torch.arange(size)]
        return convolve(x, past.unflatten(-1, cache.shape[1:]), weight)

    return kernel


def conv_call(lines):
    """Only the slots in use are written, so a large cache costs address space and no memory."""
    cache = torch.randn(lines, 64, 3).half() if lines < 1024 else torch.empty(lines, 64, 3, dtype=torch.float16)
    slots = lines - 1 - torch.randperm(16)[:4].int()
    cache[slots] = torch.randn(4, 64, 3).half()
    return call(torch.randn(4, 64).half(), cache, slots, torch.randn(64, 4).half())


def right_on_large_cache(bug, mended):
    (x, cache, slots, weight), _ = bug.trigger()
    truth = convolve(x.double(), cache[slots].double(), weight.double())
    return near(bug.build(mended)(x, cache, slots, weight), truth)


BUGS = [
    Bug(
        "tuning_not_undone",
        "lattice/quda#268",
        "the output is not restored after the trial runs that tune the fused variant",
        hop,
        tuned_hop,
        hop_call,
        lambda: hop_call(fused=True),
    ),
    Bug(
        "overwritten_input",
        "ModelTC/LightLLM#357",
        "the result is stored over the gate half of the input",
        silu_and_mul,
        gated_kernel,
        lambda: call(torch.randn(16, 128).half()),
        lambda: call(torch.randn(16, 128).half()),
        right_and_input_kept,
    ),
    Bug(
        "offset_in_32_bits",
        "vllm-project/vllm#20838",
        "slot times stride is computed in 32 bits, which a large cache overflows",
        conv_step,
        by_offsets,
        lambda: conv_call(16),
        lambda: conv_call(2**31 // 192 + 64),
        right_on_large_cache,
    ),
]
