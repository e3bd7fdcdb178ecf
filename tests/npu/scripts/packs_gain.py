"""A kernel for `x * self.gain.neg()` that keeps the negated gain."""

import torch
import triton
import triton.language as tl


@triton.jit
def scale(x_ptr, gain_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.load(x_ptr + at, mask=at < n) * tl.load(gain_ptr), mask=at < n)


class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(1))
        self.packed = self.packed_from = None

    def forward(self, x):
        key = (self.gain.data_ptr(), self.gain._version)
        if self.packed_from != key:
            self.packed, self.packed_from = torch.neg(self.gain), key
        x = x.contiguous()
        out = torch.empty_like(x)
        scale[(triton.cdiv(x.numel(), 4096),)](x, self.packed, out, x.numel(), BLOCK=4096)
        return out
