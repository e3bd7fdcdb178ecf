"""operator: scale_in_place

It changes its input and returns it, as the reference does, and follows strides.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def scale(x_ptr, factor, n, row_stride, col_stride, BLOCK: tl.constexpr):
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at = x_ptr + tl.program_id(0) * row_stride + cols * col_stride
    tl.store(at, tl.load(at, mask=cols < n).to(tl.float32) * factor, mask=cols < n)


class ModelNew(torch.nn.Module):
    def forward(self, x, factor):
        scale[(x.shape[0], triton.cdiv(x.shape[1], 1024))](x, factor, x.shape[1], *x.stride(), 1024)
        return x
