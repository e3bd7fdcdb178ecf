"""x + y in the @pl.jit dialect of PyPTO."""

import pypto.language as pl
import torch
from pypto.runtime import RunConfig

CONFIG = RunConfig(platform="a2a3", device_id=0)
BLOCKS = 40
TILE = 8192
SEARCH_SPACE = {"TILE": [4096, 8192, 12288]}


@pl.jit
def add(x: pl.Tensor, y: pl.Tensor, out: pl.Out[pl.Tensor]):
    """The tensors are one long row. The blocks take its tiles in turn."""
    size = pl.tensor.dim(x, 1)
    for block in pl.spmd(BLOCKS):
        for at in pl.range(block * TILE, size, BLOCKS * TILE):
            width = pl.min(TILE, size - at)
            left = pl.load(x, [0, at], [1, TILE], valid_shape=[1, width])
            right = pl.load(y, [0, at], [1, TILE], valid_shape=[1, width])
            pl.store(pl.add(left, right), [0, at], out)
    return out


class ModelNew(torch.nn.Module):
    def forward(self, x, y):
        out = x.new_empty(x.shape)
        add(x.contiguous().view(1, -1), y.contiguous().view(1, -1), out.view(1, -1), config=CONFIG)
        return out
