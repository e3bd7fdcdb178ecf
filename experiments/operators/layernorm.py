"""LayerNorm over 8,192 tokens of width 4,096."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, hidden_size):
        super().__init__()
        self.norm = nn.LayerNorm(hidden_size, dtype=torch.bfloat16)

    def forward(self, x):
        return self.norm(x)


def get_inputs():
    return [torch.randn(4, 2048, 4096, dtype=torch.bfloat16)]


def get_init_inputs():
    return [4096]
