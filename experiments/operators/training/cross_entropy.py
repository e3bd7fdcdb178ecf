"""The mean cross entropy of a language model's logits, in float32."""

import torch
from torch import nn
from torch.nn import functional

TOKENS, VOCABULARY = 4096, 151936


class Model(nn.Module):
    def forward(self, logits, labels):
        return functional.cross_entropy(logits.float(), labels)


def get_inputs():
    return [torch.randn(TOKENS, VOCABULARY, dtype=torch.bfloat16), torch.randint(0, VOCABULARY, (TOKENS,))]
