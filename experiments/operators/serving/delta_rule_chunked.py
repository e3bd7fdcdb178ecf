"""The gated delta rule over a sequence, a chunk at a time. It gives the outputs and the last state."""

import torch
from torch import nn
from torch.nn import functional

HEADS, HEAD_SIZE, CHUNK = 32, 128, 64


class Model(nn.Module):
    def forward(self, q, k, v, log_decay, beta, state):
        queries, keys = (functional.normalize(x.float(), dim=-1) for x in (q, k))
        sequences = (queries * q.shape[-1] ** -0.5, keys, v.float(), log_decay, beta)
        outputs = []
        for chunk in zip(*(x.split(CHUNK, dim=1) for x in sequences), strict=True):
            out, state = self.advance(*chunk, state)
            outputs.append(out)
        return torch.cat(outputs, dim=1).to(v.dtype), state

    def advance(self, q, k, v, log_decay, beta, state):
        since_start, beta = log_decay.cumsum(-1).unsqueeze(-1), beta.unsqueeze(-1)
        between = (since_start - since_start.mT).tril().exp().tril()
        # Each token's correction depends on those before it, which makes a triangular system.
        coupling = (beta * between * (k @ k.mT)).tril(-1)
        misses = beta * (v - since_start.exp() * (k @ state))
        corrections = torch.linalg.solve_triangular(coupling, misses, upper=False, unitriangular=True)
        out = since_start.exp() * (q @ state) + (between * (q @ k.mT)) @ corrections
        whole = since_start[:, -1:]
        return out, state * whole.exp() + (k * (whole - since_start).exp()).mT @ corrections


def case(tokens):
    qkv = [torch.randn(HEADS, tokens, HEAD_SIZE, dtype=torch.bfloat16) for _ in range(3)]
    gates = [-torch.rand(HEADS, tokens) / 8, torch.rand(HEADS, tokens)]
    return [*qkv, *gates, torch.randn(HEADS, HEAD_SIZE, HEAD_SIZE)]


def get_input_groups():
    return [case(16), case(4099)]
