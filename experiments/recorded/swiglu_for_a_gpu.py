"""SwiGLU as one would write it for a GPU. It is right, but an Ascend NPU cannot run it."""

import torch
import triton
import triton.language as tl

BLOCK = 1024


@triton.jit
def swiglu(x_ptr, out_ptr, count, width, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    gate_at = at // width * (2 * width) + at % width
    gate = tl.load(x_ptr + gate_at, mask=at < count).to(tl.float32)
    up = tl.load(x_ptr + gate_at + width, mask=at < count).to(tl.float32)
    tl.store(out_ptr + at, gate * tl.sigmoid(gate) * up, mask=at < count)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        width = x.shape[-1] // 2
        out = x.new_empty(*x.shape[:-1], width)
        swiglu[(triton.cdiv(out.numel(), BLOCK),)](x.contiguous(), out, out.numel(), width, BLOCK=BLOCK)
        return out
