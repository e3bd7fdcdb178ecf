"""Keeps each request's `k` best logits, and of those the fewest whose probabilities reach `p`."""

import torch
from torch import nn

VOCABULARY = 151936


class Model(nn.Module):
    def forward(self, logits, k, p):
        ranked = logits.sort(dim=-1, descending=True).values
        ranks = torch.arange(logits.shape[1], device=logits.device)
        in_top_k = ranks < k.unsqueeze(1)
        probabilities = ranked.masked_fill(~in_top_k, -torch.inf).softmax(-1)
        kept = in_top_k & (probabilities.cumsum(-1) - probabilities < p.unsqueeze(1))
        least = ranked.masked_fill(~kept, torch.inf).amin(-1, keepdim=True)
        return logits.masked_fill(logits < least, -torch.inf)


def get_input_groups():
    return [
        [
            torch.randn(requests, VOCABULARY) * 3,
            torch.randint(1, 100, (requests,)),
            torch.rand(requests) / 2 + 0.5,
        ]
        for requests in (16, 128)
    ]
