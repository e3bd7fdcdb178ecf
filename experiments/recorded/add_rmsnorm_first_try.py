"""A first try at residual add + RMSNorm. It passes on ordinary values, but it has a fault, and it is slow."""

import torch
import triton
import triton.language as tl


@triton.jit
def add(x_ptr, residual_ptr, hidden_ptr, width, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + cols
    x = tl.load(x_ptr + at, mask=cols < width).to(tl.float32)
    residual = tl.load(residual_ptr + at, mask=cols < width).to(tl.float32)
    tl.store(hidden_ptr + at, x + residual, mask=cols < width)


@triton.jit
def rms_norm(hidden_ptr, weight_ptr, out_ptr, width, eps, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + cols
    hidden = tl.load(hidden_ptr + at, mask=cols < width, other=0.0).to(tl.float32)
    weight = tl.load(weight_ptr + cols, mask=cols < width).to(tl.float32)
    variance = tl.sum(hidden * hidden) / width
    tl.store(out_ptr + at, hidden * tl.rsqrt(variance) * weight, mask=cols < width)


class ModelNew(torch.nn.Module):
    def __init__(self, hidden_size, eps=1e-6):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(hidden_size, dtype=torch.bfloat16))
        self.eps = eps

    def forward(self, x, residual):
        width = x.shape[-1]
        grid, block = (x.numel() // width,), triton.next_power_of_2(width)
        out, hidden = x.new_empty(x.shape), x.new_empty(x.shape)
        add[grid](x.contiguous(), residual.contiguous(), hidden, width, BLOCK=block)
        rms_norm[grid](hidden, self.weight, out, width, self.eps, BLOCK=block)
        return out, hidden
