"""A matmul with an epilogue: bias, GELU and a residual."""

import torch
import torch.nn.functional as F


class Model(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.linear = torch.nn.Linear(features, features, dtype=torch.bfloat16)

    def forward(self, x):
        return x + F.gelu(self.linear(x))


def get_inputs():
    return [torch.randn(4096, 2048, dtype=torch.bfloat16)]


def get_init_inputs():
    return [2048]
