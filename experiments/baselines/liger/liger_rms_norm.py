import torch
from liger_kernel.transformers import functional
from torch import nn


class Model(nn.Module):
    def __init__(self, width, eps=1e-6):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.ones(width, dtype=torch.bfloat16)), eps

    def forward(self, x):
        return functional.liger_rms_norm(x, self.weight, self.eps)
