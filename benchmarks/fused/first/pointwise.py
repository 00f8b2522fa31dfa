"""A gated activation, and rotary embedding."""

import math

import torch
from fused.parts import NARROW, Op, in_float32, normal, with_backward
from torch.nn import functional

SLOPE, CUBIC = math.sqrt(2 / math.pi), 0.044715


def geglu(gate, up):
    return functional.gelu(gate, approximate="tanh") * up


def gated(tanh):
    def forward(gate, up):
        x = gate.float()
        turned = tanh(SLOPE * (x + CUBIC * x * x * x))
        return 0.5 * x * (1 + turned) * up, (x, up.float(), turned)

    def backward(cotangent, x, up, turned):
        slope = 0.5 * (1 + turned) + 0.5 * x * (1 - turned * turned) * SLOPE * (1 + 3 * CUBIC * x * x)
        return cotangent * up * slope, cotangent * (0.5 * x * (1 + turned))

    return with_backward(forward, backward)


def by_exp(z):
    return (torch.exp(2 * z) - 1) / (torch.exp(2 * z) + 1)


activation = Op(geglu, lambda dtype: (normal(dtype, 64, 300), normal(dtype, 64, 300)))
activation.sound("own backward", gated(torch.tanh))
activation.sound("tanh by a clamped exp", gated(lambda z: by_exp(z.clamp(-15, 15))))
activation.sound("as a sigmoid", in_float32(lambda x, up: x * torch.sigmoid(2 * SLOPE * (x + CUBIC * x**3)) * up))
activation.faulty("tanh by an exp that overflows", "intel/llm-scaler#484", gated(by_exp))
activation.faulty(
    "erf in the place of tanh", "m87-labs/kestrel#162", in_float32(lambda gate, up: functional.gelu(gate) * up)
)

LENGTH, DEPTH = 600, 32


def angles(frequencies_in=torch.float32, positions_in=torch.float32):
    frequencies = 10000 ** -(torch.arange(0, DEPTH, 2) / DEPTH)
    return torch.arange(LENGTH).to(positions_in).float()[:, None] * frequencies.to(frequencies_in).float()


def rotary(x):
    turn, (first, second) = torch.cat([angles(), angles()], -1), x.chunk(2, -1)
    return x * turn.cos().to(x.dtype) + torch.cat([-second, first], -1) * turn.sin().to(x.dtype)


def rotated(x, turn):
    first, second = x.float().chunk(2, -1)
    return torch.cat([first * turn.cos() - second * turn.sin(), second * turn.cos() + first * turn.sin()], -1)


def rotary_kernel(turn=lambda x: angles()):
    return with_backward(
        lambda x: (rotated(x, turn(x)), (turn(x),)), lambda cotangent, turn: [rotated(cotangent, -turn)]
    )


def as_complex(x, pairs=lambda x: x.chunk(2, -1)):
    turned = torch.complex(*pairs(x)) * torch.polar(torch.ones(()), angles())
    return torch.cat([turned.real, turned.imag], -1)


rope = Op(rotary, lambda dtype: (normal(dtype, 2, LENGTH, DEPTH),))
rope.sound("own backward", rotary_kernel())
rope.sound("by complex numbers", in_float32(as_complex))
rope.faulty("frequencies in 16 bits", "sgl-project/sglang-jax#1472", rotary_kernel(lambda x: angles(x.dtype)), NARROW)
rope.faulty(
    "positions in bfloat16", "huggingface/transformers#29285", rotary_kernel(lambda x: angles(positions_in=x.dtype)),
    [torch.bfloat16],
)  # fmt: skip
rope.faulty(
    "pairs other elements", "apple/coreai-models#66",
    in_float32(lambda x: as_complex(x, lambda x: (x[..., ::2], x[..., 1::2]))),
)  # fmt: skip

OPS = [activation, rope]
