"""The product of two float16 matrices, in CANN's PyPTO."""

import pypto
import torch

ROWS = 256
TILE_M = 128
TILE_K = 64
TILE_N = 256
L1_K = 256
SEARCH_SPACE = {"ROWS": [256, 512], "TILE_M": [64, 128], "TILE_N": [128, 256], "L1_K": [128, 256]}


@pypto.frontend.jit
def matmul(
    a: pypto.Tensor([pypto.DYNAMIC, pypto.STATIC], pypto.DT_FP16),
    b: pypto.Tensor([pypto.STATIC, pypto.STATIC], pypto.DT_FP16),
    out: pypto.Tensor([pypto.DYNAMIC, pypto.STATIC], pypto.DT_FP16),
):
    pypto.set_cube_tile_shapes([TILE_M, TILE_M], [TILE_K, L1_K], [TILE_N, TILE_N])
    for row in pypto.loop(0, a.shape[0], ROWS):
        out[row : row + ROWS, :] = pypto.matmul(a[row : row + ROWS, :], b, pypto.DT_FP16)


class ModelNew(torch.nn.Module):
    def forward(self, a, b):
        out = a.new_empty(a.shape[0], b.shape[1])
        matmul(a.contiguous(), b.contiguous(), out)
        return out
