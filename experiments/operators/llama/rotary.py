"""Rotary embedding of queries and keys, which turns the two halves of each head."""

import torch
from torch import nn

QUERY_HEADS, KEY_HEADS, HEAD_SIZE = 9, 3, 64


def turned(x):
    half = x.shape[-1] // 2
    return torch.cat([-x[..., half:], x[..., :half]], dim=-1)


class Model(nn.Module):
    def forward(self, q, k, cos, sin):
        cos, sin = cos.unsqueeze(1), sin.unsqueeze(1)
        return q * cos + turned(q) * sin, k * cos + turned(k) * sin


def case(batch, tokens, position_rows):
    # As in an attention layer, heads and tokens are swapped without a copy.
    q, k = (torch.randn(batch, tokens, heads, HEAD_SIZE).bfloat16() for heads in (QUERY_HEADS, KEY_HEADS))
    angles = torch.rand(position_rows, tokens, HEAD_SIZE) * 6.28
    return [q.transpose(1, 2), k.transpose(1, 2), angles.cos().bfloat16(), angles.sin().bfloat16()]


def get_input_groups():
    # Sequences share their positions, unless they are padded.
    return [case(8, 1, 8), case(2, 2051, 2), case(2, 2051, 1)]
