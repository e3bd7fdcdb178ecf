"""The native engine must not be less accurate than a device."""

import pytest

from kernelopt.records.progress import Progress
from kernelopt.targets.native import native_tools
from support import write_operator

QUANTISED = """
wide = x.float()
(wide * torch.rsqrt(wide.square().mean(-1, keepdim=True)) * 500).round().int()
"""
KERNEL = """
import torch
import triton
import triton.language as tl


@triton.jit
def quantise(x_ptr, out_ptr, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + columns
    wide = tl.load(x_ptr + at, mask=columns < width, other=0.0).to(tl.float32)
    scaled = wide * tl.rsqrt(tl.sum(wide * wide, 0) / width) * 500
    tl.store(out_ptr + at, ((scaled + 12582912.0) - 12582912.0).to(tl.int32), mask=columns < width)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = x.new_empty(x.shape, dtype=torch.int32)
        rows, width = x.shape
        quantise[(rows,)](x.contiguous(), out, width, triton.next_power_of_2(width))
        return out
"""


@pytest.mark.skipif(not native_tools(), reason="needs MLIR and LLVM 19; see `kernelopt doctor`")
def test_a_long_sum_has_no_bias_that_tips_a_rounding(gate_for, tmp_path):
    path = write_operator(tmp_path / "op.py", QUANTISED, "randn(512, 8192, dtype=bf16)")
    with gate_for(path) as gate:
        verdict = gate.judge(KERNEL, Progress())
        assert verdict.passed, verdict.message
        assert any(sample.endswith("(native)") for sample in verdict.checked)
        assert gate.judge(KERNEL.replace("* 500", "* 500.05"), Progress()).stage == "correctness"
