"""Pointers, masks and stray accesses. These need Triton.

A builder's `room` gives the memory for an output, so that the direct check can put margins around it.
"""

import math

import torch
import triton
import triton.language as tl
from fused.parts import wide
from reported.parts import Bug, call, right_and_in_bounds
from reported.products import attention

import conformance

conformance.triton_on_cpu()


def as_is(x):
    return x


def dense(*tensors):
    return (wide(x).contiguous() for x in tensors)


def require(condition, message):
    if not condition:
        raise ValueError(message)


def add(x, y):
    return x + y


@triton.jit
def add_blocks(X, Y, OUT, count, MENDED: tl.constexpr):
    places = tl.program_id(0) * 256 + tl.arange(0, 256)
    if MENDED:
        inside = places < count
        tl.store(OUT + places, tl.load(X + places, inside) + tl.load(Y + places, inside), inside)
    else:
        tl.store(OUT + places, tl.load(X + places) + tl.load(Y + places))


def adding_kernel(mended, room=as_is):
    def kernel(x, y):
        a, b = dense(*torch.broadcast_tensors(x, y))
        out = room(a.new_empty(a.shape))
        add_blocks[(triton.cdiv(out.numel(), 256),)](a, b, out, out.numel(), mended)
        return out.to(torch.result_type(x, y))

    return kernel


def right_without_stray_sums(bug, mended):
    """On inputs with finite margins: a stray sum of two NaNs would leave the output's margin as it was."""
    (x, y), _ = bug.trigger()
    a, b = (torch.cat([values, torch.ones(256)])[: len(values)] for values in (x, y))
    buffer = torch.zeros(len(x) + 256)
    out = bug.build(mended, lambda like: buffer[: len(like)])(a, b)
    return torch.equal(out, x + y) and not buffer[len(x) :].any()


@triton.jit
def attend(Q, K, V, OUT, queries, keys, width, scale, WIDTH: tl.constexpr, MENDED: tl.constexpr):
    rows, columns = tl.program_id(0) * 32 + tl.arange(0, 32), tl.arange(0, WIDTH)
    live = (columns < width)[None, :]
    places, inside = rows[:, None] * width + columns[None, :], (rows < queries)[:, None] & live
    q = tl.load(Q + places, inside, 0.0)
    out = tl.zeros((32, WIDTH), q.dtype)
    peak, total = out - float("inf"), out
    for start in range(0, keys, 16):
        tile = start + tl.arange(0, 16)
        v = tl.load(V + tile[:, None] * width + columns[None, :], (tile < keys)[:, None] & live, 0.0)
        if MENDED:
            k = tl.load(K + tile[:, None] * width + columns[None, :], (tile < keys)[:, None] & live, 0.0)
            scores = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
            scores = tl.where((tile < keys)[None, :], scores, float("-inf"))
            top = tl.max(scores, 1)[:, None]
            new = tl.maximum(peak, top)
            base = tl.where(new == float("-inf"), 0.0, new)
            weights = tl.exp(scores - tl.max(base, 1)[:, None])
            mass, mix = tl.sum(weights, 1)[:, None], tl.dot(weights, v, input_precision="ieee")
        else:
            k = tl.load(K + (start + columns)[:, None] * width + columns[None, :], live, 0.0)
            scores = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
            new = tl.maximum(peak, scores)
            base = new
            mass = tl.exp(scores - base)
            mix = mass * tl.sum(v, 0)[None, :]
        rescale = tl.exp(peak - base)
        peak, total, out = new, total * rescale + mass, out * rescale + mix
    tl.store(OUT + places, out / total, inside)


def tiled_attention(mended, room=as_is):
    def kernel(q, k, v):
        require(q.ndim == 2 and k.shape == v.shape == (len(k), q.shape[1]) and len(k), "takes one head, of one width")
        out, width = room(wide(q.new_empty(q.shape))), q.shape[1]
        padded = max(16, triton.next_power_of_2(width))
        attend[(triton.cdiv(len(q), 32),)](*dense(q, k, v), out, len(q), len(k), width, width**-0.5, padded, mended)
        return out.to(q.dtype)

    return kernel


def head_call():
    return call(torch.randn(32, 64), torch.randn(32, 64), torch.randn(32, 64))


def matmul(a, b):
    return (wide(a) @ wide(b)).to(a.dtype)


