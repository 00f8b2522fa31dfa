"""A SwiGLU MLP, a product with int4 weights, the sum over a token's experts, and a 3x3 convolution."""

import torch
from fused.parts import NARROW, Op, add_up, in_float32, normal, wide, with_backward
from torch.nn import functional


def swiglu_mlp(x, gate, up, down):
    return (functional.silu(x @ gate.T) * (x @ up.T)) @ down.T


def mlp_kernel(rounds=True, advances_rows=True):
    """The inner activations exist for one block at a time, and the backward pass computes them again."""

    def kept(x, dtype):
        return x.to(dtype).float() if rounds else x

    def blocks(x, *weights):
        gate, up, down = map(wide, weights)
        for g, u, d in zip(gate.split(64), up.split(64), down.split(64, 1), strict=True):
            a, b = kept(x.float() @ g.T, x.dtype), kept(x.float() @ u.T, x.dtype)
            yield g, u, d, a, b, kept(a / (1 + torch.exp(-a)) * b, x.dtype)

    def forward(*args):
        return add_up(inner @ d.T for _, _, d, _, _, inner in blocks(*args)), args

    def backward(cotangent, x, *weights):
        cotangent, parts = cotangent.float(), []
        for g, u, d, a, b, inner in blocks(x, *weights):
            pull = kept(cotangent @ d, x.dtype) * torch.sigmoid(a)
            da, db = kept(pull * b * (1 + a * torch.sigmoid(-a)), x.dtype), kept(pull * a, x.dtype)
            if not advances_rows:
                da, db = (functional.pad(rows[-1:], (0, 0, 0, len(x) - 1)) for rows in (da, db))
            parts.append((da @ g + db @ u, da.T @ x.float(), db.T @ x.float(), cotangent.T @ inner))
        dx, dgate, dup, ddown = zip(*parts, strict=True)
        return add_up(dx), torch.cat(dgate), torch.cat(dup), torch.cat(ddown, 1)

    return with_backward(forward, backward)


def mlp_example(dtype):
    return normal(dtype, 45, 56), *(normal(dtype, *shape, scale=0.1) for shape in [(150, 56), (150, 56), (56, 150)])


mlp = Op(swiglu_mlp, mlp_example)
mlp.sound("blocks, with recomputation", mlp_kernel())
mlp.sound("activations stay in float32", mlp_kernel(rounds=False), NARROW)
mlp.faulty("every gradient stored in row 0", "ByteDance-Seed/Triton-distributed#185", mlp_kernel(advances_rows=False))

INNER, OUTER, GROUP, TILE = 432, 44, 128, 32


def unpacked(packed):
    return torch.stack([packed & 15, packed >> 4], 1).flatten(0, 1).to(torch.int8) - 8


def int4_linear(x, packed, scales):
    return x @ (unpacked(packed).to(x.dtype) * scales.repeat_interleave(GROUP, 0)[:INNER])


