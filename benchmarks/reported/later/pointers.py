"""Strides, offsets and stray reads. These need Triton."""

import math
from unittest import mock

import torch
import triton
import triton.language as tl
from fused.parts import wide, with_backward
from reported.later import require
from reported.later.sums import token_losses
from reported.parts import Bug, call, learned, right_and_in_bounds, right_values
from torch.nn import functional
from triton.runtime.interpreter import InterpreterBuilder

import conformance

conformance.triton_on_cpu()


def packed(x, wanted=True):
    return wide(x).contiguous() if wanted else wide(x)


def same_values(bug, mended):
    args, kwargs = bug.trigger()
    return torch.equal(bug.build(mended)(*args, **kwargs), bug.reference(*args, **kwargs))


def scale_columns(x, weight):
    return (wide(x) * wide(weight)).to(x.dtype)


@triton.jit
def scale_backward(COTANGENT, X, WEIGHT, TO_X, TO_WEIGHT, count, width):
    places = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    inside = places < count
    cotangent = tl.load(COTANGENT + places, inside)
    tl.store(TO_X + places, cotangent * tl.load(WEIGHT + places % width, inside), inside)
    tl.store(TO_WEIGHT + places, cotangent * tl.load(X + places, inside), inside)


def scaling_kernel(mended):
    def backward(cotangent, x, weight):
        to_x, to_weight, grid = torch.empty_like(x), torch.empty_like(x), (triton.cdiv(x.numel(), 1024),)
        scale_backward[grid](packed(cotangent, mended), x, weight, to_x, to_weight, x.numel(), len(weight))
        return to_x, to_weight.sum(0)

    apply = with_backward(lambda x, weight: (wide(x) * wide(weight), (packed(x), packed(weight))), backward)

    def kernel(x, weight):
        require(x.ndim == 2 and weight.shape == x.shape[1:], "takes a matrix and a weight for each column")
        return apply(x, weight)

    return kernel


def scaling_call():
    return call(learned(8, 64), learned(64))


def right_before_cat(bug, mended):
    def joined(function):
        return lambda x, weight: torch.cat([function(x, weight), x], 1)

    whole = Bug(bug.name, bug.report, bug.cause, joined(bug.reference), bug.build, bug.example, bug.trigger)
    return right_values(whole, mended, joined(bug.build(mended)))


def advantages(rewards, values, dones, last_values, gamma=0.99, lam=0.95):
    """Generalized advantage estimation on (time, environments)."""
    running, following, outs = 0, wide(last_values), []
    for reward, value, done in zip(*(wide(x).flip(0) for x in (rewards, values, dones)), strict=True):
        running = reward + gamma * following * (1 - done) - value + gamma * lam * (1 - done) * running
        following = value
        outs.append(running)
    return torch.stack(outs[::-1]).to(rewards.dtype)


@triton.jit
def look_back(REWARDS, VALUES, DONES, LAST, FACTORS, OUT, length, width):
    columns = tl.program_id(0) * 256 + tl.arange(0, 256)
    inside = columns < width
    gamma, trace, following = tl.load(FACTORS), tl.load(FACTORS + 1), tl.load(LAST + columns, inside)
    running = tl.zeros((256,), following.dtype)
    for step in range(length):
        places = (length - 1 - step) * width + columns
        value, alive = tl.load(VALUES + places, inside), 1 - tl.load(DONES + places, inside)
        running = tl.load(REWARDS + places, inside) + gamma * following * alive - value + trace * alive * running
        following = value
        tl.store(OUT + places, running, inside)


def advantages_kernel(mended):
    def kernel(rewards, values, dones, last_values, gamma=0.99, lam=0.95):
        require(rewards.ndim == 2 and rewards.shape == values.shape == dones.shape, "takes matrices of one shape")
        require(last_values.shape == rewards.shape[1:], "takes a last value for each environment")
        out = wide(rewards.new_empty(rewards.shape))
        inputs = (packed(x.to(out.dtype), mended) for x in (rewards, values, dones, last_values))
        factors = out.new_tensor([gamma, gamma * lam])
        look_back[(triton.cdiv(out.shape[1], 256),)](*inputs, factors, out, *out.shape)
        return out.to(rewards.dtype)

    return kernel


