"""operator: matmul

Programs share an output tile, and add their parts with atomics.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def split_k(a_ptr, b_ptr, out_ptr, M, N, K, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    cols = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(tl.program_id(2) * TILE, K, tl.num_programs(2) * TILE):
        ks = start + tl.arange(0, TILE)
        a = tl.load(a_ptr + rows * K + ks[None, :], mask=(rows < M) & (ks[None, :] < K), other=0.0)
        b = tl.load(b_ptr + ks[:, None] * N + cols, mask=(ks[:, None] < K) & (cols < N), other=0.0)
        total += tl.dot(a, b, input_precision="ieee")
    tl.atomic_add(out_ptr + rows * N + cols, total, mask=(rows < M) & (cols < N))


class ModelNew(torch.nn.Module):
    def forward(self, a, b):
        (m, k), n = a.shape, b.shape[1]
        out = a.new_zeros(m, n)
        split_k[(triton.cdiv(m, 64), triton.cdiv(n, 64), 4)](a.contiguous(), b.contiguous(), out, m, n, k, 64)
        return out
