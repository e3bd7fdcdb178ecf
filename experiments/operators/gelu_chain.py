"""Bias, GELU, scale and residual in a feed-forward block: 8,192 tokens of width 8,192."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, width, scale):
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(width, dtype=torch.float16))
        self.scale = scale

    def forward(self, x, residual):
        activated = nn.functional.gelu(x + self.bias, approximate="tanh")
        return activated * self.scale + residual


def get_inputs():
    return [torch.randn(8192, 8192, dtype=torch.float16) for _ in range(2)]


def get_init_inputs():
    return [8192, 0.5]