def rollout_call(view=lambda x: x):
    rewards, values, dones = torch.randn(16, 32), torch.randn(16, 32), (torch.rand(16, 32) < 0.1).float()
    return call(view(rewards), view(values), view(dones), torch.randn(32))


def kept_tokens(starts, rejected):
    """The places of each request's tokens, without the rejected ones at its end."""
    spans = zip(starts[:-1].tolist(), (starts[1:] - rejected).tolist(), strict=True)
    return torch.cat([torch.arange(start, stop, dtype=starts.dtype) for start, stop in spans])


@triton.jit
def number_tokens(STARTS, BOUNDS, OUT, MENDED: tl.constexpr):
    request = tl.program_id(0)
    first, start = tl.load(STARTS + request), tl.load(BOUNDS + request)
    count, lanes = tl.load(BOUNDS + request + 1) - start, tl.arange(0, 1024)
    for block in range(tl.cdiv(count, 1024)):
        places = block * 1024 + lanes
        tl.store(OUT + start + places, first + (places if MENDED else lanes), places < count)


def numbering_kernel(mended):
    def kernel(starts, rejected):
        require(starts.ndim == 1 and rejected.shape == (len(starts) - 1,), "takes a count for each request")
        counts = starts.diff() - rejected
        require((counts >= 0).all(), "more tokens are rejected than there are")
        bounds = functional.pad(counts.cumsum(0), (1, 0))
        out = starts.new_empty(int(bounds[-1]))
        number_tokens[(len(counts),)](starts.contiguous(), bounds, out, mended)
        return out

    return kernel


def requests_call(length):
    return call(torch.arange(5, dtype=torch.int32) * length, torch.randint(4, (4,), dtype=torch.int32))


def top_k(logits, k=50):
    return logits.masked_fill(logits < logits.sort(-1).values[:, -k, None], -math.inf)


@triton.jit
def cut_rows(LOGITS, CUTOFFS, OUT, width, down, across):
    row, columns = tl.program_id(0), tl.program_id(1) * 1024 + tl.arange(0, 1024)
    logits = tl.load(LOGITS + row * down + columns * across, columns < width)
    kept = tl.where(logits < tl.load(CUTOFFS + row), float("-inf"), logits)
    tl.store(OUT + row * width + columns, kept, columns < width)


def top_k_kernel(mended):
    def kernel(logits, k=50):
        require(logits.ndim == 2 and logits.dtype == torch.float32, "takes a matrix of float32")
        require(1 <= k <= logits.shape[1], "k is out of range")
        (rows, width), out = logits.shape, logits.new_empty(logits.shape)
        cutoffs, strides = logits.topk(k).values[:, -1].contiguous(), logits.stride() if mended else (width, 1)
        cut_rows[rows, triton.cdiv(width, 1024)](logits, cutoffs, out, width, *strides)
        return out

    return kernel


def accepted(ends, drafts, targets):
    """How many of each request's draft tokens come before its first wrong one."""
    return torch.stack([hits.cumprod(0).sum() for hits in (drafts == targets).tensor_split(ends.tolist())[:-1]])


@triton.jit
def accept(ENDS, DRAFTS, TARGETS, OUT, MENDED: tl.constexpr):
    request = tl.program_id(0)
    if MENDED:
        start = tl.load(ENDS + request - 1, request > 0, 0)
    else:
        start = tl.where(request == 0, 0, tl.load(ENDS + request - 1))
    end = tl.load(ENDS + request)
    stop = end
    for block in range(start, end, 64):
        places = block + tl.arange(0, 64)
        wrong = tl.load(DRAFTS + places, places < end, 0) != tl.load(TARGETS + places, places < end, 0)
        stop = tl.minimum(stop, tl.min(tl.where(wrong, places, end), 0))
    tl.store(OUT + request, stop - start)


def accepting_kernel(mended):
    def kernel(ends, drafts, targets):
        require(ends.ndim == drafts.ndim == 1 and drafts.shape == targets.shape, "takes a target for each draft")
        require((functional.pad(ends, (1, 0)).diff() >= 0).all() and (ends <= len(drafts)).all(), "bad ends")
        out = torch.empty(len(ends), dtype=torch.int64)
        accept[(len(ends),)](ends.contiguous(), drafts.contiguous(), targets.contiguous(), out, mended)
        return out

    return kernel


