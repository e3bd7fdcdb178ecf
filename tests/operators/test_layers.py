"""Operators that build layers in `forward`."""

from pathlib import Path

import pytest

import kernelopt
from kernelopt.draft.proposer import DraftProposer
from kernelopt.errors import BadInput, NoDraft
from kernelopt.records.progress import Progress
from support import python_with_triton, write_operator

RELU_OF_A_NEW_LAYER = """\
import torch
import triton
import triton.language as tl


@triton.jit
def relu(x_ptr, out_ptr, count, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, mask=at < count)
    tl.store(out_ptr + at, tl.maximum(x, 0.0, tl.PropagateNan.ALL), mask=at < count)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        layer = torch.nn.Linear(x.shape[1], 24, dtype=x.dtype).to(x.device)
        x = layer(x)
        out = torch.empty_like(x)
        relu[(triton.cdiv(x.numel(), 1024),)](x, out, x.numel(), BLOCK=1024)
        return out
"""


@pytest.mark.parametrize(
    "forward",
    [
        "m = nn.Linear(64, 32).to(x.device, x.dtype)\nm.weight.data = w\nm.bias.data.zero_()\nm(x).relu()",
        *(
            pytest.param(forward, marks=pytest.mark.slow)
            for forward in [
                "nn.LayerNorm(x.shape[-1]).to(x.device, x.dtype)(x) * w[0]",
                "m = nn.Linear(*w.shape[::-1], bias=False)\nm.weight = nn.Parameter(w)\nm(x).relu()",
                "m = nn.Linear(64, 32, bias=False).to(x)\nm.weight.copy_(w)\nm(x).relu()",
            ]
        ),
    ],
)
def test_a_layer_whose_weights_are_not_random_has_a_draft(gate_for, tmp_path, forward):
    path = write_operator(
        tmp_path / "op.py", forward, "randn(40, 64, dtype=fp16), randn(32, 64, dtype=fp16)", "x, w"
    )
    with gate_for(path, "h100", True) as gate:
        verdict = gate.judge(
            DraftProposer(gate.operator, gate.target, gate.rules).propose([]).source, Progress()
        )
    assert verdict.passed, verdict.message


def random_layer():
    forward = "nn.Linear(x.shape[1], 24, dtype=x.dtype).to(x.device)(x).relu()"
    return write_operator(Path("op.py"), forward, "randn(40, 64, dtype=fp16)")


def test_a_kernel_has_to_draw_the_same_weights_for_each_call(gate_for):
    with gate_for(random_layer(), "h100", True) as gate:
        verdict = gate.judge(RELU_OF_A_NEW_LAYER, Progress())
        assert verdict.passed, verdict.message
        for old, new in ((" 0.0,", " 0.01,"), ("  layer =", "  torch.manual_seed(0)\n        layer =")):
            assert gate.judge(RELU_OF_A_NEW_LAYER.replace(old, new), Progress()).stage == "correctness"
        with pytest.raises(NoDraft, match="draws the weights of a layer anew"):
            DraftProposer(gate.operator, gate.target, gate.rules).propose([])


@pytest.mark.slow
def test_its_exported_test_draws_them_too():
    (first := Path("first.py")).write_text(RELU_OF_A_NEW_LAYER)
    result = kernelopt.optimize(random_layer(), "h100", trials=0, device="none", start_from=first)
    assert result.status == "passed", result.message
    (test,) = Path(result.kernel).parent.glob("test_*.py")
    done = python_with_triton("h100", test)
    assert (done.returncode, "skipped" in done.stderr) == (0, False), done.stderr


def test_a_layer_that_the_first_call_adds_to_the_module_is_named(gate_for, tmp_path):
    forward = "self.m = self.m or nn.Linear(64, 32)\nself.m(x)"
    path = write_operator(tmp_path / "op.py", forward, "randn(40, 64)", init="self.m = None")
    with pytest.raises(BadInput, match=r"adds m\.bias to the module"), gate_for(path, "h100"):
        pass
