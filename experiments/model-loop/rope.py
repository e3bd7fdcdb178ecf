"""Rotary position embedding, on the two halves of each head."""

import torch


class Model(torch.nn.Module):
    def forward(self, x, cos, sin):
        first, second = x[..., :64], x[..., 64:]
        return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


def get_inputs():
    return [torch.randn(4, 32, 2048, 128), torch.rand(2048, 64), torch.rand(2048, 64)]


def get_init_inputs():
    return []
