from liger_kernel.transformers import functional
from torch import nn


class Model(nn.Module):
    def forward(self, query, key, cos, sin):
        # It takes the heads first, and copies nothing if the tokens are first in memory.
        rotated = functional.liger_rope(query.transpose(1, 2), key.transpose(1, 2), cos[None], sin[None])
        return tuple(each.transpose(1, 2) for each in rotated)
