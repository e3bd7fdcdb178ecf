"""RMSNorm in float16, over rows that are no power of two."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, hidden_size, eps=1e-6):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(hidden_size, dtype=torch.float16))
        self.eps = eps

    def forward(self, x):
        wide = x.float()
        normed = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + self.eps)
        return normed.to(x.dtype) * self.weight


def get_inputs():
    return [torch.randn(4096, 3584, dtype=torch.float16)]


def get_init_inputs():
    return [3584]
