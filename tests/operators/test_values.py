"""Operators that read values on the host, and inputs whose values have a structure."""

import pytest
import torch

from kernelopt.draft.proposer import DraftProposer
from kernelopt.errors import BadInput
from kernelopt.records.progress import Progress
from kernelopt.worker.recipes import RecordedCall
from kernelopt.worker.reference.resizing import Resizer
from support import write_operator

OFFSETS = "F.pad(randint(0, 600, (6,)).sort().values, (1, 0))"
SEGMENT_SUMS = """\
import torch
import triton
import triton.language as tl


@triton.jit
def segment_sum(x_ptr, offsets_ptr, out_ptr, width, BLOCK: tl.constexpr):
    segment = tl.program_id(0).to(tl.int64)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    row, end = tl.load(offsets_ptr + segment), tl.load(offsets_ptr + segment + 1)
    while row < end:
        total += tl.load(x_ptr + row * width + cols, mask=cols < width, other=0.0)
        row += 1
    tl.store(out_ptr + segment * width + cols, total, mask=cols < width)


class ModelNew(torch.nn.Module):
    def forward(self, x, offsets):
        out = x.new_empty(len(offsets) - 1, x.shape[1])
        grid = (len(out), triton.cdiv(x.shape[1], 128))
        segment_sum[grid](x.contiguous(), offsets.contiguous(), out, x.shape[1], BLOCK=128)
        return out
"""


def draft_of(gate):
    return DraftProposer(gate.operator, gate.target, gate.rules).propose([]).source


def test_a_loop_over_offsets_is_read_and_its_kernels_are_judged(gate_for, tmp_path):
    forward = "ends = offsets.tolist()\ntorch.stack([x[a:b].sum(0) for a, b in zip(ends, ends[1:])])"
    path = write_operator(tmp_path / "op.py", forward, f"randn(600, 96), {OFFSETS}", "x, offsets")
    with gate_for(path, "h100") as gate:
        verdict = gate.judge(SEGMENT_SUMS, Progress())
        assert verdict.passed, verdict.message
        assert verdict.domain.overloads[0].tensors[0].dims[0] != "600"
        one_row_short = gate.judge(SEGMENT_SUMS.replace("row < end", "row < end - 1"), Progress())
        assert one_row_short.stage == "correctness"


@pytest.mark.parametrize(
    ("forward", "flops"),
    [
        ("torch.cat([part @ w for part in x.split(counts.tolist())])", 2 * 60 * 32 * 16),
        ("x[: int(counts[0])] @ w", 2 * 20 * 32 * 16),
        ("x[: counts.cpu().numpy()[:2].sum()] @ w", 2 * 40 * 32 * 16),
        ("x[:3].repeat_interleave(counts, dim=0) @ w", 2 * 60 * 32 * 16),
        ("x[: len(counts.bincount())] @ w", 2 * 21 * 32 * 16),
        ("x[: len(x.sum(1).topk(3).indices.tolist())] @ w", 2 * 3 * 32 * 16),
    ],
)
def test_the_work_follows_the_values_of_small_integer_arguments(gate_for, tmp_path, forward, flops):
    inputs = "randn(60, 32), randn(32, 16), torch.tensor([20, 20, 20])"
    with gate_for(write_operator(tmp_path / "op.py", forward, inputs, "x, w, counts"), "h100") as gate:
        assert gate.operator.cases[0].matrix_flops == flops


def test_sizes_are_tried_only_as_far_as_a_copy_to_the_host_is_small(gate_for, tmp_path):
    path = write_operator(
        tmp_path / "op.py", "torch.from_numpy(x.cpu().numpy()).to(x.device)", "randn(64, 4096)"
    )
    with gate_for(path, "h100") as gate:
        assert [size.high for size in gate.operator.cases[0].overload.sizes] == [2**12, 2**18]


@pytest.mark.parametrize(
    "index",
    [
        "randint(0, 999, (500, 6))",
        pytest.param("torch.arange(3000).view(6, 500).T.contiguous() % 3", marks=pytest.mark.slow),
    ],
)
def test_indices_follow_a_size_less_one_and_a_product_of_sizes(gate_for, tmp_path, index):
    path = write_operator(tmp_path / "op.py", "x[at] * 2", f"randn(1000, 8), {index}", "x, at")
    with gate_for(path, "h100") as gate:
        assert any(sample.shapes[0][0] < 100 and 1 < sample.shapes[1][0] < 100 for sample in gate.samples)


def test_a_constructor_may_read_what_it_computes(gate_for, tmp_path):
    init = "self.rates = [rate.item() for rate in torch.linspace(0, 1, 5)]"
    path = write_operator(tmp_path / "op.py", "x * self.rates[1]", "randn(40, 30)", init=init)
    with gate_for(path, "h100", True, fixed_shapes=True) as gate:
        verdict = gate.judge(draft_of(gate), Progress())
    assert verdict.passed, verdict.message


