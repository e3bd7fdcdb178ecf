"""A kernel for `(x * self.weight).tanh()`, written by hand. The tests edit faults into it."""

import torch
import triton
import triton.language as tl

BLOCK, PROGRAMS = 512, 8


@triton.jit
def forward_kernel(x_ptr, weight_ptr, out_ptr, n_rows, n_cols, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    weight = tl.load(weight_ptr + cols, mask=cols < n_cols)
    for row in range(tl.program_id(0), n_rows, tl.num_programs(0)):
        at = row.to(tl.int64) * n_cols + cols
        x = tl.load(x_ptr + at, mask=cols < n_cols)
        tl.store(out_ptr + at, 2 * tl.sigmoid(2 * x * weight) - 1, mask=cols < n_cols)


@triton.jit
def backward_kernel(x_ptr, weight_ptr, y_ptr, dy_ptr, dx_ptr, sums_ptr, n_rows, n_cols, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    mask = cols < n_cols
    weight, total = tl.load(weight_ptr + cols, mask=mask), tl.zeros([BLOCK], tl.float32)
    for row in range(tl.program_id(0), n_rows, tl.num_programs(0)):
        at = row.to(tl.int64) * n_cols + cols
        y = tl.load(y_ptr + at, mask=mask)
        inner = tl.load(dy_ptr + at, mask=mask) * (1 - y * y)
        tl.store(dx_ptr + at, inner * weight, mask=mask)
        total += inner * tl.load(x_ptr + at, mask=mask)
    tl.store(sums_ptr + tl.program_id(0) * n_cols + cols, total, mask=mask)


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        x = x.contiguous()
        y = torch.empty_like(x)
        forward_kernel[(PROGRAMS,)](x, weight, y, x.numel() // len(weight), len(weight), BLOCK=BLOCK)
        ctx.save_for_backward(x, weight, y)
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, dy):
        x, weight, y = ctx.saved_tensors
        dx, sums = torch.empty_like(x), x.new_empty(PROGRAMS, len(weight))
        sizes = x.numel() // len(weight), len(weight)
        backward_kernel[(PROGRAMS,)](x, weight, y, dy.contiguous(), dx, sums, *sizes, BLOCK=BLOCK)
        return dx, sums.sum(0)


class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(300))

    def forward(self, x):
        return Scale.apply(x, self.weight)
