"""Uses what the simulator in TileLang's wheel gets wrong or lacks, so it passes only if that is mended."""

import tilelang
import tilelang.language as T
import torch

AWAITED = 0
SIZE = 64
Key = tilelang.PassConfigKey
PASSES = {Key.TL_ASCEND_AUTO_SYNC: True, Key.TL_ASCEND_AUTO_CV_COMBINE: True}


@tilelang.jit(out_idx=[3, 4], target="pto", pass_configs=PASSES)
def floor_maximum_and_sums():
    m = T.symbolic("m")

    @T.prim_func
    def main(
        x: T.Tensor((m, SIZE), "float16"),
        shift: T.float32,
        sums: T.Tensor((SIZE,), "float32"),
        floors: T.Tensor((m, SIZE), "float32"),
        largest: T.Tensor((m,), "float32"),
    ):
        with T.Kernel(T.ceildiv(m, 16), is_npu=True) as (block, lane):
            narrow = T.alloc_ub((8, 2 * SIZE), "float16")
            value = T.alloc_ub((8, 2 * SIZE), "float32")
            column = T.alloc_ub((8,), "float32")
            line = T.alloc_ub((2 * SIZE,), "float32")
            top = (2 * block + lane) * 8
            T.copy(x[top, 0], narrow, pad_value=float("-inf"))
            T.tile.cast(value, narrow, "CAST_NONE", 16 * SIZE)
            T.tile.add(value, value, shift)
            T.reduce_max(value, column, dim=-1)
            T.copy(column, largest[top])
            T.copy(x[top, 0], narrow)
            T.tile.cast(value, narrow, "CAST_NONE", 16 * SIZE)
            T.reduce_sum(value, line, dim=0)
            T.tile.atomic_add(sums[0], line)
            T.tile.cast(value, value, "CAST_FLOOR", 16 * SIZE)
            T.copy(value, floors[top, 0])

    return main


@tilelang.jit(out_idx=[1], workspace_idx=[2], target="pto")
def there_and_back(dtype):
    square = (SIZE, SIZE)

    @T.prim_func
    def main(x: T.Tensor(square, dtype), out: T.Tensor(square, dtype), passed: T.Tensor(square, dtype)):
        with T.Kernel(1, is_npu=True) as (_, lane):
            operand = T.alloc_L1(square, dtype)
            total = T.alloc_L0C(square, "float32")
            half_tile = T.alloc_ub((SIZE // 2, SIZE), dtype)
            with T.Scope("C"):
                T.wait_cross_flag(1)
                T.copy(passed, operand)
                T.barrier_all()
                T.gemm_v0(operand, operand, total, init=True)
                T.barrier_all()
                T.copy(total, passed, enable_relu=True)
                T.set_cross_flag("FIX", 0)
            with T.Scope("V"):
                T.copy(x[lane * (SIZE // 2), 0], half_tile)
                T.barrier_all()
                T.copy(half_tile, passed[lane * (SIZE // 2), 0])
                T.set_cross_flag("MTE3", 1)
                T.wait_cross_flag(AWAITED)
                T.copy(passed[lane * (SIZE // 2), 0], half_tile)
                T.barrier_all()
                T.copy(half_tile, out[lane * (SIZE // 2), 0])

    return main


class ModelNew(torch.nn.Module):
    def forward(self, x, y):
        sums = torch.zeros(SIZE, device=x.device)
        floors, largest = floor_maximum_and_sums()(x, -9.0, sums)
        return floors, largest, sums, there_and_back("float32")(y)
