"""operator: tanh_threshold

tanh through sigmoid, which is coarse near zero, and results that can flip at a threshold.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def squash(x_ptr, value_ptr, above_ptr, percent_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = 2.0 * tl.sigmoid(2.0 * tl.load(x_ptr + at, mask=at < n)) - 1.0
    tl.store(value_ptr + at, value, mask=at < n)
    tl.store(above_ptr + at, value > 0.5, mask=at < n)
    tl.store(percent_ptr + at, tl.floor(value * 100 + 0.5).to(tl.int32), mask=at < n)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        results = [x.new_empty(x.shape, dtype=dtype) for dtype in (x.dtype, torch.bool, torch.int32)]
        squash[(triton.cdiv(x.numel(), 2048),)](x.contiguous(), *results, x.numel(), 2048)
        return tuple(results)
