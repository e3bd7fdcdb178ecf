"""A grouped matmul leaves the rows past its last group unwritten, and a kernel may too."""

from pathlib import Path

import pytest

from kernelopt.records.progress import Progress
from support import write_operator

KERNEL = """
import torch
import triton
import triton.language as tl


@triton.jit
def row_times_its_weight(x_ptr, w_ptr, ends_ptr, out_ptr):
    row, lanes = tl.program_id(0), tl.arange(0, 16)
    ends = tl.load(ends_ptr + tl.arange(0, 4))
    if row < tl.max(ends, 0) - SHORT:
        group = tl.sum((ends <= row).to(tl.int32), 0)
        x = tl.load(x_ptr + row * 16 + lanes).to(tl.float32)
        w = tl.load(w_ptr + group * 256 + lanes[:, None] * 16 + lanes[None, :]).to(tl.float32)
        tl.store(out_ptr + row * 16 + lanes, tl.sum(x[:, None] * w, 0).to(tl.bfloat16) + 1)


class ModelNew(torch.nn.Module):
    def forward(self, x, w, ends):
        out = x.new_empty(x.shape)
        row_times_its_weight[(len(x),)](x.contiguous(), w.contiguous(), ends.contiguous(), out)
        return out
"""
NPU = "import torch_npu\ntorch_npu.npu_grouped_matmul([x], [w], group_list=ends, split_item=2)[0]"


@pytest.mark.slow
@pytest.mark.parametrize("product", ["torch._grouped_mm(x, w, ends)", NPU], ids=["torch", "torch_npu"])
def test_only_the_rows_past_the_last_group_are_free(gate_for, product):
    inputs = "randn(24, 16, dtype=bf16), randn(4, 16, 16, dtype=bf16), torch.tensor([3, 3, 11, 20]).int()"
    path = write_operator(Path("op.py"), f"{product} + 1", inputs, "x, w, ends")
    with gate_for(path, "h100", fixed_shapes=True) as gate:
        right, short = (gate.judge(KERNEL.replace("SHORT", rows), Progress()) for rows in "01")
    assert right.passed, right.message
    assert short.stage == "correctness" and "index 19 of dimension 0" in short.message