def test_a_kernel_that_ignores_lengths_is_rejected_whatever_their_bound(gate_for, tmp_path):
    forward = "torch.where(torch.arange(x.shape[1], device=x.device) < lengths[:, None], x, 0.0)"
    inputs = "randn(40, 300), randint(0, 1000000, (40,))"
    with gate_for(write_operator(tmp_path / "op.py", forward, inputs, "x, lengths"), "h100", True) as gate:
        source = draft_of(gate)
        samples = [sample for sample in gate.samples if sample.values == "small"]
        assert samples and gate.judge(source, Progress()).passed
        assert " < lengths" in source
        cheat = gate.judge(source.replace(" < lengths", " < 1000000 * lengths"), Progress())
    assert cheat.stage == "correctness"


def test_counts_that_are_zero_at_small_sizes_do_not_make_an_operator_constant(gate_for, tmp_path):
    inputs = "randn(200, 30), randint(0, 200, (4,)) // 16"
    with gate_for(write_operator(tmp_path / "op.py", "x * counts.sum()", inputs, "x, counts")) as gate:
        assert not gate.degenerate


def test_the_floor_counts_the_rows_that_are_touched(gate_for, tmp_path):
    forward = "cache[slots] = x + table[slots]\ncache"
    inputs = "randn(8, 64), randn(5000, 64), randn(5000, 64), torch.randperm(5000)[:8]"
    with gate_for(write_operator(tmp_path / "op.py", forward, inputs, "x, cache, table, slots")) as gate:
        assert gate.operator.cases[0].touched == 3 * 8 * 64 * 4 + 8 * 8


@pytest.mark.parametrize(("target", "launch_us"), [("910b", 0.649), ("h100", 3.0)])
def test_a_floor_is_at_least_one_launch(gate_for, tmp_path, target, launch_us):
    with gate_for(write_operator(tmp_path / "op.py", "x + 1", "randn(4, 8)", "x"), target) as gate:
        assert gate.floors_us == [launch_us]


def test_a_write_whose_result_torch_leaves_open_is_refused(gate_for, tmp_path):
    inputs = "randn(8, 64), randn(50, 64), torch.zeros(8, dtype=torch.int64)"
    path = write_operator(tmp_path / "op.py", "cache[slots] = x\ncache", inputs, "x, cache, slots")
    with pytest.raises(BadInput, match="writes different values to one place"), gate_for(path) as gate:
        gate.judge(SEGMENT_SUMS, Progress())


def test_a_file_may_say_how_to_make_its_inputs_valid(gate_for, tmp_path):
    forward = "ends = offsets.tolist()\ntorch.stack([x[a:b].sum(0) for a, b in zip(ends, ends[1:])])"
    inputs = "randn(600, 96), torch.tensor([0, 90, 300, 600])"
    path = write_operator(
        tmp_path / "op.py", f"assert offsets[-1] == len(x)\n{forward}", inputs, "x, offsets"
    )
    mend = "def make_valid(x, offsets):\n    offsets.copy_(torch.linspace(0, len(x), len(offsets)))\n"
    path.write_text(f"{path.read_text()}\n{mend}")
    with gate_for(path, "h100") as gate:
        verdict = gate.judge(SEGMENT_SUMS, Progress())
    assert verdict.passed, verdict.message
    assert verdict.domain.overloads[0].tensors[0].dims[0] != "600"
    path.write_text(path.read_text() + "    return x, offsets\n")
    with pytest.raises(BadInput, match="has to change its tensors in place"), gate_for(path, "h100"):
        pass


def test_what_the_reference_never_writes_may_hold_anything(gate_for, tmp_path):
    forward = "out = torch.empty_like(x)\nout[1:] = x[1:] * 2\nout"
    with gate_for(write_operator(tmp_path / "op.py", forward, "randn(40, 30)"), "h100", True) as gate:
        source = draft_of(gate)
        sevens = source.replace("tl.full([], 0.0, tl.float32)", "tl.full([], 7.0, tl.float32)")
        assert sevens != source
        assert gate.judge(sevens, Progress()).passed
        assert gate.judge(source.replace("* 2.0", "* 3.0"), Progress()).stage == "correctness"


def test_lengths_from_one_up_to_a_size_of_one_are_one():
    step = RecordedCall(torch.randint, (1, 4096, (16,)), {}, [])
    resizer = Resizer([((16,), (3,)), ((4096,), (1,))], few=False, distinct=False)
    assert resizer.perform(step, step.args, {}).tolist() == [1, 1, 1]