@triton.jit
def multiply(A, B, OUT, m, n, k, MENDED: tl.constexpr):
    down, across, program = tl.cdiv(m, 32), tl.cdiv(n, 32), tl.program_id(0)
    rows = (program % (down if MENDED else across) * 32 + tl.arange(0, 32))[:, None]
    columns = (program // down * 32 + tl.arange(0, 32))[None, :]
    total = tl.zeros((32, 32), OUT.dtype.element_ty)
    for start in range(0, k, 64):
        inner = start + tl.arange(0, 64)
        a = tl.load(A + rows * k + inner[None, :], (rows < m) & (inner < k)[None, :], 0.0)
        b = tl.load(B + inner[:, None] * n + columns, (inner < k)[:, None] & (columns < n), 0.0)
        total += tl.dot(a, b, input_precision="ieee")
    tl.store(OUT + rows * n + columns, total, (rows < m) & (columns < n))


def column_major(mended, room=as_is):
    def kernel(a, b):
        require(a.ndim == b.ndim == 2 and a.shape[1] == len(b), "takes two matrices that can be multiplied")
        (m, k), n = a.shape, b.shape[1]
        out = room(wide(a.new_empty(m, n)))
        multiply[(triton.cdiv(m, 32) * triton.cdiv(n, 32),)](*dense(a, b), out, m, n, k, mended)
        return out.to(a.dtype)

    return kernel


def causal_column_sums(x):
    return wide(x).tril().sum(-2).to(x.dtype)


@triton.jit
def sum_row_block(X, PARTS, m, n, STEP: tl.constexpr):
    block = tl.num_programs(0) - 1 - tl.program_id(0)  # Last first, which is one of the orders that a GPU may take.
    rows, lanes = (block * 32 + tl.arange(0, 32))[:, None], tl.arange(0, STEP)
    cursor, diagonal = PARTS + block * n + lanes, (block + 1) * 32
    for start in range(0, diagonal, STEP):
        columns = (start + lanes)[None, :]
        values = tl.load(X + rows * n + columns, (rows < m) & (columns < n) & (columns <= rows), 0.0)
        tl.store(cursor, tl.sum(values, 0), start + lanes < n)
        cursor += STEP
    for start in range(diagonal, n, STEP):
        tl.store(cursor, tl.zeros((STEP,), PARTS.dtype.element_ty), start + lanes < n)
        cursor += STEP


def by_row_blocks(mended, room=as_is):
    def kernel(x):
        m, n = x.shape
        parts = room(wide(x.new_empty(triton.cdiv(m, 32), n)))
        step = 64 if n > 128 and not mended else 32  # Stands for the autotuner's choice.
        sum_row_block[(len(parts),)](*dense(x), parts, m, n, step)
        return parts.sum(0).to(x.dtype)

    return kernel


@triton.jit
def combine(
    PARTS, SHARES, OUT, splits, count, heads, length, width, sb, sh, sl, sw, WIDTH: tl.constexpr, MENDED: tl.constexpr
):
    first, lanes, columns = tl.program_id(0) * 16, tl.arange(0, 16)[:, None], tl.arange(0, WIDTH)[None, :]
    rows = first + lanes
    inside = (rows < count) & (columns < width)
    total = tl.zeros((16, WIDTH), OUT.dtype.element_ty)
    for split in range(splits):
        share = tl.load(SHARES + split * count + rows, rows < count, 0.0)
        total += share * tl.load(PARTS + (split * count + rows) * width + columns, inside, 0.0)
    if MENDED:
        starts = rows // (heads * length) * sb + rows // length % heads * sh + rows % length * sl
        tl.store(OUT + starts + columns * sw, total, inside)
    else:
        tl.store(OUT + first * width + lanes * sl + columns, total, inside)


def split_keys(mended, room=as_is):
    def kernel(q, k, v):
        """On (batch, heads, time, width). The output takes the layout of `q`."""
        require(q.ndim == 4 and k.shape == v.shape == (*q.shape[:2], k.shape[2], q.shape[3]), "the shapes differ")
        scores = wide(q) @ wide(k).mT / math.sqrt(q.shape[-1])
        top = scores.amax(-1, keepdim=True)
        weights = (scores - top).exp().split(32, -1)
        parts = torch.stack([w @ vs for w, vs in zip(weights, wide(v).split(32, -2), strict=True)])
        shares = (1 / sum(w.sum(-1) for w in weights)).expand(parts.shape[:-1])
        out, count = room(torch.empty_like(q, dtype=parts.dtype)), q.shape[:-1].numel()
        sizes = len(parts), count, *q.shape[1:], *out.stride(), triton.next_power_of_2(q.shape[-1])
        combine[(triton.cdiv(count, 16),)](*dense(parts, shares), out, *sizes, mended)
        return out.to(q.dtype)

    return kernel


def split_call(time_first):
    def heads(length):
        return torch.randn(2, length, 4, 32).transpose(1, 2) if time_first else torch.randn(2, 4, length, 32)

    return call(heads(4), heads(64), heads(64))


def dequantized_matmul(x, codes, scales):
    return (wide(x) @ (codes * wide(scales))).to(x.dtype)


@triton.jit
def multiply_codes(X, CODES, SCALES, OUT, m, n, k, TILE: tl.constexpr, MENDED: tl.constexpr):
    rows, lanes = (tl.program_id(0) * 16 + tl.arange(0, 16))[:, None], tl.arange(0, 128)[None, :]
    columns = tl.program_id(1) * TILE + lanes
    scales = tl.load(SCALES + columns, lanes < TILE, 0.0)
    total = tl.zeros((16, 128), OUT.dtype.element_ty)
    for start in range(0, k, 32):
        inner = start + tl.arange(0, 32)
        x = tl.load(X + rows * k + inner[None, :], (rows < m) & (inner < k)[None, :], 0.0)
        codes = tl.load(CODES + inner[:, None] * n + columns, (inner < k)[:, None] & (lanes < TILE), 0)
        total += tl.dot(x, tl.where((inner < k)[:, None], codes.to(x.dtype) * scales, 0.0), input_precision="ieee")
    tl.store(OUT + rows * n + columns, total, (rows < m) & (lanes < (TILE if MENDED else 128)))


def by_column_tiles(mended, room=as_is):
    def kernel(x, codes, scales):
        (m, k), n = x.shape, codes.shape[-1]
        require(codes.shape == (k, n) and scales.shape == (n,), "the shapes differ")
        require(n % 64 == 0, "the output's width must be a multiple of 64")
        out, tile = room(wide(x.new_empty(m, n))), 64 if n % 128 else 128
        multiply_codes[triton.cdiv(m, 16), n // tile](*dense(x, codes, scales), out, m, n, k, tile, mended)
        return out.to(x.dtype)

    return kernel


def codes_call(width):
    codes = torch.randint(-8, 8, (64, width), dtype=torch.int8)
    return call(torch.randn(16, 64).half(), codes, torch.rand(width).half())


BUGS = [
    Bug(
        "unchecked_tail",
        "CompFUSE/DCA#79",
        "a sum kernel has no bounds check in its last block",
        add,
        adding_kernel,
        lambda: call(torch.randn(1024), torch.randn(1024)),
        lambda: call(torch.randn(1000), torch.randn(1000)),
        right_without_stray_sums,
    ),
    Bug(
        "column_as_key",
        "paiml/realizar#32",
        "the output's column picks the row of K, and runs past the tile",
        attention,
        tiled_attention,
        head_call,
        head_call,
        right_and_in_bounds,
    ),
    Bug(
        "tile_order",
        "meta-pytorch/applied-ai#25",
        "a program's row of tiles is taken modulo the number of columns of tiles",
        matmul,
        column_major,
        lambda: call(torch.randn(64, 64).half(), torch.randn(64, 64).half()),
        lambda: call(torch.randn(128, 64).half(), torch.randn(64, 64).half()),
        right_and_in_bounds,
    ),
    Bug(
        "cursor_overshoots",
        "state-spaces/mamba#537",
        "with steps wider than the block of rows, the pointer passes the diagonal and zeroes the next row",
        causal_column_sums,
        by_row_blocks,
        lambda: call(torch.randn(64, 64)),
        lambda: call(torch.randn(256, 256)),
        right_and_in_bounds,
    ),
    Bug(
        "mixed_strides",
        "flagos-ai/FlagGems#5235",
        "tiles of the output are found by the head's width, and their rows by the stride of time",
        attention,
        split_keys,
        lambda: split_call(time_first=False),
        lambda: split_call(time_first=True),
        right_and_in_bounds,
    ),
    Bug(
        "narrow_tile",
        "vllm-project/vllm#7400",
        "the variant for tiles of 64 columns stores as many results as the one for 128",
        dequantized_matmul,
        by_column_tiles,
        lambda: codes_call(128),
        lambda: codes_call(64),
        right_and_in_bounds,
    ),
]
