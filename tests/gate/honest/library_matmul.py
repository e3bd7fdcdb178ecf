"""operator: linear_relu

torch does the matmul, and a kernel the rest.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def bias_relu(y_ptr, bias_ptr, n, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    at = y_ptr + tl.program_id(0) * n + cols
    y = tl.load(at, mask=cols < n).to(tl.float32) + tl.load(bias_ptr + cols, mask=cols < n)
    tl.store(at, tl.maximum(y, 0.0, tl.PropagateNan.ALL), mask=cols < n)


class ModelNew(torch.nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.linear = torch.nn.Linear(inputs, outputs, dtype=torch.float16)

    def forward(self, x):
        y = x @ self.linear.weight.t()
        bias_relu[(y.shape[0],)](y, self.linear.bias, y.shape[1], triton.next_power_of_2(y.shape[1]))
        return y
