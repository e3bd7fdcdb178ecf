"""operator: add_relu"""

import torch
import triton
import triton.language as tl

BLOCK = 1024
SEARCH_SPACE = {"BLOCK": [1024, 8192, 65536]}


@triton.jit
def add_relu(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        at = start + tl.arange(0, BLOCK)
        total = tl.load(x_ptr + at, mask=at < n) + tl.load(y_ptr + at, mask=at < n)
        tl.store(out_ptr + at, tl.maximum(total, 0.0, tl.PropagateNan.ALL), mask=at < n)


class ModelNew(torch.nn.Module):
    def forward(self, x, y):
        x, y = x.contiguous(), y.contiguous()
        out = torch.empty_like(x)
        add_relu[(40,)](x, y, out, x.numel(), BLOCK)
        return out
