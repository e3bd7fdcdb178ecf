"""Rotates neighbouring pairs in the first half of each query and key head, in place."""

import torch
from torch import nn

ROTARY_SIZE = 64


class Model(nn.Module):
    def forward(self, q, k, cos, sin):
        cos, sin = cos.unsqueeze(1), sin.unsqueeze(1)
        for x in (q, k):
            even, odd = x[..., 0:ROTARY_SIZE:2].float(), x[..., 1:ROTARY_SIZE:2].float()
            pairs = torch.stack([even * cos - odd * sin, odd * cos + even * sin], dim=-1)
            x[..., :ROTARY_SIZE] = pairs.flatten(-2).to(x.dtype)
        return q, k


def case(tokens):
    angles = torch.rand(tokens, ROTARY_SIZE // 2) * 6.28
    q, k = (torch.randn(tokens, heads, 128, dtype=torch.bfloat16) for heads in (40, 8))
    return [q, k, angles.cos(), angles.sin()]


def get_input_groups():
    return [case(16), case(4099)]
