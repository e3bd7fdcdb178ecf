"""Equal blocks, with a residual norm that spans two of them, and heads that are a transposed view."""

import torch
from torch import nn


class Norm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(width) + 0.5)

    def forward(self, x):
        return self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))


def squashed(heads):
    return (heads.sigmoid() * 0.5 + heads).tanh()


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = Norm(width)

    def forward(self, x):
        mixed = torch.roll(self.norm(x), 1, 1)
        heads = squashed(mixed.unflatten(-1, (4, -1)).transpose(1, 2))
        return x + heads.roll(1, 0).transpose(1, 2).reshape(x.shape)


class Model(nn.Module):
    def __init__(self, width, layers):
        super().__init__()
        self.blocks = nn.Sequential(*(Block(width) for _ in range(layers)))

    def forward(self, x):
        return self.blocks(x)


def get_inputs():
    return [torch.randn(4, 500, 512)]


def get_init_inputs():
    return [512, 4]
