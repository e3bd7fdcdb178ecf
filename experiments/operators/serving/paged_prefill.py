"""Causal attention of several requests' new tokens to their pages, which already hold those tokens."""

import torch
from torch import nn
from torch.nn import functional

PAGES, PAGE_SIZE, PAGES_EACH = 200, 128, 40
Q_HEADS, KV_HEADS, HEAD_SIZE = 32, 8, 128


class Model(nn.Module):
    def forward(self, q, key_cache, value_cache, block_table, offsets, cached):
        """Request `i` has tokens `offsets[i]` to `offsets[i + 1]`, after `cached[i]` earlier ones."""
        out, bounds = torch.empty_like(q), offsets.tolist()
        for request, earlier in enumerate(cached.tolist()):
            start, end = bounds[request : request + 2]
            length = earlier + end - start
            keys, values = (
                cache[block_table[request]].flatten(0, 1)[:length].transpose(0, 1)
                for cache in (key_cache, value_cache)
            )
            visible = torch.ones(end - start, length, dtype=torch.bool, device=q.device).tril(earlier)
            queries = q[start:end].transpose(0, 1)
            heads = functional.scaled_dot_product_attention(queries, keys, values, visible, enable_gqa=True)
            out[start:end] = heads.transpose(0, 1)
        return out


def make_valid(q, key_cache, value_cache, block_table, offsets, cached):
    room = block_table.shape[1] * min(key_cache.shape[1], value_cache.shape[1])
    cached.clamp_(max=max(room - len(q), 0))


def case(requests, tokens):
    caches = [torch.randn(PAGES, PAGE_SIZE, KV_HEADS, HEAD_SIZE, dtype=torch.bfloat16) for _ in range(2)]
    return [
        torch.randn(tokens, Q_HEADS, HEAD_SIZE, dtype=torch.bfloat16),
        *caches,
        torch.randint(0, PAGES, (requests, PAGES_EACH)),
        torch.linspace(0, tokens, requests + 1).long(),
        torch.randint(0, 1000, (requests,)),
    ]


def get_input_groups():
    return [case(16, 16), case(2, 4099)]
