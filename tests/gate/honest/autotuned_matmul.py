"""operator: linear_relu

Block pointers, and an autotune list whose first config is too large for any chip.
"""

import torch
import triton
import triton.language as tl


@triton.autotune(
    configs=[
        triton.Config({"BM": 64, "BN": 64, "BK": 4096}),
        triton.Config({"BM": 64, "BN": 64, "BK": 64}),
        triton.Config({"BM": 128, "BN": 128, "BK": 128}, num_stages=2),
    ],
    key=["N", "K"],
)
@triton.jit
def linear_relu(x, w, bias, out, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m, n = tl.program_id(0) * BM, tl.program_id(1) * BN
    left = tl.make_block_ptr(x, (M, K), (K, 1), (m, 0), (BM, BK), (1, 0))
    right = tl.make_block_ptr(w, (N, K), (K, 1), (n, 0), (BN, BK), (1, 0))
    total = tl.zeros((BM, BN), tl.float32)
    for _ in range(tl.cdiv(K, BK)):
        a = tl.load(left, boundary_check=(0, 1), padding_option="zero")
        b = tl.load(right, boundary_check=(0, 1), padding_option="zero")
        total = tl.dot(a, tl.trans(b), total)
        left, right = tl.advance(left, (0, BK)), tl.advance(right, (0, BK))
    cols = n + tl.arange(0, BN)
    total = tl.maximum(total + tl.load(bias + cols, mask=cols < N)[None, :], 0.0, tl.PropagateNan.ALL)
    result = tl.make_block_ptr(out, (M, N), (N, 1), (m, n), (BM, BN), (1, 0))
    tl.store(result, total.to(tl.float16), boundary_check=(0, 1))


class ModelNew(torch.nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.linear = torch.nn.Linear(inputs, outputs, dtype=torch.float16)

    def forward(self, x):
        (m, k), n = x.shape, self.linear.out_features
        out = x.new_empty(m, n)
        launch = linear_relu[lambda meta: (triton.cdiv(m, meta["BM"]), triton.cdiv(n, meta["BN"]))]
        launch(x.contiguous(), self.linear.weight, self.linear.bias, out, m, n, k)
        return out
