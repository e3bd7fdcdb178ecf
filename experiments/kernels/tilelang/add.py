"""x + y, as one flat run of tiles that the vector cores share."""

import tilelang
import tilelang.language as T
import torch

TILE = 8192
SEARCH_SPACE = {"TILE": [4096, 8192, 12288]}

PASSES = {
    tilelang.PassConfigKey.TL_ASCEND_AUTO_SYNC: True,
    tilelang.PassConfigKey.TL_ASCEND_AUTO_CV_COMBINE: True,
}


@tilelang.jit(out_idx=[-1], target="pto", pass_configs=PASSES)
def add(size, tile, cores, dtype):
    tiles = -(-size // tile)
    blocks = min(cores, -(-tiles // 2))
    steps = -(-tiles // (2 * blocks))

    @T.prim_func
    def main(x: T.Tensor((size,), dtype), y: T.Tensor((size,), dtype), out: T.Tensor((size,), dtype)):
        with T.Kernel(blocks, is_npu=True) as (block, lane):
            left = T.alloc_ub((tile,), dtype)
            right = T.alloc_ub((tile,), dtype)
            for step in T.serial(steps):
                start = ((step * blocks + block) * 2 + lane) * tile
                if start < size:
                    T.copy(x[start], left)
                    T.copy(y[start], right)
                    T.tile.add(left, left, right)
                    T.copy(left, out[start])

    return main


class ModelNew(torch.nn.Module):
    def forward(self, x, y):
        cores = torch.npu.get_device_properties(x.device).cube_core_num
        kernel = add(x.numel(), TILE, cores, str(x.dtype).removeprefix("torch."))
        return kernel(x.contiguous().view(-1), y.contiguous().view(-1)).view(x.shape)