def drafts_call():
    drafts = torch.randint(128, (16,))
    return call(torch.arange(1, 5, dtype=torch.int32) * 4, drafts, drafts + (torch.rand(16) < 0.25))


def right_without_stray_loads(bug, mended):
    """The stray value is discarded, so only the addresses that the interpreter is asked for show it."""
    args, _ = bug.trigger()
    load, addresses = InterpreterBuilder.create_masked_load, []

    def recording(builder, pointers, mask, *rest, **options):
        addresses.extend(pointers.data[mask.data.astype(bool)].tolist())
        return load(builder, pointers, mask, *rest, **options)

    with mock.patch.object(InterpreterBuilder, "create_masked_load", recording):
        out = bug.build(mended)(*args)
    inside = all(any(0 <= address - x.data_ptr() < x.nbytes for x in args) for address in addresses)
    return inside and torch.equal(out, bug.reference(*args))


def row_losses(logits, labels, ignore_index=-100):
    return functional.cross_entropy(wide(logits), labels, ignore_index=ignore_index, reduction="none").to(logits.dtype)


@triton.jit
def clone(SOURCE, OUT, offset, count):
    places = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(OUT + places, tl.load(SOURCE + offset + places, places < count), places < count)


def by_loss_slices(mended, room=lambda x: x):
    def kernel(logits, labels, ignore_index=-100):
        """Each of four chunks writes its counted rows to a clone of its slice of a zeroed vector."""
        losses, counted, _ = token_losses(wide(logits), labels, ignore_index)
        outs, offset = [], 0
        for part, written in zip(losses.chunk(4), counted.chunk(4), strict=True):
            zeros, out = room(torch.empty_like(part)).zero_(), torch.empty_like(part)
            clone[(triton.cdiv(len(part), 1024),)](zeros, out, 0 if mended else offset, len(part))
            outs.append(torch.where(written, part, out))
            offset += len(part)
        return torch.cat(outs).to(logits.dtype)

    return kernel


def rows_call(ignoring):
    labels = torch.randint(128, (32,))
    if ignoring:
        labels[::3] = -100
    return call(torch.randn(32, 128), labels)


BUGS = [
    Bug(
        "cotangent_strides",
        "pytorch/pytorch#194719",
        "the backward kernel reads the cotangent with the strides of the input",
        scale_columns,
        scaling_kernel,
        scaling_call,
        scaling_call,
        right_before_cat,
    ),
    Bug(
        "packed_rollout",
        "Denys88/rl_games#358",
        "the kernel takes views of a rollout for packed matrices",
        advantages,
        advantages_kernel,
        rollout_call,
        lambda: rollout_call(lambda x: x.T.contiguous().T),
    ),
    Bug(
        "repeated_block",
        "vllm-project/vllm#15908",
        "every block of a request's tokens gets the indices of the first block",
        kept_tokens,
        numbering_kernel,
        lambda: requests_call(4),
        lambda: requests_call(1100),
        same_values,
    ),
    Bug(
        "sliced_vocabulary",
        "vllm-project/vllm#42684",
        "a row of logits is found by the vocabulary's size instead of the stride",
        top_k,
        top_k_kernel,
        lambda: call(torch.randn(8, 1024)),
        lambda: call(torch.randn(8, 1024)[:, :1014]),
        same_values,
    ),
    Bug(
        "both_arms",
        "vllm-project/vllm-ascend#16275",
        "tl.where discards the element before a buffer, but it is still loaded",
        accepted,
        accepting_kernel,
        drafts_call,
        drafts_call,
        right_without_stray_loads,
    ),
    Bug(
        "offset_clone",
        "pytorch/pytorch#192226",
        "a slice is cloned at its offset from a buffer of only its own size, and ignored rows keep what was read",
        row_losses,
        by_loss_slices,
        lambda: rows_call(ignoring=False),
        lambda: rows_call(ignoring=True),
        right_and_in_bounds,
    ),
]
