"""RMSNorm as Llama has it: float32 inside, and the weight applied after the cast back."""

import torch
from torch import nn

WIDTH = 576


class Model(nn.Module):
    def __init__(self, width, eps=1e-6):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width, dtype=torch.bfloat16))
        self.eps = eps

    def forward(self, x):
        wide = x.float()
        normed = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + self.eps)
        return self.weight * normed.to(x.dtype)


def get_input_groups():
    return [[torch.randn(tokens, WIDTH, dtype=torch.bfloat16)] for tokens in (8, 4099)]


def get_init_inputs():
    return [WIDTH]
