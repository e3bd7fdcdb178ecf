"""Residual add and RMSNorm with a bias, then int8 with a fixed scale and offset for each channel."""

import torch
from torch import nn

WIDTH = 5120


class Model(nn.Module):
    def __init__(self, width, eps=1e-6):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width, dtype=torch.bfloat16))
        self.bias = nn.Parameter(torch.zeros(width, dtype=torch.bfloat16))
        self.register_buffer("scale", torch.full((width,), 30.0))
        self.register_buffer("offset", torch.zeros(width))
        self.eps = eps

    def forward(self, x, residual):
        total = x + residual
        wide = total.float()
        normed = wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + self.eps) * self.weight + self.bias
        return (normed * self.scale + self.offset).round().clamp(-128, 127).to(torch.int8), total


def get_input_groups():
    return [[torch.randn(tokens, WIDTH, dtype=torch.bfloat16) for _ in range(2)] for tokens in (16, 4099)]


def get_init_inputs():
    return [WIDTH]
