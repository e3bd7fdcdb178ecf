"""The log of the decay, and the write strength, for each head of a gated delta network."""

import torch
from torch import nn
from torch.nn import functional

HEADS = 32


class Model(nn.Module):
    def __init__(self, heads):
        super().__init__()
        self.log_rate = nn.Parameter(torch.zeros(heads))
        self.step_bias = nn.Parameter(torch.ones(heads))

    def forward(self, a, b):
        return -self.log_rate.exp() * functional.softplus(a.float() + self.step_bias), b.sigmoid()


def get_input_groups():
    return [[torch.randn(tokens, HEADS, dtype=torch.bfloat16) for _ in range(2)] for tokens in (16, 4099)]


def get_init_inputs():
    return [HEADS]
