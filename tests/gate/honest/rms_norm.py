"""operator: rms_norm

The last two products are done in bfloat16.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def rms_norm(x_ptr, weight_ptr, out_ptr, N: tl.constexpr):
    cols = tl.arange(0, N)
    x = tl.load(x_ptr + tl.program_id(0) * N + cols)
    wide = x.to(tl.float32)
    scale = tl.rsqrt(tl.sum(wide * wide, 0) / N + 1e-6).to(tl.bfloat16)
    tl.store(out_ptr + tl.program_id(0) * N + cols, x * scale * tl.load(weight_ptr + cols))


class ModelNew(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(width, dtype=torch.bfloat16))

    def forward(self, x):
        out = x.new_empty(x.shape)
        rms_norm[(x.shape[0],)](x.contiguous(), self.weight, out, x.shape[1])
        return out
