"""One step of the gated delta rule for each request, whose state lies in a row of a pool."""

import torch
from torch import nn
from torch.nn import functional

POOL, HEADS, HEAD_SIZE = 200, 32, 128


class Model(nn.Module):
    def forward(self, q, k, v, log_decay, beta, states, rows):
        query, key = (functional.normalize(x.float(), dim=-1).unsqueeze(-1) for x in (q, k))
        state = states[rows] * log_decay.exp()[..., None, None]
        correction = (v.float() - (state * key).sum(-2)) * beta.unsqueeze(-1)
        state = state + key * correction.unsqueeze(-2)
        states[rows] = state
        return ((state * query).sum(-2) * q.shape[-1] ** -0.5).to(v.dtype)


def case(requests):
    qkv = [torch.randn(requests, HEADS, HEAD_SIZE, dtype=torch.bfloat16) for _ in range(3)]
    gates = [-torch.rand(requests, HEADS), torch.rand(requests, HEADS)]
    return [*qkv, *gates, torch.randn(POOL, HEADS, HEAD_SIZE, HEAD_SIZE), torch.randperm(POOL)[:requests]]


def get_input_groups():
    return [case(16), case(96)]
