"""Residual add and RMSNorm, as in each layer of a decoder: 8,192 tokens of width 4,096."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, hidden_size, eps=1e-6):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(hidden_size, dtype=torch.bfloat16))
        self.eps = eps

    def forward(self, x, residual):
        hidden = x + residual
        wide = hidden.float()
        variance = wide.pow(2).mean(-1, keepdim=True)
        normed = wide * torch.rsqrt(variance + self.eps)
        return normed.to(x.dtype) * self.weight, hidden


def get_inputs():
    return [torch.randn(4, 2048, 4096, dtype=torch.bfloat16) for _ in range(2)]


def get_init_inputs():
    return [4096]
