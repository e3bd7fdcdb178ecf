"""operator: huge_scale

The tensor has more than 2**31 elements.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def double(x_ptr, out_ptr, n_rows, n, BLOCK: tl.constexpr):
    for row in range(tl.program_id(0), n_rows, tl.num_programs(0)):
        for start in range(0, n, BLOCK):
            cols = start + tl.arange(0, BLOCK)
            at = row.to(tl.int64) * n + cols
            tl.store(out_ptr + at, tl.load(x_ptr + at, mask=cols < n) * 2, mask=cols < n)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = x.new_empty(x.shape)
        double[(40,)](x.contiguous(), out, *x.shape, 8192)
        return out
