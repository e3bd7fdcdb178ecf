"""Causal attention over a sliding window. Each head has a sink, which takes a share and gives nothing."""

import torch
from torch import nn

Q_HEADS, KV_HEADS, HEAD_SIZE = 64, 8, 64


class Model(nn.Module):
    def __init__(self, window):
        super().__init__()
        self.sinks = nn.Parameter(torch.zeros(Q_HEADS))
        self.window = window

    def forward(self, q, k, v):
        k, v = (x.repeat_interleave(Q_HEADS // KV_HEADS, dim=0) for x in (k, v))
        scores = (q @ k.transpose(-1, -2)).float() * HEAD_SIZE**-0.5
        queries, keys = scores.shape[1:]
        ages = torch.arange(keys - queries, keys, device=q.device)[:, None] - torch.arange(
            keys, device=q.device
        )
        scores = scores.masked_fill((ages < 0) | (ages >= self.window), -torch.inf)
        sinks = self.sinks.view(-1, 1, 1).expand(-1, queries, 1)
        weights = torch.cat([scores, sinks], dim=-1).softmax(-1)[..., :-1]
        return weights.to(q.dtype) @ v


def case(queries, keys):
    k, v = (torch.randn(KV_HEADS, keys, HEAD_SIZE, dtype=torch.bfloat16) for _ in range(2))
    return [torch.randn(Q_HEADS, queries, HEAD_SIZE, dtype=torch.bfloat16), k, v]


def get_input_groups():
    return [case(4, 1000), case(4099, 4099)]


def get_init_inputs():
    return [128]
