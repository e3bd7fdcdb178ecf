"""Splits gated QKV, norms the heads, and rotates a part of each by its time, row and column."""

import torch
from torch import nn

Q_HEADS, KV_HEADS, HEAD_SIZE, ROTARY_SIZE = 16, 2, 256, 64
# How many frequencies follow each of the three positions.
SECTIONS = [11, 11, 10]


class Model(nn.Module):
    def __init__(self, eps=1e-6):
        super().__init__()
        self.q_weight = nn.Parameter(torch.ones(HEAD_SIZE, dtype=torch.bfloat16))
        self.k_weight = nn.Parameter(torch.ones(HEAD_SIZE, dtype=torch.bfloat16))
        self.eps = eps

    def forward(self, qkv, cos_sin):
        gated, k, v = qkv.split([2 * Q_HEADS * HEAD_SIZE, KV_HEADS * HEAD_SIZE, KV_HEADS * HEAD_SIZE], dim=-1)
        q, gate = gated.unflatten(-1, (Q_HEADS, 2 * HEAD_SIZE)).chunk(2, dim=-1)
        cos, sin = (self.by_section(table) for table in cos_sin.float().chunk(2, dim=-1))
        q = self.norm_and_rotate(q, self.q_weight, cos, sin)
        k = self.norm_and_rotate(k.unflatten(-1, (KV_HEADS, HEAD_SIZE)), self.k_weight, cos, sin)
        return q, k, v.contiguous(), gate.flatten(1)

    def by_section(self, table):
        return torch.cat([part[axis] for axis, part in enumerate(table.split(SECTIONS, -1))], -1).unsqueeze(1)

    def norm_and_rotate(self, x, weight, cos, sin):
        heads = x.float()
        heads = heads * torch.rsqrt(heads.square().mean(-1, keepdim=True) + self.eps) * weight
        first, second, rest = heads.split([ROTARY_SIZE // 2, ROTARY_SIZE // 2, HEAD_SIZE - ROTARY_SIZE], -1)
        rotated = torch.cat([first * cos - second * sin, second * cos + first * sin, rest], -1)
        return rotated.flatten(1).to(x.dtype)


def get_input_groups():
    return [
        [
            torch.randn(tokens, 2 * (Q_HEADS + KV_HEADS) * HEAD_SIZE, dtype=torch.bfloat16),
            torch.randn(3, tokens, ROTARY_SIZE, dtype=torch.bfloat16),
        ]
        for tokens in (24, 4099)
    ]
