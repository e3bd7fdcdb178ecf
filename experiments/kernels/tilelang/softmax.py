"""Softmax over the last dimension of float16, in float32. A tile holds whole rows, so each is read once."""

import tilelang
import tilelang.language as T
import torch

TILE = 12288
SEARCH_SPACE = {"TILE": [4096, 8192, 12288]}

PASSES = {
    tilelang.PassConfigKey.TL_ASCEND_AUTO_SYNC: True,
    tilelang.PassConfigKey.TL_ASCEND_AUTO_CV_COMBINE: True,
}


@tilelang.jit(out_idx=[-1], target="pto", pass_configs=PASSES)
def softmax(m, n, tile, cores):
    cols = -(-n // 64) * 64
    rows = max(1, min(tile // cols, 64))
    blocks = min(cores, -(-m // (2 * rows)))
    steps = -(-m // (2 * rows * blocks))

    @T.prim_func
    def main(x: T.Tensor((m, n), "float16"), out: T.Tensor((m, n), "float16")):
        with T.Kernel(blocks, is_npu=True) as (block, lane):
            narrow = T.alloc_ub((rows, cols), "float16")
            value = T.alloc_ub((rows, cols), "float32")
            spread = T.alloc_ub((rows, cols), "float32")
            column = T.alloc_ub((rows, 1), "float32")
            for step in T.serial(steps):
                top = ((step * blocks + block) * 2 + lane) * rows
                if top < m:
                    T.copy(x[top, 0], narrow, pad_value=float("-inf"))
                    T.tile.cast(value, narrow, "CAST_NONE", rows * cols)
                    T.reduce_max(value, column, dim=-1)
                    T.tile.broadcast(spread, column, axis=1)
                    T.tile.sub(value, value, spread)
                    T.tile.exp(value, value)
                    T.reduce_sum(value, column, dim=-1)
                    T.tile.broadcast(spread, column, axis=1)
                    T.tile.div(value, value, spread)
                    T.tile.cast(narrow, value, "CAST_RINT", rows * cols)
                    T.copy(narrow, out[top, 0])

    return main


class ModelNew(torch.nn.Module):
    def forward(self, scores):
        n = scores.shape[-1]
        cores = torch.npu.get_device_properties(scores.device).cube_core_num
        kernel = softmax(scores.numel() // n, n, TILE, cores)
        return kernel(scores.contiguous().view(-1, n)).view(scores.shape)