def int4_kernel(product):
    def backward(cotangent, packed, scales):
        weight = unpacked(packed) * scales[torch.arange(INNER) // GROUP]
        return cotangent.float() @ weight.float().T, None, None

    return with_backward(lambda x, *rest: (product(x, unpacked(rest[0]), rest[1]), rest), backward)


def tile_by_tile(group=lambda tile: tile * TILE // GROUP, tiles=None):
    """Each tile is dequantised to the input's dtype. Two splits take the tiles in turn."""

    def product(x, codes, scales):
        pairs = list(zip(x.float().split(TILE, 1), codes.split(TILE), strict=True))[:tiles]
        parts = [a @ (b * scales[group(tile)]).float() for tile, (a, b) in enumerate(pairs)]
        return add_up(parts[::2]) + add_up(parts[1::2])

    return product


def scales_last(accumulator=torch.float32):
    def product(x, codes, scales):
        groups = zip(x.float().split(GROUP, 1), codes.float().split(GROUP), scales.float(), strict=True)
        return add_up(add_up(map(torch.matmul, a.split(4, 1), b.split(4)), accumulator) * s for a, b, s in groups)

    return product


def int4_example(dtype):
    packed = torch.randint(256, (INNER // 2, OUTER), dtype=torch.uint8)
    return normal(dtype, 19, INNER), packed, (0.005 + 0.01 * torch.rand(-(-INNER // GROUP), OUTER)).to(dtype)


int4 = Op(int4_linear, int4_example)
int4.sound("dequantises each tile, split-K", int4_kernel(tile_by_tile()))
int4.sound("scales each group's sum", int4_kernel(scales_last()))
int4.faulty(
    "group index divided too early",
    "intel/torch-xpu-ops#5001",
    int4_kernel(tile_by_tile(lambda tile: tile * (TILE // GROUP))),
)
int4.faulty("skips the partial tile", "Comfy-Org/comfy-kitchen#90", int4_kernel(tile_by_tile(tiles=INNER // TILE)))
int4.faulty(
    "unscaled sums in float16",
    "openvinotoolkit/openvino#34704",
    int4_kernel(scales_last(torch.float16)),
    [torch.float16],
)

TOKENS, TOP = 37, 10


def moe_combine(outputs, weights, rows):
    """`rows` says where each of a token's experts put its output. It is -1 where the token was dropped."""
    shares = wide(weights).masked_fill(rows < 0, 0)
    return (wide(outputs)[rows.clamp(min=0)] * shares[..., None]).sum(1).to(outputs.dtype)


def combine_kernel(in_own_dtype=False, skips_dropped=True):
    def forward(outputs, weights, rows):
        kept = (rows >= 0)[..., None] | (not skips_dropped)
        taken, shares = outputs.float()[rows] * kept, weights.float()[..., None] * kept
        result = add_up((taken * shares).unbind(1), outputs.dtype if in_own_dtype else torch.float32)
        return result, (outputs, taken, shares, rows)

    def backward(cotangent, outputs, taken, shares, rows):
        cotangent = cotangent.float()[:, None]
        doutputs = torch.zeros(outputs.shape).index_put((rows,), cotangent * shares, accumulate=True)
        return doutputs, (cotangent * taken).sum(-1), None

    return with_backward(forward, backward)


def scattered(permutes_weights=True):
    """Goes through the experts' rows in order, and adds each to its token in float32."""

    def kernel(outputs, weights, rows):
        order = rows.flatten().argsort()
        order = order[rows.flatten()[order] >= 0]
        sources = rows.flatten()[order]
        shares = weights.flatten()[order if permutes_weights else sources]
        tokens, top = rows.shape
        return torch.zeros(tokens, outputs.shape[1]).index_add(0, order // top, outputs[sources] * shares[:, None])

    return in_float32(kernel)


def combine_example(dtype):
    rows = torch.randperm(TOKENS * TOP).view(TOKENS, TOP).masked_fill(torch.rand(TOKENS, TOP) < 0.05, -1)
    return normal(dtype, TOKENS * TOP, 72), torch.randn(TOKENS, TOP).softmax(-1).to(dtype).requires_grad_(), rows


combine = Op(moe_combine, combine_example, ranges={"weights": (0, 1)})
combine.sound("gathers, expert by expert", combine_kernel())
combine.sound("atomic adds in float32", scattered())
combine.faulty("adds experts in 16 bits", "NVIDIA/TensorRT-LLM#16778", combine_kernel(in_own_dtype=True), NARROW)
combine.faulty("takes -1 for a row", "NVIDIA/TransformerEngine#2907", combine_kernel(skips_dropped=False))
combine.faulty("weights not permuted with the rows", "PTO-ISA/SuperNPUBench#95", scattered(permutes_weights=False))

HEIGHT, BREADTH = 13, 15
# Winograd's transforms of the input, the filter and the result, by the size of a tile of the result.
TRANSFORMS = {
    2: (
        [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
        [[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]],
        [[1, 1, 1, 0], [0, 1, -1, -1]],
    ),
    4: (
        [[4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
         [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1]],
        [[1 / 4, 0, 0], [-1 / 6, -1 / 6, -1 / 6], [-1 / 6, 1 / 6, -1 / 6],
         [1 / 24, 1 / 12, 1 / 6], [1 / 24, -1 / 12, 1 / 6], [0, 0, 1]],
        [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]],
    ),
}  # fmt: skip


def conv2d(x, weight):
    return functional.conv2d(wide(x), wide(weight), padding=1).to(x.dtype)


def im2col(x, weight):
    parts = map(torch.matmul, weight.flatten(1).split(32, 1), functional.unfold(x, 3, padding=1).split(32, 1))
    return add_up(parts).unflatten(-1, x.shape[2:])


def by_fft(x, weight):
    height, breadth = x.shape[2:]
    size = [1 << (length + 1).bit_length() for length in (height, breadth)]
    spectrum = torch.einsum("nchw,kchw->nkhw", torch.fft.rfft2(x, size), torch.fft.rfft2(weight.flip(2, 3), size))
    return torch.fft.irfft2(spectrum, size)[..., 1 : height + 1, 1 : breadth + 1]


def winograd(tile, rounds_filter=False):
    b, g, a = (torch.tensor(rows, dtype=torch.float32) for rows in TRANSFORMS[tile])

    def kernel(x, weight):
        height, breadth = x.shape[2:]
        padded = functional.pad(x.float(), (1, 1 + -breadth % tile, 1, 1 + -height % tile))
        tiles, taps = b @ padded.unfold(2, tile + 2, tile).unfold(3, tile + 2, tile) @ b.T, g @ weight.float() @ g.T
        if rounds_filter:
            taps = taps + (taps.to(x.dtype) - taps).detach()
        result = a @ torch.einsum("ncyxij,kcij->nkyxij", tiles, taps) @ a.T
        return result.transpose(3, 4).flatten(4).flatten(2, 3)[..., :height, :breadth].to(x.dtype)

    return kernel


convolution = Op(conv2d, lambda dtype: (normal(dtype, 2, 10, HEIGHT, BREADTH), normal(dtype, 7, 10, 3, 3, scale=0.1)))
convolution.sound("im2col, in blocks", in_float32(im2col))
convolution.sound("by FFT", in_float32(by_fft))
convolution.sound("Winograd F(2, 3)", winograd(2))
convolution.sound("Winograd F(4, 3) in float32", winograd(4), NARROW)
convolution.faulty("Winograd's filter stored in 16 bits", "Tencent/ncnn#1891", winograd(4, rounds_filter=True), NARROW)

OPS = [mlp, int4, combine, convolution]
