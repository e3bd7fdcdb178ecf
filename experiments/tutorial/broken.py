import torch
import triton
import triton.language as tl

BLOCK_ROWS = 8
SEARCH_SPACE = {"BLOCK_ROWS": [4, 8, 12, 16]}


@triton.jit
def softmax_kernel(x_ptr, out_ptr, n_rows, n_cols, BLOCK_ROWS: tl.constexpr, BLOCK_COLS: tl.constexpr):
    cols = tl.arange(0, BLOCK_COLS)
    for tile in range(tl.program_id(0), tl.cdiv(n_rows, BLOCK_ROWS), tl.num_programs(0)):
        rows = tile * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
        offsets = rows[:, None].to(tl.int64) * n_cols + cols[None, :]
        mask = (rows < n_rows)[:, None] & (cols < n_cols)[None, :]
        x = tl.load(x_ptr + offsets, mask=mask, other=0.0).to(tl.float32) * 0.125
        exps = tl.exp(x - tl.max(x, axis=1, keep_dims=True))
        tl.store(out_ptr + offsets, exps * (1.0 / tl.sum(exps, axis=1, keep_dims=True)), mask=mask)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        x = x.contiguous()
        out = torch.empty_like(x)
        n_rows, n_cols = x.shape
        cores = triton.runtime.driver.active.utils.get_device_properties(x.device.index)["num_vectorcore"]
        softmax_kernel[(cores,)](x, out, n_rows, n_cols, BLOCK_ROWS, triton.cdiv(n_cols, 32) * 32)
        return out
