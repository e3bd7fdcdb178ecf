from liger_kernel.transformers import functional
from torch import nn


class Model(nn.Module):
    def forward(self, logits, labels):
        return functional.liger_cross_entropy(logits, labels).float()
