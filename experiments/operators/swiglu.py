"""SwiGLU on a fused gate and up projection: 8,192 tokens, 11,008 wide each."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        gate, up = x.chunk(2, dim=-1)
        return nn.functional.silu(gate) * up


def get_inputs():
    return [torch.randn(4, 2048, 2 * 11008, dtype=torch.bfloat16)]


def get_init_inputs():
    return []
