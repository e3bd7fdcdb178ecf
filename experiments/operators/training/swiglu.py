"""The activation of a gated MLP."""

import torch
from torch import nn
from torch.nn import functional

TOKENS, WIDTH = 8192, 14336


class Model(nn.Module):
    def forward(self, gate, up):
        return functional.silu(gate) * up


def get_inputs():
    return [torch.randn(TOKENS, WIDTH, dtype=torch.bfloat16) for _ in range(2)]
