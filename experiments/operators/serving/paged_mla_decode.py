"""Decoding with latent attention: all heads share one cached vector, whose first part is also the value."""

import torch
from torch import nn

PAGES, PAGE_SIZE, PAGES_EACH = 600, 128, 32
HEADS, LATENT_SIZE, ROTARY_SIZE = 128, 512, 64


class Model(nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def forward(self, q, cache, block_table, lengths):
        keys = cache[block_table].flatten(1, 2)
        scores = (q @ keys.transpose(-1, -2)).float() * self.scale
        unused = torch.arange(keys.shape[1], device=q.device) >= lengths.view(-1, 1, 1)
        weights = scores.masked_fill(unused, -torch.inf).softmax(-1)
        return weights.to(q.dtype) @ keys[..., :LATENT_SIZE]


def case(requests):
    return [
        torch.randn(requests, HEADS, LATENT_SIZE + ROTARY_SIZE, dtype=torch.bfloat16),
        torch.randn(PAGES, PAGE_SIZE, LATENT_SIZE + ROTARY_SIZE, dtype=torch.bfloat16),
        torch.randint(0, PAGES, (requests, PAGES_EACH)),
        torch.randint(1, PAGES_EACH * PAGE_SIZE, (requests,)),
    ]


def get_input_groups():
    return [case(4), case(16)]


def get_init_inputs():
    return [0.072]
