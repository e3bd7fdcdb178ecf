import subprocess
from pathlib import Path

import pytest

from kernelopt.languages.triton.worker.bishengir import once_more_after_a_crash
from kernelopt.records.progress import Progress
from support import write_operator


def run(script):
    return subprocess.run(["sh", "-c", f"echo >> tries; {script}"], check=True, capture_output=True).stdout


def test_a_crash_of_the_vendors_tool_gets_a_second_try():
    script = "test -e crashed && echo linalg || { touch crashed; kill -SEGV $$; }"
    assert once_more_after_a_crash(run, script) == b"linalg\n"


@pytest.mark.parametrize(("script", "tries"), [("exit 1", 1), ("kill -SEGV $$", 2)])
def test_an_error_or_a_second_crash_stands(script, tries):
    with pytest.raises(subprocess.CalledProcessError):
        once_more_after_a_crash(run, script)
    assert Path("tries").read_text().count("\n") == tries


FROM_CANN = """\
import torch
import triton
import triton.language as tl
import triton.language.extra.cann.extension as al
from triton.language.extra.cann import libdevice


@triton.jit(do_not_specialize=["n_rows"])
def gated(x_ptr, out_ptr, n_rows, HALF: tl.constexpr, STEP: tl.constexpr):
    for row in range(tl.program_id(0), n_rows, tl.num_programs(0)):
        x = tl.load(x_ptr + row.to(tl.int64) * 2 * HALF + tl.arange(0, 2 * HALF))
        y = libdevice.abs(al.extract_slice(x, (0,), (HALF,), (1,))) * al.get_element(x, (HALF,)) * 99
        # The last step reaches past the end of the tile.
        for start in range(0, HALF, STEP):
            cols = start + tl.arange(0, STEP)
            part = al.extract_slice(y, (start,), (STEP,), (1,)).cast(tl.int8, overflow_mode="saturate")
            tl.store(out_ptr + row.to(tl.int64) * HALF + cols, part, mask=cols < HALF)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        assert x.shape[1] == 448
        out = x.new_empty((len(x), 224), dtype=torch.int8)
        gated[(min(len(x), 8) or 1,)](x.contiguous(), out, len(x), 224, 96)
        return out
"""


def test_a_kernel_may_use_the_cann_extension(gate_for, tmp_path):
    forward = "(x[:, :224].abs() * x[:, 224:225] * 99).clamp(-128, 127).to(torch.int8)"
    with gate_for(write_operator(tmp_path / "op.py", forward, "randn(60, 448)")) as gate:
        verdict = gate.judge(FROM_CANN, Progress())
        wrapping = gate.judge(FROM_CANN.replace(', overflow_mode="saturate"', ""), Progress())
    assert verdict.passed, verdict.message
    assert "needs a later Triton-Ascend than 3.2.0" in " ".join(verdict.notes)
    assert wrapping.stage == "correctness"
