"""operator: row_sum

Each piece of a row is added with an atomic, in whatever order programs run.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def add_piece(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    piece = tl.load(x_ptr + tl.program_id(0) * n + cols, mask=cols < n, other=0.0)
    tl.atomic_add(out_ptr + tl.program_id(0), tl.sum(piece, 0))


class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.zeros(x.shape[0], device=x.device)
        add_piece[(x.shape[0], triton.cdiv(x.shape[1], 256))](x.contiguous(), out, x.shape[1], 256)
        return out
