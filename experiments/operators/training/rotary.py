"""Rotary positions for queries and keys, laid out as their projections leave them.

The tables are not trained, so only those two are marked.
"""

import torch
from torch import nn

BATCH, TOKENS, HEADS, KEY_HEADS, HEAD_SIZE = 2, 4096, 32, 8, 128


def rotated(x, cos, sin):
    first, second = x.chunk(2, dim=-1)
    return x * cos[:, None] + torch.cat([-second, first], dim=-1) * sin[:, None]


class Model(nn.Module):
    def forward(self, query, key, cos, sin):
        return rotated(query, cos, sin), rotated(key, cos, sin)


def get_inputs():
    shapes = [(BATCH, TOKENS, heads, HEAD_SIZE) for heads in (HEADS, KEY_HEADS)]
    trained = [torch.randn(shape, dtype=torch.bfloat16, requires_grad=True) for shape in shapes]
    angles = (torch.rand(TOKENS, HEAD_SIZE // 2) * 6).repeat(1, 2)
    return [*trained, angles.cos().bfloat16(), angles.sin().bfloat16()]
