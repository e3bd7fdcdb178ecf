"""Writes each token's key and value into its slot of a paged cache."""

import torch
from torch import nn

PAGES, PAGE_SIZE, HEADS, HEAD_SIZE = 500, 128, 8, 128


class Model(nn.Module):
    def forward(self, key, value, key_cache, value_cache, slots):
        key_cache.flatten(0, 1)[slots] = key
        value_cache.flatten(0, 1)[slots] = value
        return key_cache, value_cache


def case(tokens):
    new = [torch.randn(tokens, HEADS, HEAD_SIZE, dtype=torch.bfloat16) for _ in range(2)]
    caches = [torch.randn(PAGES, PAGE_SIZE, HEADS, HEAD_SIZE, dtype=torch.bfloat16) for _ in range(2)]
    return [*new, *caches, torch.randperm(PAGES * PAGE_SIZE)[:tokens]]


def get_input_groups():
    return [case(16), case(4099)]
