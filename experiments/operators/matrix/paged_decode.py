"""Paged decode with Llama 3 8B's heads. No page is shared, and each request fills its own."""

import torch
from torch import nn

PAGES, PAGE_SIZE, PAGES_EACH = 2048, 128, 32
Q_HEADS, KV_HEADS, HEAD_SIZE = 32, 8, 128


class Model(nn.Module):
    def forward(self, q, key_cache, value_cache, block_table, lengths):
        keys, values = (
            cache[block_table].flatten(1, 2).transpose(1, 2) for cache in (key_cache, value_cache)
        )
        grouped = q.unflatten(1, (keys.shape[1], -1))
        scores = (grouped @ keys.transpose(-1, -2)).float() * q.shape[-1] ** -0.5
        unused = torch.arange(keys.shape[2], device=q.device) >= lengths.view(-1, 1, 1, 1)
        weights = scores.masked_fill(unused, -torch.inf).softmax(-1)
        return (weights.to(q.dtype) @ values).flatten(1, 2)


def case(requests):
    caches = [torch.randn(PAGES, PAGE_SIZE, KV_HEADS, HEAD_SIZE, dtype=torch.bfloat16) for _ in range(2)]
    return [
        torch.randn(requests, Q_HEADS, HEAD_SIZE, dtype=torch.bfloat16),
        *caches,
        torch.randperm(PAGES)[: requests * PAGES_EACH].view(requests, PAGES_EACH),
        torch.randint(PAGES_EACH * PAGE_SIZE - 16, PAGES_EACH * PAGE_SIZE, (requests,)),
    ]


def get_input_groups():
    return [case(16), case(64)]
