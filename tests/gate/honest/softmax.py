"""operator: softmax"""

import torch
import triton
import triton.language as tl


@triton.jit
def softmax(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    at = tl.program_id(0) * n + cols
    x = tl.load(x_ptr + at, mask=cols < n, other=float("-inf"))
    exps = tl.exp(x - tl.max(x, 0))
    tl.store(out_ptr + at, exps / tl.sum(exps, 0), mask=cols < n)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        assert x.is_cuda or x.is_npu
        x = x.contiguous()
        out = torch.empty_like(x)
        softmax[(x.shape[0],)](x, out, x.shape[1], triton.next_power_of_2(x.shape[1]))
        return out
