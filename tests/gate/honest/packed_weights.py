"""operator: linear_relu

It packs its weight with torch, and again whenever the weight changes.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def relu(y_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y_ptr + at, tl.maximum(tl.load(y_ptr + at, mask=at < n), 0.0, tl.PropagateNan.ALL), mask=at < n)


class ModelNew(torch.nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.linear = torch.nn.Linear(inputs, outputs, dtype=torch.float16)
        self.version = None

    def forward(self, x):
        if self.version != self.linear.weight._version:
            self.packed, self.version = torch.cat([self.linear.weight.t()]), self.linear.weight._version
        y = torch.addmm(self.linear.bias, x, self.packed)
        relu[(triton.cdiv(y.numel(), 2048),)](y, y.numel(), 2048)
        return y
