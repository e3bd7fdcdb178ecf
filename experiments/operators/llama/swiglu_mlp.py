"""Llama's feed-forward block: SwiGLU between its projections."""

import torch
from torch import nn
from torch.nn import functional

WIDTH, INNER = 576, 1536


class Model(nn.Module):
    def __init__(self, width, inner):
        super().__init__()
        self.gate = nn.Linear(width, inner, bias=False, dtype=torch.bfloat16)
        self.up = nn.Linear(width, inner, bias=False, dtype=torch.bfloat16)
        self.down = nn.Linear(inner, width, bias=False, dtype=torch.bfloat16)

    def forward(self, x):
        return self.down(functional.silu(self.gate(x)) * self.up(x))


def get_input_groups():
    return [[torch.randn(tokens, WIDTH, dtype=torch.bfloat16)] for tokens in (8, 4099)]


def get_init_inputs():
    return [WIDTH, INNER]
