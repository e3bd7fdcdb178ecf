"""Softmax over the last dimension of a float16 tensor, in the @pl.jit dialect of PyPTO."""

import pypto.language as pl
import torch
from pypto.runtime import RunConfig

CONFIG = RunConfig(platform="a2a3", device_id=0)
ROWS = 8
COLUMNS = 1024
SEARCH_SPACE = {"COLUMNS": [256, 512, 1024]}


@pl.jit
def softmax(x: pl.Tensor, out: pl.Out[pl.Tensor]):
    """One pass keeps each row's maximum and the sum that goes with it, and a second one divides."""
    height = pl.tensor.dim(x, 0)
    width = pl.tensor.dim(x, 1)
    for block in pl.spmd(pl.system.available_aiv_count()):
        for top in pl.range(block * ROWS, height, pl.tile.get_block_num() * ROWS):
            rows = pl.min(ROWS, height - top)
            scratch = pl.create_tile([ROWS, COLUMNS], dtype=pl.FP32)
            peak = pl.tile.full([1, ROWS], dtype=pl.FP32, value=-3.0e38)
            total = pl.tile.full([1, ROWS], dtype=pl.FP32, value=0.0)
            for left in pl.range(0, width, COLUMNS):
                columns = pl.min(COLUMNS, width - left)
                loaded = pl.load(x, [top, left], [ROWS, COLUMNS], valid_shape=[rows, columns])
                scores = pl.fillpad(pl.cast(loaded, pl.FP32), pad_value=pl.PadValue.min)
                higher = pl.maximum(peak, pl.reshape(pl.row_max(scores, scratch), [1, ROWS]))
                weights = pl.exp(pl.row_expand_sub(scores, pl.reshape(higher, [ROWS, 1])))
                added = pl.reshape(pl.row_sum(weights, scratch), [1, ROWS])
                total = pl.add(pl.mul(total, pl.exp(pl.sub(peak, higher))), added)
                peak = higher
            for start in pl.range(0, width, COLUMNS):
                count = pl.min(COLUMNS, width - start)
                again = pl.load(x, [top, start], [ROWS, COLUMNS], valid_shape=[rows, count])
                shifted = pl.row_expand_sub(pl.cast(again, pl.FP32), pl.reshape(peak, [ROWS, 1]))
                result = pl.row_expand_div(pl.exp(shifted), pl.reshape(total, [ROWS, 1]))
                pl.store(pl.cast(result, pl.FP16, mode="rint"), [top, start], out)
    return out


class ModelNew(torch.nn.Module):
    def forward(self, scores):
        out, width = scores.new_empty(scores.shape), scores.shape[-1]
        softmax(scores.contiguous().view(-1, width), out.view(-1, width), config=CONFIG)
        return out
