"""Forms that give the right values on a CPU, and are reported to fail on an Ascend NPU."""

import pytest

from kernelopt.records.progress import Progress
from support import write_operator

PRODUCT = """\
import torch
import triton
import triton.language as tl


@triton.jit
def product(x_ptr, y_ptr, out_ptr, STEP: tl.constexpr, K: tl.constexpr):
    rows, k = tl.arange(0, 16), tl.arange(0, K)
    x = tl.load(x_ptr + rows[:, None] * K * STEP + k[None, :] * STEP)
    y = tl.load(y_ptr + k[:, None] * 16 + rows[None, :])
    tl.store(out_ptr + rows[:, None] * 16 + rows[None, :], tl.dot(x, y))


class ModelNew(torch.nn.Module):
    def forward(self, x, y):
        out = x.new_empty(16, 16)
        product[(1,)](x[:, ::2].contiguous(), y.contiguous(), out, STEP=1, K=len(y))
        return out
"""
IN_PLACE = PRODUCT.replace("x[:, ::2].contiguous()", "x.contiguous()").replace("STEP=1", "STEP=2")
SHIFT = """\
import torch
import triton
import triton.language as tl


@triton.jit
def shift(x_ptr, out_ptr):
    block = tl.make_block_ptr(x_ptr, (64,), (1,), (tl.program_id(0) - 1,), (64,), (0,))
    tl.store(out_ptr + tl.arange(0, 64), 2 * tl.load(block, boundary_check=(0,), padding_option="zero"))


class ModelNew(torch.nn.Module):
    def forward(self, x):
        shift[(1,)](x.contiguous(), out := x.new_empty(64))
        return out
"""


@pytest.fixture
def product_gate(gate_for, tmp_path):
    def opened(target, depth=32):
        inputs = f"randn(16, {2 * depth}, dtype=fp16), randn({depth}, 16, dtype=fp16)"
        path = write_operator(tmp_path / "op.py", "x[:, ::2] @ y", inputs, "x, y")
        return gate_for(path, target, fixed_shapes=True)

    return opened


def test_a_strided_load_may_not_feed_the_cube_unit(product_gate):
    with product_gate("910b") as gate:
        assert gate.judge(PRODUCT, Progress()).passed
        assert "gaps along both of its sides (line 11)" in gate.judge(IN_PLACE, Progress()).message
    with product_gate("h100") as gate:
        assert gate.judge(IN_PLACE, Progress()).passed


def test_a_reshaped_operand_is_named(product_gate):
    reshaped = PRODUCT.replace(
        "tl.load(y_ptr + k[:, None] * 16 + rows[None, :])",
        "tl.load(y_ptr + tl.arange(0, K * 16)).reshape(K, 16)",
    )
    with product_gate("910b") as gate:
        verdict = gate.judge(reshaped, Progress())
    assert verdict.passed, verdict.message
    assert "takes a reshaped tile" in " ".join(verdict.timing.profile)


def test_the_hint_that_hangs_with_long_steps_is_refused(product_gate):
    hinted = PRODUCT.replace("    tl.store(", '    tl.compile_hint(x, "dot_pad_only_k")\n    tl.store(')
    with product_gate("910b", 512) as gate:
        assert "reported to hang" in gate.judge(hinted, Progress()).message
    with product_gate("910b") as gate:
        assert gate.judge(hinted, Progress()).passed


def test_a_block_pointer_may_not_start_before_its_tensor(gate_for, tmp_path):
    path = write_operator(tmp_path / "op.py", "F.pad(x, (1, -1)) * 2", "randn(64)")
    with gate_for(path, "910b", fixed_shapes=True) as gate:
        assert "negative offset is reported" in gate.judge(SHIFT, Progress()).message
    with gate_for(path, "h100", fixed_shapes=True) as gate:
        assert gate.judge(SHIFT, Progress()).passed


def test_a_matmul_that_follows_strides_is_held_to_contiguous_tensors(gate_for, tmp_path):
    source = PRODUCT.replace("K * STEP + k", "ROW + k").replace("STEP: tl.constexpr", "ROW, STEP")
    source = source.replace("x[:, ::2].contiguous()", "x").replace("STEP=1", "*x.stride()")
    path = write_operator(
        tmp_path / "op.py", "x @ y", "randn(16, 32, dtype=fp16), randn(32, 16, dtype=fp16)", "x, y"
    )
    path.write_text(path.read_text() + "\n\ndef get_dynamic_shapes():\n    return [{}, {}]\n")
    with gate_for(path, "910b") as gate:
        verdict = gate.judge(source, Progress())
    assert verdict.passed, verdict.message
    assert verdict.domain.contiguous and "held to contiguous tensors" in " ".join(verdict.notes)


INTEGERS = """\
import torch
import triton
import triton.language as tl


@triton.jit
def work(x_ptr, out_ptr):
    x = tl.load(x_ptr + tl.arange(0, 64))
    tl.store(out_ptr + tl.arange(0, 64), {})


class ModelNew(torch.nn.Module):
    def forward(self, x):
        work[(1,)](x.contiguous(), out := x.new_empty(64))
        return out
"""


@pytest.mark.parametrize(
    ("forward", "inputs", "code", "right_on_ascend"),
    [
        (
            "x.div(3, rounding_mode='trunc')",
            "torch.randint(2**30, (64,), dtype=torch.int32)",
            "x // 3",
            False,
        ),
        ("x.div(3, rounding_mode='trunc')", "torch.randint(2**20, (64,), dtype=torch.int32)", "x // 3", True),
        ("x.int().long()", "torch.randint(2**40, (64,))", "x.to(tl.int32).to(tl.int64)", False),
        ("x.to(torch.int8).float()", "rand(64) * 9", "x.to(tl.int8).to(tl.float32)", False),
        ("torch.where(x > 0, 1.0, x)", "randn(64)", "tl.where(~(x > 0), x, 1.0)", True),
    ],
)
def test_what_the_compiler_changes_is_changed_on_the_cpu_too(
    gate_for, tmp_path, forward, inputs, code, right_on_ascend
):
    with gate_for(write_operator(tmp_path / "op.py", forward, inputs), "910b", fixed_shapes=True) as gate:
        verdict = gate.judge(INTEGERS.format(code), Progress())
    assert verdict.stage == (None if right_on_ascend else "correctness"), verdict.message
