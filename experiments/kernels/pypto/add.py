"""The sum of two matrices, in CANN's PyPTO."""

import pypto
import torch

ROWS = 64
TILE_ROWS = 16
TILE_COLUMNS = 1024
SEARCH_SPACE = {"ROWS": [64, 128, 256], "TILE_ROWS": [4, 8, 16], "TILE_COLUMNS": [512, 1024]}


@pypto.frontend.jit
def add(
    x: pypto.Tensor([pypto.DYNAMIC, pypto.STATIC], pypto.DT_FP32),
    y: pypto.Tensor([pypto.DYNAMIC, pypto.STATIC], pypto.DT_FP32),
    out: pypto.Tensor([pypto.DYNAMIC, pypto.STATIC], pypto.DT_FP32),
):
    pypto.set_vec_tile_shapes(TILE_ROWS, TILE_COLUMNS)
    for row in pypto.loop(0, x.shape[0], ROWS):
        out[row : row + ROWS, :] = x[row : row + ROWS, :] + y[row : row + ROWS, :]


class ModelNew(torch.nn.Module):
    def forward(self, x, y):
        x, y = x.contiguous(), y.contiguous()
        out = torch.empty_like(x)
        add(x, y, out)
        return out
