"""A short causal convolution of each channel, then SiLU. It goes on from a state, and gives the next one."""

import torch
from torch import nn
from torch.nn import functional

CHANNELS, TAPS = 8192, 4


class Model(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv = nn.Conv1d(channels, channels, TAPS, groups=channels, dtype=torch.bfloat16)

    def forward(self, x, state):
        joined = torch.cat([state, x], dim=1)
        out = functional.silu(self.conv(joined.transpose(1, 2))).transpose(1, 2)
        return out.contiguous(), joined[:, 1 - TAPS :].contiguous()


def get_input_groups():
    return [
        [torch.randn(requests, length, CHANNELS, dtype=torch.bfloat16) for length in (tokens, TAPS - 1)]
        for requests, tokens in ((16, 2), (2, 4099))
    ]


def get_init_inputs():
    return [CHANNELS]
