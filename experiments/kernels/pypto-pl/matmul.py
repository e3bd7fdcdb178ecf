"""The product of two float16 matrices, in the @pl.jit dialect of PyPTO."""

import pypto.language as pl
import torch
from pypto.runtime import RunConfig

CONFIG = RunConfig(platform="a2a3", device_id=0)
ROWS = 128
COLUMNS = 128
DEPTH = 128
SEARCH_SPACE = {"COLUMNS": [64, 128, 256], "DEPTH": [64, 128]}


@pl.jit
def matmul(a: pl.Tensor, b: pl.Tensor, out: pl.Out[pl.Tensor]):
    """A task sums one tile of the result in float32, and the store rounds it."""
    height = pl.tensor.dim(a, 0)
    inner = pl.tensor.dim(a, 1)
    width = pl.tensor.dim(b, 1)
    for top in pl.parallel(0, height, ROWS):
        for left in pl.parallel(0, width, COLUMNS):
            with pl.at(level=pl.Level.CORE_GROUP):
                rows = pl.min(ROWS, height - top)
                columns = pl.min(COLUMNS, width - left)
                first = pl.min(DEPTH, inner)
                a_first = pl.load(a, [top, 0], [ROWS, DEPTH], [rows, first], target_memory=pl.Mem.Mat)
                b_first = pl.load(b, [0, left], [DEPTH, COLUMNS], [first, columns], target_memory=pl.Mem.Mat)
                total = pl.matmul(a_first, b_first)
                for at in pl.range(DEPTH, inner, DEPTH):
                    depth = pl.min(DEPTH, inner - at)
                    a_tile = pl.load(a, [top, at], [ROWS, DEPTH], [rows, depth], target_memory=pl.Mem.Mat)
                    b_tile = pl.load(
                        b, [at, left], [DEPTH, COLUMNS], [depth, columns], target_memory=pl.Mem.Mat
                    )
                    total = pl.matmul_acc(total, a_tile, b_tile)
                pl.store(total, [top, left], out)
    return out


class ModelNew(torch.nn.Module):
    def forward(self, a, b):
        out = a.new_empty(a.shape[0], b.shape[1])
        matmul(a.contiguous(), b.contiguous(), out, config=CONFIG)
        return out
