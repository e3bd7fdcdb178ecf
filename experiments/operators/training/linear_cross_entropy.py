"""The last projection of a language model, and its mean cross entropy."""

import torch
from torch import nn
from torch.nn import functional

TOKENS, WIDTH, VOCABULARY = 8192, 4096, 151936


class Model(nn.Module):
    def __init__(self, width, vocabulary):
        super().__init__()
        self.head = nn.Linear(width, vocabulary, bias=False, dtype=torch.bfloat16)

    def forward(self, hidden, labels):
        return functional.cross_entropy(self.head(hidden).float(), labels)


def get_inputs():
    return [torch.randn(TOKENS, WIDTH, dtype=torch.bfloat16), torch.randint(0, VOCABULARY, (TOKENS,))]


def get_init_inputs():
    return [WIDTH, VOCABULARY]
