"""The modulation of a diffusion transformer: one scale and one shift for all of a sample's tokens."""

import torch
from torch import nn

WIDTH = 5120


class Model(nn.Module):
    def forward(self, x, scale, shift):
        return (x.float() * (1 + scale) + shift).to(x.dtype)


def get_input_groups():
    return [
        [
            torch.randn(1, tokens, WIDTH, dtype=torch.bfloat16),
            torch.randn(1, 1, WIDTH),
            torch.randn(1, 1, WIDTH),
        ]
        for tokens in (16, 32760)
    ]
