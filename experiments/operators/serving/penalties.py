"""Counts each request's earlier tokens, and applies the three usual penalties and its temperature."""

import torch
from torch import nn

VOCABULARY, HISTORY = 151936, 512


class Model(nn.Module):
    def forward(self, logits, history, repetition, frequency, presence, temperature):
        counts = torch.zeros_like(logits).scatter_add_(
            1, history, torch.ones_like(history, dtype=logits.dtype)
        )
        seen, factor = counts > 0, repetition.unsqueeze(1)
        logits = torch.where(seen, torch.where(logits > 0, logits / factor, logits * factor), logits)
        logits = logits - frequency.unsqueeze(1) * counts - presence.unsqueeze(1) * seen
        return logits / temperature.unsqueeze(1)


def case(requests):
    settings = [torch.rand(requests) + least for least in (1.0, 0.0, 0.0, 0.5)]
    return [torch.randn(requests, VOCABULARY), torch.randint(0, VOCABULARY, (requests, HISTORY)), *settings]


def get_input_groups():
    return [case(16), case(128)]
