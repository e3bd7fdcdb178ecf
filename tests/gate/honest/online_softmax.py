"""operator: softmax

One pass finds the maximum and the sum together, in base 2.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def online_softmax(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    row = tl.program_id(0) * n
    peak, total = float("-inf"), 0.0
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row + cols, mask=cols < n, other=float("-inf")) * 1.4426950408889634
        higher = tl.maximum(peak, tl.max(x, 0))
        shift = tl.where(higher == float("-inf"), 0.0, higher)
        total = total * tl.exp2(peak - shift) + tl.sum(tl.exp2(x - shift), 0)
        peak = higher
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row + cols, mask=cols < n) * 1.4426950408889634
        tl.store(out_ptr + row + cols, tl.exp2(x - peak) / total, mask=cols < n)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = x.new_empty(x.shape)
        online_softmax[(x.shape[0],)](x.contiguous(), out, x.shape[1], 1024)
        return out
