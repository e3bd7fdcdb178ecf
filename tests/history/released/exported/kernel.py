# rms_norm for the AMD MI300X, from kernelopt run 8dbdb980d9279aae, round 1.
# Made for ModelNew(256) on float32[24, 256]. Forward only.
# Its values were checked on a CPU. It has not run on a card.

import torch
import triton
import triton.language as tl
from torch import nn

BLOCK_ROWS = 1
NUM_WARPS = 2
SEARCH_SPACE = {"NUM_WARPS": [1, 2, 4]}


@triton.jit
def rms_norm_kernel(
    x_ptr, weight_ptr, out_ptr, n_rows, n_cols, BLOCK_ROWS: tl.constexpr, BLOCK_COLS: tl.constexpr,
):
    """Fuses pow, mean, add, rsqrt, mul."""
    cols = tl.arange(0, BLOCK_COLS)
    tile = tl.program_id(0)
    rows = tile * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    offsets = rows[:, None].to(tl.int64) * n_cols + cols[None, :]
    row_mask = rows < n_rows
    col_mask = cols < n_cols
    mask = row_mask[:, None] & col_mask[None, :]
    x = tl.load(x_ptr + offsets, mask=mask, other=0.0).to(tl.float32)
    total = tl.sum(x * x, axis=1, keep_dims=True)
    mean = total / n_cols
    weight = tl.load(weight_ptr + cols[None, :], mask=col_mask[None, :], other=0.0).to(tl.float32)
    tl.store(out_ptr + offsets, x * tl.rsqrt(mean + 1e-06) * weight, mask=mask)


def expect(what, actual, wanted):
    """The kernels trust these, so a call that breaks one must not reach them."""
    if actual != wanted:
        raise ValueError(f"this kernel needs {what} to be {wanted}, not {actual}")


class ModelNew(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x):
        x_size0, x_size1 = x.shape
        expect("self.weight.shape", self.weight.shape, (x_size1,))
        x = x.contiguous()
        weight = self.weight.contiguous()
        out = x.new_empty((x_size0, x_size1))
        grid = (triton.cdiv(x_size0, BLOCK_ROWS),)
        rms_norm_kernel[grid](
            x, weight, out, x_size0, x_size1, BLOCK_COLS=triton.next_power_of_2(x_size1),
            BLOCK_ROWS=BLOCK_ROWS, num_warps=NUM_WARPS,
        )
        return out
