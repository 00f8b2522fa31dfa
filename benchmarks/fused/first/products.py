"""A linear layer, a causal convolution, and an embedding."""

import torch
from fused.parts import NARROW, Op, add_up, as_if_contiguous, cut_to, in_float32, normal, wide, with_backward
from torch.nn import functional


def linear(x, weight, bias):
    return x @ weight.T + bias


def linear_kernel(product):
    def forward(x, weight, bias):
        return product(x, weight.T) + bias, (x, weight)

    def backward(cotangent, x, weight):
        return product(cotangent, weight), product(cotangent.T, x), cotangent.float().sum(0)

    return with_backward(forward, backward)


def in_blocks(size, in_own_dtype=False):
    def product(a, b):
        parts = map(torch.matmul, a.float().split(size, 1), b.float().split(size))
        return add_up(parts, a.dtype if in_own_dtype else torch.float32)

    return product


def three_tf32(a, b):
    """Each factor is split into a high and a low part, and the product of the low ones is left out."""
    a_high, b_high = (cut_to(x * (1 + 2**-12), 11) for x in (a, b))
    return cut_to(a - a_high, 11) @ b_high + a_high @ cut_to(b - b_high, 11) + a_high @ b_high


dense = Op(linear, lambda dtype: (normal(dtype, 40, 2048), normal(dtype, 48, 2048, scale=0.02), normal(dtype, 48)))
dense.sound("blocks of 16", linear_kernel(in_blocks(16)))
dense.sound("split-K in float32", linear_kernel(in_blocks(512)))
dense.sound("three TF32 products", linear_kernel(three_tf32), [torch.float32])
dense.faulty(
    "TF32", "triton-lang/triton#6265", linear_kernel(lambda a, b: cut_to(a, 11) @ cut_to(b, 11)), [torch.float32]
)
dense.faulty("16-bit accumulator", "pytorch/pytorch#188998", linear_kernel(in_blocks(16, in_own_dtype=True)), NARROW)
dense.faulty(
    "split-K in 16 bits, 16 parts", "flagos-ai/FlagGems#5876", linear_kernel(in_blocks(128, in_own_dtype=True)), NARROW
)

LENGTH, TAPS = 150, 16


def causal_convolution(x, taps):
    return functional.conv1d(functional.pad(x, (TAPS - 1, 0)), taps[:, None], groups=len(taps))


def by_fft(x, taps):
    size = 1 << (x.shape[-1] + TAPS).bit_length()
    return torch.fft.irfft(torch.fft.rfft(x, size) * torch.fft.rfft(taps.flip(-1), size), size)[..., : x.shape[-1]]


def shifting(load=torch.clone, shift=0, rows=slice(None)):
    def forward(x, taps):
        seen = functional.pad(x.float(), (TAPS - 1, 0)).unfold(-1, TAPS, 1)
        return add_up((seen * taps.float()[:, None]).unbind(-1)), (seen, taps.float())

    def backward(cotangent, seen, taps):
        cotangent = load(cotangent).float()
        later = functional.pad(cotangent, (-shift, TAPS - 1 + shift)).unfold(-1, TAPS, 1)
        return (later * taps.flip(-1)[:, None]).sum(-1), (seen * cotangent[..., None])[rows].sum((0, 2))

    return with_backward(forward, backward)


convolution = Op(causal_convolution, lambda dtype: (normal(dtype, 2, 12, LENGTH), normal(dtype, 12, TAPS, scale=0.3)))
convolution.sound("by FFT", in_float32(by_fft))
convolution.sound("by shifts", shifting())
convolution.faulty("ignores the cotangent's strides", "fla-org/flash-linear-attention#871", shifting(as_if_contiguous))
convolution.faulty("gradient shifted by one", "KonduitAI/deeplearning4j#90", shifting(shift=1))
convolution.faulty("taps' gradient from one batch row", "fla-org/flash-linear-attention#955", shifting(rows=slice(1)))


def scaled_embedding(table, tokens):
    return (wide(table)[tokens] * 8).to(table.dtype)


def embedding_kernel(gradient):
    return with_backward(
        lambda table, tokens: (table[tokens] * 8, (torch.zeros_like(table), tokens)),
        lambda cotangent, zeros, tokens: (gradient(zeros, tokens, cotangent * 8), None),
    )


def by_one_hot(zeros, tokens, rows):
    return functional.one_hot(tokens, len(zeros)).float().T @ rows.float()


def row_by_row(zeros, tokens, rows):
    for token, row in zip(tokens.tolist(), rows, strict=True):
        zeros[token] += row
    return zeros


embedding = Op(scaled_embedding, lambda dtype: (normal(dtype, 35, 24), torch.randint(35, (2048,))))
embedding.sound("gradient by a product", embedding_kernel(by_one_hot))
embedding.sound("atomic adds in float32", embedding_kernel(lambda zeros, *rest: row_by_row(zeros.float(), *rest)))
embedding.faulty("adds rows in 16 bits", "tenstorrent/tt-metal#53386", embedding_kernel(row_by_row), NARROW)
embedding.faulty(
    "stores overwrite each other", "jmschrei/cherimoya#25",
    embedding_kernel(lambda zeros, tokens, rows: zeros.index_put((tokens,), rows)),
)  # fmt: skip

OPS = [dense, convolution, embedding]
