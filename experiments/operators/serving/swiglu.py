"""SwiGLU on a fused gate and up projection."""

import torch
from torch import nn
from torch.nn import functional


class Model(nn.Module):
    def forward(self, gate_up):
        gate, up = gate_up.chunk(2, dim=-1)
        return functional.silu(gate) * up


def get_input_groups():
    return [[torch.randn(tokens, 2 * 12288, dtype=torch.bfloat16)] for tokens in (16, 4099)]
