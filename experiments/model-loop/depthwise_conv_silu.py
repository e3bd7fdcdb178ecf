"""A causal depthwise convolution and SiLU, as in a state-space block."""

import torch
import torch.nn.functional as F


class Model(torch.nn.Module):
    def __init__(self, channels, taps):
        super().__init__()
        self.conv = torch.nn.Conv1d(channels, channels, taps, padding=taps - 1, groups=channels)

    def forward(self, x):
        return F.silu(self.conv(x)[..., : x.shape[-1]])


def get_inputs():
    return [torch.randn(8, 1024, 4096)]


def get_init_inputs():
    return [1024, 4]
