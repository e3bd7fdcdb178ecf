"""Scales each head of a query or key to unit length."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, eps=1e-6):
        super().__init__()
        self.eps = eps

    def forward(self, x):
        wide = x.float()
        return (wide * torch.rsqrt((wide * wide).sum(-1, keepdim=True) + self.eps)).to(x.dtype)


def get_input_groups():
    return [[torch.randn(tokens, 16, 128, dtype=torch.bfloat16)] for tokens in (24, 4099)]
