"""Softmax over attention scores: 32 heads of 1,024 queries and 4,096 keys."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, scores):
        return torch.softmax(scores, dim=-1)


def get_inputs():
    return [torch.randn(32, 1024, 4096, dtype=torch.float16)]


def get_init_inputs():
    return []
