"""The mean cross entropy over a large vocabulary."""

import torch
import torch.nn.functional as F


class Model(torch.nn.Module):
    def forward(self, logits, labels):
        return F.cross_entropy(logits, labels)


def get_inputs():
    return [torch.randn(2048, 50257), torch.randint(0, 50257, (2048,))]


def get_init_inputs():
    return []
