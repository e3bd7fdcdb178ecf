"""Residual add and RMSNorm, which gives the normed tensor and the new residual."""

import torch
from torch import nn

WIDTH = 7168


class Model(nn.Module):
    def __init__(self, width, eps=1e-6):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width, dtype=torch.bfloat16))
        self.eps = eps

    def forward(self, x, residual):
        total = x.float() + residual.float()
        normed = total * torch.rsqrt(total.square().mean(-1, keepdim=True) + self.eps)
        return normed.to(x.dtype) * self.weight, total.to(x.dtype)


def get_input_groups():
    return [[torch.randn(tokens, WIDTH, dtype=torch.bfloat16) for _ in range(2)] for tokens in (16, 4099)]


def get_init_inputs():
    return [WIDTH]
