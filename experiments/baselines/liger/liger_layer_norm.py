import torch
from liger_kernel.transformers import functional
from torch import nn


class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width, dtype=torch.bfloat16)

    def forward(self, x):
        return functional.liger_layer_norm(x, self.norm.weight, self.norm.bias, self.norm.eps)
