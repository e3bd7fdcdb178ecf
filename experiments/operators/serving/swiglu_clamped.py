"""SwiGLU with limits on both halves, whose channels alternate."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, alpha=1.702, limit=7.0):
        super().__init__()
        self.alpha, self.limit = alpha, limit

    def forward(self, gate_up):
        gate = gate_up[:, 0::2].clamp(max=self.limit)
        up = gate_up[:, 1::2].clamp(-self.limit, self.limit)
        return gate * torch.sigmoid(self.alpha * gate) * (up + 1)


def get_input_groups():
    return [[torch.randn(tokens, 2 * 2880, dtype=torch.bfloat16) * 4] for tokens in (16, 4099)]
