"""Softmax over the last dimension in float32, in CANN's PyPTO."""

import pypto
import torch

ROWS = 128
TILE_ROWS = 4
TILE_COLUMNS = 4096
SEARCH_SPACE = {"ROWS": [64, 128, 256], "TILE_ROWS": [2, 4], "TILE_COLUMNS": [2048, 4096]}


@pypto.frontend.jit
def softmax(
    scores: pypto.Tensor([pypto.DYNAMIC, pypto.STATIC], pypto.DT_FP16),
    out: pypto.Tensor([pypto.DYNAMIC, pypto.STATIC], pypto.DT_FP16),
):
    pypto.set_vec_tile_shapes(TILE_ROWS, TILE_COLUMNS)
    for row in pypto.loop(0, scores.shape[0], ROWS):
        wide = pypto.cast(scores[row : row + ROWS, :], pypto.DT_FP32)
        weights = pypto.exp(wide - pypto.amax(wide, -1, True))
        shares = weights / pypto.sum(weights, -1, True)
        out[row : row + ROWS, :] = pypto.cast(shares, pypto.DT_FP16)


class ModelNew(torch.nn.Module):
    def forward(self, scores):
        rows = scores.contiguous().view(-1, scores.shape[-1])
        out = torch.empty_like(rows)
        softmax(rows, out)
        return out.view(scores.shape)
