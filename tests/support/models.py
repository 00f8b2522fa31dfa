"""Small models for the tests of `compare` and `diagnose`."""

import torch
from torch import nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, width=32, heads=4, norm=nn.LayerNorm):
        super().__init__()
        self.heads, self.first_norm, self.second_norm = heads, nn.LayerNorm(width), norm(width)
        self.query, self.key, self.value, self.projection = (nn.Linear(width, width) for _ in range(4))
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        normed = self.first_norm(x)
        heads = (part(normed).unflatten(-1, (self.heads, -1)) for part in (self.query, self.key, self.value))
        mixed = functional.scaled_dot_product_attention(*(each.transpose(1, 2) for each in heads), is_causal=True)
        x = x + self.projection(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(self.second_norm(x))


class OnePassNorm(nn.LayerNorm):
    def forward(self, x):
        mean = x.mean(-1, keepdim=True)
        variance = (x * x).mean(-1, keepdim=True) - mean * mean
        return (x - mean) * torch.rsqrt(variance.clamp(min=0) + self.eps) * self.weight + self.bias


class NarrowNorm(nn.LayerNorm):
    def forward(self, x):
        narrow = super().forward(x).bfloat16()
        return narrow.float()
