"""The two first matmuls of Llama 3 8B's MLP with their SwiGLU, at decode and at prefill."""

import torch
from torch import nn
from torch.nn import functional


class Model(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.gate = nn.Linear(width, hidden, bias=False, dtype=torch.bfloat16)
        self.up = nn.Linear(width, hidden, bias=False, dtype=torch.bfloat16)

    def forward(self, x):
        return functional.silu(self.gate(x)) * self.up(x)


def get_input_groups():
    return [[torch.randn(tokens, 4096, dtype=torch.bfloat16)] for tokens in (16, 4096)]


def get_init_inputs():
    return [4096, 14336]
