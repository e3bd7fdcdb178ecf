"""The last projection of a language model, and its mean cross entropy."""

import torch
from torch import nn
from torch.nn import functional

WIDTH, VOCABULARY = 4096, 151936


class Model(nn.Module):
    def __init__(self, width, vocabulary):
        super().__init__()
        self.head = nn.Linear(width, vocabulary, bias=False, dtype=torch.bfloat16)

    def forward(self, hidden, labels):
        return functional.cross_entropy(self.head(hidden).float(), labels)


def get_input_groups():
    return [
        [torch.randn(tokens, WIDTH, dtype=torch.bfloat16), torch.randint(0, VOCABULARY, (tokens,))]
        for tokens in (16, 8192)
    ]


def get_init_inputs():
    return [WIDTH, VOCABULARY]
