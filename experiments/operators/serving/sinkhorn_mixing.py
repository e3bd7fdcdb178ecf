"""Mixes each token's residual streams by a small matrix, which Sinkhorn's steps make doubly stochastic."""

import torch
from torch import nn

STREAMS, WIDTH = 4, 4096


class Model(nn.Module):
    def __init__(self, steps=10, eps=1e-6):
        super().__init__()
        self.steps, self.eps = steps, eps

    def forward(self, streams, logits):
        mixing = logits.softmax(-1)
        for _ in range(self.steps):
            mixing = mixing / (mixing.sum(-2, keepdim=True) + self.eps)
            mixing = mixing / (mixing.sum(-1, keepdim=True) + self.eps)
        return (mixing @ streams.float()).to(streams.dtype)


def get_input_groups():
    return [
        [torch.randn(tokens, STREAMS, WIDTH, dtype=torch.bfloat16), torch.randn(tokens, STREAMS, STREAMS)]
        for tokens in (16, 4099)
    ]
