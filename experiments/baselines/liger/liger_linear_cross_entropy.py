import torch
from liger_kernel.transformers import functional
from torch import nn


class Model(nn.Module):
    def __init__(self, width, vocabulary):
        super().__init__()
        self.head = nn.Linear(width, vocabulary, bias=False, dtype=torch.bfloat16)

    def forward(self, hidden, labels):
        return functional.liger_fused_linear_cross_entropy(hidden, self.head.weight, labels)
