"""Splits a fused QKV projection, norms each query and key head, and rotates them by their positions."""

import torch
from torch import nn

Q_HEADS, KV_HEADS, HEAD_SIZE, POSITIONS = 64, 4, 128, 40960


class Model(nn.Module):
    def __init__(self, eps=1e-6):
        super().__init__()
        self.q_weight = nn.Parameter(torch.ones(HEAD_SIZE, dtype=torch.bfloat16))
        self.k_weight = nn.Parameter(torch.ones(HEAD_SIZE, dtype=torch.bfloat16))
        self.eps = eps

    def forward(self, qkv, cos_sin, positions):
        q, k, v = qkv.split([Q_HEADS * HEAD_SIZE, KV_HEADS * HEAD_SIZE, KV_HEADS * HEAD_SIZE], dim=-1)
        cos, sin = cos_sin[positions].float().unsqueeze(1).chunk(2, dim=-1)
        q, k = (
            self.norm_and_rotate(q, self.q_weight, cos, sin),
            self.norm_and_rotate(k, self.k_weight, cos, sin),
        )
        return q, k, v.contiguous()

    def norm_and_rotate(self, x, weight, cos, sin):
        heads = x.unflatten(-1, (-1, HEAD_SIZE)).float()
        heads = heads * torch.rsqrt(heads.square().mean(-1, keepdim=True) + self.eps) * weight
        first, second = heads.chunk(2, dim=-1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).flatten(1).to(x.dtype)


def get_input_groups():
    return [
        [
            torch.randn(tokens, (Q_HEADS + 2 * KV_HEADS) * HEAD_SIZE, dtype=torch.bfloat16),
            torch.randn(POSITIONS, HEAD_SIZE, dtype=torch.bfloat16),
            torch.randint(0, POSITIONS, (tokens,)),
        ]
        for tokens in (16, 4099)
    ]
