"""One step of a causal convolution for each request, whose state is a row of a pool, shifted in place."""

import torch
from torch import nn
from torch.nn import functional

POOL, CHANNELS, TAPS = 300, 8192, 4


class Model(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(TAPS, channels, dtype=torch.bfloat16))
        self.bias = nn.Parameter(torch.zeros(channels, dtype=torch.bfloat16))

    def forward(self, x, states, rows):
        window = torch.cat([states[rows], x.unsqueeze(1)], dim=1)
        states[rows] = window[:, 1:]
        return functional.silu((window.float() * self.weight).sum(1) + self.bias).to(x.dtype)


def get_input_groups():
    return [
        [
            torch.randn(requests, CHANNELS, dtype=torch.bfloat16),
            torch.randn(POOL, TAPS - 1, CHANNELS, dtype=torch.bfloat16),
            torch.randperm(POOL)[:requests],
        ]
        for requests in (16, 128)
    ]


def get_init_inputs():
    return [CHANNELS]
