"""The sum of two matrices, in CANN's PyPTO."""

import pypto
import torch

ROWS = 256
TILE_ROWS = 8
TILE_COLUMNS = 1024
TILES_IN_A_TASK = 8
SEARCH_SPACE = {"ROWS": [128, 256], "TILE_ROWS": [4, 8, 16], "TILES_IN_A_TASK": [4, 8, 16]}


@pypto.frontend.jit(pass_options={"vec_nbuffer_setting": {-2: 1, -1: TILES_IN_A_TASK}})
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
