"""RMSNorm of each head, times a SiLU gate: the end of a linear-attention layer."""

import torch
from torch import nn
from torch.nn import functional

HEADS, HEAD_SIZE = 32, 128


class Model(nn.Module):
    def __init__(self, head_size, eps=1e-6):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(head_size, dtype=torch.bfloat16))
        self.eps = eps

    def forward(self, x, gate):
        wide = x.float()
        normed = wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + self.eps)
        return (normed * self.weight * functional.silu(gate.float())).to(x.dtype)


def get_input_groups():
    shapes = [(tokens * HEADS, HEAD_SIZE) for tokens in (16, 4099)]
    return [[torch.randn(shape, dtype=torch.bfloat16) for _ in range(2)] for shape in shapes]


def get_init_inputs():
    return [HEAD_SIZE]
