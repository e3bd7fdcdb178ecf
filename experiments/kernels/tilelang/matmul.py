"""a @ b for float16, on the cube cores, with the loads of the next step under way."""

import tilelang
import tilelang.language as T
import torch

ROWS = 128
COLS = 256
DEPTH = 128
STAGES = 2
SEARCH_SPACE = {"ROWS": [64, 128], "COLS": [128, 256], "DEPTH": [64, 128, 256], "STAGES": [2, 3]}

PASSES = {
    tilelang.PassConfigKey.TL_ASCEND_AUTO_SYNC: True,
    tilelang.PassConfigKey.TL_ASCEND_AUTO_CV_COMBINE: True,
}


@tilelang.jit(out_idx=[-1], target="pto", pass_configs=PASSES)
def matmul(m, n, k, rows, cols, depth, stages):
    across = -(-n // cols)

    @T.prim_func
    def main(
        a: T.Tensor((m, k), "float16"), b: T.Tensor((k, n), "float16"), out: T.Tensor((m, n), "float16")
    ):
        with T.Kernel(T.ceildiv(m, rows) * across, is_npu=True) as (block, _):
            left = T.alloc_L1((rows, depth), "float16")
            right = T.alloc_L1((depth, cols), "float16")
            total = T.alloc_L0C((rows, cols), "float32")
            top = block // across * rows
            start = block % across * cols
            for step in T.Pipelined(T.ceildiv(k, depth), num_stages=stages):
                T.copy(a[top, step * depth], left)
                T.copy(b[step * depth, start], right)
                T.gemm_v0(left, right, total, init=(step == 0))
            T.copy(total, out[top, start])

    return main


class ModelNew(torch.nn.Module):
    def forward(self, a, b):
        kernel = matmul(a.shape[0], b.shape[1], a.shape[1], ROWS, COLS, DEPTH, STAGES)
        return kernel(a.contiguous(), b.contiguous())
