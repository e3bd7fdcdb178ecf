"""Causal attention with Llama 3 8B's heads, over a short prompt and a long one."""

import torch
from torch import nn
from torch.nn import functional


class Model(nn.Module):
    def forward(self, q, k, v):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def get_input_groups():
    return [
        [torch.randn(1, heads, tokens, 128, dtype=torch.bfloat16) for heads in (32, 8, 8)]
        for tokens in (1024, 4096)
    ]
