"""Quantises each token to int8 by its own largest magnitude, after smoothing its channels."""

import torch
from torch import nn

WIDTH = 7168


class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.register_buffer("smooth", torch.ones(width))

    def forward(self, x):
        wide = x.float() * self.smooth
        scale = wide.abs().amax(-1, keepdim=True).clamp(min=1e-8) / 127
        return (wide / scale).round().clamp(-128, 127).to(torch.int8), scale.squeeze(-1)


def get_input_groups():
    return [[torch.randn(tokens, WIDTH, dtype=torch.bfloat16)] for tokens in (16, 4099)]


def get_init_inputs():
    return [WIDTH]
